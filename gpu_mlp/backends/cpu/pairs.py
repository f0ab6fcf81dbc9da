"""Products of pairs of tape features: the twins of kernels/pairs.cu."""

from typing import Any

from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED, matrix_at, multiply
from gpu_mlp.backends.pairs import Destination

VECTOR, MIRRORED = int(Destination.VECTOR), int(Destination.MIRRORED)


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
    """Write or `add` every tile's product to `sums`, one after another. `sides` is scratch."""
    offset, left_formed, right_formed = 0, -1, -1
    for tile in tiles:
        left, right = sides[0][: tile.n_left], sides[1][: tile.n_right]
        out = matrix_at(sums, offset, tile.n_left, tile.n_right)
        for repeat in range(tile.repeats):
            if tile.repeats > 1 or tile.left != left_formed:
                form_pairs(
                    tape, pairs[tile.left :][: tile.n_left], n_units, repeat, tile.terms, left
                )
            if tile.repeats > 1 or tile.right != right_formed:
                form_pairs(tape, pairs[tile.right :][: tile.n_right], n_units, repeat, 1, right)
            multiply(left, PLAIN, right, TRANSPOSED, out, 1.0, 1.0 if add or repeat else 0.0)
        offset, left_formed, right_formed = offset + out.size, tile.left, tile.right


@kernel
def scatter_tiles(
    partials: Any,
    pairs: Any,
    tiles: Any,
    order: Any,
    vector: Any,
    matrix: Any,
    share: int,
    n_shares: int,
) -> None:
    """Sum the rows of `partials` in float64, and put each entry in its place.

    This call takes every `n_shares`th row of each tile, from row `share` on.
    """
    offset = 0
    for tile in tiles:
        for i in range(share, tile.n_left, n_shares):
            left = pairs[tile.left + i]
            for j in range(tile.n_right):
                right = pairs[tile.right + j]
                total = 0.0
                for part in range(len(partials)):
                    total += partials[part, offset + i * tile.n_right + j]
                if tile.destination == VECTOR:
                    vector[order[left.row + right.row]] = total
                    continue
                row, column = left.row + right.row, left.column + right.column
                if row >= column:
                    p, q = order[row], order[column]
                    matrix[max(p, q), min(p, q)] = total
                if tile.destination == MIRRORED:
                    p, q = order[left.row + right.column], order[left.column + right.row]
                    matrix[max(p, q), min(p, q)] = total
        offset += tile.n_left * tile.n_right
