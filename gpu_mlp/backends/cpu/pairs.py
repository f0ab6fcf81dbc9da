"""Products of pairs of tape features: the twins of kernels/pairs.cu."""

from typing import Any

import numpy as np

from gpu_mlp.backends.cpu.binding import own
from gpu_mlp.backends.cpu.jit import subroutine
from gpu_mlp.backends.cpu.native import matrix_at
from gpu_mlp.backends.cpu.products import WIDE, dot_rows
from gpu_mlp.backends.pairs import Destination

VECTOR, MATRIX, MIRRORED = map(int, Destination)
STRIP = 2 * WIDE  # Right pairs, which are used as soon as formed and so never leave the L1 cache.
unsigned = np.uintp  # An index of this type needs no test for counting from the end.


@subroutine
def form_pairs(tape: Any, pairs: Any, n_units: int, repeat: int, terms: int, out: Any) -> None:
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
    tape: Any, n_units: int, pairs: Any, tiles: Any, sides: Any, sums: Any, add: bool
) -> None:
    """Write or `add` every tile's product to `sums`, strip after strip. `sides` is scratch."""
    offset, n_rows = 0, tape.shape[1]
    for tile in tiles:
        n_left, n_right = int(tile.n_left), int(tile.n_right)
        left, lefts = matrix_at(sides[0], 0, n_left, n_rows), pairs[tile.left :][:n_left]
        for repeat in range(tile.repeats):
            form_pairs(tape, lefts, n_units, repeat, tile.terms, left)
            for first in range(0, n_right, STRIP):
                right = matrix_at(sides[1], 0, min(STRIP, n_right - first), n_rows)
                own_pairs = pairs[tile.right + first :][: len(right)]
                form_pairs(tape, own_pairs, n_units, repeat, min(tile.terms, 1), right)
                top = n_above(lefts, own_pairs) if tile.destination == MATRIX else 0
                wanted = matrix_at(left, top * n_rows, n_left - top, n_rows)
                out = matrix_at(
                    sums, offset + first * n_left + top * len(right), len(wanted), len(right)
                )
                dot_rows(wanted, right, out, add or repeat > 0)
        offset += n_left * n_right


@subroutine
def n_above(lefts: Any, rights: Any) -> int:
    """How many of the first left pairs give only entries above the diagonal."""
    deepest, count = rights[0].row - rights[0].column, 0
    for right in rights:
        deepest = max(deepest, right.row - right.column)
    while count < len(lefts) and lefts[count].row - lefts[count].column + deepest < 0:
        count += 1
    return count


@subroutine
def scatter_tiles(job: Any, task: int, worker: int) -> None:
    """Sum one network's runs in float64, and put each entry in its place.

    Each of the network's `n_shares` tasks takes a part of every tile's rows.
    """
    (all_partials, pairs, tiles, order, vectors, matrices), networks, n_shares = job
    k, share, offset = networks[task // n_shares], task % n_shares, 0
    partials, vector, matrix = all_partials[k], own(vectors, k), own(matrices, k)
    for tile in tiles:
        n_left, n_right, destination = tile.n_left, tile.n_right, tile.destination
        rights = pairs[tile.right :]
        for i in range(share * n_left // n_shares, (share + 1) * n_left // n_shares):
            top, side = pairs[tile.left + i].row, pairs[tile.left + i].column
            for first in range(0, n_right, STRIP):
                width = min(STRIP, n_right - first)
                start = offset + first * n_left + i * width
                for j in range(width):
                    right, total = rights[unsigned(first + j)], 0.0
                    for run in range(len(partials)):
                        total += partials[run, unsigned(start + j)]
                    down, along = right.row, right.column
                    if destination == VECTOR:
                        vector[unsigned(order[unsigned(top + down)])] = total
                        continue
                    if top + down >= side + along:
                        put(matrix, order, top + down, side + along, total)
                    if destination == MIRRORED:
                        put(matrix, order, top + along, side + down, total)
        offset += n_left * n_right


@subroutine
def put(matrix: Any, order: Any, row: int, column: int, value: float) -> None:
    p, q = order[unsigned(row)], order[unsigned(column)]
    matrix[unsigned(max(p, q)), unsigned(min(p, q))] = value
