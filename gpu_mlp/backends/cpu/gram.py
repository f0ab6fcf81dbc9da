"""A table's Gram matrix, in tiles that our threads share. Their number changes no bit of it."""

import numpy as np

from gpu_mlp.backends.cpu.binding import FLOAT64, Bundle
from gpu_mlp.backends.cpu.instructions import prefetch
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.native import TRANSPOSED, part_of
from gpu_mlp.backends.cpu.products import LONGEST_COLUMN, aligned_empty, combine
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.threads import THREADS
from gpu_mlp.backends.cpu.tiles import link_tiles

DEPTH, PANEL = LONGEST_COLUMN, 32  # The rows and columns of a copy that stays in the L1 cache.
SIDE = 6 * PANEL  # Of a tile, whose sums stay in the L2 cache.


def add_gram(tables: np.ndarray, factors: np.ndarray, matrix: np.ndarray) -> None:
    link_tiles(FLOAT64)
    networks, (_, n_rows, size) = factors.nonzero()[0], tables.shape
    tiles, work = np.column_stack(np.tril_indices(-(-size // SIDE))), n_rows * size**2 / 2
    for group, piece, n_pieces in THREADS.calls(networks, work, len(tiles)):
        n_threads = THREADS.for_work(len(group) * work)
        sums = aligned_empty((n_threads, SIDE // PANEL, SIDE, PANEL), FLOAT64)
        panels = aligned_empty((n_threads, DEPTH, PANEL), FLOAT64)
        job = tables, factors, matrix, group, tiles[piece::n_pieces].copy(), sums, panels
        add_tiles(THREADS.board, job, n_threads)


@kernel
def add_tiles(board: np.ndarray, job: Bundle, n_threads: int) -> None:
    share(board, add_tile, job, len(job[3]) * len(job[4]), n_threads)


@subroutine
def add_tile(job: Bundle, task: int, worker: int) -> None:
    tables, factors, matrices, networks, tiles, all_sums, panels = job
    k, tile = networks[task % len(networks)], tiles[task // len(networks)]
    table = tables[k]
    sums = all_sums[worker]
    panel = panels[worker]
    _, n_rows, size = tables.shape
    top, left = tile[0] * SIDE, tile[1] * SIDE
    bottom, right = min(top + SIDE, size), min(left + SIDE, size)
    for first in range(0, n_rows, DEPTH):
        depth = min(DEPTH, n_rows - first)
        for column in range(left, right, PANEL):
            width, start = min(PANEL, right - column), max(top, column)
            for row in range(depth):
                source, copy = table[first + row][column:], panel[row]
                for j in range(PANEL):
                    copy[j] = source[j] if j < width else 0.0
                for line in range(0, PANEL, 8):  # The next rows, which are far apart in memory.
                    ahead = (first + DEPTH + row) * size + column + line
                    prefetch(table.ctypes.data + 8 * ahead)
                    prefetch(table.ctypes.data + 8 * (ahead + top - left))
            rows = part_of(table, first * size + start, depth, bottom - start, size)
            out = part_of(
                sums[(column - left) // PANEL], (start - top) * PANEL, bottom - start, PANEL, PANEL
            )
            combine(
                rows,
                TRANSPOSED,
                part_of(panel, 0, depth, PANEL, PANEL),
                out,
                factors[:0],
                first > 0,
            )
    for row in range(top, bottom):
        for column in range(left, min(right, row + 1), PANEL):
            source, out_row = sums[(column - left) // PANEL, row - top], matrices[k, row][column:]
            for j in range(min(PANEL, row + 1 - column)):
                out_row[j] += factors[k] * source[j]
