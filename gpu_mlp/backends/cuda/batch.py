"""Launchers for kernels/batch.cu."""

from collections.abc import Callable

import numpy as np

from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.products import Products
from gpu_mlp.backends.cuda.programs import CHUNK_ROWS, Program
from gpu_mlp.backends.cuda.row_block import pass_work, team_threads, upload_table, weight_strides
from gpu_mlp.backends.cuda.vectors import THREADS
from gpu_mlp.backends.optimiser import Optimiser
from gpu_mlp.backends.pairs import Wanted
from gpu_mlp.backends.protocol import Array, Sweep, SweepSetup
from gpu_mlp.backends.tape import TapeLayout

LONG_BLOCK = 4  # Chunks that share each load of a weight, where there are rows enough.


class BatchLaunches:
    """One batch's launches, which are the same for every batch. `program` builds their kernels."""

    def __init__(
        self,
        device: Device,
        setup: SweepSetup,
        optimiser: Optimiser,
        program: Callable[[str, str], Program],
    ) -> None:
        self._device, self._setup, self._optimiser = device, setup, optimiser
        architecture, n_networks, empty = setup.architecture, setup.n_networks, device.cupy.empty
        layout, dtype = TapeLayout.of(architecture, curvature=False), architecture.dtype
        self._table = upload_table(device, architecture, layout)

        n_chunks = blocks_for(optimiser.batch_size, CHUNK_ROWS)
        # Long blocks must occupy half the multiprocessors, and not be mostly padding.
        plenty = 2 * (n_chunks // LONG_BLOCK) * n_networks >= device.n_multiprocessors
        self._block_chunks = LONG_BLOCK if plenty else 1
        self._n_blocks = blocks_for(n_chunks, self._block_chunks)
        self._block_work = 2 * self._block_chunks * CHUNK_ROWS * pass_work(architecture)
        chunk_shape = layout.n_features, CHUNK_ROWS
        block_bytes = n_networks * self._block_chunks * int(np.prod(chunk_shape)) * dtype.itemsize
        n_passes = blocks_for(self._n_blocks, max(setup.tape_bytes // block_bytes, 1))
        pass_blocks = blocks_for(self._n_blocks, n_passes)
        self._tapes = empty((n_networks, pass_blocks * self._block_chunks, *chunk_shape), dtype)
        self.losses = empty((n_networks, pass_blocks))  # They add up to the epoch's.

        # A graph keeps its pointers, so each epoch's arguments are copied to these.
        n_rows = len(setup.rows.inputs)
        self._order, self._factors = empty(n_rows, np.int32), empty(n_rows, dtype)
        self._cursor, self._where = empty(3, np.int32), empty(n_networks)

        self._sums = Sweep(optimiser.weights, self._where, gradient=empty(optimiser.weights.shape))
        self._products = Products(device, setup, layout, Wanted.by(self._sums), self._tapes)
        self._pass = program("batch.cu", f"pass_batch<{self._block_chunks}>")
        self._update = program("batch.cu", "update_batch")

    def begin_epoch(self, order: Array, factors: Array | None, where: Array) -> None:
        self._order[: len(order)] = order
        self._factors[: len(order)] = 1 if factors is None else factors
        self._where[...] = where
        self._cursor.fill(0)
        self._cursor[0] = len(order)
        self.losses.fill(0)

    def run_batch(self) -> None:
        device, rows, optimiser = self._device, self._setup.rows, self._optimiser
        (n_networks, pass_blocks), n_weights = self.losses.shape, optimiser.weights.shape[1]
        threads, rule = team_threads(self._setup.architecture), optimiser.rule
        assert rule is not None
        for first_block in range(0, self._n_blocks, pass_blocks):
            n_blocks = min(pass_blocks, self._n_blocks - first_block)
            device.launch_in_slices(
                self._pass, (n_blocks, n_networks), threads,
                self._table, rows.inputs, rows.targets, rows.row_weights, rows.output_weights,
                self._order, self._factors, *weight_strides(rows),
                optimiser.weights, self._where, self._cursor, self._tapes, self.losses,
                optimiser.batch_size, first_block, self._tapes.shape[1],
                block_work=self._block_work,
            )  # fmt: skip
            n_chunks = n_blocks * self._block_chunks
            self._products.run(self._sums, self._table, n_chunks, add=first_block > 0)
        device.launch(
            self._update, (blocks_for(n_weights, THREADS), n_networks), THREADS,
            self._sums.gradient, self._where, self._cursor,
            optimiser.batch_size, optimiser.mean_weights, optimiser.counts, optimiser.loss_rose,
            optimiser.decay, optimiser.push, optimiser.masks,
            rule.numbers, rule.values, rule.memory, n_weights,
        )  # fmt: skip
