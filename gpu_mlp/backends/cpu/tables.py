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


def standardise(
    table: np.ndarray, offset: np.ndarray, scale: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """(table - offset) / scale in float64, then cast."""
    out, n_rows = np.empty(table.shape, dtype), -(-BAND_ENTRIES // len(offset))
    offsets, scales = (np.tile(each.astype(np.float64), n_rows) for each in (offset, scale))
    with THREADS.borrowed_from_blas():
        n_threads = THREADS.for_work(4 * table.size)
        _standardise(
            THREADS.board, read_only(table.reshape(-1)), offsets, scales, out.reshape(-1), n_threads
        )
    return out


def all_finite(table: np.ndarray) -> bool:
    with THREADS.borrowed_from_blas():
        checks = np.empty(THREADS.for_work(table.size))
        _check(THREADS.board, read_only(table.reshape(-1)), checks)
    return not checks.any()


@kernel
def _standardise(
    board: Any, values: Any, offsets: Any, scales: Any, out: Any, n_threads: int
) -> None:
    n_tasks = -(-len(values) // (BANDS_PER_TASK * len(offsets)))
    share(board, _standardise_bands, (values, offsets, scales, out), n_tasks, n_threads)


@subroutine
def _standardise_bands(job: Any, task: int, worker: int) -> None:
    values, offsets, scales, out = job
    for band in range(task * BANDS_PER_TASK, (task + 1) * BANDS_PER_TASK):
        first = band * len(offsets)
        for i in range(min(len(offsets), len(values) - first)):
            out[unsigned(first + i)] = (values[unsigned(first + i)] - offsets[i]) / scales[i]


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
