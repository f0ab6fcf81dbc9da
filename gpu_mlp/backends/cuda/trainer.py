"""The launcher for kernels/epoch.cu, which leaves large networks' batches to batch.py."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpu_mlp.backends.cuda.batch import BatchLaunches
from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.pacing import ACCESS_SECONDS
from gpu_mlp.backends.cuda.programs import C_TYPES, CHUNK_ROWS, WARP, Program
from gpu_mlp.backends.cuda.row_block import (
    UNITS_PER_WARP,
    pass_formulas,
    pass_work,
    upload_table,
    weight_strides,
)
from gpu_mlp.backends.cuda.vectors import sum_vectors
from gpu_mlp.backends.optimiser import Optimiser, Rule
from gpu_mlp.backends.protocol import Array, SweepSetup
from gpu_mlp.backends.tape import TapeLayout
from gpu_mlp.formulas.arithmetic import unchanged
from gpu_mlp.formulas.rules import MOST_NUMBERS, n_memories

MOST_WARPS = 8
ROUNDS_ALONE = 2  # A block would sooner take this many rounds of rows than wait for other blocks.
# A block of the fused epoch rewrites a whole gradient every few rows. From so many weights, that
# costs more than a batch's launches do. The limit is an estimate.
LARGE_WEIGHTS = 2**13
UPDATE_WORK = 60  # Of a rule for one weight, in multiply-adds.


def no_rule(self: None, w: float, g: float) -> float:
    return w


class CudaTrainer:
    def __init__(self, device: Device, setup: SweepSetup, optimiser: Optimiser) -> None:
        self._device, self._setup, self._optimiser = device, setup, optimiser
        architecture, n_networks, cupy = setup.architecture, setup.n_networks, device.cupy
        least_squares, dtype = optimiser.least_squares, architecture.dtype
        layout = TapeLayout.of(architecture, curvature=least_squares is not None)
        self._table = upload_table(device, architecture, layout)

        n_chunks = blocks_for(optimiser.batch_size, CHUNK_ROWS)
        team_warps = min(blocks_for(max(architecture.sizes[1:]), UNITS_PER_WARP), MOST_WARPS)
        n_teams = min(n_chunks, MOST_WARPS if least_squares else MOST_WARPS // team_warps)
        self._team_threads = WARP * (MOST_WARPS // n_teams)
        self._threads = n_teams * self._team_threads

        n_rounds = blocks_for(n_chunks, n_teams)
        self._alone = optimiser.gains is not None or least_squares is not None
        affordable = setup.tape_bytes // (n_networks * layout.n_weights * dtype.itemsize)
        n_parts = min(n_rounds, device.n_multiprocessors // n_networks, affordable)
        self._n_parts = 1 if self._alone or n_rounds <= ROUNDS_ALONE else max(n_parts, 1)
        program, self._batch = partial(_program, setup, optimiser), None
        in_batches = optimiser.batch_size < len(setup.rows.inputs)
        if in_batches and not self._alone and layout.n_weights >= LARGE_WEIGHTS:
            self._batch, self._n_parts = BatchLaunches(device, setup, optimiser, program), 1
            self._run_batch = device.replayable(self._batch.run_batch)
        shape = n_networks, self._n_parts
        self._tapes = cupy.empty((*shape, n_teams, layout.n_features, CHUNK_ROWS), dtype)
        self._partials = cupy.empty((*shape, layout.n_weights), dtype)
        self._losses = cupy.empty(shape)
        self._counters = cupy.empty((n_networks, 2), np.uint64)
        self._scratch = None
        if least_squares is not None:
            n_residuals = optimiser.batch_size * layout.n_outputs
            self._scratch = cupy.empty(
                n_residuals * (2 * len(least_squares.members) + 2 + n_residuals)
            )
        options = ", ".join(
            "true" if each else "false" for each in (optimiser.gains, least_squares)
        )
        self._kernel = program("epoch.cu", f"run_epoch<{options}>")
        self._round_rows = self._n_parts * n_teams * CHUNK_ROWS
        self._round_seconds = self._estimate_round(n_teams * CHUNK_ROWS)

    def run_epoch(self, order: Array, factors: Array | None, loss: Array, where: Array) -> None:
        if self._batch is None:
            self._losses.fill(0)
            for rows in self._slices(len(order)):
                self._counters.fill(0)
                self._launch(self._n_parts, order, factors, rows, self._partials, where)
        else:
            self._batch.begin_epoch(order, factors, where)
            for _ in range(0, len(order), self._optimiser.batch_size):
                self._run_batch()
        losses = self._losses if self._batch is None else self._batch.losses
        sum_vectors(self._device, unchanged, losses, out=loss[None], where=where)

    def update(self, gradient: Array, where: Array) -> None:
        n_parts = 1 if self._alone else blocks_for(gradient.shape[1], self._threads)
        self._launch(n_parts, None, None, (0, 0), gradient, where)

    def _slices(self, n_rows: int) -> Iterator[tuple[int, int]]:
        """Ranges of the order. They end where a round does, so they may end within a batch."""
        batch_size = self._optimiser.batch_size
        per_batch = blocks_for(batch_size, self._round_rows)

        def first_row(a_round: int) -> int:
            batch, within = divmod(a_round, per_batch)
            return min(batch * batch_size + within * self._round_rows, n_rows)

        n_whole, rest = divmod(n_rows, batch_size)
        n_rounds = n_whole * per_batch + blocks_for(rest, self._round_rows)
        for first, end in self._device.pacer.slices(n_rounds, self._round_seconds):
            yield first_row(first), first_row(end)

    def _estimate_round(self, block_rows: int) -> float:
        """The seconds in which every block takes one share of rows, and an update follows."""
        device, optimiser, architecture = self._device, self._optimiser, self._setup.architecture
        n_passes, n_accesses, exact_work = 3, 4 * (len(architecture.layers) + 4), 0
        if optimiser.gains is not None:  # A thread goes through all the weights of its unit.
            n_accesses += 4 * sum(architecture.sizes)
        if (squares := optimiser.least_squares) is not None:
            n = min(optimiser.batch_size, block_rows) * architecture.n_outputs
            n_passes += architecture.n_outputs
            n_accesses += n * n
            exact_work = 2 * n * (squares.covariances.size + n * len(squares.members))
        work = (
            n_passes * block_rows * pass_work(architecture) + UPDATE_WORK * architecture.n_weights
        )
        arithmetic = device.seconds(work, self._kernel.real) + device.seconds(exact_work)
        n_waves = blocks_for(self._n_parts * self._setup.n_networks, device.n_multiprocessors)
        return n_waves * (arithmetic + n_accesses * ACCESS_SECONDS)

    def _launch(
        self,
        n_parts: int,
        order: Array | None,
        factors: Array | None,
        span: tuple[int, int],
        partials: Array,
        where: Array,
    ) -> None:
        rows, optimiser, squares = self._setup.rows, self._optimiser, self._optimiser.least_squares
        least_squares: tuple[Array, ...] = None, None, None, 0
        if squares is not None:
            least_squares = (
                squares.members,
                squares.covariances,
                squares.numbers,
                len(squares.members),
            )
        self._device.launch(
            self._kernel, (n_parts, self._setup.n_networks), self._threads,
            self._table, rows.inputs, rows.targets, rows.row_weights, rows.output_weights,
            order, factors, len(rows.inputs if order is None else order),
            *weight_strides(rows),
            optimiser.weights, optimiser.batch_size, optimiser.mean_weights, optimiser.counts,
            optimiser.loss_rose, optimiser.decay, optimiser.push, optimiser.masks,
            *_arrays_of(optimiser.rule), *_arrays_of(optimiser.gains), *least_squares,
            where, self._tapes, partials, self._losses, self._counters, self._scratch,
            self._team_threads, *span,
        )  # fmt: skip


def _program(setup: SweepSetup, optimiser: Optimiser, file: str, kernel: str) -> Program:
    rule, gain_rule = (
        each.formula if each else no_rule for each in (optimiser.rule, optimiser.gains)
    )
    return Program(
        file,
        kernel,
        C_TYPES[setup.architecture.dtype],
        (*pass_formulas(setup), ("rule_formula", rule), ("gain_formula", gain_rule)),
        (
            ("MOST_NUMBERS", MOST_NUMBERS),
            ("N_MEMORIES", n_memories(rule)),
            ("N_GAIN_MEMORIES", n_memories(gain_rule)),
        ),
    )


def _arrays_of(rule: Rule | None) -> tuple[Array, ...]:
    return (None, None, None) if rule is None else (rule.numbers, rule.values, rule.memory)
