"""Estimating a regression's noise, and the curvature that gives its error bars."""

from dataclasses import replace

import numpy as np

from gpu_mlp.model.uncertainty import MOST_WEIGHTS, ErrorBars
from gpu_mlp.network.network import Network
from gpu_mlp.selection.curvature import curvature_of
from gpu_mlp.selection.task import Task, mean_squares, squared_errors
from gpu_mlp.solvers import LM

# Past this many rows the curve's variance is far under the noise, and a sample of them gives it.
ROWS_PER_WEIGHT = 10
QUICK = 5e7  # Multiply-adds.


def estimate_error_bars(
    network: Network, task: Task, held_out_errors: np.ndarray | None, *, curved: bool, warm: bool
) -> ErrorBars:
    """`held_out_errors` are the mean squared errors to expect on new rows, if known.

    After a `warm` start, the held-out rows may have been trained on before, and err too little.
    """
    sample, n_outputs = task.data, network.architecture.n_outputs
    curvature, n_targets = None, sample.n_targets
    gamma = min(network.n_weights, n_targets / 2)
    if curved and network.n_weights <= MOST_WEIGHTS:
        curvature = curvature_of(
            network, replace(task, data=sample.thinned(ROWS_PER_WEIGHT * network.n_weights))
        )
        gamma = curvature.effective_weights
    # Fitting shrinks the training errors by about this factor, and swells new ones as much.
    spare = max(1 - gamma / n_targets, 1 / n_targets)
    noise = np.full(n_outputs, np.nan) if held_out_errors is None else held_out_errors * spare
    if (doubtful := np.isnan(noise) | warm).any():
        from_training = mean_squares(squared_errors(network, sample)) / spare
        noise = np.where(doubtful, np.fmax(noise, from_training), noise)
    by_output = np.ones(n_outputs) if (given := task.objective.output_weights) is None else given
    mean_weight = float(sample.total_weight) / len(sample)
    return ErrorBars(noise, noise * by_output * mean_weight, curvature)


def is_worth_curvature(network: Network, task: Task, n_trials: int) -> bool:
    """LM has built many such matrices. Beside a cheap solver's whole fit, one can be dear."""
    architecture, n_rows = network.architecture, len(task.data)
    size, n_kept = network.n_weights, min(n_rows, 2 * ROWS_PER_WEIGHT * network.n_weights)
    training = n_trials * task.run.solver.iteration_cost(architecture, n_rows)
    return type(task.run.solver) is LM or size**2 * (n_kept / 4 + size / 3) <= QUICK + training / 4
