"""Held-out losses of candidate sizes and decays, with all the folds trained together."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import namespace
from gpu_mlp.data.data import Data
from gpu_mlp.network.network import Network
from gpu_mlp.selection.task import Task


def cross_validate(
    task: Task, new_network: Callable[[int], Network], training: Array, validation: Array
) -> np.ndarray:
    """E on each fold's held-out rows, of shape (n_alphas, n_folds).

    The objective's `alpha` lists the candidates. `training` and `validation` are row weights,
    (n_folds, N). `new_network(k)` is the untrained network for fold k.
    """

    def weighted(weights: Array) -> Data:
        return replace(task.data, row_weights=weights).to(task.data.placement)

    alphas, n_folds = np.atleast_1d(task.objective.alpha), len(training)
    networks = [new_network(fold) for _ in alphas for fold in range(n_folds)]
    side_by_side = weighted(namespace(training).concatenate([training] * len(alphas)))
    task.for_folds(side_by_side).with_objective(alpha=alphas.repeat(n_folds)).train(networks)
    held = [rows[rows.weights > 0] for rows in map(weighted, validation)]
    losses = [task.data_loss(network, held[k % n_folds]) for k, network in enumerate(networks)]
    return np.reshape(losses, (len(alphas), n_folds))
