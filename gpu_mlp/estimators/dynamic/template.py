"""The `MLPRegressor` inside: first a template of settings, then the holder of the networks."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from gpu_mlp.checks import check_choice
from gpu_mlp.estimators.cross_validated import MLPRegressorCV
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.series import Experiment
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.fitting.scaling import input_transforms
from gpu_mlp.fitting.spec import FitSpec, is_auto
from gpu_mlp.fitting.starting import fixed_settings
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.fitted import Continuation, Fitted, Layers, assemble
from gpu_mlp.model.transforms import Standardisation, Transforms
from gpu_mlp.network.network import Network

# Unless layers are named. Many lags get fewer units, where there would be both many weights and
# few targets for each.
MOST_UNITS, LEAST_UNITS = 10, 3
MANY_WEIGHTS, TARGETS_PER_WEIGHT = 600, 8
OUTPUT_SHRINK = 0.1  # With a shortcut, the fit then starts close to a linear model.
LEAST_SINGULAR_VALUE = 1e-7  # As a share of the largest.

COMMON_SETTINGS = frozenset({
    "hidden_layer_sizes", "activation", "shortcut", "scaling", "dtype", "device", "solver", "loss",
    "loss_scale", "alpha", "max_iter", "tol", "max_time", "memory_limit", "callback", "verbose",
    "random_state", "early_stopping", "checkpoint", "checkpoint_interval", "wild_values",
})  # fmt: skip


@dataclass(frozen=True, eq=False)
class Scales:
    """How each channel is standardised, and its least and greatest values."""

    inputs: Standardisation
    outputs: Standardisation
    input_range: np.ndarray
    output_range: np.ndarray

    @classmethod
    def of(cls, experiments: Sequence[Experiment], spec: FitSpec) -> "Scales":
        joined = Experiment.joined(experiments).filled()
        inputs, outputs = (
            input_transforms(spec.scaling and table.size > 0, table, np.ones(len(table)))
            for table in (joined.u, joined.y)
        )
        ranges = value_range(joined.u), value_range(joined.y)
        return cls(inputs.standardisation, outputs.standardisation, *ranges)

    def apply(self, experiment: Experiment) -> Experiment:
        return Experiment(self.inputs.apply(experiment.u), self.outputs.apply(experiment.y))

    def with_states(self, state_range: np.ndarray) -> "Scales":
        """With hidden states, which are not scaled, before the outputs."""
        hidden, outputs = Standardisation.identity(state_range.shape[1]), self.outputs
        both = np.append(hidden.offset, outputs.offset), np.append(hidden.scale, outputs.scale)
        output_range = np.hstack([state_range, self.output_range])
        return replace(self, outputs=Standardisation(*both), output_range=output_range)


def new_template(
    owner: str, estimator: object, overrides: Mapping[str, object], supported: Set[str]
) -> MLPRegressor:
    """A checked, unfitted copy. A setting that would have no effect is refused, not ignored."""
    if not isinstance(estimator, MLPRegressor) or isinstance(estimator, MLPRegressorCV):
        raise TypeError(f"estimator must be a gpu_mlp.MLPRegressor or None, not {estimator!r}.")
    for name, default in MLPRegressor().get_params(deep=False).items():
        if name not in supported and not np.array_equal(getattr(estimator, name), default):
            raise ValueError(
                f"{owner} cannot use its estimator's {name}: leave that at {default!r}. "
                f"It takes {', '.join(sorted(supported))}."
            )
    template = clone(estimator).set_params(**overrides)
    template.callback = estimator.callback  # Not a copy, which would keep its findings to itself.
    check_choice(f"scaling for {owner}", template.scaling, (True, False))
    # No stage stops early: the hold-out only chooses among them.
    check_choice(f"early_stopping for {owner}", template.early_stopping, ("auto", False))
    loss = template._loss()
    if not (loss.allows_shift and loss.allows_scale and loss.link == "identity"):
        raise ValueError(
            f"{owner} feeds standardised outputs back, which the {loss.name!r} loss does "
            "not allow. Leave loss out, or use 'huber'."
        )
    return template


def static_model(
    spec: FitSpec,
    lags: Lags,
    networks: Sequence[Network],
    scales: Scales,
    flat: bool,
    seed: int,
    alpha: float = 0.0,
) -> Fitted:
    """The networks, between transforms that let their scaled outputs feed straight back."""
    inputs = Transforms.of(lags.scaling(scales.inputs, scales.outputs))
    outputs = Transforms.of(scales.outputs)
    columns = Columns(inputs.n_raw, outputs.n_raw, flat=flat)
    span = lags.per_regressor(scales.input_range, scales.output_range)
    continuation = Continuation(seed, fixed_settings(spec), alpha=alpha)
    return assemble(inputs, networks, outputs, columns, span, continuation)


def value_range(table: np.ndarray) -> np.ndarray:
    """Each column's least value, then its greatest."""
    return np.stack([table.min(axis=0), table.max(axis=0)])


def hidden_layers(spec: FitSpec, n_inputs: int, n_outputs: int, n_targets: int) -> Layers:
    if not spec.open_layers:
        return spec.hidden_layer_sizes
    n_weights = max(MANY_WEIGHTS, n_targets // TARGETS_PER_WEIGHT)
    spare = n_weights - (n_inputs + 1) * n_outputs  # Beside the shortcut.
    n_units = spare // (n_inputs + 1 + n_outputs)
    return (min(max(n_units, min(LEAST_UNITS * n_outputs, MOST_UNITS)), MOST_UNITS),)


def new_network(spec: FitSpec, sizes: Sequence[int], rng: np.random.Generator) -> Network:
    network = Network(
        sizes,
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


def linear_network(spec: FitSpec, matrix: np.ndarray, biases: np.ndarray) -> Network:
    plain = replace(spec, activation="tanh", shortcut=False)
    network = new_network(plain, matrix.shape[::-1], np.random.default_rng(0))
    network.weights = np.append(matrix, biases)
    return network


def regress(X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the biases of least squares. Columns may depend on one another."""
    x_mean, y_mean = X.mean(axis=0, dtype=np.float64), Y.mean(axis=0, dtype=np.float64)
    matrix = np.linalg.lstsq(X - x_mean, Y - y_mean, rcond=LEAST_SINGULAR_VALUE)[0].T
    return matrix, y_mean - matrix @ x_mean
