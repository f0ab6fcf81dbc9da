"""Launchers for kernels/pairs.cu."""

from functools import lru_cache

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.programs import C_TYPES, CHUNK_ROWS, WARP, Program
from gpu_mlp.backends.pairs import Tiling, Wanted, plan_products
from gpu_mlp.backends.protocol import Array, Sweep, SweepSetup
from gpu_mlp.backends.tape import TapeLayout

# A tile's sums and its factors fill a thread's registers, at so many blocks each.
TILING = Tiling(n_left=32, n_right=48, padded=True)
PRODUCT_THREADS = 128
PRODUCT_BLOCKS = {"double": 2, "float": 3}

THREADS = 256
MOST_PARTIALS = 2**25  # Entries, unless a single split needs more.
MOST_SPLIT_CHUNKS = 2048  # No slice can be shorter than one block, which takes a whole split.
SPLIT_COST = 6  # Starting a warp, and storing and summing its tile, in chunks of work.


def pairs_program(kernel: str, real: str) -> Program:
    constants = (
        ("TILE_LEFT", TILING.n_left),
        ("TILE_RIGHT", TILING.n_right),
        ("PRODUCT_THREADS", PRODUCT_THREADS),
        ("PRODUCT_BLOCKS", PRODUCT_BLOCKS[real]),
    )
    return Program("pairs.cu", kernel, real, constants=constants)


class Products:
    """The `wanted` sums over the rows on `tapes`, which are (networks, chunks, features, 8)."""

    def __init__(
        self, device: Device, setup: SweepSetup, layout: TapeLayout, wanted: Wanted, tapes: Array
    ) -> None:
        self._device, self._tapes, self._real = device, tapes, C_TYPES[tapes.dtype]
        (self._pairs, self._tiles, self._order, self._terms), repeats = _upload_plan(
            device, setup.architecture, layout, wanted
        )
        n_networks, self._span = tapes.shape[:2]  # The span is the chunks that one launch takes.
        if len(self._terms):
            chunk_bytes = n_networks * len(self._terms) * CHUNK_ROWS * tapes.itemsize
            n_spans = blocks_for(self._span, max(setup.tape_bytes // chunk_bytes, 1))
            self._span = blocks_for(self._span, n_spans)
        self._n_blocks = blocks_for(len(self._tiles) * WARP, PRODUCT_THREADS)
        self._n_entries = len(self._tiles) * TILING.n_left * TILING.n_right
        self._n_splits = self._choose_splits(min(MOST_PARTIALS, setup.tape_bytes // tapes.itemsize))
        self._span = min(self._span, self._n_splits * MOST_SPLIT_CHUNKS)
        block_entries = TILING.n_left * TILING.n_right * PRODUCT_THREADS // WARP
        self._chunk_work = block_entries * CHUNK_ROWS * repeats
        self._n_outputs = layout.n_outputs
        summed_shape = n_networks, self._span, len(self._terms), CHUNK_ROWS
        self._summed = device.cupy.empty(summed_shape, tapes.dtype) if len(self._terms) else None
        self._partials = device.cupy.empty(
            (n_networks, self._n_splits, self._n_entries), tapes.dtype
        )
        self._programs = [
            pairs_program(name, self._real)
            for name in ("sum_terms", "multiply_pairs", "scatter_tiles")
        ]

    def run(self, sweep: Sweep, table: Array, n_chunks: int, *, add: bool) -> None:
        """Write, or `add`, the sums over the first `n_chunks` chunks to the sweep's results."""
        device, (sum_terms, multiply, scatter) = self._device, self._programs
        (n_networks, tape_chunks), n_tiles = self._tapes.shape[:2], len(self._tiles)
        ways = 8 if self._n_splits >= 32 else 1  # A long sum is bound by its loads' latency.
        for first in range(0, n_chunks, self._span):
            count = min(self._span, n_chunks - first)
            extents = len(self._terms), first, tape_chunks, self._span
            if self._summed is not None:
                device.launch_in_slices(
                    sum_terms, (count, n_networks), THREADS,
                    self._tapes, table, self._terms, sweep.where, self._summed, *extents,
                    block_work=len(self._terms) * CHUNK_ROWS * self._n_outputs,
                )  # fmt: skip
            device.launch_in_slices(
                multiply, (self._n_blocks, self._n_splits, n_networks), PRODUCT_THREADS,
                self._tapes, self._summed, table, self._pairs, self._tiles, sweep.where,
                self._partials, n_tiles, count, *extents,
                block_work=self._chunk_work * blocks_for(count, self._n_splits),
            )  # fmt: skip
            device.launch(
                scatter, (self._n_entries * ways // THREADS, n_networks), THREADS,
                self._partials, self._pairs, self._tiles, self._order, sweep.where,
                sweep.vector, sweep.matrix,
                n_tiles, self._n_splits, ways, len(self._order), add or first > 0,
            )  # fmt: skip

    def _choose_splits(self, most_partials: int) -> int:
        """Split the rows so that the blocks come in full waves, and the waves are few."""
        n_networks = len(self._tapes)
        wave = PRODUCT_BLOCKS[self._real] * self._device.n_multiprocessors
        affordable = most_partials // (n_networks * self._n_entries)
        splits = np.arange(1, max(min(self._span, wave, affordable), 1) + 1)
        n_waves = np.ceil(splits * self._n_blocks * n_networks / wave)
        return int(splits[np.argmin(n_waves * (np.ceil(self._span / splits) + SPLIT_COST))])


@lru_cache(maxsize=32)
def _upload_plan(
    device: Device, architecture: Architecture, layout: TapeLayout, wanted: Wanted
) -> tuple[tuple[Array, ...], int]:
    """The plan, with the features of its pairs of several terms, which now point to their sums.

    And the most times that any tile goes over the rows.
    """
    pairs, tiles, order = plan_products(architecture, layout, wanted, TILING)
    pairs, has_terms = pairs.copy(), np.zeros(len(pairs), bool)
    for start, count in np.unique(tiles[tiles["terms"] > 1][["left", "n_left"]]).tolist():
        has_terms[start : start + count] = True
    terms = np.column_stack([pairs["first"][has_terms], pairs["second"][has_terms]])
    pairs["first"][has_terms], pairs["second"][has_terms] = np.arange(len(terms)), layout.one
    tables = (each.view(np.int32).reshape(len(each), -1) for each in (pairs, tiles))
    return tuple(map(device.upload_shared, (*tables, order, terms))), int(tiles["repeats"].max())
