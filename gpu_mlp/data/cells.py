"""The cells of a table that is not all floats: which are numbers, which are labels, which gaps."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np

from gpu_mlp.data.streaming.layout import UserData

type Kind = Literal["number", "boolean", "category"]

UNSEEN = -1  # The index of a category that a model does not have.
TRUTHS = {"false": 0.0, "true": 1.0}
# Quantities that were typed as text: 1,5 or $1,200 or 45% or <0.1.
QUANTITY = re.compile(r"[-+\u2212<>$€£¥(\s]*\d[\d.,'\s]*[%$€£¥)]?")
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\d\s]{1,6}\d?)")
DAY, TIME = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}", r"\d\d?:\d\d.*"
DATE = re.compile(f"({DAY})([ T]{TIME})?|{TIME}")
# A column is nearly all numbers with this share of its cells, or this many to each other value.
NEARLY_ALL, NUMBERS_PER_WORD = 0.8, 4
MANY_QUANTITIES = 20  # Fewer values with a unit, such as "12 V" and "24 V", can be categories.


def holds_only_numbers(table: UserData) -> bool:
    """By its types, with no look at its cells. Whatever is no table is left to other checks."""
    if hasattr(table, "columns"):
        return all(map(_is_numeric, table.dtypes))
    if isinstance(table, list | tuple):
        table = np.asarray(table)
    return not isinstance(table, np.ndarray) or table.ndim != 2 or table.dtype.kind not in "OUST"


def boolean_columns(table: UserData) -> np.ndarray | bool:
    """Which columns are booleans by their type."""
    if not hasattr(table, "columns"):
        return getattr(table, "dtype", None) == np.dtype(bool)
    return np.array([str(each).lower().startswith("bool") for each in table.dtypes])


def cells_by_column(name: str, table: UserData) -> Iterator["Cells"]:
    """Messages call the table `name`."""
    if not hasattr(table, "columns"):
        for place, values in enumerate(np.asarray(table, object).T):
            yield Cells(f"Column {place} of {name}", values)
        return
    for place, (label, dtype) in enumerate(zip(table.columns, table.dtypes, strict=True)):
        series = table.iloc[:, place] if hasattr(table, "iloc") else table.to_series(place)
        is_declared = str(dtype).lower().startswith(("categor", "enum", "dictionary"))
        yield Cells(f"Column {label!r} of {name}", series.to_numpy(), is_declared)


class Lookup:
    """A column's categories, by their text. Making one outlasts a row's prediction by far."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = list(labels)
        self.places: dict[str, float] = {"": np.nan} | {x: k for k, x in enumerate(self.labels)}

    def place_of(self, text: str) -> float:
        """A file that is read back may have turned "007" into 7, or "true" into True."""
        if text in self.places:
            return self.places[text]
        return self._aliases.get(_text(_value(text)), UNSEEN)

    @cached_property
    def is_all_words(self) -> bool:
        return bool(self.labels) and all(_number(each) is None for each in self.labels)

    @cached_property
    def _aliases(self) -> dict[str, int]:
        return {_text(_value(each)): k for k, each in enumerate(self.labels)}


def as_rows(columns: Iterable["Cells"], labels: Mapping[int, Lookup]) -> np.ndarray:
    """A table of floats. Each column that has `labels` gives its cells' indices among them."""
    numbered = enumerate(columns)
    return np.column_stack(
        [each.indices(labels[k]) if k in labels else each.numbers() for k, each in numbered]
    )


@dataclass(frozen=True)
class Cells:
    """One column. Spaces around text do not count, and an empty text is a gap."""

    title: str
    values: np.ndarray
    is_declared: bool = False  # Its type says that it holds categories.
    row_numbers: np.ndarray | None = None  # For messages, in place of positions.

    def kind(self) -> Kind:
        if self.is_declared:
            return "category"
        if self.values.dtype.kind in "biuf":
            return "boolean" if self.values.dtype == bool else "number"
        texts = [each for each in self._texts if each]
        if texts and all(each.lower() in TRUTHS for each in texts):
            return "boolean"
        if all(_number(each) is not None for each in texts):
            return "number"
        self._refuse_mistyped()
        return "category"

    def numbers(self) -> np.ndarray:
        """In float64, with NaN for a gap."""
        if self.values.dtype.kind in "biuf":
            return self.values.astype(np.float64)
        numbers = [TRUTHS.get(each.lower(), _number(each or "nan")) for each in self._texts]
        if None in numbers:
            raise ValueError(
                f"{self.title} had only numbers in training, but {self._where(numbers.index(None))}"
                ". Correct that cell, or leave it empty."
            )
        return np.array(numbers)[self._distinct[1]]

    def labels(self) -> np.ndarray:
        """The categories as text, in order."""
        return np.array(sorted(set(self._texts) - {""}), object)

    def indices(self, lookup: Lookup) -> np.ndarray:
        """Each cell's place among the categories, or `UNSEEN`; NaN for a gap."""
        if strangers := [each for each in self._texts if each not in lookup.places]:
            self._refuse_indices(strangers, lookup)
        return np.array(list(map(lookup.place_of, self._texts)), np.float64)[self._distinct[1]]

    @cached_property
    def _distinct(self) -> tuple[list[Hashable], np.ndarray]:
        """The different values, as they first come, and which of them each cell has."""
        if self.values.dtype.kind in "biuf":
            values, codes = np.unique(self.values, return_inverse=True)
            return values.tolist(), codes
        places: dict[Hashable, int] = {}
        try:
            found = [places.setdefault(each, len(places)) for each in self.values.tolist()]
        except TypeError as error:
            raise TypeError(
                f"{self.title} holds containers ({error}). Each cell of the argument must be a "
                "string, a number or empty."
            ) from None
        return list(places), np.array(found, np.intp)

    @cached_property
    def _texts(self) -> list[str]:
        values = self._distinct[0]
        texts = list(map(_text, values))
        for place, value in enumerate([] if self.is_declared else values):
            if texts[place] and _is_temporal(value):
                raise self._dates(place)
            if isinstance(value, complex):
                raise ValueError(
                    f"{self.title} holds complex numbers: {self._where(place)}. Give their real "
                    "and imaginary parts a column each."
                )
        return texts

    def _refuse_mistyped(self) -> None:
        """As categories, dates and numbers would lose their order, and every new one be unseen."""
        texts, counts = self._texts, np.bincount(self._distinct[1])
        is_present = np.array([each != "" for each in texts])

        def nearly_all(marks: np.ndarray) -> bool:
            is_most = counts[marks].sum() >= NEARLY_ALL * counts[is_present].sum()
            return is_most or marks.sum() >= NUMBERS_PER_WORD * (is_present & ~marks).sum()

        def matching(pattern: re.Pattern[str]) -> np.ndarray:
            return np.array([pattern.fullmatch(each) is not None for each in texts])

        if nearly_all(is_date := matching(DATE)):
            raise self._dates(int(is_date.argmax()))
        is_number = np.array([_number(each) is not None for each in texts])
        is_quantity = is_number | matching(QUANTITY)
        units = [match[1] for each in texts if (match := WITH_UNIT.fullmatch(each))]
        if len(units) > MANY_QUANTITIES * len(set(units)):
            is_quantity |= matching(WITH_UNIT)
        if nearly_all(is_quantity):
            is_odd = is_present & ~is_number
            others = int(counts[is_odd].sum()) - 1
            raise ValueError(
                f"{self.title} looks like numbers, but {self._where(int(is_odd.argmax()))}"
                f"{f', and {others:,} more cells are not numbers either' * (others > 0)}. Write "
                "plain numbers, with an empty cell for a gap; or if the values are categories, "
                "give the column a categorical type."
            )

    def _refuse_indices(self, strangers: list[str], lookup: Lookup) -> None:
        is_all_numbers = all(_number(each or "nan") is not None for each in self._texts)
        if is_all_numbers and lookup.is_all_words:
            raise ValueError(
                f"{self.title} holds numbers, such as {strangers[0]}, where training had "
                f"categories, such as {lookup.labels[0]!r}. Pass the categories themselves."
            )

    def _dates(self, place: int) -> ValueError:
        return ValueError(
            f"{self.title} holds dates or durations: {self._where(place)}. Convert them to one "
            "unit, such as days since a start; or if they are categories, give the column a "
            "categorical type."
        )

    def _where(self, place: int) -> str:
        values, codes = self._distinct
        row = int(np.argmax(codes == place))
        number = row if self.row_numbers is None else self.row_numbers[row]
        return f"row {number} has {values[place]!r}"


def _is_numeric(dtype: object) -> bool:
    if hasattr(dtype, "is_numeric"):  # Polars.
        return dtype.is_numeric() or str(dtype) == "Boolean"
    return getattr(dtype, "kind", "O") in "biufc"


def _is_temporal(value: object) -> bool:
    is_period = type(value).__name__ == "Period"
    return is_period or isinstance(value, date | time | timedelta | np.datetime64 | np.timedelta64)


def _text(value: object) -> str:
    """One spelling for equal values, such as 2 and 2.0; and for a gap, none."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return "" if value == "nan" else value.strip()  # NumPy's text arrays spell NaN so.
    if isinstance(value, bool | np.bool_):
        return str(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        return ""
    if isinstance(value, Real | Decimal) and not isinstance(value, int | np.integer):
        return repr(float(value)).removesuffix(".0")
    return str(value)


def _number(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)  # Python would read 1_2 as 12.
    except ValueError:
        return None


def _value(text: str) -> object:
    """What a reader of files would make of it."""
    if text.lower() in TRUTHS:
        return text.lower() == "true"
    if text.isdecimal():
        return int(text)
    return text if (number := _number(text)) is None else number
