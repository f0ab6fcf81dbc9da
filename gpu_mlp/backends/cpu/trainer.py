"""Shares an epoch's networks, and the rows of large batches, among the threads."""

from functools import cached_property

import numpy as np

from gpu_mlp.backends.cpu.binding import (
    Data,
    bind_links,
    bind_loops,
    bind_rows,
    nothing,
    or_nothing,
)
from gpu_mlp.backends.cpu.epoch import UPDATED, Sums, Workspace, run_epochs
from gpu_mlp.backends.cpu.instructions import VECTOR_BYTES
from gpu_mlp.backends.cpu.least_squares import BoundLeastSquares
from gpu_mlp.backends.cpu.loops import compile_loop, rule_loop
from gpu_mlp.backends.cpu.products import aligned_empty
from gpu_mlp.backends.cpu.threads import CALL_WORK, THREADS
from gpu_mlp.backends.cpu.updates import BoundRule, Updater, update_once
from gpu_mlp.backends.optimiser import MEMBER, Optimiser, Rule
from gpu_mlp.backends.protocol import SweepSetup
from gpu_mlp.backends.tape import TapeLayout

BLOCK_ROWS = 128
LEAST_PART_WORK = 150_000  # Weights times rows that repay a thread's wait for the others.
LEAST_PART_ROWS = 32
ROW_COST = 10  # In multiply-adds for each weight, where batches are small.


class CpuTrainer:
    def __init__(self, setup: SweepSetup, optimiser: Optimiser) -> None:
        self._setup, self._optimiser = setup, optimiser
        self._dtype = setup.architecture.dtype
        self._layout = layout = TapeLayout.of(
            setup.architecture, curvature=optimiser.least_squares is not None
        )
        self._network = layout, bind_links(setup.architecture, bends=False), bind_loops(setup)
        self._rows, self._updaters = bind_rows(setup), self._bind_optimiser()
        self._squares = self._least_squares()
        worthwhile = optimiser.batch_size * layout.n_weights // LEAST_PART_WORK
        n_parts = min(
            THREADS.count // setup.n_networks, worthwhile, optimiser.batch_size // LEAST_PART_ROWS
        )
        self._n_parts = 1 if optimiser.least_squares else max(n_parts, 1)
        self._gradients = np.empty((setup.n_networks, self._n_parts, layout.n_weights), self._dtype)
        self._n_workers = min(THREADS.count, setup.n_networks * self._n_parts)

    def run_epoch(
        self, order: np.ndarray, factors: np.ndarray | None, loss: np.ndarray, where: np.ndarray
    ) -> None:
        optimiser, networks, n_workers = self._optimiser, where.nonzero()[0], self._n_workers
        row_work = ROW_COST * self._layout.n_weights * max(len(networks) // n_workers, 1)
        if self._squares is not None:
            row_work += ROW_COST * len(self._squares.covariances) * self._layout.n_outputs
        length = max(int(CALL_WORK) // (row_work * optimiser.batch_size), 1) * optimiser.batch_size
        factors = nothing(self._dtype, 1) if factors is None else factors
        losses = np.zeros(self._gradients.shape[:2])
        for start in range(0, len(order), length):
            counters = np.zeros((len(losses), 2 * UPDATED), np.int64)
            run_epochs(
                THREADS.board, self._network, self._rows, order[start : start + length],
                factors[start : start + length], self._updaters, self._squares, self._workspaces,
                Sums(self._gradients, losses, counters), optimiser.batch_size,
                optimiser.mean_weights, optimiser.counts + start // optimiser.batch_size, networks,
                min(THREADS.for_work(len(order) * row_work), n_workers),
            )  # fmt: skip
        loss[networks] = losses[networks].sum(axis=1)

    def update(self, gradient: np.ndarray, where: np.ndarray) -> None:
        optimiser = self._optimiser
        update_once(
            *self._network[:2], self._updaters, gradient,
            1 / (optimiser.mean_weights * optimiser.batch_size), optimiser.counts,
            optimiser.loss_rose, where.nonzero()[0],
        )  # fmt: skip

    def _bind_optimiser(self) -> Updater:
        optimiser, gains = self._optimiser, self._bind_rule(self._optimiser.gains)
        return Updater(
            optimiser.weights,
            self._bind_rule(optimiser.rule),
            gains,
            or_nothing(optimiser.decay, self._dtype, 2),
            or_nothing(optimiser.push, self._dtype, 2),
            or_nothing(optimiser.masks, self._dtype, 2),
            np.empty_like(gains.values),
            np.empty_like(gains.values),
        )

    def _bind_rule(self, rule: Rule | None) -> BoundRule:
        if rule is None:
            empty = or_nothing(None, self._dtype, 2)
            return BoundRule(0, empty, empty, or_nothing(None, self._dtype, 3), empty)
        loop = compile_loop(rule_loop, rule.formula, self._dtype).address
        numbers = rule.numbers[None].repeat(len(rule.values), axis=0)
        return BoundRule(loop, numbers, rule.values, rule.memory, np.empty_like(rule.values))

    def _least_squares(self) -> BoundLeastSquares | None:
        if (squares := self._optimiser.least_squares) is None:
            return None
        n = self._optimiser.batch_size * self._layout.n_outputs
        members = squares.members.view(MEMBER)
        scratch = np.empty(n), *np.empty((2, n, len(members))), np.empty((n, n))
        return BoundLeastSquares(members[:, 0], squares.covariances, squares.numbers, *scratch)

    @cached_property
    def _workspaces(self) -> Workspace:
        layout, part_rows = self._layout, -(-self._optimiser.batch_size // self._n_parts)
        n_blocks = 1 if self._squares else -(-part_rows // BLOCK_ROWS)
        lanes = VECTOR_BYTES // self._dtype.itemsize if part_rows > 2 else 1
        n_rows = -(-part_rows // (n_blocks * lanes)) * lanes
        weighted_rows = 0 if self._setup.rows.output_weights is None else n_rows

        def empty(*shape: int) -> np.ndarray:
            return aligned_empty((self._n_workers, *shape), self._dtype)

        block = Data(
            empty(n_rows, layout.n_inputs),
            empty(n_rows, layout.n_outputs),
            empty(n_rows),
            empty(weighted_rows, layout.n_outputs),
        )
        turned = empty(n_rows, max(self._setup.architecture.sizes))
        return Workspace(
            empty(layout.n_features, n_rows), empty(2, layout.n_outputs, n_rows), turned, block
        )
