"""Rows to train on and rows to judge by, for networks that train side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.arrays import move, namespace
from gpu_mlp.data.data import Data
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.network.network import Network
from gpu_mlp.objective.evaluation import entry_losses
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.selection.splitting import held_rows


@dataclass(frozen=True)
class Folds:
    """Both have a row of weights for each fold, in memory. No row is held by two folds.

    Of any number of networks, number k belongs to fold k modulo the number of folds.
    """

    training: Data
    held: Data

    @classmethod
    def of(cls, rows: Data, fraction: float, most: int) -> Self | None:
        """Up to `most` folds, which each hold out that fraction. None if no row can be spared."""
        n_folds = min(most, rows.n_groups // max(round(fraction * rows.n_groups), 1))
        masks = [mask for k in range(n_folds) if (mask := held_rows(rows, fraction, k)).any()]
        return cls(*rows.folds(masks)) if masks else None

    @classmethod
    def single(cls, training: Data, held: Data) -> Self:
        return cls(*(replace(each, row_weights=each.weights[None]) for each in (training, held)))

    def __len__(self) -> int:
        return len(self.held.weights)

    def __getitem__(self, fold: int) -> tuple[Data, Data]:
        """One fold's training rows, and its held rows."""
        training, held = (
            replace(each, row_weights=each.weights[fold])[each.weights[fold] > 0]
            for each in (self.training, self.held)
        )
        return training, held

    def repeated(self, times: int) -> Self:
        def repeat(rows: Data) -> Data:
            xp = namespace(rows.inputs)
            return replace(rows, row_weights=xp.concatenate([rows.weights] * times))

        return type(self)(repeat(self.training), repeat(self.held))

    def losses(self, networks: Sequence[Network], objective: ObjectiveSpec) -> np.ndarray:
        """Each held group's share of the mean loss, (groups, outputs). Overflow is infinite.

        Labels are judged by Brier's score, since one sure mistake would decide the cross-entropy.
        """
        if objective.loss.link == "logit":
            objective = replace(objective, loss=SquaredError())
        held = self.repeated(len(networks) // len(self)).held
        by_row = move(entry_losses(networks, held, objective.unpenalised()).sum(axis=0), CPU)
        if held.n_slopes:
            by_output = 1 if objective.output_weights is None else objective.output_weights
            by_row += by_output * _slope_losses(networks, held.on_host())
        used = move(held.weights.any(axis=0), CPU)
        groups = np.arange(len(held)) if held.groups is None else move(held.groups, CPU)
        _, numbers = np.unique(groups[used], return_inverse=True)
        by_group = np.zeros((numbers.max() + 1, by_row.shape[1]))
        np.add.at(by_group, numbers, np.where(np.isnan(by_row), np.inf, by_row)[used])
        return by_group / (2 * held.total_weight.sum())


def _slope_losses(networks: Sequence[Network], held: Data) -> np.ndarray:
    """(N, M), each row's by the networks that did not see it. A few values alone say too little."""
    measured, axes = np.asarray(held.slopes), np.asarray(held.slope_axes)
    losses = np.zeros(held.targets.shape)
    for network, weights in zip(networks, held.weights, strict=True):
        rows = weights > 0
        errors = network.input_jacobian(held.inputs[rows]) @ axes.T - measured[rows]
        squares = np.where(np.isnan(measured[rows]), 0, errors**2)
        losses[rows] += weights[rows, None] * squares.sum(axis=2)
    return losses
