"""Products of pairs of tape features: the twins of kernels/pairs.cu."""

from typing import Any

import numpy as np

from gpu_mlp.backends.cpu.binding import Bundle, own, unsigned
from gpu_mlp.backends.cpu.instructions import VECTOR_BYTES
from gpu_mlp.backends.cpu.jit import subroutine
from gpu_mlp.backends.cpu.native import PLAIN, matrix_at, part_of
from gpu_mlp.backends.cpu.products import combine, dot_rows, transpose
from gpu_mlp.backends.cpu.tiles import TALL
from gpu_mlp.backends.pairs import Destination

VECTOR, MATRIX, MIRRORED = map(int, Destination)
STRIP = 8 * TALL  # Pairs that are formed at a time, and used while they are in the cache.
SHORT_STRIP = 2 * TALL
PADDING = 16  # A tile's rows of sums are a multiple of this long, which any vector divides.
# With this many pairs on each side, it pays to transpose the left ones. The product then runs along
# them, and no longer adds up the lanes of each sum.
LEAST_LEFT, LEAST_RIGHT = 28, 64


def n_sums(tiles: np.ndarray) -> int:
    """The length of the `sums` that these tiles need."""
    return int(padded(tiles["n_left"].astype(np.int64)) @ tiles["n_right"])


@subroutine
def padded(n_left: Any) -> Any:
    return -(-n_left // PADDING) * PADDING


@subroutine
def form_pairs(
    tape: np.ndarray, pairs: np.ndarray, n_units: int, repeat: int, terms: Any, out: np.ndarray
) -> None:
    for index in range(len(pairs)):
        first, second = pairs[index].first + repeat * n_units, pairs[index].second
        a, b, product = tape[first], tape[second], out[index]
        for row in range(len(product)):
            product[row] = a[row] * b[row]
        for term in range(1, terms):
            a, b = tape[first + term * n_units], tape[second + term * n_units]
            for row in range(len(product)):
                product[row] += a[row] * b[row]


@subroutine
def multiply_pairs(
    tape: np.ndarray,
    n_units: int,
    pairs: np.ndarray,
    tiles: np.ndarray,
    sides: np.ndarray,
    sums: np.ndarray,
    add: bool,
) -> None:
    """Write or `add` each tile's product to `sums`, right pairs by left. `sides` is scratch."""
    offset, n_rows, lanes = 0, tape.shape[1], VECTOR_BYTES // tape.itemsize
    for tile in tiles:
        n_left, n_right, width = int(tile.n_left), int(tile.n_right), padded(int(tile.n_left))
        lefts, turned = pairs[tile.left :][:n_left], n_left >= LEAST_LEFT and n_right >= LEAST_RIGHT
        length, step = STRIP if turned else SHORT_STRIP, width + PADDING // 2
        for repeat in range(tile.repeats):
            for first in range(0, n_left, PADDING if turned else n_left):
                some = lefts[first : first + PADDING if turned else n_left]
                form_pairs(tape, some, n_units, repeat, tile.terms, sides[int(turned)])
                if turned:
                    transpose(sides[1], matrix_at(sides[0], first, n_rows, step), n_rows, len(some))
            for first in range(0, n_right, length):
                rights = pairs[tile.right + first :][: min(length, n_right - first)]
                form_pairs(tape, rights, n_units, repeat, np.int32(1), sides[1])
                top = n_above(lefts, rights) if tile.destination == MATRIX else 0
                top, end = (
                    (top - top % lanes, n_left + -n_left % lanes) if turned else (top, n_left)
                )
                right = part_of(sides[1], 0, len(rights), n_rows, n_rows)
                out = part_of(sums, offset + first * width + top, len(rights), end - top, width)
                if turned:
                    left = part_of(sides[0], top, n_rows, end - top, step)
                    combine(right, PLAIN, left, out, sums[:0], add or repeat > 0)
                else:
                    left = part_of(sides[0], top * n_rows, end - top, n_rows, n_rows)
                    dot_rows(right, left, out, add or repeat > 0)
        offset += width * n_right


@subroutine
def n_above(lefts: np.ndarray, rights: np.ndarray) -> int:
    """How many of the first left pairs give only entries above the diagonal."""
    deepest, count = rights[0].row - rights[0].column, 0
    for right in rights:
        deepest = max(deepest, right.row - right.column)
    while count < len(lefts) and lefts[count].row - lefts[count].column + deepest < 0:
        count += 1
    return count


@subroutine
def scatter_tiles(job: Bundle, task: int, worker: int) -> None:
    """Sum one network's runs in float64, and put each entry in its place.

    Each of the network's `n_shares` tasks takes a part of every tile's right pairs.
    """
    (all_partials, pairs, tiles, order, vectors, matrices), networks, n_shares = job
    k, share, offset = networks[task // n_shares], task % n_shares, 0
    partials, vector, matrix = all_partials[k], own(vectors, k), own(matrices, k)
    for tile in tiles:
        n_right, width, destination = tile.n_right, padded(int(tile.n_left)), tile.destination
        lefts = pairs[tile.left :][: tile.n_left]
        for j in range(share * n_right // n_shares, (share + 1) * n_right // n_shares):
            down, along = pairs[tile.right + j].row, pairs[tile.right + j].column
            for i in range(len(lefts)):
                top, side, total = lefts[i].row, lefts[i].column, 0.0
                for run in range(len(partials)):
                    total += partials[run, unsigned(offset + j * width + i)]
                if destination == VECTOR:
                    vector[unsigned(order[unsigned(top + down)])] = total
                    continue
                if top + down >= side + along:
                    put(matrix, order, top + down, side + along, total)
                if destination == MIRRORED:
                    put(matrix, order, top + along, side + down, total)
        offset += width * n_right


@subroutine
def put(matrix: np.ndarray, order: np.ndarray, row: int, column: int, value: float) -> None:
    p, q = order[unsigned(row)], order[unsigned(column)]
    matrix[unsigned(max(p, q)), unsigned(min(p, q))] = value
