"""The variance of a regression's predictions, in scaled units."""

from dataclasses import dataclass

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import namespace
from gpu_mlp.network.network import Network
from gpu_mlp.selection.curvature import Curvature
from gpu_mlp.selection.task import Task, mean_squares, squared_errors
from gpu_mlp.solvers import LM
from gpu_mlp.storage import Storable

MOST_WEIGHTS = 3000  # The matrix is then 72 MB.
# Past this many rows the curve's variance is far under the noise, and a sample of them gives it.
ROWS_PER_WEIGHT = 10
QUICK = 5e7  # Multiply-adds.


@dataclass(frozen=True)
class ErrorBars(Storable):
    """A new reading has the variance noise + the curve's.

    The curve's is the larger of noise j Q j, for the first network, and a committee's spread.
    """

    noise: np.ndarray  # (M,)
    scales: np.ndarray  # (M,): times j Q j, the curve's variance.
    curvature: Curvature | None

    @classmethod
    def of(
        cls,
        network: Network,
        task: Task,
        held_out_errors: np.ndarray | None,
        *,
        curved: bool,
        warm: bool,
    ) -> "ErrorBars":
        """`held_out_errors` are the mean squared errors to expect on new rows, if known.

        After a `warm` start, the held-out rows may have been trained on before, and err too little.
        """
        sample, n_outputs = task.sample, network.architecture.n_outputs
        curvature, n_targets = None, sample.n_targets
        gamma = min(network.n_weights, n_targets / 2)
        if curved and network.n_weights <= MOST_WEIGHTS:
            curvature = Curvature.of(network, task.thinned(ROWS_PER_WEIGHT * network.n_weights))
            gamma = curvature.effective_weights
        # Fitting shrinks the training errors by about this factor, and swells new ones as much.
        spare = max(1 - gamma / n_targets, 1 / n_targets)
        noise = np.full(n_outputs, np.nan) if held_out_errors is None else held_out_errors * spare
        if (doubtful := np.isnan(noise) | warm).any():
            from_training = mean_squares(squared_errors(network, sample)) / spare
            noise = np.where(doubtful, np.fmax(noise, from_training), noise)
        by_output = np.ones(n_outputs) if task.output_weight is None else task.output_weight
        mean_weight = float(sample.weights.sum()) / len(sample.weights)
        return cls(noise, noise * by_output * mean_weight, curvature)

    def variances(self, networks: list[Network], inputs: Array, *, include_noise: bool) -> Array:
        if self.curvature is None and len(networks) == 1:
            raise ValueError(
                "This model has no curvature matrix for error bars: it was fitted or saved without "
                f"one. Set error_bars=True, for up to {MOST_WEIGHTS:,} weights. Fit a committee "
                "past that, such as n_networks=5, whose spread gives them."
            )
        xp = namespace(inputs)
        curve = _spread(networks, inputs) if len(networks) > 1 else 0
        if self.curvature is not None:
            forms = self.curvature.quadratic(networks[0], inputs)
            curve = xp.maximum(curve, xp.asarray(self.scales) * forms)
        return curve + include_noise * xp.asarray(self.noise)


def is_worth_curvature(network: Network, task: Task, n_trials: int) -> bool:
    """LM has built many such matrices. Beside a cheap solver's whole fit, one can be dear."""
    architecture, n_rows = network.architecture, len(task.sample.weights)
    size, n_kept = network.n_weights, min(n_rows, 2 * ROWS_PER_WEIGHT * network.n_weights)
    training = n_trials * task.solver.iteration_cost(architecture, n_rows)
    return type(task.solver) is LM or size**2 * (n_kept / 4 + size / 3) <= QUICK + training / 4


def _spread(networks: list[Network], inputs: Array) -> Array:
    """The members' variance, by Welford's update."""
    mean, squares = networks[0].predict(inputs).astype(np.float64), 0
    for count, network in enumerate(networks[1:], 2):
        deviation = network.predict(inputs) - mean
        mean += deviation / count
        squares = squares + deviation**2 * (1 - 1 / count)
    return squares / (len(networks) - 1)
