"""The launcher for kernels/epoch.cu, which leaves large networks' batches to stages.py."""

from functools import partial

import numpy as np

from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.programs import C_TYPES, CHUNK_ROWS, WARP, Program
from gpu_mlp.backends.cuda.row_block import (
    UNITS_PER_WARP,
    pass_formulas,
    upload_table,
    weight_strides,
)
from gpu_mlp.backends.cuda.stages import BatchStages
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
STAGED_WEIGHTS = 2**13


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
        program, self._stages = partial(_program, setup, optimiser), None
        in_batches = optimiser.batch_size < len(setup.rows.inputs)
        if in_batches and not self._alone and layout.n_weights >= STAGED_WEIGHTS:
            self._stages, self._n_parts = BatchStages(device, setup, optimiser, program), 1
            self._run_batch = device.replayable(self._stages.run_batch)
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

    def run_epoch(self, order: Array, factors: Array | None, loss: Array, where: Array) -> None:
        if self._stages is None:
            self._losses.fill(0)
            self._counters.fill(0)
            self._launch(self._n_parts, order, factors, self._partials, where)
        else:
            self._stages.begin_epoch(order, factors, where)
            for _ in range(0, len(order), self._optimiser.batch_size):
                self._run_batch()
        losses = self._losses if self._stages is None else self._stages.losses
        sum_vectors(self._device, unchanged, losses, out=loss[None], where=where)

    def update(self, gradient: Array, where: Array) -> None:
        n_parts = 1 if self._alone else blocks_for(gradient.shape[1], self._threads)
        self._launch(n_parts, None, None, gradient, where)

    def _launch(
        self,
        n_parts: int,
        order: Array | None,
        factors: Array | None,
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
            self._team_threads,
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
