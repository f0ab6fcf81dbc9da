"""Damped Cholesky factorisations, in panels that our threads share.

LAPACK's own threads would keep spinning through the next sweep. Panel sizes depend on the matrix
alone, so the factor does not depend on the number of threads. A row-major lower triangle is
Fortran's upper one.
"""

from functools import partial
from typing import Any

import numpy as np

from gpu_mlp.backends.cpu.jit import kernel
from gpu_mlp.backends.cpu.native import (
    LEFT,
    PLAIN,
    TRANSPOSED,
    UPPER,
    gemm,
    potrf,
    syrk,
    trsm,
    trsv,
)
from gpu_mlp.backends.cpu.threads import THREADS

PANEL = 128
ABSENT = np.empty(0)


@kernel
def start_strip(
    matrix: Any, damping: float, ridge: Any, mask: Any, factor: Any, begin: int, end: int
) -> None:
    """Copy rows `begin` to `end` of the damped matrix."""
    for row in range(begin, end):
        source, out = matrix[row], factor[row]
        for column in range(row + 1):
            out[column] = source[column]
        for column in range(row + 1 if len(mask) else 0):
            out[column] *= mask[row] * mask[column]
        out[row] += damping + (ridge[row] if len(ridge) else 0.0)


@kernel
def advance_strip(factor: Any, panel: int, begin: int, end: int) -> None:
    """Finish one panel of columns in the rows `begin` to `end`, which lie below its diagonal tile.

    The strip just below goes on to factorise its own diagonal tile, ready for the next panel.
    A negative `panel` does only that, for the first tile.
    """
    size, n_rows = len(factor), end - begin
    strip = factor[begin]
    if panel >= 0:
        pivots, tile = factor[panel], strip[panel:]
        gemm((TRANSPOSED, PLAIN, PANEL, n_rows, panel,
              -1.0, pivots, size, strip, size, 1.0, tile, size))  # fmt: skip
        trsm((LEFT, UPPER, TRANSPOSED, PLAIN, PANEL, n_rows, 1.0, pivots[panel:], size, tile, size))
        syrk((UPPER, TRANSPOSED, n_rows, PANEL, -1.0, tile, size, 1.0, strip[begin:], size))
    if begin == panel + PANEL and potrf((UPPER, n_rows, strip[begin:], size, 0)) != 0:
        factor[end - 1, end - 1] = np.nan  # Spreads through every later panel and every solve.


@kernel
def substitute(factor: Any, vector: Any) -> None:
    size = len(factor)
    trsv((UPPER, TRANSPOSED, PLAIN, size, factor, size, vector, 1))
    trsv((UPPER, PLAIN, PLAIN, size, factor, size, vector, 1))


@kernel
def invert_strip(factor: Any, begin: int, end: int, out: Any) -> None:
    """Write the squared lengths of columns `begin` to `end` of the factor's inverse."""
    size, length, n_columns = len(factor), len(factor) - begin, end - begin
    columns = np.zeros((n_columns, length))
    for i in range(n_columns):
        columns[i, i] = 1
    corner = factor[begin][begin:]
    trsm((LEFT, UPPER, TRANSPOSED, PLAIN, length, n_columns, 1.0, corner, size, columns, length))
    for i in range(n_columns):
        total = 0.0
        for k in range(i, length):
            total += columns[i, k] * columns[i, k]
        out[begin + i] = total


class CpuCholesky:
    def __init__(self, n_networks: int, size: int) -> None:
        self._factors = np.empty((n_networks, size, size))
        self._strips = [(begin, min(begin + PANEL, size)) for begin in range(0, size, PANEL)]

    def factorise(
        self,
        matrix: np.ndarray,
        damping: np.ndarray,
        ridge: np.ndarray | None,
        mask: np.ndarray | None,
        where: np.ndarray,
    ) -> None:
        networks = where.nonzero()[0]
        n_threads = THREADS.for_work(len(networks) * self._factors.shape[1] ** 3 / 6)

        def advance(panel: int, strips: list[tuple[int, int]], task: int, _worker: int) -> None:
            strip, index = divmod(task, len(networks))
            k, (begin, end) = networks[index], strips[strip]
            if panel < 0:
                own_ridge = ABSENT if ridge is None else ridge[k]
                own_mask = ABSENT if mask is None else mask[k]
                start_strip(
                    matrix[k], damping[k], own_ridge, own_mask, self._factors[k], begin, end
                )
            advance_strip(self._factors[k], panel, begin, end)

        for first in range(len(self._strips)):
            strips = self._strips[first:]
            task = partial(advance, (first - 1) * PANEL, strips)
            THREADS.run(task, len(strips) * len(networks), n_threads)

    def solve(self, right_side: np.ndarray, out: np.ndarray, where: np.ndarray) -> None:
        for k in where.nonzero()[0]:
            out[k] = right_side[k]
            substitute(self._factors[k], out[k])

    def inverse_diagonal(self, out: np.ndarray, where: np.ndarray) -> None:
        networks = where.nonzero()[0]

        def invert(task: int, _worker: int) -> None:
            strip, index = divmod(task, len(networks))
            invert_strip(self._factors[networks[index]], *self._strips[strip], out[networks[index]])

        n_threads = THREADS.for_work(len(networks) * self._factors.shape[1] ** 3 / 6)
        THREADS.run(invert, len(self._strips) * len(networks), n_threads)
