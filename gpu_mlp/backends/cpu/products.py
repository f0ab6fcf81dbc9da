"""Small matrix products, held in vector registers.

BLAS copies both operands into a layout of its own first, which on a network's small matrices costs
as much as the arithmetic. A tape needs no copying, since each of its features is contiguous.
"""

import math

import numpy as np

from gpu_mlp.backends.cpu.instructions import VECTOR_BYTES
from gpu_mlp.backends.cpu.jit import subroutine
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED, multiply
from gpu_mlp.backends.cpu.tiles import COMBINE, DOT, TRANSPOSE, run_tiles

# Entries of the small matrix. Past these, BLAS's copies repay themselves.
LARGEST_COMBINED, LARGEST_DOT = 320 * 320, 128 * 128
LONGEST_COLUMN = 64  # Read at once. It takes a cache line for each entry, from few of the sets.


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line, so that no vector of it straddles two."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % 64)


@subroutine
def combine(
    a: np.ndarray, form: int, b: np.ndarray, out: np.ndarray, starts: np.ndarray, add: bool
) -> None:
    """Write or `add` a b to `out`, and to each row its entry in `starts` unless that is empty.

    `a` is small, and PLAIN or TRANSPOSED. The rows of `b` and `out` are a tape's features.
    """
    size, depth = out.itemsize, len(b)
    if a.size <= LARGEST_COMBINED and out.shape[1] * size % VECTOR_BYTES == 0:
        down, along = (a.strides[0], size) if form == PLAIN else (size, a.strides[0])
        length = depth if form == PLAIN else LONGEST_COLUMN
        for first in range(0, max(depth, 1), max(length, 1)):
            run_tiles(out, (
                COMBINE, out.strides[0], out.shape[0], out.shape[1],
                np.intp(a.ctypes.data) + first * along, down, along,
                np.intp(b.ctypes.data) + first * b.strides[0], b.strides[0],
                min(length, depth - first), starts.ctypes.data * (len(starts) > 0 and first == 0),
                add or first > 0,
            ))  # fmt: skip
        return
    for j in range(len(starts)):
        for row in range(out.shape[1]):
            out[j, row] = out[j, row] + starts[j] if add else starts[j]
    add = add or len(starts) > 0
    if out.strides[0] == b.strides[0] == size and a.shape[1] * size % VECTOR_BYTES == 0:
        # A tape of one row. The transposed product runs along the rows of `a`.
        run_tiles(out, (
            DOT if form == PLAIN else COMBINE, 0, 1, len(out), b.ctypes.data, 0, size,
            a.ctypes.data, a.strides[0], depth, 0, add,
        ))  # fmt: skip
    else:
        multiply(a, form, b, PLAIN, out, 1.0, 1.0 if add else 0.0)


@subroutine
def dot_rows(a: np.ndarray, b: np.ndarray, out: np.ndarray, add: bool) -> None:
    """Write or `add` a b^T to `out`. The rows of `a` and `b` are a tape's features."""
    if out.size <= LARGEST_DOT and a.shape[1] * out.itemsize % VECTOR_BYTES == 0:
        run_tiles(out, (
            DOT, out.strides[0], out.shape[0], out.shape[1], a.ctypes.data, a.strides[0], 0,
            b.ctypes.data, b.strides[0], a.shape[1], 0, add,
        ))  # fmt: skip
    elif b.strides[0] == out.itemsize and out.shape[1] * out.itemsize % VECTOR_BYTES == 0:
        run_tiles(out, (  # A tape of one row, on which b^T is contiguous too.
            COMBINE, out.strides[0], out.shape[0], out.shape[1], a.ctypes.data, a.strides[0], 0,
            b.ctypes.data, 0, 1, 0, add,
        ))  # fmt: skip
    else:
        multiply(a, PLAIN, b, TRANSPOSED, out, 1.0, 1.0 if add else 0.0)


@subroutine
def transpose(a: np.ndarray, out: np.ndarray, n_rows: int, n_columns: int) -> None:
    """Write the first `n_rows` by `n_columns` of a^T. Both have contiguous rows, of one dtype."""
    operands = TRANSPOSE, out.strides[0], n_rows, n_columns, a.ctypes.data, a.strides[0]
    run_tiles(out, (*operands, 0, 0, 0, 0, 0, 0))
