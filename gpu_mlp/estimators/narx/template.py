"""The `MLPRegressor` inside: first a template of settings, then the holder of the networks."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from sklearn.base import clone

from gpu_mlp.checks import check_choice
from gpu_mlp.data.data import Data
from gpu_mlp.estimators.cross_validated import MLPRegressorCV
from gpu_mlp.estimators.narx.lags import Lags
from gpu_mlp.estimators.narx.series import Experiment
from gpu_mlp.estimators.narx.shooting import Record
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.fitting.scaling import input_transforms
from gpu_mlp.fitting.spec import FitSpec, RandomState, is_auto
from gpu_mlp.fitting.starting import fixed_settings, refuse_changes
from gpu_mlp.fitting.tasks import scaled_penalties, scaled_rows
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.fitted import Continuation, Fitted, Layers, assemble
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Transforms
from gpu_mlp.network.network import Network
from gpu_mlp.objective.spec import ObjectiveSpec

# Unless layers are named. Many lags get fewer units, where there would be both many weights and
# few targets for each.
MOST_UNITS, LEAST_UNITS = 10, 3
MANY_WEIGHTS, TARGETS_PER_WEIGHT = 600, 8
DEFAULT_COMMITTEE = 5  # Single networks sometimes diverge on new inputs.
OUTPUT_SHRINK = 0.1  # With a shortcut, the fit then starts close to a linear model.

SUPPORTED = {
    "hidden_layer_sizes", "activation", "shortcut", "n_networks", "scaling", "dtype", "device",
    "solver", "loss", "loss_scale", "alpha", "max_iter", "tol", "max_time", "memory_limit",
    "callback", "verbose", "random_state", "shuffle", "early_stopping", "hints", "checkpoint",
    "checkpoint_interval",
}  # fmt: skip


def new_template(estimator: object, random_state: RandomState) -> MLPRegressor:
    """A checked, unfitted copy. A setting that would have no effect is refused, not ignored."""
    if estimator is None:
        estimator = _default_estimator()
    if not isinstance(estimator, MLPRegressor) or isinstance(estimator, MLPRegressorCV):
        raise TypeError(f"estimator must be a gpu_mlp.MLPRegressor or None, not {estimator!r}.")
    for name, default in MLPRegressor().get_params(deep=False).items():
        if name not in SUPPORTED and not np.array_equal(getattr(estimator, name), default):
            raise ValueError(
                f"NARXRegressor cannot use its estimator's {name}: leave that at {default!r}. "
                f"It takes {', '.join(sorted(SUPPORTED))}."
            )
    template = clone(estimator)
    template.callback = estimator.callback  # Not a copy, which would keep its findings to itself.
    if random_state is not None:
        template.random_state = random_state
    check_choice("scaling for NARXRegressor", template.scaling, (True, False))
    # No stage stops early: the hold-out only chooses among them.
    check_choice("early_stopping for NARXRegressor", template.early_stopping, ("auto", False))
    loss = template._loss()
    if not (loss.allows_shift and loss.allows_scale and loss.link == "identity"):
        raise ValueError(
            f"NARXRegressor feeds standardised outputs back, which the {loss.name!r} loss does "
            "not allow. Leave loss out, or use 'huber'."
        )
    return template


def with_settings(fitted: MLPRegressor, estimator: MLPRegressor | None) -> MLPRegressor:
    """`fitted`, or a copy of it, that trains on as `estimator` now says.

    It is called for every sample of a stream, which `get_params` would be too slow for.
    """
    given, held = vars(estimator or _default_estimator()), vars(fitted)
    changed = [name for name in SUPPORTED - {"random_state"} if given[name] is not held[name]]
    if not changed:
        return fitted
    updated = copy(fitted).set_params(**{name: given[name] for name in changed})
    refuse_changes(updated._spec(), updated._fitted, "call fit")
    return updated


def start_model(
    spec: FitSpec, lags: Lags, experiments: Sequence[Experiment], flat: bool, seed: int
) -> Fitted:
    """Untrained networks, between transforms that suit these experiments."""
    u, y = (np.concatenate([getattr(each, name) for each in experiments]) for name in "uy")
    of_inputs, outputs = (
        input_transforms(spec.scaling and table.size > 0, table, np.ones(len(table)))
        for table in (u, y)
    )
    inputs = Transforms.of(lags.scaling(of_inputs.standardisation, outputs.standardisation))
    columns = Columns(inputs.n_raw, outputs.n_raw, flat=flat)
    rng = np.random.default_rng(seed)
    layers = _default_layers(columns, y.size) if spec.open_layers else spec.hidden_layer_sizes
    networks = [_new_network(spec, layers, columns, rng) for _ in range(spec.n_networks)]
    span = lags.per_regressor(value_range(u), value_range(y))
    continuation = Continuation(seed, fixed_settings(spec))
    return assemble(inputs, networks, outputs, columns, span, continuation)


def value_range(table: np.ndarray) -> np.ndarray:
    """Each column's least value, then its greatest."""
    return np.stack([table.min(axis=0), table.max(axis=0)])


def scaled_record(
    spec: FitSpec, model: Model, lags: Lags, experiments: Sequence[Experiment]
) -> tuple[Record, ObjectiveSpec]:
    """The regressors and targets as the networks take them, and the objective but for its decay."""
    raw = Data(*lags.rows(experiments))
    data, lengths = (
        scaled_rows(spec, model, raw),
        [len(each) - lags.longest for each in experiments],
    )
    objective = ObjectiveSpec(spec.loss, penalties=scaled_penalties(spec, model, raw.inputs))
    return Record(data.inputs, data.targets, lengths), objective


def _default_estimator() -> MLPRegressor:
    return MLPRegressor(shortcut=True, n_networks=DEFAULT_COMMITTEE)


def _default_layers(columns: Columns, n_targets: int) -> Layers:
    n_weights = max(MANY_WEIGHTS, n_targets // TARGETS_PER_WEIGHT)
    spare = n_weights - (columns.n_inputs + 1) * columns.n_outputs  # Beside the shortcut.
    n_units = spare // (columns.n_inputs + 1 + columns.n_outputs)
    return (min(max(n_units, min(LEAST_UNITS * columns.n_outputs, MOST_UNITS)), MOST_UNITS),)


def _new_network(
    spec: FitSpec, layers: Layers, columns: Columns, rng: np.random.Generator
) -> Network:
    network = Network(
        [columns.n_inputs, *layers, columns.n_outputs],
        spec.activation,
        shortcut=spec.shortcut,
        init="nguyen_widrow",
        # Rounding errors build up over a free run, so float32 has to be asked for.
        dtype="float64" if is_auto(spec.dtype) else spec.dtype,
        device=spec.device,
        random_state=rng,
    )
    if spec.shortcut:
        network.weights[network.architecture.layers[-1].matrix_slice] *= OUTPUT_SHRINK
    return network
