"""A table's Gram matrix, in tiles that our threads share. Their number changes no bit of it."""

import numpy as np

from gpu_mlp.backends.cpu.binding import Bundle
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED, UPPER, gemm, syrk
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.threads import THREADS

LONGEST_SIDE = 384  # Of a tile. BLAS copies both operands, which costs more in smaller ones.
LEAST_SPLIT = 192  # Columns. Fewer are one tile.


def add_gram(tables: np.ndarray, factors: np.ndarray, matrix: np.ndarray) -> None:
    networks, (_, n_rows, size) = factors.nonzero()[0], tables.shape
    n_strips = max(-(-size // LONGEST_SIDE), 1 + (size >= LEAST_SPLIT))
    # Those on the diagonal take half as long, so they come last.
    below, diagonal = np.column_stack(np.tril_indices(n_strips, -1)), np.arange(n_strips)
    tiles = np.vstack([below, np.column_stack([diagonal, diagonal])])
    side, work = -(-size // (8 * n_strips)) * 8, n_rows * size**2 / 2
    for group, piece, n_pieces in THREADS.calls(networks, work, len(tiles)):
        job = tables, factors, matrix, group, tiles[piece::n_pieces].copy(), side
        add_tiles(THREADS.board, job, THREADS.for_work(len(group) * work))


@kernel
def add_tiles(board: np.ndarray, job: Bundle, n_threads: int) -> None:
    share(board, add_tile, job, len(job[3]) * len(job[4]), n_threads)


@subroutine
def add_tile(job: Bundle, task: int, worker: int) -> None:
    """A row-major lower triangle is Fortran's upper one."""
    tables, factors, matrices, networks, tiles, side = job
    k, tile = networks[task % len(networks)], tiles[task // len(networks)]
    _, n_rows, size = tables.shape
    top, left, row = tile[0] * side, tile[1] * side, tables[k, 0]
    height, out = min(side, size - top), matrices[k, top][left:]
    if top == left:
        syrk((UPPER, PLAIN, height, n_rows, factors[k], row[top:], size, 1.0, out, size))
    else:
        gemm((PLAIN, TRANSPOSED, side, height, n_rows,
              factors[k], row[left:], size, row[top:], size, 1.0, out, size))  # fmt: skip
