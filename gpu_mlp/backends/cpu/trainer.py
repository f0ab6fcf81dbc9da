"""Shares an epoch's networks, and the rows of large batches, among the threads."""

from functools import partial

import numpy as np

from gpu_mlp.backends.cpu.binding import Data, bind_data, bind_links, bind_loops, nothing, row_of
from gpu_mlp.backends.cpu.epoch import UPDATED, Sums, Workspace, run_batches
from gpu_mlp.backends.cpu.least_squares import BoundLeastSquares
from gpu_mlp.backends.cpu.loops import compile_loop, rule_loop
from gpu_mlp.backends.cpu.threads import THREADS
from gpu_mlp.backends.cpu.updates import BoundRule, Updater, update_once
from gpu_mlp.backends.learner import MEMBER, Learner, Rule
from gpu_mlp.backends.protocol import SweepSetup
from gpu_mlp.backends.tape import TapeLayout

BLOCK_ROWS = 256
LEAST_PART_WORK = 150_000  # Weights times rows that repay a thread's wait for the others.
LEAST_PART_ROWS = 16
CALL_WORK = 2**28  # Weights times rows in one compiled call, during which Ctrl-C must wait.


class CpuTrainer:
    def __init__(self, setup: SweepSetup, learner: Learner) -> None:
        self._setup, self._learner = setup, learner
        self._dtype = setup.architecture.dtype
        self._layout = TapeLayout.of(
            setup.architecture, curvature=learner.least_squares is not None
        )
        self._links, self._loops = bind_links(setup), bind_loops(setup)
        networks = range(setup.n_networks)
        self._data = [bind_data(setup, network) for network in networks]
        self._updaters = [self._updater(network) for network in networks]
        self._squares = self._least_squares()
        worthwhile = learner.batch_size * self._layout.n_weights // LEAST_PART_WORK
        n_parts = min(
            THREADS.count // setup.n_networks, worthwhile, learner.batch_size // LEAST_PART_ROWS
        )
        self._n_parts = 1 if learner.least_squares else max(n_parts, 1)
        self._gradients = np.empty(
            (setup.n_networks, self._n_parts, self._layout.n_weights), self._dtype
        )
        n_threads = min(THREADS.count, setup.n_networks * self._n_parts)
        self._workspaces = [self._workspace() for _ in range(n_threads)]

    def run_epoch(
        self, order: np.ndarray, factors: np.ndarray | None, loss: np.ndarray, where: np.ndarray
    ) -> None:
        learner, networks = self._learner, where.nonzero()[0]
        row_work = self._layout.n_weights
        if self._squares is not None:
            row_work += len(self._squares.covariances) * self._layout.n_outputs
        length = max(CALL_WORK // (row_work * learner.batch_size), 1) * learner.batch_size
        factors = nothing(self._dtype, 1) if factors is None else factors
        losses = np.zeros((len(networks), self._n_parts))

        def advance(rows: slice, counters: np.ndarray, task: int, worker: int) -> None:
            index = task // self._n_parts
            k = networks[index]
            run_batches(
                self._layout, self._links, self._loops, self._data[k], order[rows], factors[rows],
                self._updaters[k], self._squares, self._workspaces[worker],
                Sums(self._gradients[k], losses[index], counters[index]), learner.batch_size,
                learner.mean_weights[k], learner.counts[k] + rows.start // learner.batch_size,
            )  # fmt: skip

        n_threads = THREADS.for_work(3 * len(networks) * len(order) * row_work)
        for start in range(0, len(order), length):
            counters = np.zeros((len(networks), 2 * UPDATED), np.int64)
            THREADS.run(
                partial(advance, slice(start, start + length), counters), losses.size, n_threads
            )
        loss[networks] = losses.sum(axis=1)

    def update(self, gradient: np.ndarray, where: np.ndarray) -> None:
        learner = self._learner
        for k in where.nonzero()[0]:
            update_once(
                self._layout, self._links, self._updaters[k], gradient[k],
                1 / (learner.mean_weights[k] * learner.batch_size), learner.counts[k] + 1,
                learner.loss_rose[k],
            )  # fmt: skip

    def _updater(self, network: int) -> Updater:
        learner, dtype = self._learner, self._dtype
        gains = self._rule(learner.gains, network)
        return Updater(
            learner.weights[network],
            self._rule(learner.rule, network),
            gains,
            row_of(learner.decay, network, dtype, ndim=1),
            row_of(learner.push, network, dtype, ndim=1),
            row_of(learner.masks, network, dtype, ndim=1),
            np.empty_like(gains.values),
            np.empty_like(gains.values),
        )

    def _rule(self, rule: Rule | None, network: int) -> BoundRule:
        if rule is None:
            empty = nothing(self._dtype, 1)
            return BoundRule(0, empty, empty, nothing(self._dtype, 2), empty)
        loop, values = (
            compile_loop(rule_loop, rule.formula, self._dtype).address,
            rule.values[network],
        )
        return BoundRule(
            loop, rule.numbers.copy(), values, rule.memory[network], np.empty_like(values)
        )

    def _least_squares(self) -> BoundLeastSquares | None:
        if (squares := self._learner.least_squares) is None:
            return None
        n, members = (
            self._learner.batch_size * self._layout.n_outputs,
            squares.members.view(MEMBER)[:, 0],
        )
        scratch = np.empty(n), *np.empty((2, n, len(members))), np.empty((n, n))
        return BoundLeastSquares(members, squares.covariances, squares.numbers, *scratch)

    def _workspace(self) -> Workspace:
        layout, part_rows = self._layout, -(-self._learner.batch_size // self._n_parts)
        n_blocks = -(-part_rows // BLOCK_ROWS)
        n_rows = -(-part_rows // n_blocks)
        weighted_rows = 0 if self._setup.rows.output_weights is None else n_rows

        def empty(*shape: int) -> np.ndarray:
            return np.empty(shape, self._dtype)

        block = Data(
            empty(n_rows, layout.n_inputs),
            empty(n_rows, layout.n_outputs),
            empty(n_rows),
            empty(weighted_rows, layout.n_outputs),
        )
        return Workspace(
            empty(layout.n_features, n_rows), empty(2, layout.n_outputs, n_rows), block
        )
