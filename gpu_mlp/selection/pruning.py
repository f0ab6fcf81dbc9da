"""Optimal Brain Damage and Optimal Brain Surgeon."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import silence_dead_units
from gpu_mlp.selection.curvature import inverse_root, penalised_matrix
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import LM

METHODS = ("obs", "obd")
LEAST_CURVATURE = 1e-6
NEGLIGIBLE = 0.1  # With no other goal, E may rise by this share in all.
RETRAINING_STEPS = 30
BATCH_SHARE = 0.02  # Of the weights, removed between one matrix and the next; at least one.
CANDIDATES = 8  # The least salient weights that are tried side by side, when they go one by one.
RETRAINER = LM(damping=1e-3)  # The weights are near a minimum.


def saliencies(method: str, weights: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The rise in E to expect from removing each weight. OBS takes the Hessian's inverse."""
    diagonal = matrix.diagonal()
    return weights**2 / 2 * (diagonal if method == "obd" else 1 / diagonal)


def remove_weight(weights: np.ndarray, inverse: np.ndarray, index: int) -> tuple[np.ndarray, ...]:
    """OBS's new weights, and the inverse of the Hessian among those that are left."""
    column = inverse[:, index] / inverse[index, index]
    moved = weights - weights[index] * column
    moved[index] = 0
    return moved, inverse - np.outer(column, inverse[index])


@dataclass(frozen=True)
class Pruner:
    """Removes weights until `n_weights` are left, or `error` would pass `max_error`.

    A removed weight is an exact zero.
    """

    task: Task
    method: str
    error: Callable[[Network], float]
    n_weights: int | None = None
    max_error: float | None = None

    def run(self, network: Network) -> tuple[Network, list[tuple[int, float]]]:
        """The pruned copy, and the count of weights and the error after each removal."""
        network, share = self._retrained([deepcopy(network)])[0], BATCH_SHARE
        path = [(int(np.count_nonzero(network.weights)), self.error(network))]
        if self.max_error is not None and path[0][1] > self.max_error:
            raise ValueError(
                f"The error is {path[0][1]:.6g} before any pruning, which is over "
                f"max_error={self.max_error:g}. Raise max_error, or fit a better model."
            )
        most_loss = np.inf
        if self.n_weights is None and self.max_error is None:
            most_loss = (1 + NEGLIGIBLE) * self.task.data_loss(network, self.task.data)
        while (surplus := path[-1][0] - (self.n_weights or 1)) > 0:
            count = int(np.clip(share * path[-1][0], 1, surplus))
            candidates = self._candidates(network, count)
            smaller = next((each for each in candidates if self._allows(each, most_loss)), None)
            if smaller is None and count == 1:
                break
            if smaller is None:
                share /= 4
                continue
            network = smaller
            path.append((int(np.count_nonzero(network.weights)), self.error(network)))
        return network, path

    def _allows(self, network: Network, most_loss: float) -> bool:
        if self.max_error is not None:
            return self.error(network) <= self.max_error
        return self.task.data_loss(network, self.task.data) <= most_loss

    def _candidates(self, network: Network, count: int) -> list[Network]:
        """Copies with `count` fewer weights, retrained, from the least loss to the greatest."""
        hessian, free = penalised_matrix(
            network, self.task.with_objective(mask=network.weights != 0)
        )
        hessian /= self.task.data.total_weight
        hessian[np.diag_indices(len(free))] += LEAST_CURVATURE
        if self.method == "obs":
            root = inverse_root(hessian)[0]
            hessian = root.T @ root
        weights = network.weights[free].astype(np.float64)
        costs = saliencies(self.method, weights, hessian)
        firsts = np.argsort(costs)[: CANDIDATES if count == 1 else 1]
        candidates = [deepcopy(network) for _ in firsts]
        for candidate, first in zip(candidates, firsts, strict=True):
            candidate.weights[free] = self._without(weights, hessian, first, count)
            silence_dead_units(candidate)
        return self._retrained([each for each in candidates if each.weights.any()])

    def _without(
        self, weights: np.ndarray, matrix: np.ndarray, first: int, count: int
    ) -> np.ndarray:
        """Remove the weight `first`, and then the least salient ones up to `count` in all."""
        if self.method == "obd":
            gone = [first] if count == 1 else np.argsort(saliencies("obd", weights, matrix))[:count]
            return np.where(np.isin(np.arange(len(weights)), gone), 0, weights)
        left, index = np.arange(len(weights)), first
        remaining, weights = weights, np.zeros(len(weights))
        for _ in range(count):
            remaining, matrix = remove_weight(remaining, matrix, index)
            kept = np.arange(len(left)) != index
            left, remaining, matrix = left[kept], remaining[kept], matrix[np.ix_(kept, kept)]
            index = int(saliencies("obs", remaining, matrix).argmin())
        weights[left] = remaining
        return weights

    def _retrained(self, networks: list[Network]) -> list[Network]:
        """The networks, trained in place, from the least loss to the greatest."""
        if not networks:
            return networks
        task = self.task.with_objective(mask=np.array([each.weights != 0 for each in networks]))
        task = task.with_run(solver=RETRAINER, max_iter=RETRAINING_STEPS, tol=1e-4)
        results = task.train(networks)
        losses = [np.append(each.initial_loss, each.loss_curve)[-1] for each in results]
        return [networks[k] for k in np.argsort(losses)]
