"""Launchers for kernels/recurrence.cu."""

from math import prod

import numpy as np

from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.pacing import ACCESS_SECONDS
from gpu_mlp.backends.cuda.programs import C_TYPES, CHUNK_ROWS, WARP, NamedFormulas, Program
from gpu_mlp.backends.cuda.row_block import (
    MOST_WARPS,
    UNITS_PER_WARP,
    pass_formulas,
    pass_work,
    upload_table,
    weight_strides,
)
from gpu_mlp.backends.cuda.vectors import THREADS, map_vectors, sum_vectors
from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.protocol import Array, Sweep, SweepSetup
from gpu_mlp.backends.tape import TapeLayout
from gpu_mlp.formulas.activations import identity
from gpu_mlp.formulas.arithmetic import unchanged
from gpu_mlp.formulas.losses import squared_error

GRAM_TILE = 32
LEAST_SPLIT_ROWS = 64
RESIDENT_BLOCKS = 16  # Small blocks on each multiprocessor, enough to hide their latency.

# For the kernels that call no formula, so that they compile once for all networks.
ANY_FORMULAS = (
    ("hidden_formula", (identity,)),
    ("output_formula", identity),
    ("loss_formula", squared_error),
)


def _program(kernel: str, dtype: np.dtype, formulas: NamedFormulas = ANY_FORMULAS) -> Program:
    return Program("recurrence.cu", kernel, C_TYPES[dtype], formulas, (("GRAM_TILE", GRAM_TILE),))


class Windows:
    """A `Feedback` on the device."""

    def __init__(self, device: Device, feedback: Feedback) -> None:
        self._device, self._host_edges = device, feedback.edges
        self.n_taps, self.longest = len(feedback.taps), int(np.diff(feedback.edges).max())
        self.taps = device.cupy.asarray(feedback.taps.view(np.int32)) if self.n_taps else None
        self.edges = device.cupy.asarray(feedback.edges.astype(np.int32))

    def carry(
        self, slopes: Array, derivatives: Array, where: Array | None, begin: int, end: int
    ) -> None:
        """Carry rows `begin` to `end` in rings of shape (networks, rows, outputs, any)."""
        n_networks, ring_rows, n_outputs, n_columns = derivatives.shape
        first, last = (np.searchsorted(self._host_edges, [begin, end - 1], "right") - 1).tolist()
        device, grid = self._device, (last - first + 1, blocks_for(n_columns, WARP), n_networks)
        n_waves = blocks_for(prod(grid), RESIDENT_BLOCKS * device.n_multiprocessors)
        step_seconds = n_waves * n_outputs * (self.n_taps + 1) * ACCESS_SECONDS
        for steps in device.pacer.slices(min(self.longest, end - begin), step_seconds):
            device.launch(
                _program("carry_derivatives", derivatives.dtype), grid, WARP,
                derivatives, slopes, self.taps, self.edges, where, ring_rows, n_outputs, n_columns,
                slopes.shape[-1], self.n_taps, first, begin, end, *steps,
            )  # fmt: skip


def carry(device: Device, feedback: Feedback, slopes: Array, derivatives: Array) -> None:
    Windows(device, feedback).carry(slopes[None], derivatives[None], None, 0, len(slopes))


class CudaRecurrence:
    """Runs all windows at once, and then linearises in passes, as long as the memory allows."""

    def __init__(self, device: Device, setup: SweepSetup, feedback: Feedback) -> None:
        self._device, self._setup, self._n_windows = device, setup, feedback.n_windows
        architecture, n_networks, empty = setup.architecture, setup.n_networks, device.cupy.empty
        self._layout = layout = TapeLayout.of(architecture, curvature=setup.curvature)
        self._table = upload_table(device, architecture, layout)
        self._windows, self._dtype = Windows(device, feedback), architecture.dtype
        self._n_rows, self._widest = len(setup.rows.inputs), max(architecture.sizes[1:])

        self._wave = blocks_for(RESIDENT_BLOCKS * device.n_multiprocessors, n_networks)
        n_teams = min(feedback.n_windows, self._wave)
        self._values = empty((n_networks, n_teams, layout.n_inputs + layout.n_units), self._dtype)
        self._weights = empty((n_networks, layout.n_weights), self._dtype)
        self._outputs = empty((n_networks, self._n_rows, layout.n_outputs), self._dtype)
        self._losses = empty((n_networks, blocks_for(self._n_rows * layout.n_outputs, THREADS)))
        self._terms: Array | None = None
        self._step_seconds = self._estimate_step()
        if setup.curvature:
            self._allocate_passes(feedback)

    def run(self, sweep: Sweep) -> None:
        device, rows, windows = self._device, self._setup.rows, self._windows
        weights, outputs = sweep.weights, self._outputs if sweep.outputs is None else sweep.outputs
        if weights.dtype != self._dtype:
            map_vectors(device, unchanged, weights, out=self._weights, where=None)
            weights = self._weights
        n_networks, n_teams, _ = self._values.shape
        for steps in device.pacer.slices(windows.longest, self._step_seconds):
            device.launch(
                self._with_formulas("run_freely"), (n_teams, n_networks), self._team(WARP),
                self._table, weights, rows.inputs, windows.taps, windows.edges, sweep.where,
                self._values, outputs, self._n_rows, windows.n_taps, self._n_windows, *steps,
            )  # fmt: skip
        if rows.targets is not None:
            device.launch(
                self._with_formulas("weigh_errors"), self._losses.shape[::-1], THREADS,
                outputs, rows.targets, rows.row_weights, rows.output_weights, sweep.where,
                self._losses, self._terms,
                self._n_rows, self._layout.n_outputs, *weight_strides(rows),
            )  # fmt: skip
        if sweep.loss is not None:
            sum_vectors(device, unchanged, self._losses, out=sweep.loss[None], where=sweep.where)
        if sweep.vector is None:
            return
        for begin in range(0, self._n_rows, self._pass_rows):
            end = min(begin + self._pass_rows, self._n_rows)
            self._linearise(weights, outputs, sweep.where, begin, end)
            windows.carry(self._slopes, self._derivatives, sweep.where, begin, end)
            self._multiply(sweep, begin, end)
        _, n_splits, size, _ = self._partials.shape
        device.launch(
            _program("sum_splits", np.dtype(float)), (blocks_for(size**2, THREADS), n_networks),
            THREADS, self._partials, sweep.where, sweep.gradient, sweep.diagonal, sweep.matrix,
            size - 1, n_splits,
        )  # fmt: skip

    def _estimate_step(self) -> float:
        """The seconds in which every window of every network advances by one row."""
        device, architecture = self._device, self._setup.architecture
        per_multiprocessor = blocks_for(
            self._n_windows * len(self._values), device.n_multiprocessors
        )
        arithmetic = device.seconds(2 * pass_work(architecture), C_TYPES[self._dtype])
        # A thread sums its unit's inputs one after another, most of them from the cache.
        n_accesses = 2 * len(architecture.sizes) + sum(architecture.sizes) / 8
        n_waves = blocks_for(per_multiprocessor, RESIDENT_BLOCKS)
        return per_multiprocessor * arithmetic + n_waves * n_accesses * ACCESS_SECONDS

    def _allocate_passes(self, feedback: Feedback) -> None:
        layout, dtype, empty = self._layout, self._dtype, self._device.cupy.empty
        n_networks, budget = self._setup.n_networks, self._setup.tape_bytes
        row_entries = layout.n_features + 2 * layout.n_outputs * (
            layout.n_weights + layout.n_inputs
        )
        affordable = budget // (n_networks * CHUNK_ROWS * row_entries * dtype.itemsize)
        n_chunks = min(blocks_for(self._n_rows, CHUNK_ROWS), max(affordable, 1))
        self._pass_rows = ring_rows = n_chunks * CHUNK_ROWS
        if self._pass_rows < self._n_rows:
            ring_rows = feedback.ring_rows(self._pass_rows)
        self._ages = self._device.cupy.asarray(feedback.ages)
        self._terms = empty((*self._outputs.shape, 2), dtype)
        self._tapes = empty((n_networks, n_chunks, layout.n_features, CHUNK_ROWS), dtype)
        self._slopes = empty((n_networks, ring_rows, layout.n_outputs, layout.n_inputs), dtype)
        self._derivatives = empty((*self._slopes.shape[:3], layout.n_weights), dtype)

        size = layout.n_weights + 1
        n_splits = min(
            blocks_for(2 * self._wave, blocks_for(size, GRAM_TILE) ** 2),  # Half the tiles idle.
            blocks_for(self._pass_rows, LEAST_SPLIT_ROWS),
            max(budget // (8 * n_networks * size**2), 1),
        )
        self._partials = empty((n_networks, n_splits, size, size))

    def _linearise(
        self, weights: Array, outputs: Array, where: Array | None, begin: int, end: int
    ) -> None:
        """Put the rows' direct derivatives by the weights, and by the inputs, in the rings."""
        device, windows, real = self._device, self._windows, C_TYPES[self._dtype]
        (n_networks, tape_chunks), ring_rows = self._tapes.shape[:2], self._slopes.shape[1]
        chunks = blocks_for(end - begin, CHUNK_ROWS), n_networks
        place = ring_rows, begin % ring_rows, tape_chunks
        chunk_work = CHUNK_ROWS * (1 + self._layout.n_outputs) * pass_work(self._setup.architecture)
        device.launch_in_slices(
            self._with_formulas("linearise_steps"), chunks, self._team(UNITS_PER_WARP),
            self._tapes, self._table, weights, self._setup.rows.inputs, outputs,
            windows.taps, self._ages, where, self._n_rows, windows.n_taps, begin, tape_chunks,
            block_work=chunk_work,
        )  # fmt: skip
        device.launch_in_slices(
            Program("jacobian.cu", "write_input_jacobian", real), chunks, 4 * WARP,
            self._tapes, self._table, weights, self._slopes, *place, block_work=chunk_work,
        )  # fmt: skip
        device.launch(
            Program("jacobian.cu", "write_jacobian", real), (end - begin, n_networks), 4 * WARP,
            self._tapes, self._table, self._derivatives, *place,
        )  # fmt: skip

    def _multiply(self, sweep: Sweep, begin: int, end: int) -> None:
        n_networks, n_splits, size, _ = self._partials.shape
        n_tiles = blocks_for(size, GRAM_TILE)
        gradient_only = sweep.matrix is None and sweep.diagonal is None
        depth = blocks_for((end - begin) * self._layout.n_outputs, n_splits)
        self._device.launch_in_slices(
            _program("multiply_derivatives", self._dtype),
            (n_tiles if gradient_only else n_tiles**2, n_splits, n_networks), WARP,
            self._derivatives, self._terms, sweep.where, self._partials,
            self._n_rows, *self._derivatives.shape[1:], begin, end,
            block_work=GRAM_TILE**2 * depth,
        )  # fmt: skip

    def _team(self, units_per_warp: int) -> int:
        return WARP * min(blocks_for(self._widest, units_per_warp), MOST_WARPS)

    def _with_formulas(self, kernel: str) -> Program:
        return _program(kernel, self._dtype, pass_formulas(self._setup))
