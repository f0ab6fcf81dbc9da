"""The migration from format 1, which held an estimator's attributes under their names of then.

Each reader takes a record whose own parts have already been read, and gives today's object.
"""

from dataclasses import fields, replace
from functools import partial

import numpy as np

from gpu_mlp.estimators.base import BaseMLP, as_layers
from gpu_mlp.estimators.classifier import MLPClassifier
from gpu_mlp.estimators.cross_validated import MLPClassifierCV, MLPRegressorCV
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.series import Channels
from gpu_mlp.estimators.narx.online import Stream
from gpu_mlp.estimators.narx.regressor import NARXRegressor
from gpu_mlp.estimators.narx.system import NARXSystem
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.model.columns import Classes, Columns
from gpu_mlp.model.fitted import Continuation, History, assemble
from gpu_mlp.model.transforms import Standardisation, Transforms
from gpu_mlp.storage import Reader, Record, Supplied


def _scaling(record: Record, supplied: Supplied) -> Transforms:
    standardisation = Standardisation(record["offset"], record["scale"])
    return Transforms.of(standardisation, logged=record["log"], rotation=record["rotation"])


def _estimator(kind: type[BaseMLP], record: Record, supplied: Supplied) -> BaseMLP:
    parameters, old = record["parameters"], record["fitted"]
    if not old:
        return kind._from_record({"parameters": parameters}, supplied)
    continuation = Continuation(
        seed=old["_seed"],
        settings=_settings(parameters, old),
        solver_states=old["_states"],
        mask=old["mask_"],
        alpha=old["alpha_"],
        decay_biases=old["_decay_biases"],
        output_weight=old["_output_weight"],
        searched_alpha=old.get("_best_alpha"),
    )
    parts = old["input_scaling_"], old["networks_"], old["target_scaling_"]
    model = assemble(*parts, _columns(old), old["input_range_"], continuation).model
    names = [each.name for each in fields(History) if f"{each.name}_" in old]
    today = {
        "parameters": parameters,
        "model": replace(model, uncertainty=old.get("_error_bars")),
        "continuation": continuation,
        "history": History(**{name: old[f"{name}_"] for name in names}),
    }
    return kind._from_record(today, supplied)


def _columns(old: Record) -> Columns:
    targets, classes = old["target_scaling_"], None
    if "classes_" in old:  # Only a fit by squared error moved the targets.
        classes = Classes(old["classes_"], old["multilabel_"], bool(targets.offset[0]))
    names, flat = old.get("feature_names_in_"), old.get("_flat_targets", False)
    return Columns(old["n_features_in_"], targets.n_raw, names, flat, classes)


def _settings(parameters: Record, old: Record) -> dict[str, object]:
    # In the place of a transform, a classifier has whether it was fitted by squared error.
    layers, activation, _output, shortcut, transform, *rest = old["_shape"]
    settings = {
        "hidden_layer_sizes": layers,
        "activation": activation,
        "shortcut": shortcut,
        "n_networks": parameters["n_networks"],
        "scaling": parameters["scaling"],
        "target_transform": None if "classes_" in old else transform,
        "loss": "logit" if "classes_" in old and not transform else "identity",
        "alphas": None,
    }
    if "alphas" in parameters:
        settings["hidden_layer_sizes"] = list(
            map(as_layers, as_layers(parameters["hidden_layer_sizes"]))
        )
        settings["alphas"] = np.atleast_1d(np.array(parameters["alphas"], object)).tolist()
    # The earliest files lack this last entry, and the parameters stand in for it.
    return settings | dict(*rest)


def _narx(record: Record, supplied: Supplied) -> NARXRegressor:
    old = record["fitted"]
    system = NARXSystem(
        estimator=old["estimator_"],
        lags=Lags(old["output_lags_"], old["input_lags_"]),
        inputs=Channels(old["n_inputs_"], old["input_names_"]),
        outputs=Channels(old["n_outputs_"], old["output_names_"], old["_flat_outputs"]),
        output_range=old["output_range_"],
        stream=old.get("_stream", Stream()),
        window=old.get("window_", 1),
        n_iter=old.get("n_iter_", 0),
        validation_errors=old.get("validation_errors_", {}),
    )
    today = {"parameters": record["parameters"], "system": system}
    return NARXRegressor._from_record(today, supplied)


READERS: dict[str, Reader] = {"Scaling": _scaling, "NARXRegressor": _narx} | {
    kind.__name__: partial(_estimator, kind)
    for kind in (MLPRegressor, MLPClassifier, MLPRegressorCV, MLPClassifierCV)
}
