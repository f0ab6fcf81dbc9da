"""Damped Cholesky factorisations, in panels that our threads share.

LAPACK's own threads would keep spinning through the next sweep. Panel sizes depend on the matrix
alone, so the factor does not depend on the number of threads. A row-major lower triangle is
Fortran's upper one.
"""

import numpy as np

from gpu_mlp.backends.cpu.binding import FLOAT64, Bundle, or_nothing, own, unsigned
from gpu_mlp.backends.cpu.jit import kernel, subroutine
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
from gpu_mlp.backends.cpu.products import aligned_empty, combine
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.threads import THREADS
from gpu_mlp.backends.cpu.tiles import TALL, link_tiles

SHORT_PANEL, LONG_PANEL, LONG_FROM = 48, 128, 700
LARGEST_SMALL, PADDING = 320, 8  # Up to this size, the copies that BLAS makes cost half the time.


@kernel
def factorise_panels(
    board: np.ndarray, matrices: np.ndarray, dampings: np.ndarray, ridges: np.ndarray,
    masks: np.ndarray, factors: np.ndarray, networks: np.ndarray, width: int, first: int, end: int,
    n_threads: int,
) -> None:  # fmt: skip
    """Finish the diagonal tiles `first` to `end`, and the panels of columns before them."""
    damped, n_strips = (matrices, dampings, ridges, masks), -(-factors.shape[1] // width)
    # With networks enough for every thread, each stays in one thread's cache from start to end.
    stride = end - first if len(networks) >= n_threads else 1
    for tile in range(first, end, stride):
        n_shares = n_strips - tile if stride == 1 else 1
        job = damped, factors, networks, width, tile, tile + stride, n_shares
        share(board, advance_strips, job, n_shares * len(networks), n_threads)


@subroutine
def advance_strips(job: Bundle, task: int, worker: int) -> None:
    (matrices, dampings, ridges, masks), factors, networks, width, first, end, n_shares = job
    k, size = networks[task % len(networks)], factors.shape[1]
    for tile in range(first, end):
        for begin in range((tile + task // len(networks)) * width, size, n_shares * width):
            stop = min(begin + width, size)
            if tile == 0:
                start_strip(
                    matrices[k], dampings[k], own(ridges, k), own(masks, k), factors[k], begin, stop
                )
            advance_strip(factors[k], (tile - 1) * width, width, begin, stop)


@subroutine
def start_strip(
    matrix: np.ndarray,
    damping: float,
    ridge: np.ndarray,
    mask: np.ndarray,
    factor: np.ndarray,
    begin: int,
    end: int,
) -> None:
    """Copy rows `begin` to `end` of the damped matrix."""
    for row in range(begin, end):
        source, out = matrix[row], factor[row]
        for column in range(row + 1):
            out[column] = source[column]
        for column in range(row + 1 if len(mask) else 0):
            out[column] *= mask[row] * mask[column]
        out[row] += damping + (ridge[row] if len(ridge) else 0.0)


@subroutine
def advance_strip(factor: np.ndarray, panel: int, width: int, begin: int, end: int) -> None:
    """Finish one panel of columns in the rows `begin` to `end`, which lie below its diagonal tile.

    The strip just below goes on to factorise its own diagonal tile, ready for the next panel.
    A negative `panel` does only that, for the first tile.
    """
    size, n_rows = len(factor), end - begin
    strip = factor[begin]
    if panel >= 0:
        pivots, tile = factor[panel], strip[panel:]
        gemm((TRANSPOSED, PLAIN, width, n_rows, panel,
              -1.0, pivots, size, strip, size, 1.0, tile, size))  # fmt: skip
        trsm((LEFT, UPPER, TRANSPOSED, PLAIN, width, n_rows, 1.0, pivots[panel:], size, tile, size))
        syrk((UPPER, TRANSPOSED, n_rows, width, -1.0, tile, size, 1.0, strip[begin:], size))
    if begin == panel + width and potrf((UPPER, n_rows, strip[begin:], size, 0)) != 0:
        factor[end - 1, end - 1] = np.nan  # Spreads through every later panel and every solve.


@kernel
def factorise_small(
    board: np.ndarray, matrices: np.ndarray, dampings: np.ndarray, ridges: np.ndarray,
    masks: np.ndarray, factors: np.ndarray, networks: np.ndarray, scratch: np.ndarray,
    n_threads: int,
) -> None:  # fmt: skip
    """For matrices that fit the cache. `scratch` has a padded square for each thread."""
    job = (matrices, dampings, ridges, masks), factors, networks, scratch
    share(board, factorise_by_rows, job, len(networks), n_threads)


@subroutine
def factorise_by_rows(job: Bundle, task: int, worker: int) -> None:
    """Build the factor's transpose, a few rows at a time, from all the rows above them."""
    (matrices, dampings, ridges, masks), factors, networks, scratch = job
    k, size, upper = networks[task], factors.shape[1], scratch[worker]
    factor = factors[k]
    start_strip(matrices[k], dampings[k], own(ridges, k), own(masks, k), factor, 0, size)
    for first in range(0, size, TALL):
        end, left = min(first + TALL, size), first - first % PADDING
        above, rows = upper[:first], upper[first:end, left:]
        combine(above[:, first:end], TRANSPOSED, above[:, left:], rows, upper[0, :0], False)
        # The factor's columns are read and written together: one by one, at a size such as 256,
        # they would all fall in a few sets of the cache.
        for i in range(first, size):
            for j in range(first, min(end, i + 1)):
                at = unsigned(j), unsigned(i)
                upper[at] = factor[at[1], at[0]] - upper[at]
        for j in range(first, end):
            row = upper[j][j:size]
            for earlier in range(first, j):
                other = upper[earlier][j:size]
                weight = other[0]
                for i in range(len(row)):
                    row[i] -= weight * other[i]
            scale = 1 / np.sqrt(row[0])  # NaN, if it is not positive definite.
            for i in range(len(row)):
                row[i] *= scale
        for i in range(first, size):
            for j in range(first, min(end, i + 1)):
                factor[unsigned(i), unsigned(j)] = upper[unsigned(j), unsigned(i)]


@kernel
def solve_all(
    board: np.ndarray,
    factors: np.ndarray,
    sides: np.ndarray,
    out: np.ndarray,
    networks: np.ndarray,
    n_threads: int,
) -> None:
    share(board, substitute, (factors, sides, out, networks), len(networks), n_threads)


@subroutine
def substitute(job: Bundle, task: int, worker: int) -> None:
    factors, sides, out, networks = job
    k, size = networks[task], factors.shape[1]
    for i in range(size):
        out[k, i] = sides[k, i]
    trsv((UPPER, TRANSPOSED, PLAIN, size, factors[k], size, out[k], 1))
    trsv((UPPER, PLAIN, PLAIN, size, factors[k], size, out[k], 1))


@kernel
def invert_strips(
    board: np.ndarray,
    factors: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
    networks: np.ndarray,
    begins: np.ndarray,
) -> None:
    """`scratch` has a strip for each thread."""
    job = factors, scratch, out, networks, begins
    share(board, invert_strip, job, len(networks) * len(begins), len(scratch))


@subroutine
def invert_strip(job: Bundle, task: int, worker: int) -> None:
    """Write the squared lengths of a panel of columns of the factor's inverse."""
    factors, scratch, out, networks, begins = job
    k, begin, size = networks[task % len(networks)], begins[task // len(networks)], factors.shape[1]
    columns, corner, length = scratch[worker], factors[k, begin][begin:], size - begin
    n_columns = min(len(columns), length)
    for i in range(n_columns):
        for j in range(length):
            columns[i, j] = i == j
    trsm((LEFT, UPPER, TRANSPOSED, PLAIN, length, n_columns, 1.0, corner, size, columns, size))
    for i in range(n_columns):
        total = 0.0
        for j in range(i, length):
            total += columns[i, j] * columns[i, j]
        out[k, begin + i] = total


class CpuCholesky:
    def __init__(self, n_networks: int, size: int) -> None:
        self._factors, self._work = np.empty((n_networks, size, size)), size**3 / 6
        self._width = LONG_PANEL if size >= LONG_FROM else SHORT_PANEL
        self._begins = np.arange(0, size, self._width)
        self._scratch = None
        if size <= LARGEST_SMALL:
            link_tiles(FLOAT64)
            width = (-(-size // PADDING) | 1) * PADDING  # An odd number of cache lines.
            self._scratch = aligned_empty((min(n_networks, THREADS.count), size, width), FLOAT64)
            self._scratch.fill(0)

    def factorise(
        self,
        matrix: np.ndarray,
        damping: np.ndarray,
        ridge: np.ndarray | None,
        mask: np.ndarray | None,
        where: np.ndarray,
    ) -> None:
        networks, n_tiles = where.nonzero()[0], len(self._begins)
        ridge, mask = or_nothing(ridge, FLOAT64, 2), or_nothing(mask, FLOAT64, 2)
        for group, piece, n_pieces in THREADS.calls(networks, self._work, n_tiles):
            if self._scratch is not None:
                n_threads = min(THREADS.for_work(len(group) * self._work), len(self._scratch))
                factorise_small(
                    THREADS.board, matrix, damping, ridge, mask, self._factors, group,
                    self._scratch, n_threads,
                )  # fmt: skip
                continue
            factorise_panels(
                THREADS.board, matrix, damping, ridge, mask, self._factors, group, self._width,
                piece * n_tiles // n_pieces, (piece + 1) * n_tiles // n_pieces,
                THREADS.for_work(len(group) * self._work),
            )  # fmt: skip

    def solve(self, right_side: np.ndarray, out: np.ndarray, where: np.ndarray) -> None:
        networks = where.nonzero()[0]
        n_threads = THREADS.for_work(len(networks) * self._factors[0].size)
        solve_all(THREADS.board, self._factors, right_side, out, networks, n_threads)

    def inverse_diagonal(self, out: np.ndarray, where: np.ndarray) -> None:
        for group, piece, n_pieces in THREADS.calls(
            where.nonzero()[0], self._work, len(self._begins)
        ):
            scratch = np.empty(
                (THREADS.for_work(len(group) * self._work), self._width, out.shape[1])
            )
            begins = self._begins[piece::n_pieces].copy()
            invert_strips(THREADS.board, self._factors, scratch, out, group, begins)
