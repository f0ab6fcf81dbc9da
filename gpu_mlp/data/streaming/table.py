"""`Table`, and the functions that treat tables and ordinary arrays alike."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.streaming.layout import Layout, Store, UserData
from gpu_mlp.data.streaming.recipes import (
    POSITIONS,
    Block,
    Pieces,
    Reader,
    Recipe,
    Source,
    Spans,
    Step,
)

ALL = slice(None)
SAMPLE_BLOCKS = 2  # A sample may take the memory of so many blocks of rows.


@dataclass(frozen=True, eq=False)
class Selection:
    """The rows of a layout that a stored `mask` marks, or all of them."""

    layout: Layout
    n_rows: int
    mask: Source | None = None
    stores: dict[Source, Store] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Table(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that exists only a block of rows at a time.

    Arithmetic and indexing give new tables, and read nothing. Reducing over the rows reads them,
    and gives NumPy results. Only a mask can index the rows.
    """

    recipe: Recipe
    empty: np.ndarray  # A block of no rows, which shows the dtype and where the rows' axis is.
    rows: Selection
    stores: dict[Source, Store]
    width: int = 1  # The most entries that a row has on the way here.
    header: UserData = None  # For a DataFrame, one with its columns.

    @classmethod
    def of(
        cls, store: Store, empty: np.ndarray, rows: Selection, header: UserData = None
    ) -> "Table":
        source = Source()
        return cls(source, empty, rows, {source: store}, _row_entries(empty), header)

    @property
    def shape(self) -> tuple[int, ...]:
        axis, shape = self._row_axis, self.empty.shape
        return *shape[:axis], self.rows.n_rows, *shape[axis + 1 :]

    @property
    def dtype(self) -> np.dtype:
        return self.empty.dtype

    @property
    def ndim(self) -> int:
        return self.empty.ndim

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def positions(self) -> "Table":
        """Each row's number in the user's data."""
        return Table(POSITIONS, np.arange(0), self.rows, {})

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *arguments: object, **keywords: object) -> np.ndarray:
        raise TypeError("This needs all the rows in memory at once, but they come in blocks.")

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Array, **keywords: object
    ) -> Array:
        return (
            rowwise(ufunc, *operands) if method == "__call__" and not keywords else NotImplemented
        )

    def __getitem__(self, index: object) -> "Table":
        if isinstance(index, Table):
            _shared_rows([self, index])
            # Every step treats rows on their own, so they are dropped before the first.
            return replace(self, rows=index._marked)
        entries = index if isinstance(index, tuple) else (index,)
        by_axis = [each for each in entries if each is not None] + [ALL] * self.ndim
        if not (isinstance(by_axis[self._row_axis], slice) and by_axis[self._row_axis] == ALL):
            raise TypeError("Rows that come in blocks can be chosen only by a mask.")
        return rowwise(operator.itemgetter(index), self)

    def astype(self, dtype: np.typing.DTypeLike) -> "Table":
        return self if self.dtype == dtype else rowwise(np.ascontiguousarray, self, dtype)

    def sum(self, axis: int | None = None, dtype: np.typing.DTypeLike | None = None) -> Array:
        return self._reduce(np.add, axis, dtype)

    def min(self, axis: int | None = None) -> Array:
        return self._reduce(np.minimum, axis)

    def max(self, axis: int | None = None) -> Array:
        return self._reduce(np.maximum, axis)

    def any(self, axis: int | None = None) -> Array:
        return self._reduce(np.logical_or, axis)

    def all(self, axis: int | None = None) -> Array:
        return self._reduce(np.logical_and, axis)

    def _reduce(
        self, ufunc: np.ufunc, axis: int | None, dtype: np.typing.DTypeLike | None = None
    ) -> Array:
        along = partial(ufunc.reduce, axis=axis, dtype=dtype)
        if axis is not None and axis % self.ndim != self._row_axis:
            return rowwise(along, self)
        if (key := (ufunc, axis, dtype)) not in self._reductions:
            self._reductions[key] = map_reduce(along, ufunc, self)
        return self._reductions[key].copy()

    @property
    def _row_axis(self) -> int:
        return self.empty.shape.index(0)

    @cached_property
    def _reductions(self) -> dict[tuple, np.ndarray]:
        return {}

    @cached_property
    def _marked(self) -> Selection:
        mask = stored(self)
        return Selection(self.rows.layout, int(mask.sum()), mask.recipe, mask.stores)


def rowwise(function: Callable[..., Array], *operands: Array) -> Array:
    """function(*operands), which must treat each row on its own. Of tables, it gives a table."""
    tables = [each for each in operands if isinstance(each, Table)]
    if not tables:
        return function(*operands)
    empty = function(*(each.empty if isinstance(each, Table) else each for each in operands))
    recipes = tuple(each.recipe if isinstance(each, Table) else each for each in operands)
    width = max(_row_entries(empty), *(each.width for each in tables))
    return Table(Step(function, recipes), empty, _shared_rows(tables), _stores_of(tables), width)


def converted(convert: Callable[[UserData], Array], data: UserData) -> Array:
    """convert(data), for data as a user passed it. A table's blocks are arrays already."""
    return data if isinstance(data, Table) else convert(data)


def map_reduce[Result](
    function: Callable[..., Result], join: Callable[[Result, Result], Result], *tables: Array
) -> Result:
    """Join the function's results on each block. An ordinary array is one block.

    If it refuses some blocks, the error is that of the first, as it would be in memory.
    """
    if not isinstance(tables[0], Table):
        return function(*tables)
    if tables[0].rows.n_rows == 0:
        return function(*(None if each is None else each.empty for each in tables))
    results = for_shares(partial(_reduce_share, function, join), tables)
    outcome = tables[0].rows.layout.combine(results, partial(_join_outcomes, join))
    if isinstance(outcome, Refusal):
        raise outcome.error
    return outcome[0]


def each_block[Result](function: Callable[..., Result], *tables: Array) -> list[Result]:
    """The function's result on each block, in the order of the rows."""
    if not isinstance(tables[0], Table):
        return [function(*tables)]
    results = map_reduce(partial(_numbered, function), operator.or_, tables[0].positions, *tables)
    return [results[first] for first in sorted(results)]


def evenly_spaced(table: Array, step: int) -> Array:
    """table[::step], in memory."""
    if not isinstance(table, Table):
        return table[::step]
    runs = each_block(lambda _, rows: (int(rows[0]), len(rows)), table, table.positions)
    firsts, lengths = zip(*runs, strict=True)
    n_before = dict(zip(firsts, accumulate(lengths, initial=0), strict=False))

    def pick(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return block[-n_before[rows[0]] % step :: step].copy()

    return np.concatenate(each_block(pick, table, table.positions))


def largest_sample(*tables: Array) -> int:
    """How many of their rows may be brought into memory. Any table but the first may be None."""
    row_bytes = sum(
        _row_entries(each.empty) * each.dtype.itemsize for each in tables if each is not None
    )
    return SAMPLE_BLOCKS * tables[0].rows.layout.block_bytes // row_bytes


def stored(table: Array) -> Array:
    """The same values, worked out once and kept. It is for narrow columns that are slow to make."""
    if not isinstance(table, Table):
        return table
    return Table.of(for_shares(_store_share, [table]), table.empty, table.rows)


def for_shares(
    job: Callable[..., object], tables: Sequence[Table | None], *extras: Store, spare_width: int = 0
) -> Store:
    """Call job(blocks, *extras) on each share. It may make `spare_width` entries for each row."""
    given = [each for each in tables if each is not None]
    rows = _shared_rows(given)
    stores = rows.stores | _stores_of(given)
    row_bytes = 8 * (spare_width + sum(each.width for each in given))
    reader = Reader(
        tuple(None if each is None else each.recipe for each in tables),
        rows.mask,
        tuple(stores),
        max(rows.layout.block_bytes // row_bytes, 1),
    )
    return rows.layout.run(partial(_read_share, job, reader), [*stores.values(), *extras])


class Refusal(NamedTuple):
    first_row: int
    error: Exception


# The one result of some blocks, or none if they have no rows.
type Outcome[Result] = Refusal | list[Result]


def _read_share[Result](
    job: Callable[..., Result], reader: Reader, spans: Spans, *stores: Pieces
) -> Result:
    n_sources = len(reader.sources)
    return job(reader.blocks(spans, stores[:n_sources]), *stores[n_sources:])


def _reduce_share[Result](
    function: Callable[..., Result],
    join: Callable[[Result, Result], Result],
    blocks: Iterator[Block],
) -> Outcome[Result]:
    outcome: Outcome[Result] = []
    for block in blocks:
        if block.kept is None or len(block.kept):
            try:
                outcome = _join_outcomes(join, outcome, [function(*block.arrays)])
            except (TypeError, ValueError) as error:
                return Refusal(block.rows.start, error)
    return outcome


def _join_outcomes[Result](
    join: Callable[[Result, Result], Result], first: Outcome[Result], second: Outcome[Result]
) -> Outcome[Result]:
    if isinstance(first, list) and isinstance(second, list):
        return [reduce(join, first + second)] if first or second else []
    refusals = (each for each in (first, second) if isinstance(each, Refusal))
    return min(refusals, key=operator.attrgetter("first_row"))


def _numbered[Result](
    function: Callable[..., Result], positions: np.ndarray, *arrays: Array
) -> dict[int, Result]:
    return {int(positions[0]) if len(positions) else 0: function(*arrays)}


def _store_share(blocks: Iterator[Block]) -> Pieces:
    """Rows that are left out get zeros, so that a mask on a selection is one on the layout."""
    pieces = {}
    for rows, kept, (array,) in blocks:
        pieces[rows.start] = np.zeros((rows.stop - rows.start, *array.shape[1:]), array.dtype)
        pieces[rows.start][ALL if kept is None else kept] = array
    return pieces


def _shared_rows(tables: Sequence[Table]) -> Selection:
    (rows,) = {table.rows for table in tables}
    return rows


def _stores_of(tables: Sequence[Table]) -> dict[Source, Store]:
    return {source: store for table in tables for source, store in table.stores.items()}


def _row_entries(empty: np.ndarray) -> int:
    return prod(filter(None, empty.shape))
