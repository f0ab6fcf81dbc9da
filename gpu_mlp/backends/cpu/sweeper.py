"""Shares a sweep's networks and blocks of rows among the threads."""

import numpy as np

from gpu_mlp.backends.cpu.binding import FLOAT64, bind_data, bind_links, bind_loops, row_of
from gpu_mlp.backends.cpu.dual import dual_strip
from gpu_mlp.backends.cpu.pairs import scatter_tiles
from gpu_mlp.backends.cpu.sweep import Results, Scratch, sweep_blocks
from gpu_mlp.backends.cpu.threads import THREADS
from gpu_mlp.backends.pairs import PAIR, TILE, Plan, Tiling, Wanted, plan_products
from gpu_mlp.backends.protocol import Sweep, SweepSetup
from gpu_mlp.backends.tape import TapeLayout

TILING = Tiling(n_left=1300, n_right=320, padded=False)
BLOCK_ROWS = 256  # Enough for BLAS's full speed, with the pairs still in cache.
DUAL_BLOCK_ROWS = 128
CACHED_BYTES = 2**23  # Reading back tapes up to this size beats computing them again.
ENTRY_COST = 60  # Of one activation, or of scattering one sum, in multiply-adds.

NO_PLAN = Plan(np.empty(0, PAIR), np.empty(0, TILE), np.empty(0, np.int32))


class CpuSweeper:
    """Each thread sums over its own run of blocks; the runs' sums are then added in order."""

    def __init__(self, setup: SweepSetup) -> None:
        self._setup = setup
        architecture, dtype = setup.architecture, setup.architecture.dtype
        self._layout = layout = TapeLayout.of(architecture, curvature=setup.curvature)
        self._links, self._loops = bind_links(setup), bind_loops(setup)
        self._data = [bind_data(setup, network) for network in range(setup.n_networks)]

        n_rows, row_bytes = len(setup.rows.inputs), layout.n_features * dtype.itemsize
        affordable = max(setup.tape_bytes // (THREADS.count * row_bytes), 8)
        longest = DUAL_BLOCK_ROWS if setup.resident else min(BLOCK_ROWS, affordable)
        self.block_rows = _even_block(n_rows, longest)
        self._n_blocks = -(-n_rows // self.block_rows)
        self.n_residuals = self._n_blocks * self.block_rows * layout.n_outputs

        all_bytes = setup.n_networks * n_rows * row_bytes
        cached = setup.curvature and all_bytes <= min(CACHED_BYTES, setup.tape_bytes)
        self._resident = setup.resident or cached
        counts = (setup.n_networks, self._n_blocks) if self._resident else (THREADS.count, 1)
        self._tapes = np.empty((*counts, layout.n_features, self.block_rows), dtype)
        n_pairs = max(TILING.n_left, TILING.n_right, layout.n_inputs, layout.n_outputs)
        self._sides = np.empty((THREADS.count, 2, n_pairs, self.block_rows), dtype)
        self._sums: dict[Wanted, tuple[Plan, np.ndarray]] = {}

    def run(self, sweep: Sweep) -> None:
        setup, dtype = self._setup, self._tapes.dtype
        networks = range(setup.n_networks) if sweep.where is None else sweep.where.nonzero()[0]
        stages = sweep.stages(resident=self._resident, has_targets=setup.rows.targets is not None)
        plan, partials = self._sums_for(sweep)
        n_runs, n_sums = partials.shape[1:]
        weights = sweep.weights.astype(dtype, copy=False)
        direction = (
            weights if sweep.direction is None else sweep.direction.astype(dtype, copy=False)
        )
        residuals = sweep.residuals if sweep.pull is None else sweep.pull
        losses = np.empty((len(networks), n_runs))

        def sweep_run(task: int, worker: int) -> None:
            index, run = divmod(task, n_runs)
            k = networks[index]
            results = Results(
                row_of(sweep.outputs, k, dtype, ndim=2),
                row_of(sweep.jacobian, k, dtype, ndim=2),
                row_of(sweep.input_jacobian, k, dtype, ndim=2),
                row_of(residuals, k, FLOAT64, ndim=1),
                partials[k, run],
            )
            scratch = Scratch(self._tapes[k if self._resident else worker], self._sides[worker])
            begin, end = run * self._n_blocks // n_runs, (run + 1) * self._n_blocks // n_runs
            losses[index, run] = sweep_blocks(
                self._layout, self._links, self._loops, self._data[k], weights[k], direction[k],
                plan.pairs, plan.tiles, results, scratch, begin, end, stages,
            )  # fmt: skip

        n_threads = THREADS.for_work(len(networks) * self._work(n_sums))
        THREADS.run(sweep_run, losses.size, n_threads)
        if sweep.loss is not None:
            sweep.loss[networks] = losses.sum(axis=1)
        if sweep.vector is not None:
            n_threads = THREADS.for_work(len(networks) * n_runs * n_sums * ENTRY_COST)
            n_shares = -(-n_threads // setup.n_networks)

            def scatter(task: int, _worker: int) -> None:
                k = networks[task // n_shares]
                vector = row_of(sweep.vector, k, FLOAT64, ndim=1)
                matrix = row_of(sweep.matrix, k, FLOAT64, ndim=2)
                scatter_tiles(partials[k], *plan, vector, matrix, task % n_shares, n_shares)

            THREADS.run(scatter, len(networks) * n_shares, n_threads)

    def dual_matrix(self, shrink: np.ndarray, out: np.ndarray, where: np.ndarray) -> None:
        networks = where.nonzero()[0]

        def strip(task: int, worker: int) -> None:
            k = networks[task % len(networks)]
            block = self._n_blocks - 1 - task // len(networks)  # The longest strips go first.
            squares = self._sides[worker].reshape(-1, self.block_rows, copy=False)
            squares = squares[: 2 * self.block_rows].reshape(2, self.block_rows, -1)
            dual_strip(self._tapes[k], self._layout, self._links, shrink[k], block, squares, out[k])

        n_threads = THREADS.for_work(len(networks) * self.n_residuals**2 * self._layout.n_units)
        THREADS.run(strip, len(networks) * self._n_blocks, n_threads)

    def _work(self, n_sums: int) -> int:
        """Roughly, one network's multiply-adds."""
        per_row = n_sums + self._layout.n_weights + ENTRY_COST * self._layout.n_units
        return self._n_blocks * self.block_rows * per_row

    def _sums_for(self, sweep: Sweep) -> tuple[Plan, np.ndarray]:
        """The plan for this kind of sweep, and room for its sums: (networks, runs, sums)."""
        wanted, setup = Wanted.by(sweep), self._setup
        if wanted not in self._sums:
            plan = NO_PLAN
            if any(wanted):
                plan = plan_products(setup.architecture, self._layout, wanted, TILING)
            n_sums = int(np.sum(plan.tiles["n_left"] * plan.tiles["n_right"]))
            n_runs = min(
                -(-THREADS.for_work(self._work(n_sums)) // setup.n_networks),
                self._n_blocks,
                max(setup.tape_bytes // (1 + setup.n_networks * n_sums * self._tapes.itemsize), 1),
            )
            self._sums[wanted] = (
                plan,
                np.empty((setup.n_networks, n_runs, n_sums), self._tapes.dtype),
            )
        return self._sums[wanted]


def _even_block(n_rows: int, longest: int) -> int:
    """A multiple of 8 rows that leaves little padding, and blocks that two threads share evenly."""
    n_blocks = -(-n_rows // longest)
    n_blocks += n_blocks % 2 if n_blocks > 1 else 0
    return -(-n_rows // (8 * n_blocks)) * 8
