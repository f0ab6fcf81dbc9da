"""Weighted samples of a problem's rows, whose sums are estimates of the sums over all.

A row's chance is half by its weight and half by its loss, and it counts for the inverse of that
chance. So heavy rows, and rare ones that are fitted badly, are certain to be drawn. It is a row's
greatest share of the loss so far that counts, or it would leave once learnt, and be forgotten.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.protocol import Array, Rows, Sweep, SweepSetup
from gpu_mlp.data.arrays import namespace
from gpu_mlp.data.streaming.table import rowwise, stored
from gpu_mlp.formulas.hashing import mix
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.objective.data_block import DataBlock
from gpu_mlp.objective.problem import Problem

TAPE_BYTES = 2**24

Kind = tuple[Architecture, Loss]


class RowSampler:
    """Each row has one seeded lot, so a sample shares most of its rows with any larger one."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem, self._block = problem, problem.data_block
        self._lots = rowwise(_lots, self._block.positions, seed)
        self._shares: Array = None

    def heed(self, weights: np.ndarray, steps: np.ndarray) -> None:
        """Favour the rows that these weights fit badly, and those that the steps move most."""
        kind = self._problem.architecture, self._problem.loss
        self._favour(self._block.map_rows(partial(_losses, kind, weights)))
        if steps.any():
            self._favour(self._block.map_rows(partial(_changes, kind, weights, steps)))

    def _favour(self, scores: Array) -> None:
        total = float(scores.sum())
        shares = scores / total if 0 < total < np.inf else 0.0 * (scores > 0)
        if self._shares is not None:
            shares = rowwise(_larger, shares, self._shares)
        self._shares = stored(shares.astype(np.float32))

    def draw(self, size: int) -> DataBlock:
        """About that many rows, in the device's memory. Call `heed` first."""
        rows, totals = self._problem.rows, self._problem.total_weights
        by_weight = 1 / len(rows.inputs)
        if rows.row_weights is not None:
            by_weight = rowwise(_mean_shares, rows.row_weights, totals)
        by_loss = self._shares / max(float(self._shares.sum(dtype=np.float64)), 1)
        chances = rowwise(_chances, by_loss + by_weight, size / 2)
        return self._block.sample(self._lots < chances, chances)


def _lots(positions: Array, seed: int) -> Array:
    """Uniform on [0, 1)."""
    bits = mix(mix(positions.view(np.uint64) + np.uint64(seed)))
    return (bits >> np.uint64(11)).astype(np.float64) / 2**53


def _larger(first: Array, second: Array) -> Array:
    return namespace(first).maximum(first, second)


def _chances(shares: Array, factor: float) -> Array:
    return (factor * shares.astype(np.float64)).clip(0, 1)


def _mean_shares(row_weights: Array, totals: np.ndarray) -> Array:
    """Of each network's total weight."""
    divisors = namespace(row_weights).asarray(len(row_weights) * totals[: len(row_weights), None])
    return (row_weights / divisors).sum(axis=0)


def _losses(kind: Kind, weights: np.ndarray, rows: Rows) -> Array:
    """Each row's, summed over the networks."""
    return sum(abs(each.sum(axis=1, dtype=np.float64)) for each in _sweeps(kind, weights, rows))


def _changes(kind: Kind, weights: np.ndarray, steps: np.ndarray, rows: Rows) -> Array:
    """Each row's weighted square of the change in its outputs over the steps."""
    before, after = (
        _sweeps(kind, weights + side * steps, Rows(rows.inputs)) for side in (-0.5, 0.5)
    )
    squares = sum(
        ((first - last) ** 2).sum(axis=1, dtype=np.float64)
        for first, last in zip(before, after, strict=True)
    )
    return squares if rows.row_weights is None else squares * rows.row_weights.sum(axis=0)


def _sweeps(kind: Kind, weights: np.ndarray, rows: Rows) -> Iterator[Array]:
    """Each network's `Sweep.outputs`, (N, M), one at a time to spare memory."""
    (architecture, loss), by_row = kind, rows.row_weights
    backend, n_rows = select_backend("auto", data=rows.inputs), len(rows.inputs)
    for network, own_weights in enumerate(weights):
        outputs = backend.xp.zeros((1, n_rows, architecture.n_outputs), architecture.dtype)
        own = (
            rows
            if by_row is None
            else replace(rows, row_weights=by_row[network % len(by_row)][None])
        )
        if n_rows:
            with backend.activate():
                sweeper = backend.sweeper(SweepSetup(architecture, own, loss, 1, TAPE_BYTES))
                sweeper.run(Sweep(backend.xp.asarray(own_weights[None].copy()), outputs=outputs))
        yield outputs[0]
