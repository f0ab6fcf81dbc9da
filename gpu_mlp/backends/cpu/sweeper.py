"""Shares a sweep's networks and blocks of rows among the threads."""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpu_mlp.backends.cpu import dual
from gpu_mlp.backends.cpu.binding import (
    FLOAT64,
    bind_links,
    bind_loops,
    bind_picking,
    bind_rows,
    or_nothing,
)
from gpu_mlp.backends.cpu.instructions import VECTOR_BYTES
from gpu_mlp.backends.cpu.pairs import PADDING, STRIP, n_sums
from gpu_mlp.backends.cpu.products import aligned_empty
from gpu_mlp.backends.cpu.sweep import FORWARD, KEPT, SENSITIVITIES, Results, sweep_wave
from gpu_mlp.backends.cpu.threads import THREADS
from gpu_mlp.backends.cpu.tiles import WIDE
from gpu_mlp.backends.pairs import PAIR, TILE, ProductPlan, Tiling, Wanted, plan_products
from gpu_mlp.backends.protocol import Sweep, SweepSetup
from gpu_mlp.backends.tape import TapeLayout

LEFT_ENTRIES, MOST_LEFT = 96 * 320, 256  # Of a tile's left pairs, which stay in the L2 cache.
# Rows in a block: a multiple of any tile's, but not a power of two, at which the features of a row
# would all fall in a few cache sets.
BLOCK_ROWS, DUAL_BLOCK_ROWS = 320, 192
BLOCK_COST = 16  # Of finishing a block's sums, in rows.
CACHED_BYTES = 2**23  # Reading back tapes up to this size beats computing them again.
ENTRY_COST = 30  # Of one activation, or of scattering one sum, in multiply-adds.
MOST_PREPARED = 12

NO_PLAN = ProductPlan(np.empty(0, PAIR), np.empty(0, TILE), np.empty(0, np.int32))


class Sums(NamedTuple):
    """What one kind of sweep sums, and where."""

    plan: ProductPlan
    partials: np.ndarray  # (networks, runs, sums)
    losses: np.ndarray  # (networks, runs)
    work: int  # Roughly, one network's multiply-adds.


class Prepared(NamedTuple):
    sweep: Sweep  # It keeps its arrays alive, so that no others take their ids.
    sums: Sums
    outcome: tuple[Any, ...]  # The plan and the `Results`, as the kernel takes them.
    stages: int


class CpuSweeper:
    """Each thread sums over its own run of blocks; the runs' sums are then added in order."""

    def __init__(self, setup: SweepSetup) -> None:
        self._setup = setup
        architecture, dtype = setup.architecture, setup.architecture.dtype
        self._layout = layout = TapeLayout.of(architecture, curvature=setup.curvature)
        self._links, self._everyone = bind_links(setup.architecture), np.arange(setup.n_networks)

        n_rows, row_bytes = len(setup.rows.inputs), layout.n_features * dtype.itemsize
        affordable = setup.tape_bytes // (THREADS.count * row_bytes)
        longest = DUAL_BLOCK_ROWS if setup.resident else min(BLOCK_ROWS, affordable)
        # The dual matrix has a row for each row of padding too.
        multiple = VECTOR_BYTES // dtype.itemsize * (1 if setup.resident else WIDE)
        self.block_rows = _even_block(n_rows, longest, multiple, 2 if setup.n_networks == 1 else 1)
        self._n_blocks = -(-n_rows // self.block_rows)
        self.n_residuals = self._n_blocks * self.block_rows * layout.n_outputs

        all_bytes = setup.n_networks * n_rows * row_bytes
        cached = setup.curvature and all_bytes <= min(CACHED_BYTES, setup.tape_bytes)
        self._resident = setup.resident or cached
        self._n_workers = min(THREADS.count, setup.n_networks * self._n_blocks)
        counts = (setup.n_networks, self._n_blocks) if self._resident else (self._n_workers, 1)
        self._tapes = aligned_empty((*counts, layout.n_features, self.block_rows), dtype)
        n_left = min(LEFT_ENTRIES // self.block_rows, MOST_LEFT) // PADDING * PADDING
        self._tiling = Tiling(n_left, 2**15, padded=False, multiple=PADDING)
        n_sides = max(STRIP, n_left + PADDING, layout.n_inputs, layout.n_outputs)
        self._sides = aligned_empty((self._n_workers, 2, n_sides, self.block_rows), dtype)
        self._bound = (
            tuple(layout), self._links, tuple(bind_loops(setup)), tuple(bind_rows(setup)),
            (self._tapes, self._sides, self._resident), bind_picking(setup.rows.inputs),
        )  # fmt: skip
        self._kept = KEPT  # Until any network passes forward without its sensitivities.
        self._sums: dict[Wanted, Sums] = {}
        self._prepared: dict[tuple[int, ...], Prepared] = {}

    def run(self, sweep: Sweep) -> None:
        networks = self._everyone if sweep.where is None else sweep.where.nonzero()[0]
        if not len(networks):
            return
        # A solver repeats a few sweeps over the same arrays, and preparing outlasts a small one.
        key = tuple(map(id, vars(sweep).values()))
        _, sums, outcome, stages = self._prepared.get(key) or self._prepare(sweep, key)
        if not stages & FORWARD:
            stages |= self._kept
        elif not stages & SENSITIVITIES:
            self._kept = 0
        weights, direction = sweep.weights.astype(self._tapes.dtype, copy=False), sweep.direction
        direction = weights if direction is None else direction.astype(weights.dtype, copy=False)
        hessian, partials = None if sweep.hessian_product is None else True, sums.partials
        n_threads = min(THREADS.for_work(len(networks) * sums.work), self._n_workers)
        n_adders = THREADS.for_work(len(networks) * partials.size * ENTRY_COST / len(partials))
        for call in THREADS.calls(networks, sums.work, self._n_blocks // partials.shape[1]):
            wave = *call, self._n_blocks, n_threads, n_adders
            sweep_wave(
                THREADS.board, self._bound, outcome, weights, direction, stages, hessian, wave
            )

    def dual_matrix(self, shrink: np.ndarray, out: np.ndarray, where: np.ndarray) -> None:
        networks, layout = where.nonzero()[0], self._layout
        work = self.n_residuals**2 * layout.n_units
        n_threads = min(THREADS.for_work(len(networks) * work), self._n_workers)
        scratch, blocks = self._dual_work
        for group, piece, n_pieces in THREADS.calls(networks, work, len(blocks)):
            dual.dual_blocks(
                THREADS.board, self._tapes, layout, self._links, shrink, scratch, out, group,
                blocks[piece::n_pieces].copy(), n_threads,
            )  # fmt: skip

    @cached_property
    def _dual_work(self) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """Each thread's scratch; and the pairs of blocks, with the diagonal's quick ones last."""
        blocks = np.column_stack(np.tril_indices(self._n_blocks))
        dtype = self._tapes.dtype
        strips = aligned_empty((self._n_workers, 2, dual.STRIP, self.block_rows), dtype)
        shrunk = aligned_empty((self._n_workers, self._layout.n_inputs, dual.STRIP), dtype)
        order = np.argsort(blocks[:, 0] == blocks[:, 1], kind="stable")
        return (strips, shrunk), blocks[order]

    def _prepare(self, sweep: Sweep, key: tuple[int, ...]) -> Prepared:
        dtype, sums = self._tapes.dtype, self._sums_for(sweep)
        results = Results(
            or_nothing(sweep.outputs, dtype, 3),
            or_nothing(sweep.jacobian, dtype, 3),
            or_nothing(sweep.input_jacobian, dtype, 3),
            or_nothing(sweep.residuals if sweep.pull is None else sweep.pull, FLOAT64, 2),
            or_nothing(sweep.loss, FLOAT64, 1),
            or_nothing(sweep.vector, FLOAT64, 2),
            or_nothing(sweep.matrix, FLOAT64, 3),
            sums.partials,
            sums.losses,
        )
        has_targets = self._setup.rows.targets is not None
        stages = sweep.stages(resident=self._resident, has_targets=has_targets)
        prepared = Prepared(sweep, sums, (*sums.plan, tuple(results)), stages)
        if sweep.where is not None and sweep.outputs is None:  # Others are seldom run twice.
            if len(self._prepared) == MOST_PREPARED:
                self._prepared.clear()
            self._prepared[key] = prepared
        return prepared

    def _sums_for(self, sweep: Sweep) -> Sums:
        wanted, setup, layout = Wanted.by(sweep), self._setup, self._layout
        if wanted not in self._sums:
            plan = NO_PLAN
            if any(wanted):
                plan = plan_products(setup.architecture, layout, wanted, self._tiling)
            size = n_sums(plan.tiles)
            row_work = size + layout.n_weights + ENTRY_COST * layout.n_units
            work = self._n_blocks * self.block_rows * row_work
            n_runs = min(
                -(-THREADS.for_work(work) // setup.n_networks),
                self._n_blocks,
                max(setup.tape_bytes // (1 + setup.n_networks * size * self._tapes.itemsize), 1),
            )
            partials = aligned_empty((setup.n_networks, n_runs, size), self._tapes.dtype)
            self._sums[wanted] = Sums(plan, partials, np.empty(partials.shape[:2]), work)
        return self._sums[wanted]


@lru_cache(maxsize=256)  # Streamed rows ask again for each of their blocks.
def _even_block(n_rows: int, longest: int, multiple: int, n_shares: int) -> int:
    """A `multiple` of rows that leaves little padding, in blocks that make even shares."""
    if min(n_rows, longest) < multiple:
        return max(min(n_rows, longest), 1)
    if n_rows <= longest:
        return -(-n_rows // multiple) * multiple
    sizes = np.arange(max(longest // (2 * multiple), 1), longest // multiple + 1) * multiple
    n_blocks = -(-n_rows // (n_shares * sizes)) * n_shares
    return int(sizes[np.argmin(n_blocks * (sizes + BLOCK_COST))])
