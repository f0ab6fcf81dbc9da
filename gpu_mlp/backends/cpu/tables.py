"""Passes over a large table of users' data, which NumPy makes slowly along rows this short."""

from typing import Any

import numpy as np

from gpu_mlp.backends.cpu.binding import read_only, unsigned
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.threads import THREADS

LEAST_ENTRIES = 2**15  # Fewer do not repay compiling.
BAND_ENTRIES = 2**11  # In one task's inner loop, with their offsets and scales still in cache.
BANDS_PER_TASK = 16


def is_large_table(array: Any) -> bool:
    is_table = (
        type(array) is np.ndarray and array.size >= LEAST_ENTRIES and array.flags.c_contiguous
    )
    return is_table and array.dtype in (np.float32, np.float64)


def rescale(
    table: np.ndarray, offset: np.ndarray, scale: np.ndarray, out: np.ndarray, *, inverse: bool
) -> np.ndarray:
    """Write (table - offset) / scale, or its `inverse`, worked out in float64, column by column."""
    n_rows = -(-BAND_ENTRIES // len(offset))
    offsets, scales = (np.tile(each.astype(np.float64), n_rows) for each in (offset, scale))
    job = read_only(table.reshape(-1)), offsets, scales, out.reshape(-1), inverse
    with THREADS.borrowed_from_blas():
        n_tasks = -(-table.size // (BANDS_PER_TASK * len(offsets)))
        _rescale(THREADS.board, job, n_tasks, THREADS.for_work(4 * table.size))
    return out


def all_finite(table: np.ndarray) -> bool:
    with THREADS.borrowed_from_blas():
        checks = np.empty(THREADS.for_work(table.size))
        _check(THREADS.board, read_only(table.reshape(-1)), checks)
    return not checks.any()


@kernel
def _rescale(board: Any, job: Any, n_tasks: int, n_threads: int) -> None:
    share(board, _rescale_bands, job, n_tasks, n_threads)


@subroutine
def _rescale_bands(job: Any, task: int, worker: int) -> None:
    values, offsets, scales, out, inverse = job
    results = np.empty(len(offsets))  # A loop whose arrays may be the same would not vectorise.
    for band in range(task * BANDS_PER_TASK, (task + 1) * BANDS_PER_TASK):
        first = band * len(offsets)
        length = min(len(offsets), len(values) - first)
        for i in range(length if inverse else 0):
            results[i] = values[unsigned(first + i)] * scales[i] + offsets[i]
        for i in range(0 if inverse else length):
            results[i] = (values[unsigned(first + i)] - offsets[i]) / scales[i]
        for i in range(length):
            out[unsigned(first + i)] = results[i]


@kernel
def _check(board: Any, values: Any, checks: Any) -> None:
    share(board, _check_part, (values, checks), len(checks), len(checks))


@subroutine
def _check_part(job: Any, task: int, worker: int) -> None:
    values, checks = job
    part, count = (
        values[task * len(values) // len(checks) : (task + 1) * len(values) // len(checks)],
        0,
    )
    for i in range(len(part)):
        count += not abs(part[i]) < np.inf
    checks[task] = count
