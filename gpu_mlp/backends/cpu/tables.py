"""Passes over a large table of users' data, which NumPy makes several times as slowly."""

from typing import Any

import numpy as np

from gpu_mlp.backends.cpu.binding import Bundle, read_only
from gpu_mlp.backends.cpu.instructions import AHEAD, copy_row, prefetch
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.threads import THREADS
from gpu_mlp.formulas.hashing import mix

LEAST_ENTRIES = 2**14  # Fewer do not repay compiling.
PART_ENTRIES = 2**13
MOST_PARTS = 64  # They depend on the shape alone, and so do sums over them.
BLOCK_ROWS = 32  # Of a column, taken in registers. Row by row, each would wait for the last.
ROWS_AHEAD, CACHE_LINE = 8, 64
ENTRY_COST = 8  # In multiply-adds.

subroutine(mix)


def is_large_table(array: Any) -> bool:
    is_table = type(array) is np.ndarray and array.ndim == 2 and array.flags.c_contiguous
    return is_table and array.size >= LEAST_ENTRIES and array.dtype in (np.float32, np.float64)


def all_finite(table: np.ndarray) -> bool:
    entries = table.reshape(-1)
    faults = np.empty(_n_parts(entries))
    _run(_check, entries, faults)
    return not faults.any()


def extremes(table: np.ndarray) -> np.ndarray:
    """Each column's least and greatest values, for a finite table."""
    found = np.empty((_n_parts(table), 2, table.shape[1]), table.dtype)
    _run(_bound, table, found)
    return np.array([found[:, 0].min(axis=0), found[:, 1].max(axis=0)])


def moments(
    table: np.ndarray, shares: np.ndarray, origin: np.ndarray, span: np.ndarray
) -> np.ndarray:
    """The sums of x and of x^2, where x = (table - origin) / span, times the rows' `shares`."""
    sums = np.zeros((_n_parts(table), 2, table.shape[1]))
    _run(_sum_powers, table, shares, origin, span, sums)
    return sums.sum(axis=0)


def hash_rows(table: np.ndarray, salts: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(table), np.uint64)
    _run(_hash, table, salts, hashes)
    return hashes


def rescale(table: np.ndarray, offset: Any, scale: Any, dtype: np.dtype) -> np.ndarray:
    """(table - offset) / scale, worked out in float64."""
    out = np.empty(table.shape, dtype)
    _run(_rescale, table, offset, scale, out)
    return out


def take(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """table[rows], for rows that are in range and not negative."""
    out = np.empty((len(rows), table.shape[1]), table.dtype)
    _run(_take, table, rows, out)
    return out


def _n_parts(table: np.ndarray) -> int:
    return min(table.size // PART_ENTRIES, MOST_PARTS, len(table))


def _run(function: Any, table: np.ndarray, *arguments: np.ndarray) -> None:
    with THREADS.borrowed_from_blas():
        job = read_only(table), _n_parts(table), *arguments
        function(THREADS.board, job, THREADS.for_work(ENTRY_COST * table.size))


@subroutine
def _rows_of(job: Bundle, part: int) -> tuple[int, int]:
    return part * len(job[0]) // job[1], (part + 1) * len(job[0]) // job[1]


@kernel
def _check(board: np.ndarray, job: Bundle, n_threads: int) -> None:
    share(board, _check_part, job, job[1], n_threads)


@subroutine
def _check_part(job: Bundle, part: int, worker: int) -> None:
    begin, end = _rows_of(job, part)
    values, fault = job[0][begin:end], 0
    for i in range(len(values)):
        fault |= not abs(values[i]) < np.inf
    job[2][part] = fault


@kernel
def _bound(board: np.ndarray, job: Bundle, n_threads: int) -> None:
    share(board, _bound_part, job, job[1], n_threads)


@subroutine
def _bound_part(job: Bundle, part: int, worker: int) -> None:
    (begin, end), low, high = _rows_of(job, part), job[2][part, 0], job[2][part, 1]
    for i in range(len(low)):
        low[i] = high[i] = job[0][begin, i]
    for first in range(begin, end, BLOCK_ROWS):
        block = job[0][first : min(first + BLOCK_ROWS, end)]
        for i in range(len(low)):
            least, most = low[i], high[i]
            for row in range(len(block)):
                least, most = min(least, block[row, i]), max(most, block[row, i])
            low[i], high[i] = least, most


@kernel
def _sum_powers(board: np.ndarray, job: Bundle, n_threads: int) -> None:
    share(board, _sum_part, job, job[1], n_threads)


@subroutine
def _sum_part(job: Bundle, part: int, worker: int) -> None:
    table, _, shares, origin, span, sums = job
    begin, end = _rows_of(job, part)
    for first in range(begin, end, BLOCK_ROWS):
        block, weights = table[first : min(first + BLOCK_ROWS, end)], shares[first:]
        for i in range(block.shape[1]):
            start, factor, total, squares = origin[i], 1 / span[i], 0.0, 0.0
            for row in range(len(block)):
                x = (block[row, i] - start) * factor
                total += weights[row] * x
                squares += weights[row] * x * x
            sums[part, 0, i] += total
            sums[part, 1, i] += squares


@kernel
def _hash(board: np.ndarray, job: Bundle, n_threads: int) -> None:
    share(board, _hash_part, job, job[1], n_threads)


@subroutine
def _hash_part(job: Bundle, part: int, worker: int) -> None:
    table, _, salts, hashes = job
    begin, end = _rows_of(job, part)
    for index in range(begin, end):
        row, total = table[index], np.uint64(0)
        for i in range(len(row)):
            total += mix(np.float64(row[i] + 0.0).view(np.uint64) ^ salts[i])
        hashes[index] = total


@kernel
def _take(board: np.ndarray, job: Bundle, n_threads: int) -> None:
    share(board, _take_part, job, job[1], n_threads)


@subroutine
def _take_part(job: Bundle, part: int, worker: int) -> None:
    table, n_parts, rows, out = job
    begin, end = _rows_of((rows, n_parts), part)
    for index in range(begin, end):
        prefetch(table.ctypes.data + rows[min(index + AHEAD, len(rows) - 1)] * table.strides[0])
        copy_row(table[rows[index]], out[index])


@kernel
def _rescale(board: np.ndarray, job: Bundle, n_threads: int) -> None:
    share(board, _rescale_part, job, job[1], n_threads)


@subroutine
def _rescale_part(job: Bundle, part: int, worker: int) -> None:
    table, _, offset, scale, out = job
    begin, end = _rows_of(job, part)
    for index in range(begin, end):
        _rescale_row(table[index], offset, scale, out[index])


@kernel
def rescale_rows(
    table: np.ndarray, kept: np.ndarray, offset: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    """`rescale` for the `kept` rows of any array of floats, on this thread."""
    pick_rows(table, kept, offset, scale, out)


@subroutine
def pick_rows(
    table: np.ndarray, kept: np.ndarray, offset: np.ndarray, scale: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` from the first of the `kept` rows."""
    for index in range(len(out)):
        # The processor looks no further ahead than the end of a page, and a file's are short.
        coming = table.ctypes.data + kept[min(index + ROWS_AHEAD, len(kept) - 1)] * table.strides[0]
        for start in range(0, table.shape[1] * table.itemsize, CACHE_LINE):
            prefetch(coming + start)
        _rescale_row(table[kept[index]], offset, scale, out[index])


@subroutine
def _rescale_row(row: np.ndarray, offset: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(row)):
        out[i] = (row[i] - offset[i]) / scale[i]
