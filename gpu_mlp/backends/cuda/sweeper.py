"""Launchers for kernels/sweep.cu, jacobian.cu and dual.cu."""

from functools import cached_property

import numpy as np

from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.products import Products
from gpu_mlp.backends.cuda.programs import C_TYPES, CHUNK_ROWS, WARP, Program
from gpu_mlp.backends.cuda.row_block import (
    pass_formulas,
    pass_work,
    team_threads,
    upload_table,
    weight_strides,
)
from gpu_mlp.backends.cuda.vectors import map_vectors, sum_vectors
from gpu_mlp.backends.pairs import Wanted
from gpu_mlp.backends.protocol import Array, Sweep, SweepSetup, SweepStage
from gpu_mlp.backends.tape import TapeLayout
from gpu_mlp.formulas.arithmetic import unchanged

LONG_BLOCK = 2  # Chunks. Long blocks reuse each weight; short ones spread few rows over the GPU.
DUAL_TILE = 32


def _count_passes(stages: int, n_outputs: int) -> int:
    """At most so many products with each matrix."""
    along_a_direction = stages & (SweepStage.VELOCITY.value | SweepStage.HESSIAN.value)
    return (
        2 + 5 * bool(along_a_direction) + n_outputs * bool(stages & SweepStage.SENSITIVITIES.value)
    )


class CudaSweeper:
    """Sweeps in passes, each over as many rows as the tapes hold."""

    block_rows = CHUNK_ROWS

    def __init__(self, device: Device, setup: SweepSetup) -> None:
        self._device, self._setup = device, setup
        architecture, n_networks = setup.architecture, setup.n_networks
        self._layout = layout = TapeLayout.of(architecture, curvature=setup.curvature)
        self._table = upload_table(device, architecture, layout)
        self._real = C_TYPES[architecture.dtype]

        n_chunks = blocks_for(len(setup.rows.inputs), CHUNK_ROWS)
        plenty = n_chunks * n_networks >= 2 * LONG_BLOCK * device.n_multiprocessors
        self._block_chunks = LONG_BLOCK if plenty else 1
        self._n_blocks = blocks_for(n_chunks, self._block_chunks)
        self.n_residuals = self._n_blocks * self._block_chunks * CHUNK_ROWS * layout.n_outputs

        block_shape = self._block_chunks, layout.n_features, CHUNK_ROWS
        block_bytes = n_networks * int(np.prod(block_shape)) * architecture.dtype.itemsize
        n_passes = blocks_for(self._n_blocks, max(setup.tape_bytes // block_bytes, 1))
        self._pass_blocks = blocks_for(self._n_blocks, 1 if setup.resident else n_passes)
        shape = n_networks, self._pass_blocks * self._block_chunks, *block_shape[1:]
        self._tapes = device.cupy.empty(shape, architecture.dtype)

        self._threads, self._pass_work = team_threads(architecture), pass_work(architecture)
        self._products: dict[Wanted, Products] = {}
        self._narrowed: dict[str, Array] = {}

    def run(self, sweep: Sweep) -> None:
        rows, n_networks = self._setup.rows, self._setup.n_networks
        n_rows, tape_chunks = len(rows.inputs), self._tapes.shape[1]
        stages = sweep.stages(
            resident=self._pass_blocks == self._n_blocks, has_targets=rows.targets is not None
        )
        weights = self._narrow("weights", sweep.weights, unchanged_since=sweep.repeat)
        direction = self._narrow("direction", sweep.direction)
        losses = None if sweep.loss is None else self._block_losses
        residuals = sweep.residuals if sweep.pull is None else sweep.pull
        hessian = "false" if sweep.hessian_product is None else "true"
        name = f"sweep_rows<{self._block_chunks}, {hessian}>"
        kernel = Program("sweep.cu", name, self._real, pass_formulas(self._setup))
        block_rows = self._block_chunks * CHUNK_ROWS
        block_work = block_rows * self._pass_work * _count_passes(stages, self._layout.n_outputs)

        for first_block in range(0, self._n_blocks, self._pass_blocks):
            n_blocks = min(self._pass_blocks, self._n_blocks - first_block)
            self._device.launch_in_slices(
                kernel, (n_blocks, n_networks), self._threads,
                self._tapes, self._table, weights, direction,
                rows.inputs, rows.targets, rows.row_weights, rows.output_weights,
                sweep.where, sweep.outputs, losses, residuals,
                n_rows, first_block, tape_chunks,
                *weight_strides(rows), stages, block_work=block_work,
            )  # fmt: skip
            if sweep.vector is not None:
                n_chunks = n_blocks * self._block_chunks
                self._products_for(sweep).run(sweep, self._table, n_chunks, add=first_block > 0)
            first_row = first_block * block_rows
            if sweep.input_jacobian is not None:
                self._device.launch_in_slices(
                    Program("jacobian.cu", "write_input_jacobian", self._real),
                    (n_blocks * self._block_chunks, n_networks), 4 * WARP,
                    self._tapes, self._table, weights, sweep.input_jacobian,
                    n_rows, first_row, tape_chunks,
                    block_work=CHUNK_ROWS * self._layout.n_outputs * self._pass_work,
                )  # fmt: skip
            if sweep.jacobian is not None:
                self._device.launch(
                    Program("jacobian.cu", "write_jacobian", self._real),
                    (min(tape_chunks * CHUNK_ROWS, n_rows - first_row), n_networks), 4 * WARP,
                    self._tapes, self._table, sweep.jacobian, n_rows, first_row, tape_chunks,
                )  # fmt: skip
        if sweep.loss is not None:
            sum_vectors(self._device, unchanged, losses, out=sweep.loss[None], where=sweep.where)

    def dual_matrix(self, shrink: Array, out: Array, where: Array) -> None:
        n_networks, tape_chunks = self._tapes.shape[:2]
        n_tiles = blocks_for(self.n_residuals, DUAL_TILE)
        depth = sum(link.n_in + link.n_out for link in self._setup.architecture.links)
        self._device.launch_in_slices(
            Program("dual.cu", "dual_matrix", self._real), (n_tiles, n_tiles, n_networks), 4 * WARP,
            self._tapes, self._table, self._narrow("shrink", shrink), where, out, tape_chunks,
            block_work=DUAL_TILE**2 * depth,
        )  # fmt: skip

    @cached_property
    def _block_losses(self) -> Array:
        return self._device.cupy.empty((self._setup.n_networks, self._n_blocks))

    def _products_for(self, sweep: Sweep) -> Products:
        wanted = Wanted.by(sweep)
        if wanted not in self._products:
            self._products[wanted] = Products(
                self._device, self._setup, self._layout, wanted, self._tapes
            )
        return self._products[wanted]

    def _narrow(self, name: str, vectors: Array | None, *, unchanged_since: bool = False) -> Array:
        """The vectors in the network's dtype. Converting on every load would be far slower."""
        if vectors is None or vectors.dtype == self._tapes.dtype:
            return vectors
        if name not in self._narrowed:
            self._narrowed[name] = self._device.cupy.empty(vectors.shape, self._tapes.dtype)
        if not unchanged_since:
            map_vectors(self._device, unchanged, vectors, out=self._narrowed[name], where=None)
        return self._narrowed[name]
