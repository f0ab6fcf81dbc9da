"""How a block of rows is worked out from stored data. It holds no data, so it can be sent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from gpu_mlp.backends.protocol import Array

type Pieces = dict[int, np.ndarray]  # Runs of one array's rows, in order, by their first row.
type Spans = list[slice]  # Runs of rows, in order.


@dataclass(frozen=True)
class Source:
    """Stands for stored `Pieces`."""

    name: str = field(default_factory=lambda: uuid4().hex)


POSITIONS = Source("positions")  # Each row's number, which needs no storing.


@dataclass(frozen=True, eq=False)
class Step:
    """A function that treats each row on its own. Operands that are not recipes are constants."""

    function: Callable[..., np.ndarray]
    operands: tuple[object, ...]


@dataclass(frozen=True, eq=False)
class Gather:
    """A first step that picks the rows out as it goes: function(array, kept, *constants)."""

    function: Callable[..., Array]
    source: Source
    constants: tuple[object, ...]


type Recipe = Source | Step | Gather


class Block(NamedTuple):
    rows: slice
    kept: np.ndarray | None  # Which of those rows the arrays have, if not all.
    arrays: tuple[Array, ...]


@dataclass(frozen=True)
class Reader:
    """Follows recipes block by block, on the rows that `mask` marks."""

    recipes: tuple[Recipe | None, ...]
    mask: Source | None
    sources: tuple[Source, ...]
    block_rows: int

    def blocks(self, spans: Spans, stores: Sequence[Pieces]) -> Iterator[Block]:
        """`stores` has the pieces of each of `sources`."""
        pieces = dict(zip(self.sources, stores, strict=True))
        for span in spans:
            for rows in divide(span, -(-(span.stop - span.start) // self.block_rows)):
                yield self._block(rows, pieces)

    def _block(self, rows: slice, pieces: dict[Source, Pieces]) -> Block:
        kept = None if self.mask is None else np.flatnonzero(cut(pieces[self.mask], rows))

        known: dict[Recipe, np.ndarray] = {}
        arrays = tuple(_follow(each, rows, kept, pieces, known) for each in self.recipes)
        return Block(rows, kept, arrays)


def _follow(
    recipe: object,
    rows: slice,
    kept: np.ndarray | None,
    pieces: dict[Source, Pieces],
    known: dict[Recipe, np.ndarray],
) -> Array:
    """The recipe's array for one block. Steps that recipes share are `known`, and run once."""
    if not isinstance(recipe, Source | Step | Gather):
        return recipe
    if recipe in known:
        return known[recipe]
    if isinstance(recipe, Step):
        operands = (_follow(each, rows, kept, pieces, known) for each in recipe.operands)
        array = recipe.function(*operands)
    elif isinstance(recipe, Gather):
        wanted = np.arange(rows.stop - rows.start) if kept is None else kept
        array = recipe.function(cut(pieces[recipe.source], rows), wanted, *recipe.constants)
    else:
        array = (
            np.arange(rows.start, rows.stop) if recipe == POSITIONS else cut(pieces[recipe], rows)
        )
        array = array if kept is None else array.take(kept, axis=0)
    known[recipe] = array
    return array


def cut(pieces: Pieces, rows: slice) -> np.ndarray:
    """Those rows, with no copy if they lie in one piece."""
    parts = [
        piece[max(rows.start - first, 0) : rows.stop - first]
        for first, piece in pieces.items()
        if first < rows.stop and rows.start < first + len(piece)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def divide(span: slice, n_parts: int) -> Spans:
    """Runs of nearly equal length."""
    edges = (span.start + k * (span.stop - span.start) // n_parts for k in range(n_parts + 1))
    return [slice(*ends) for ends in pairwise(edges)]
