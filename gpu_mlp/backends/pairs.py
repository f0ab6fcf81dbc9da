"""The gradient and the normal equations as matrix products, without forming the Jacobian.

For one row, J's entry for the weight from unit i to unit j is Z[j] a[i]: a sensitivity times an
activation. So, summing over rows and over the outputs m,

    A[(j,i), (q,p)] = sum of (sum_m Z_m[j] Z_m[q]) * (a[i] a[p])

which is a matrix product, over rows, of *pairs* (j,q) by pairs (i,p). Its cost does not grow with
the outputs, and within one link both sides are symmetric, which leaves a quarter of the work. The
plain grouping, pairs (j,i) by pairs (q,p), writes fewer pairs on some shapes, so each block of A
takes the cheaper. The gradient and A's diagonal are products of pairs too.

A plan lists the pairs and cuts the products into tiles; each backend has one kernel that multiplies
tiles and one that scatters them. Positions count through each unit's weights and then its bias,
so that the two sides' shares add up; `ProductPlan.order` maps them to the parameter vector.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import NO_BIASES, Architecture, Link
from gpu_mlp.backends.protocol import Sweep
from gpu_mlp.backends.tape import Plane, TapeLayout

PAIR_COST = 16  # Forming one pair takes about as long as this many multiply-adds in a product.

# `first` and `second` are features; `row` and `column` are this side's shares of the position.
PAIR = np.dtype([(name, np.int32) for name in ("first", "second", "row", "column")])

# `left` and `right` index the pairs. A left pair is summed over `terms` sensitivity planes. The
# product is summed over `repeats` planes, in which both sides' first features lie.
TILE = np.dtype(
    [
        (name, np.int32)
        for name in ("left", "n_left", "right", "n_right", "terms", "repeats", "destination")
    ]
)


class Destination(IntEnum):
    """Where a tile's entries go."""

    VECTOR = 0
    MATRIX = 1  # Those above the diagonal are dropped.
    MIRRORED = 2  # The matrix, and again with the right pair's row and column exchanged.


class Wanted(NamedTuple):
    """The sums that a plan is for."""

    gradient: bool
    matrix: bool
    diagonal: bool
    hessian_product: bool = False

    @classmethod
    def by(cls, sweep: Sweep) -> "Wanted":
        return cls(*[getattr(sweep, name) is not None for name in cls._fields])


class Tiling(NamedTuple):
    """A backend's largest tile. If `padded`, a smaller one costs it just as much."""

    n_left: int
    n_right: int
    padded: bool
    multiple: int = 1  # Of pairs, at which to cut. It divides both sizes.


class ProductPlan(NamedTuple):
    pairs: np.ndarray
    tiles: np.ndarray
    order: np.ndarray


@dataclass(frozen=True)
class _Axis:
    """Features, and each one's share of a position."""

    features: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class _Side:
    """All pairs of two axes, or only those on and under the diagonal, or only those on it."""

    first: _Axis
    second: _Axis
    keep: str = "all"
    into: tuple[str, str] = ("row", "column")

    def __len__(self) -> int:
        n, m = len(self.first.features), len(self.second.features)
        return {"all": n * m, "lower": n * (n + 1) // 2, "diagonal": n}[self.keep]

    def pairs(self) -> np.ndarray:
        n, m = len(self.first.features), len(self.second.features)
        if self.keep == "all":
            i, j = np.divmod(np.arange(n * m), m)
        else:
            i, j = np.tril_indices(n) if self.keep == "lower" else np.diag_indices(n)
        pairs = np.zeros(len(i), PAIR)
        pairs["first"], pairs["second"] = self.first.features[i], self.second.features[j]
        pairs[self.into[0]] += self.first.shares[i]
        pairs[self.into[1]] += self.second.shares[j]
        return pairs


@dataclass(frozen=True)
class _Product:
    left: _Side
    right: _Side
    destination: Destination
    terms: int = 1
    repeats: int = 1

    def with_transpose(self) -> list["_Product"]:
        transpose = _Product(self.right, self.left, self.destination, 1, self.repeats)
        return [self, transpose] if self.terms == 1 else [self]

    def cost(self, tiling: Tiling) -> int:
        n_left, n_right = len(self.left), len(self.right)
        down, across = -(-n_left // tiling.n_left), -(-n_right // tiling.n_right)
        if tiling.padded:
            n_left, n_right = down * tiling.n_left, across * tiling.n_right
        pairs_formed = n_left * (across + self.terms - 1) + n_right * down
        return self.repeats * (n_left * n_right + PAIR_COST * pairs_formed)


@lru_cache(maxsize=32)
def plan_products(
    architecture: Architecture, layout: TapeLayout, wanted: Wanted, tiling: Tiling
) -> ProductPlan:
    """Plan the products for the `wanted` sums."""
    pairs, tiles, n_pairs = [], [], 0
    for groupings in _products(architecture, layout, wanted):
        candidates = [candidate for each in groupings for candidate in each.with_transpose()]
        product = _cheapest(candidates, tiling)
        left, right = product.left.pairs(), product.right.pairs()
        cut = _cut(product, left, right, tiling)
        cut["left"] += n_pairs
        cut["right"] += n_pairs + len(left)
        n_pairs += len(left) + len(right)
        pairs += [left, right]
        tiles.append(cut)
    order = np.concatenate([_parameter_order(link) for link in architecture.links])
    if wanted.hessian_product:
        order = np.concatenate([order, order + architecture.n_weights])
    return ProductPlan(np.concatenate(pairs), np.concatenate(tiles), order.astype(np.int32))


def _products(
    architecture: Architecture, layout: TapeLayout, wanted: Wanted
) -> Iterator[list[_Product]]:
    """For each block of the wanted sums, the ways to compute it."""

    def units(link: Link, plane: Plane) -> _Axis:
        j = np.arange(link.n_out)
        return _Axis(link.target + j + plane * layout.n_units, link.weights + j * link.fan_in)

    def inputs(link: Link) -> _Axis:
        i = np.arange(link.fan_in)
        return _Axis(np.where(i < link.n_in, link.source + i, layout.one), i)

    one = _Axis(np.array([layout.one]), np.array([0]))
    n_outputs = architecture.n_outputs
    for index, link in enumerate(architecture.links):
        z, a = units(link, Plane.SENSITIVITY), inputs(link)
        if wanted.gradient:
            yield [
                _Product(_Side(units(link, Plane.DELTA), one), _Side(a, one), Destination.VECTOR)
            ]
        if wanted.hessian_product:  # The derivative of delta a: delta' a, and apart, delta a'.
            yield [_Product(_Side(z, one), _Side(a, one), Destination.VECTOR)]
            if link.source > 0:
                i = np.arange(link.n_in)
                changes = _Axis(
                    link.source + i + Plane.VELOCITY * layout.n_units, i + layout.n_weights
                )
                deltas = _Side(units(link, Plane.DELTA), one)
                yield [_Product(deltas, _Side(changes, one), Destination.VECTOR)]
        if wanted.diagonal:
            squares = _Side(z, z, "diagonal"), _Side(a, a, "diagonal")
            yield [_Product(*squares, Destination.VECTOR, terms=n_outputs)]
        if wanted.matrix:
            for other in architecture.links[: index + 1]:
                other_z, other_a = units(other, Plane.SENSITIVITY), inputs(other)
                keep = "lower" if other is link else "all"
                destination = Destination.MIRRORED if other is link else Destination.MATRIX
                structured = _Side(z, other_z, keep), _Side(a, other_a, keep)
                plain = (
                    _Side(z, a, into=("row",) * 2),
                    _Side(other_z, other_a, into=("column",) * 2),
                )
                yield [
                    _Product(*structured, destination, terms=n_outputs),
                    _Product(*plain, Destination.MATRIX, repeats=n_outputs),
                ]


def _cheapest(products: list[_Product], tiling: Tiling) -> _Product:
    return min(products, key=lambda product: product.cost(tiling))


def _cut(product: _Product, left: np.ndarray, right: np.ndarray, tiling: Tiling) -> np.ndarray:
    """Cut a product into tiles of even size, leaving out those wholly above the diagonal."""

    def split(pairs: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        n_parts, n_units = -(-len(pairs) // longest), -(-len(pairs) // tiling.multiple)
        edges = (np.arange(n_parts + 1) * n_units // n_parts * tiling.multiple).clip(max=len(pairs))
        deepest = np.maximum.reduceat(pairs["row"] - pairs["column"], edges[:-1])
        return edges[:-1], np.diff(edges), deepest

    left_starts, left_counts, left_depths = split(left, tiling.n_left)
    right_starts, right_counts, right_depths = split(right, tiling.n_right)
    reaches_lower_triangle = np.add.outer(left_depths, right_depths) >= 0
    i, j = np.nonzero(reaches_lower_triangle | (product.destination != Destination.MATRIX))
    tiles = np.empty(len(i), TILE)
    tiles["left"], tiles["n_left"] = left_starts[i], left_counts[i]
    tiles["right"], tiles["n_right"] = right_starts[j], right_counts[j]
    tiles["terms"], tiles["repeats"] = product.terms, product.repeats
    tiles["destination"] = product.destination
    return tiles


def _parameter_order(link: Link) -> np.ndarray:
    weights = link.weights + np.arange(link.n_out * link.n_in).reshape(link.n_out, link.n_in)
    if link.biases == NO_BIASES:
        return weights.ravel()
    return np.column_stack([weights, link.biases + np.arange(link.n_out)]).ravel()
