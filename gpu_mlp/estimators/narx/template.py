"""The `MLPRegressor` inside: first a template of settings, then the holder of the networks."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from gpu_mlp.checks import check_choice
from gpu_mlp.estimators.cross_validated import CrossValidated
from gpu_mlp.estimators.narx.lags import Lags
from gpu_mlp.estimators.narx.series import Experiment
from gpu_mlp.estimators.parameters import as_layers
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.warm_start import refuse_changes
from gpu_mlp.network.network import Network

DEFAULT_UNITS = 10
DEFAULT_COMMITTEE = 5  # Single networks sometimes diverge on new inputs.
OUTPUT_SHRINK = 0.1  # With a shortcut, the fit then starts close to a linear model.

SUPPORTED = {
    "hidden_layer_sizes", "activation", "shortcut", "n_networks", "scaling", "dtype", "device",
    "solver", "loss", "loss_scale", "alpha", "max_iter", "tol", "max_time", "memory_limit",
    "callback", "verbose", "random_state", "shuffle", "early_stopping",
}  # fmt: skip


def new_template(estimator: Any) -> MLPRegressor:
    """A checked, unfitted copy. A setting that would have no effect is refused, not ignored."""
    if estimator is None:
        return _default_estimator()
    if not isinstance(estimator, MLPRegressor) or isinstance(estimator, CrossValidated):
        raise TypeError(f"estimator must be a gpu_mlp.MLPRegressor or None, not {estimator!r}.")
    for name, default in MLPRegressor().get_params(deep=False).items():
        if name not in SUPPORTED and not np.array_equal(getattr(estimator, name), default):
            raise ValueError(
                f"NARXRegressor cannot use its estimator's {name}: leave that at {default!r}. "
                f"It takes {', '.join(sorted(SUPPORTED))}."
            )
    template = clone(estimator)
    template.callback = estimator.callback  # Not a copy, which would keep its findings to itself.
    template._check_parameters()
    check_choice("scaling for NARXRegressor", template.scaling, (True, False))
    # No stage stops early: the hold-out only chooses among them.
    check_choice("early_stopping for NARXRegressor", template.early_stopping, ("auto", False))
    return template


def with_settings(fitted: MLPRegressor, estimator: MLPRegressor | None) -> MLPRegressor:
    """A copy of `fitted` that trains on as `estimator` now says."""
    given, model = vars(estimator or _default_estimator()), copy(fitted)
    if given["device"] != model.device:
        model.set_params(device=given["device"])
    model.__dict__ |= {name: given[name] for name in SUPPORTED - {"random_state"}}
    refuse_changes(model, "call fit")
    return model


def start_estimator(
    template: MLPRegressor, lags: Lags, experiments: Sequence[Experiment], flat: bool
) -> MLPRegressor:
    """Scale the template to these experiments, and give it untrained networks."""
    u, y = (np.concatenate([getattr(each, name) for each in experiments]) for name in "uy")
    of_inputs, of_outputs = (
        Scaling.fitted(template.scaling and table.size > 0, table, np.ones(len(table)))
        for table in (u, y)
    )
    template.input_scaling_ = lags.scaling(of_inputs, of_outputs)
    template.target_scaling_ = of_outputs
    template.n_outputs_, template._flat_targets = y.shape[1], flat
    template._seed = int(check_random_state(template.random_state).randint(2**31))
    hidden = as_layers(template.hidden_layer_sizes)
    layer_sizes = template.input_scaling_.n_scaled, *hidden, y.shape[1]
    rng = np.random.default_rng(template._seed)
    networks = [_new_network(template, layer_sizes, rng) for _ in range(template.n_networks)]
    template._adopt(networks, lags.per_regressor(value_range(u), value_range(y)))
    return template


def value_range(table: np.ndarray) -> np.ndarray:
    """Each column's least value, then its greatest."""
    return np.stack([table.min(axis=0), table.max(axis=0)])


def scaled_rows(
    estimator: MLPRegressor, lags: Lags, experiments: Sequence[Experiment]
) -> tuple[np.ndarray, np.ndarray]:
    """The regressors and targets, as the networks take them."""
    X, Y = lags.rows(experiments)
    dtype = estimator.networks_[0].architecture.dtype
    return estimator.input_scaling_.apply(X, dtype), estimator.target_scaling_.apply(Y, dtype)


def _default_estimator() -> MLPRegressor:
    return MLPRegressor((DEFAULT_UNITS,), shortcut=True, n_networks=DEFAULT_COMMITTEE)


def _new_network(
    template: MLPRegressor, layer_sizes: tuple[int, ...], rng: np.random.Generator
) -> Network:
    network = Network(
        layer_sizes,
        template.activation,
        shortcut=template.shortcut,
        init="nguyen_widrow",
        # Rounding errors build up over a free run, so float32 has to be asked for.
        dtype="float64" if str(template.dtype) == "auto" else template.dtype,
        device=template.device,
        random_state=rng,
    )
    if template.shortcut:
        network.weights[network.architecture.layers[-1].matrix_slice] *= OUTPUT_SHRINK
    return network
