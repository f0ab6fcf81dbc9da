"""`gpu-mlp predict`."""

from argparse import Namespace

import numpy as np
import pandas as pd

from gpu_mlp.cli.notes import counted, note, quoted
from gpu_mlp.cli.numerals import Notation
from gpu_mlp.cli.paths import check_outputs, open_model, require_suffix
from gpu_mlp.cli.table import Sheet, read_table, typed
from gpu_mlp.cli.writing import SUFFIXES, write_table
from gpu_mlp.data.cells import UNSEEN, Cells, Lookup
from gpu_mlp.estimators.classifier import MLPClassifier
from gpu_mlp.estimators.equations import EquationRegressor
from gpu_mlp.estimators.holder import ModelHolder
from gpu_mlp.estimators.regressor import MLPRegressor

Regressor = MLPRegressor | EquationRegressor
Results = dict[str, np.ndarray]  # New columns, by name.


def predict(options: Namespace) -> None:
    """Add to each row its prediction, an interval, and whether the model extrapolates there."""
    if options.output:
        check_outputs([options.model, options.table], [options.output])
        require_suffix("--output", options.output, *SUFFIXES)
    model = open_model(options.model)
    if not isinstance(model, MLPClassifier | Regressor):
        raise TypeError(
            f"{options.model} holds a {type(model).__name__}, which predicts only from Python."
        )
    table = read_table(options)
    inputs, notation = _inputs(model, table, options.decimal)
    names = model.model_.columns.input_names
    X = inputs.set_axis(range(inputs.shape[1]) if names is None else names, axis="columns")
    results = (
        _classes(model, X) if isinstance(model, MLPClassifier) else _values(model, X, options.level)
    )
    if model.input_range_ is not None:
        results["extrapolating"] = outside = model.is_extrapolating(X)
        if outside.any():
            note(f"The model extrapolates in {outside.sum():,} of {counted(len(X), 'row')}.")

    whole = table.cells.copy()
    for name, values in results.items():
        while name in whole:
            name += "_new"
        whole[name] = values
    write_table(whole, options.output, table.separator or ",", notation)
    if options.output:
        note(f"Saved {options.output}")


def _inputs(model: ModelHolder, table: Sheet, decimal: str | None) -> tuple[pd.DataFrame, Notation]:
    """The model's columns, in its order, and each of the kind that it had in training."""
    columns, names = model.model_.columns, table.cells.columns.tolist()
    if columns.input_names is not None:
        names = table.find(columns.input_names.tolist())
    elif len(names) != columns.n_inputs:
        raise ValueError(
            f"The model's inputs have no names, so the table must have just its "
            f"{counted(columns.n_inputs, 'column')}, in order. {table.path} has {len(names):,}."
        )
    labels = {
        name: column.categories
        for name, column in zip(names, columns.inputs, strict=True)
        if column.kind == "category"
    }
    numeric = [name for name in names if name not in labels]
    notation = Notation.of(table.cells.drop(columns=list(labels)), decimal, table.separator)
    inputs = typed(table.cells[names], notation, labels, numeric)
    for name, known in labels.items():
        cells = Cells(f"Column {name!r}", inputs[name].to_numpy(), True, inputs.index.to_numpy())
        if len(unseen := inputs[name][cells.indices(Lookup(known)) == UNSEEN].unique()):
            note(f"Column {name!r} has {quoted(unseen)}, which training did not.")
    return inputs, notation


def _values(model: Regressor, X: pd.DataFrame, level: float) -> Results:
    parts = {"predicted": model.predict(X)}
    if isinstance(model, EquationRegressor) or model.model_.uncertainty is None:
        note("The model has no error bars, so there are no intervals.")
    else:
        parts["low"], parts["high"] = model.predict_interval(X, level)
    return {
        f"{name}_{part}": values.reshape(len(X), -1)[:, output]
        for output, name in enumerate(model.model_.columns.output_labels)
        for part, values in parts.items()
    }


def _classes(model: MLPClassifier, X: pd.DataFrame) -> Results:
    labels = model.model_.columns.output_labels if model.multilabel_ else model.classes_
    chances = dict(zip(labels, model.predict_proba(X).T, strict=True))
    results = {} if model.multilabel_ else {"predicted": model.predict(X)}
    return results | {f"probability_{label}": values for label, values in chances.items()}
