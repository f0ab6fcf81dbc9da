"""The inverse curvature at a fitted network, for error bars, leverage, criteria and pruning."""

import numpy as np
from scipy.linalg import lapack

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.arrays import move
from gpu_mlp.data.data import Data
from gpu_mlp.model.committee import in_float64
from gpu_mlp.model.curvature import Curvature, OutputCurvature, last_features
from gpu_mlp.network.network import Network
from gpu_mlp.objective.evaluation import normal_equations
from gpu_mlp.selection.criteria import information_criteria
from gpu_mlp.selection.task import Task

LEAST_OUTPUT_RIDGE = 1e-6  # For a row of unit weight.
JITTERS = 10.0 ** np.arange(-14, 1, 2)  # Of the largest entry: what a singular matrix may need.


def curvature_of(network: Network, task: Task) -> tuple[Curvature, float]:
    """The curvature; and the noise under which its decay would be the best prior for the weights.

    That stands in for the noise where a fit has left no errors to measure.
    """
    matrix, free = penalised_matrix(network, task)
    triangle, jitter = inverse_root(matrix)
    ridge = decays_of(network.architecture, task)[free] + jitter
    root = np.zeros((len(triangle), network.n_weights))
    root[:, free] = triangle
    gamma = float(np.sum(1 - ridge * np.einsum("ki,ki->i", triangle, triangle)))
    return Curvature(root, gamma), float(ridge @ network.weights[free] ** 2) / max(gamma, 1)


def decays_of(architecture: Architecture, task: Task) -> np.ndarray:
    """What the decay adds to the curvature of each weight."""
    objective = task.full_objective
    shares = architecture.penalised_groups(biases=objective.decay_biases)
    shares = shares if objective.decay_shares is None else shares * objective.decay_shares
    return objective.alpha * shares[architecture.groups]


def output_curvature_of(network: Network, task: Task, rows: Data) -> OutputCurvature:
    """From `rows`, which are some of the task's, in memory."""
    features, weights = (
        move(each, CPU) for each in (last_features(network, rows.inputs), rows.weights)
    )
    matrix = features.T @ (features * (weights * task.data.total_weight / weights.sum())[:, None])
    ridge = max(float(task.objective.alpha), LEAST_OUTPUT_RIDGE * matrix[0, 0] / len(task.data))
    matrix[np.diag_indices(len(matrix))] += ridge * (np.arange(len(matrix)) > 0)
    return OutputCurvature(inverse_root(matrix)[0])


def penalised_matrix(network: Network, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """A with the penalties, summed over rows, among the free weights; and their indices.

    It is in float64, since inverting A squares its rounding error.
    """
    matrix = move(normal_equations(in_float64(network), task.data, task.full_objective)[0], CPU)
    if task.objective.mask is None:
        return matrix, np.arange(network.n_weights)
    free = np.flatnonzero(task.objective.mask)
    return matrix[np.ix_(free, free)], free


def inverse_root(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse of the lower Cholesky factor, and what the diagonal had to be given for it."""
    diagonal = matrix.diagonal()
    for jitter in JITTERS * (diagonal.max() or 1):
        shifted = matrix.copy()
        np.fill_diagonal(shifted, diagonal + jitter)
        factor, failed = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True)
        if not failed:
            return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0], jitter
    raise ValueError("The curvature overflows. Use scaling=True, or smaller sample weights.")


def criteria_of(network: Network, task: Task, n_parameters: float) -> tuple[float, float]:
    """AIC and BIC on the task's rows, each of which counts once."""
    rows, loss = task.data, task.objective.loss
    return information_criteria(
        2 * len(rows) * task.data_loss(network, rows),
        len(rows) if loss.link == "logit" else rows.n_targets,
        n_parameters,
        cross_entropy=not loss.has_noise,
    )
