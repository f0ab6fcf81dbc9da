"""The inverse curvature at a fitted network, for error bars, leverage, criteria and pruning."""

import numpy as np
from scipy.linalg import lapack

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.arrays import move
from gpu_mlp.formulas.losses import find_loss
from gpu_mlp.model.committee import in_float64
from gpu_mlp.model.uncertainty import Curvature
from gpu_mlp.network.network import Network
from gpu_mlp.selection.criteria import information_criteria
from gpu_mlp.selection.task import Task

JITTERS = 10.0 ** np.arange(-14, 1, 2)  # Of the largest entry: what a singular matrix may need.


def curvature_of(network: Network, task: Task) -> Curvature:
    matrix, free = penalised_matrix(network, task)
    keywords, architecture = task.loss_keywords(), network.architecture
    parts = architecture.penalised_groups(biases=keywords.get("decay_biases", False))
    ridge = task.alpha * ("weight_decay" in keywords) * parts[architecture.groups][free]
    triangle, jitter = inverse_root(matrix)
    root = np.zeros((len(triangle), network.n_weights))
    root[:, free] = triangle
    shrinkage = (ridge + jitter) * np.einsum("ki,ki->i", triangle, triangle)
    return Curvature(root, float(np.sum(1 - shrinkage)))


def penalised_matrix(network: Network, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """A with the penalties, summed over rows, among the free weights; and their indices.

    It is in float64, since inverting A squares its rounding error.
    """
    sample, keywords = task.sample, task.loss_keywords()
    matrix = in_float64(network).normal_equations(sample.inputs, sample.targets, **keywords)[0]
    if keywords.get("mask") is None:
        return move(matrix, CPU), np.arange(network.n_weights)
    free = np.flatnonzero(keywords["mask"])
    return move(matrix, CPU)[np.ix_(free, free)], free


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
    sample, architecture = task.sample, network.architecture
    loss = find_loss(task.loss.get("loss", "auto"), architecture.output_activation)
    cross_entropy = loss.name == "cross_entropy"
    return information_criteria(
        2 * len(sample.weights) * task.data_loss(network, sample),
        len(sample.weights) if cross_entropy else sample.n_targets,
        n_parameters,
        cross_entropy=cross_entropy,
    )
