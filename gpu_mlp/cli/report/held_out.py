"""Predictions for rows that a model has not seen, from more fits with the same settings."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GroupKFold

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.cli.examples import Examples
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.fitting.dependence import grouped_rows
from gpu_mlp.io.foreign import Estimator

N_FOLDS = 5
ENOUGH_ROWS = 500  # No further fold is fitted once so many have been held out.
LEVEL = 0.95


@dataclass(frozen=True)
class HeldOut:
    """The arrays have a row for each of the examples, and a column for each target."""

    examples: Examples
    n_folds: int
    n_fits: int
    predicted: np.ndarray
    low: np.ndarray  # Of the intervals. For classes, these are the predictions again.
    high: np.ndarray


def hold_out(model: Estimator, examples: Examples) -> HeldOut:
    groups = _groups(model, examples)
    if (n_folds := min(len(np.unique(groups)), N_FOLDS)) < 2:
        raise ValueError("The model is saved, but a report needs two different rows or groups.")
    folds = GroupKFold(n_folds, shuffle=True, random_state=0)
    held, results = [], []
    for training, test in folds.split(groups, groups=groups):
        twin, rows = clone(model), examples[training]
        with warnings.catch_warnings(action="ignore"):  # The first fit has given them.
            twin.fit(rows.inputs, rows.y, groups=rows.groups)
        X = examples[test].inputs
        predicted = twin.predict(X)
        ends = (
            twin.predict_interval(X, LEVEL) if isinstance(twin, MLPRegressor) else [predicted] * 2
        )
        results.append(np.reshape([predicted, *ends], (3, len(X), -1)))
        held += test.tolist()
        if len(held) >= ENOUGH_ROWS:
            break
    return HeldOut(
        examples[np.array(held)], n_folds, len(results), *np.concatenate(results, axis=1)
    )


def _groups(model: Estimator, examples: Examples) -> np.ndarray:
    """Rows stay together as in the fit: the user's groups, replicates, and stretches of a log."""
    if examples.groups is not None:
        return examples.groups.factorize()[0]
    inputs = examples.inputs
    settings = inputs.groupby(list(inputs), dropna=False, observed=True).ngroup().to_numpy()
    data = model._read(CPU, None, inputs, examples.y, None)
    merged, joins_settings = grouped_rows(data.rows, 0, data.columns, look=True)
    if not joins_settings:
        return settings
    of_setting = np.zeros(len(settings), int)
    of_setting[settings[merged.positions]] = merged.groups
    return of_setting[settings]
