"""A table's Gram matrix, in tiles that our threads share. Their number changes no bit of it."""

from functools import cache

import numpy as np

from gpu_mlp.backends.cpu.binding import FLOAT64, Bundle
from gpu_mlp.backends.cpu.instructions import prefetch
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.native import PLAIN, part_of
from gpu_mlp.backends.cpu.products import aligned_empty, combine, transpose
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.threads import THREADS
from gpu_mlp.backends.cpu.tiles import link_tiles

DEPTH, PANEL, LINE = 64, 32, 8  # The rows and columns of a copy that stays in L1; and a cache line.
HEIGHT = 6 * PANEL  # Of a tile, whose columns of the table stay in the L2 cache, transposed.
WIDTHS = 4 * HEIGHT, 2 * HEIGHT, HEIGHT  # A wider tile gets more use from that transpose.
TILES_PER_THREAD = 3


def add_gram(tables: np.ndarray, factors: np.ndarray, matrix: np.ndarray) -> None:
    link_tiles(FLOAT64)
    networks, (_, n_rows, size) = factors.nonzero()[0], tables.shape
    (tiles, width), work = _tiles(size, THREADS.count), n_rows * size**2 / 2
    for group, piece, n_pieces in THREADS.calls(networks, work, len(tiles)):
        n_threads, n_panels = THREADS.for_work(len(group) * work), -(-min(width, size) // PANEL)
        scratch = (
            aligned_empty((n_threads, n_panels, HEIGHT, PANEL), FLOAT64),
            aligned_empty((n_threads, HEIGHT, DEPTH + LINE), FLOAT64),
            aligned_empty((n_threads, DEPTH, PANEL), FLOAT64),
        )
        job = tables, factors, matrix, group, tiles[piece::n_pieces].copy(), scratch
        add_tiles(THREADS.board, job, n_threads)


@cache
def _tiles(size: int, n_threads: int) -> tuple[np.ndarray, int]:
    """Each tile's top, bottom, left and right, as wide as keeps the threads busy; and the width."""
    for width in WIDTHS:
        strips = [(top, min(top + HEIGHT, size)) for top in range(0, size, HEIGHT)]
        tiles = [
            (top, bottom, left, min(left + width, bottom))
            for top, bottom in reversed(strips)  # The largest first.
            for left in range(0, bottom, width)
        ]
        if n_threads == 1 or len(tiles) >= TILES_PER_THREAD * n_threads:
            break
    return np.array(tiles), width


@kernel
def add_tiles(board: np.ndarray, job: Bundle, n_threads: int) -> None:
    share(board, add_tile, job, len(job[3]) * len(job[4]), n_threads)


@subroutine
def add_tile(job: Bundle, task: int, worker: int) -> None:
    tables, factors, matrices, networks, tiles, scratch = job
    k, tile = networks[task % len(networks)], tiles[task // len(networks)]
    sums, turned, panel = scratch[0][worker], scratch[1][worker], scratch[2][worker]
    table, (_, n_rows, size), step = tables[k], tables.shape, turned.shape[1]
    top, bottom, left, right = tile[0], tile[1], tile[2], tile[3]
    for first in range(0, n_rows, DEPTH):
        depth, height = min(DEPTH, n_rows - first), bottom - top
        transpose(part_of(table, first * size + top, depth, height, size), turned, height, depth)
        for column in range(left, right, PANEL):
            copy_panel(table, first, depth, column, min(PANEL, right - column), panel)
            skipped = max(column - top, 0)  # Rows that lie above the diagonal.
            rows = part_of(turned, skipped * step, height - skipped, depth, step)
            out = part_of(sums[(column - left) // PANEL], skipped * PANEL, len(rows), PANEL, PANEL)
            columns = part_of(panel, 0, depth, PANEL, PANEL)
            combine(rows, PLAIN, columns, out, factors[:0], first > 0)
    for row in range(top, bottom):
        for column in range(left, min(right, row + 1), PANEL):
            source, out_row = sums[(column - left) // PANEL, row - top], matrices[k, row][column:]
            for j in range(min(PANEL, row + 1 - column)):
                out_row[j] += factors[k] * source[j]


@subroutine
def copy_panel(
    table: np.ndarray, first: int, depth: int, column: int, width: int, panel: np.ndarray
) -> None:
    """Pad it with zeros, and fetch the next one, whose rows are far apart in memory."""
    for row in range(depth):
        source, copy = table[first + row][column:], panel[row]
        for j in range(width):
            copy[j] = source[j]
        for j in range(width, PANEL):
            copy[j] = 0.0
        for j in range(PANEL + LINE - 1, 2 * PANEL, LINE):
            prefetch(source.ctypes.data + 8 * j)
