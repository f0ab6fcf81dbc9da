"""Launchers for kernels/cholesky.cu, and cuSOLVER for large matrices."""

from functools import cached_property

import numpy as np

from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.programs import WARP, Program
from gpu_mlp.backends.protocol import Array, Cholesky

TILE = 32
THREADS = 128

# Our kernel trades arithmetic for latency, which pays for longer where float64 is fast.
# The limit for slow float64 is an estimate.
LARGEST_TILED = {True: 3072, False: 512}

FACTORISE = Program("cholesky.cu", "factorise")
MULTIPLY_TRIANGLE = Program("cholesky.cu", "multiply_triangle")
WRITE_DAMPED = Program("cholesky.cu", "write_damped")
ACCEPT_SOLUTIONS = Program("cholesky.cu", "accept_solutions")


def make_cholesky(device: Device, n_networks: int, size: int) -> Cholesky:
    kind = TiledCholesky if size <= LARGEST_TILED[device.fast_float64] else LibraryCholesky
    return kind(device, n_networks, size)


class TiledCholesky:
    """All networks in one launch, which can be part of a CUDA graph."""

    def __init__(self, device: Device, n_networks: int, size: int) -> None:
        cupy = device.cupy
        self._device, self._n_networks, self._size = device, n_networks, size
        self._n_tiles = blocks_for(size, TILE)
        self._padded = self._n_tiles * TILE
        self._factors = cupy.empty((n_networks, self._padded, self._padded))
        self._inverses = cupy.empty((n_networks, self._padded, self._padded))
        self._counters = cupy.zeros(1 + n_networks * self._n_tiles, np.uint64)
        self._halfway = cupy.empty((n_networks, size))

    def factorise(
        self, matrix: Array, damping: Array, ridge: Array | None, mask: Array | None, where: Array
    ) -> None:
        device, n_blocks = self._device, self._n_networks * self._n_tiles**2
        seconds = device.seconds(TILE**2 * (self._padded + 2 * TILE)) / device.n_multiprocessors
        try:
            for first, end in device.pacer.slices(n_blocks, seconds):
                device.launch(
                    FACTORISE, (end - first,), THREADS, matrix, damping, ridge, mask, where,
                    self._factors, self._inverses, self._counters, self._size, self._n_networks,
                )  # fmt: skip
        except KeyboardInterrupt:
            self._counters.fill(0)  # Or the next run would start from this one's ticket.
            raise

    def solve(self, right_side: Array, out: Array, where: Array) -> None:
        self._multiply(right_side, self._halfway, where, upper=False)
        self._multiply(self._halfway, out, where, upper=True)

    def inverse_diagonal(self, out: Array, where: Array) -> None:
        self._multiply(None, out, where, upper=True)

    def _multiply(self, vectors: Array | None, out: Array, where: Array, *, upper: bool) -> None:
        """Multiply by the factor's inverse, or by its transpose, which is the `upper` one."""
        grid = blocks_for(self._size, THREADS // WARP), self._n_networks
        self._device.launch(
            MULTIPLY_TRIANGLE, grid, THREADS, self._factors if upper else self._inverses,
            vectors, where, out, self._size, self._padded, upper,
        )  # fmt: skip


class LibraryCholesky:
    """cuSOLVER, a network at a time. Its status stays on the device, so nothing synchronises."""

    LOWER = 0  # CUBLAS_FILL_MODE_LOWER

    def __init__(self, device: Device, n_networks: int, size: int) -> None:
        cupy = device.cupy
        self._device, self._n_networks, self._size = device, n_networks, size
        self._factors = cupy.empty((n_networks, size, size))
        self._solutions = cupy.empty((n_networks, size))
        self._failures = cupy.empty((n_networks, 1), np.int32)
        self._solve_status = cupy.empty(1, np.int32)
        cusolver, handle = device.cusolver()
        self._workspace = cupy.empty(
            cusolver.dpotrf_bufferSize(handle, self.LOWER, size, self._factors.data.ptr, size)
        )

    def factorise(
        self, matrix: Array, damping: Array, ridge: Array | None, mask: Array | None, where: Array
    ) -> None:
        size = self._size
        self._device.launch(
            WRITE_DAMPED, (size, self._n_networks), THREADS,
            matrix, damping, ridge, mask, where, self._factors, size,
        )  # fmt: skip
        cusolver, handle = self._device.cusolver()
        for factor, failure in zip(self._factors, self._failures, strict=True):
            self._admit(size**3 / 6)
            cusolver.dpotrf(
                handle, self.LOWER, size, factor.data.ptr, size,
                self._workspace.data.ptr, self._workspace.size, failure.data.ptr,
            )  # fmt: skip

    def solve(self, right_side: Array, out: Array, where: Array) -> None:
        self._solutions[...] = right_side
        for factor, solution in zip(self._factors, self._solutions, strict=True):
            self._substitute(factor, solution[None])
        self._accept(out, where)

    def inverse_diagonal(self, out: Array, where: Array) -> None:
        diagonal = self._inverse.reshape(-1)[:: self._size + 1]
        for factor, solution in zip(self._factors, self._solutions, strict=True):
            self._inverse.fill(0)
            diagonal.fill(1)
            self._substitute(factor, self._inverse)
            solution[...] = diagonal
        self._accept(out, where)

    @cached_property
    def _inverse(self) -> Array:
        return self._device.cupy.empty((self._size, self._size))

    def _substitute(self, factor: Array, sides: Array) -> None:
        cusolver, handle = self._device.cusolver()
        self._admit(self._size**2 * len(sides))
        cusolver.dpotrs(
            handle, self.LOWER, self._size, len(sides), factor.data.ptr, self._size,
            sides.data.ptr, self._size, self._solve_status.data.ptr,
        )  # fmt: skip

    def _admit(self, multiply_adds: float) -> None:
        """cuSOLVER chooses its own launches, so only the queue can be kept short."""
        device = self._device
        device.pacer.admit(device.seconds(multiply_adds) / device.n_multiprocessors)

    def _accept(self, out: Array, where: Array) -> None:
        self._device.launch(
            ACCEPT_SOLUTIONS, (self._n_networks,), THREADS,
            self._solutions, self._failures, where, out, self._size,
        )  # fmt: skip
