"""The launcher for kernels/jets.cu."""

from functools import cached_property

import numpy as np

from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.programs import CHUNK_ROWS, WARP, Program
from gpu_mlp.backends.cuda.row_block import UNITS_PER_WARP, pass_work, upload_table
from gpu_mlp.backends.cuda.tables import sum_columns
from gpu_mlp.backends.jets import JetSetup
from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.tape import TapeLayout

MOST_THREADS = 256
MODES = "JETS_FORWARD", "JETS_JACOBIAN", "JETS_PULL"
FORWARD, JACOBIAN, PULL = range(len(MODES))
CONSTANTS = (("JET_THREADS", MOST_THREADS), *((name, mode) for mode, name in enumerate(MODES)))


class CudaJets:
    """Passes, each over as many points as the tapes hold. One back makes its own forward first."""

    def __init__(self, device: Device, setup: JetSetup) -> None:
        self._device, self._setup = device, setup
        architecture, channels, cupy = setup.architecture, setup.channels, device.cupy
        layout = TapeLayout.of_jets(architecture, len(channels))
        self._table = upload_table(device, architecture, layout)
        terms = channels.terms()
        self._terms = cupy.asarray(terms.view(np.int32)) if len(terms) else None
        self._counts = len(terms), len(channels), channels.n_slopes, int(len(setup.directions) > 1)
        activations = tuple(each.formula for each in architecture.layer_activations)
        self._formulas = (
            ("activation_formula", activations),
            ("third_formula", setup.third_formulas()),
        )
        n_tiles = blocks_for(max(architecture.sizes[1:]), UNITS_PER_WARP) * len(channels)
        self._threads = min(WARP * n_tiles, MOST_THREADS)

        n_chunks = blocks_for(len(setup.points), CHUNK_ROWS)
        chunk_bytes = 8 * setup.n_networks * (layout.n_features * CHUNK_ROWS + layout.n_weights)
        n_passes = blocks_for(n_chunks, max(setup.tape_bytes // chunk_bytes, 1))
        self._n_chunks = blocks_for(n_chunks, n_passes)
        self._tapes = cupy.empty((setup.n_networks, self._n_chunks, layout.n_features, CHUNK_ROWS))

    def forward(self, weights: Array, out: Array) -> None:
        self._run(FORWARD, weights, None, out, 0, len(self._setup.points))

    def jacobian(self, weights: Array, seed: Array, first: int, out: Array) -> None:
        self._run(JACOBIAN, weights, seed, out, first, first + out.shape[1])

    def pull(self, weights: Array, seed: Array, out: Array) -> None:
        (by_chunk, by_pass, everyone), size = self._sums, self._setup.architecture.n_link_weights
        n_points, own = len(self._setup.points), out[:, :size]
        own[...] = 0
        for first in range(0, n_points, self._n_chunks * CHUNK_ROWS):
            self._launch(PULL, weights, seed, by_chunk, (0, n_points, first), self._n_chunks)
            sum_columns(self._device, by_chunk, by_pass, everyone)
            own += by_pass[:, :size]

    @cached_property
    def _sums(self) -> tuple[Array, Array, Array]:
        cupy, n_networks = self._device.cupy, self._setup.n_networks
        size = self._setup.architecture.n_weights
        by_chunk = cupy.zeros((n_networks, self._n_chunks, size))
        return by_chunk, cupy.empty((n_networks, size)), cupy.ones(n_networks)

    def _run(
        self, mode: int, weights: Array, seed: Array | None, out: Array, begin: int, end: int
    ) -> None:
        for first in range(begin, end, self._n_chunks * CHUNK_ROWS):
            n_chunks = min(self._n_chunks, blocks_for(end - first, CHUNK_ROWS))
            self._launch(mode, weights, seed, out, (begin, end, first), n_chunks)

    def _launch(
        self, mode: int, weights: Array, seed: Array | None, out: Array,
        span: tuple[int, int, int], n_chunks: int,
    ) -> None:  # fmt: skip
        setup = self._setup
        program = Program("jets.cu", f"pass_jets<{mode}>", "double", self._formulas, CONSTANTS)
        chunk_work = CHUNK_ROWS * len(setup.channels) * pass_work(setup.architecture)
        self._device.launch_in_slices(
            program, (n_chunks, setup.n_networks), self._threads,
            self._tapes, self._table, self._terms, weights, setup.points, setup.directions,
            seed, out, *self._counts, len(setup.points), *span, self._n_chunks,
            block_work=chunk_work * (1 if mode == FORWARD else 3),
        )  # fmt: skip
