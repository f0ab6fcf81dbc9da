"""Launchers for kernels/pairs.cu."""

from functools import lru_cache

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.programs import (
    C_TYPES,
    PRODUCT_BLOCKS,
    PRODUCT_THREADS,
    TILING,
    WARP,
    Program,
)
from gpu_mlp.backends.pairs import Wanted, plan_products
from gpu_mlp.backends.protocol import Array, Sweep
from gpu_mlp.backends.tape import TapeLayout

TILE_SIZE = TILING.n_left * TILING.n_right
SCATTER_THREADS = 256
MOST_PARTIALS = 2**25  # Entries, unless a single split needs more.
SPLIT_COST = 6  # Starting a warp, and storing and summing its tile, in chunks of work.


class Products:
    """The `wanted` sums over the rows on `tapes`, which are (networks, chunks, features, 8)."""

    def __init__(
        self,
        device: Device,
        architecture: Architecture,
        layout: TapeLayout,
        wanted: Wanted,
        tapes: Array,
    ) -> None:
        self._device, self._tapes = device, tapes
        self._pairs, self._tiles, self._order = _upload_plan(device, architecture, layout, wanted)
        self._n_tiles = len(self._tiles)
        self._n_blocks = blocks_for(self._n_tiles * WARP, PRODUCT_THREADS)
        self._n_splits = self._choose_splits()
        shape = len(tapes), self._n_splits, self._n_tiles, TILE_SIZE
        self._partials = device.cupy.empty(shape, tapes.dtype)
        self._multiply = Program("pairs.cu", "multiply_pairs", C_TYPES[tapes.dtype])
        self._scatter = Program("pairs.cu", "scatter_tiles", C_TYPES[tapes.dtype])

    def run(self, sweep: Sweep, table: Array, n_chunks: int, *, add: bool) -> None:
        """Write, or `add`, the sums over the first `n_chunks` chunks to the sweep's results."""
        n_networks, tape_chunks = self._tapes.shape[:2]
        self._device.launch(
            self._multiply, (self._n_blocks, self._n_splits, n_networks), PRODUCT_THREADS,
            self._tapes, table, self._pairs, self._tiles, sweep.where, self._partials,
            self._n_tiles, n_chunks, tape_chunks,
        )  # fmt: skip
        n_scatter_blocks = self._n_tiles * TILE_SIZE // SCATTER_THREADS
        self._device.launch(
            self._scatter, (n_scatter_blocks, n_networks), SCATTER_THREADS,
            self._partials, self._pairs, self._tiles, self._order, sweep.where,
            sweep.vector, sweep.matrix, self._n_tiles, self._n_splits, len(self._order), add,
        )  # fmt: skip

    def _choose_splits(self) -> int:
        """Split the rows so that the blocks come in full waves, and the waves are few."""
        n_networks, n_chunks = self._tapes.shape[:2]
        wave = PRODUCT_BLOCKS * self._device.n_multiprocessors
        affordable = MOST_PARTIALS // (n_networks * self._n_tiles * TILE_SIZE)
        splits = np.arange(1, max(min(n_chunks, wave, affordable), 1) + 1)
        n_waves = np.ceil(splits * self._n_blocks * n_networks / wave)
        return int(splits[np.argmin(n_waves * (np.ceil(n_chunks / splits) + SPLIT_COST))])


@lru_cache(maxsize=32)
def _upload_plan(
    device: Device, architecture: Architecture, layout: TapeLayout, wanted: Wanted
) -> tuple[Array, ...]:
    plan = plan_products(architecture, layout, wanted, TILING)
    return tuple(device.cupy.asarray(part.view(np.int32).reshape(len(part), -1)) for part in plan)
