"""Frames' labels: rows and columns that came in another order are put back, or refused.

Labels that are simply different, such as an index that was reset or shifted, say nothing of the
order, and leave the data to be paired by position.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpu_mlp.data.streaming.layout import UserData

if TYPE_CHECKING:
    from pandas import Index


def rows_by_label(**tables: UserData) -> list[UserData]:
    """Each table, in the order of the first that has the same labels in its pandas index."""
    leaders: dict[str, Index] = {}
    ordered = []
    for name, table in tables.items():
        if (index := _index_of(table)) is not None:
            leader = next((key for key in leaders if _same_labels(leaders[key], index)), name)
            if not index.equals(wanted := leaders.setdefault(leader, index)):
                _refuse_ambiguity(leader, wanted, name, index)
                table = table.iloc[index.get_indexer(wanted)]
        ordered.append(table)
    return ordered


def is_reordered(first: UserData, second: UserData) -> bool:
    """Whether two tables begin with the same pandas labels, but in different orders."""
    one, other = _index_of(first), _index_of(second)
    if one is None or other is None:
        return False
    one, other = one[: len(other)], other[: len(one)]
    return not one.equals(other) and _same_labels(one, other)


def column_names(table: UserData) -> np.ndarray | None:
    """A frame's columns as text, or the name of a series."""
    if hasattr(table, "columns"):
        return np.array([str(each) for each in table.columns], object)
    name = getattr(table, "name", None)
    return np.array([name], object) if isinstance(name, str) and name else None


def column_title(names: np.ndarray | None, column: int) -> str:
    """For a message: the column's name in quotes, or else its number."""
    return str(column) if names is None else repr(str(names[column]))


def columns_by_label(name: str, table: UserData, names: np.ndarray | None) -> UserData:
    """A frame with its columns in the order of `names`; anything else as it is."""
    if names is None or not hasattr(table, "columns"):
        return table
    order = _order(name, table.columns, names.tolist())
    return table if order is None else table[[table.columns[k] for k in order]]


def entries_by_label(name: str, row: UserData, names: np.ndarray | None) -> UserData:
    """A pandas Series with its entries in the order of `names`; anything else as it is."""
    if names is None or (index := _index_of(row)) is None:
        return row
    order = _order(name, index, names.tolist())
    return row if order is None else row.iloc[order]


def _order(name: str, labels: Iterable[object], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted name is among the labels; None if none of them is out of its place."""
    given, known = [str(each) for each in labels], set(wanted)
    if len(given) != len(wanted):  # The check of the shape has more to say.
        return None
    if all(each == own or each not in known for each, own in zip(given, wanted, strict=True)):
        return None
    places = {each: place for place, each in enumerate(given)}
    if len(places) < len(given) or places.keys() != known:
        raise ValueError(
            f"{name} has the labels {given}, but the model was fitted with {list(wanted)}. "
            f"Pass those; or to go by position, pass {name}.to_numpy()."
        )
    return [places[each] for each in wanted]


def _index_of(table: UserData) -> "Index | None":
    pandas = sys.modules.get("pandas")
    return table.index if pandas and isinstance(table, pandas.Series | pandas.DataFrame) else None


def _same_labels(one: "Index", other: "Index") -> bool:
    if len(one) != len(other) or one.nlevels != other.nlevels:
        return False
    return one.equals(other) or bool(one.isin(other).all() and other.isin(one).all())


def _refuse_ambiguity(leader: str, wanted: "Index", name: str, index: "Index") -> None:
    fault = f"{name} has the same index labels as {leader}, but in another order"
    by_position = f"to pair the rows by position, pass {name}.to_numpy()"
    if not (wanted.is_unique and index.is_unique):
        raise ValueError(
            f"{fault}, and some repeat. Give the rows unique labels; or {by_position}."
        )
    # After reset_index on one side, the labels match by coincidence.
    if any(np.array_equal(each, np.arange(len(each))) for each in (wanted, index)):
        raise ValueError(
            f"{fault}. One of them counts 0, 1, 2, ..., and so may have been reset. To pair the "
            f"rows by label, pass {name}.loc[{leader}.index]; {by_position}."
        )
