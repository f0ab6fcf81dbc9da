"""Numbers as people write them: with a decimal point or a comma, and perhaps in thousands."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

MARKS = {"point": ".", "comma": ","}
GAPS = frozenset({"", "NA", "N/A", "#N/A", "NaN", "nan", "NULL"})
# Among words these may be categories, so they are gaps only among numbers. Case does not count.
NUMBER_GAPS = {each.lower() for each in GAPS} | {"none", "n.a.", "?", "-", "--", "\u2013", "\u2014"}

SIGN, SPACERS = r"[-+\u2212]?", " '\u00a0\u202f\u2019"
AMBIGUOUS = re.compile(rf"{SIGN}[1-9]\d{{0,2}}[.,]\d{{3}}")  # 1,234 is near one, or a thousand.


def _numeral(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}{SPACERS}]\d{{3}})+|\d+"
    return re.compile(rf"{SIGN}(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE]{SIGN}\d+)?")


NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}  # By their decimal mark.
PLAIN = {
    decimal: str.maketrans({decimal: ".", "\u2212": "-"} | dict.fromkeys(other + SPACERS))
    for decimal, other in (".,", ",.")
}


def is_number(cell: object) -> bool:
    return any(each.fullmatch(str(cell)) for each in NUMERALS.values())


@dataclass(frozen=True)
class Notation:
    """A file's decimal mark, which only a cell such as 1,234 needs."""

    mark: str | None  # None where the cells do not tell, or use both.
    is_given: bool = False

    @classmethod
    def of(cls, cells: pd.DataFrame, decimal: str | None, separator: str | None) -> "Notation":
        if decimal is not None:
            return cls(MARKS[decimal], is_given=True)
        untyped = cells.select_dtypes(exclude=["number", "bool"]).to_numpy(object)
        texts = [each for each in untyped.ravel().tolist() if isinstance(each, str)]
        marks = [mark for mark in NUMERALS if next(_telling(texts, mark), None)]
        if not marks and separator != ";":  # Semicolons come from where commas are decimal.
            return cls(".")
        return cls(marks[0] if len(marks) == 1 else None)

    def read(self, column: pd.Series) -> pd.Series:
        """The column with a float for each numeral and each gap. Other cells stay as they are."""
        cells, values = column.tolist(), []
        with suppress(TypeError, ValueError):  # The usual case, which needs no patterns.
            if self.mark == "." and "_" not in "".join(cells):  # Python would read 1_2 as 12.
                numbers = [float(cell or "nan") for cell in cells]
                return pd.Series(numbers, column.index, name=column.name)
        for row, cell in zip(column.index, cells, strict=True):
            if isinstance(cell, str):
                if AMBIGUOUS.fullmatch(cell) and not self._settles(cell):
                    raise ValueError(
                        f"Column {column.name!r} has {cell} in row {row}, which may be a decimal "
                        "or a number of thousands. Pass --decimal point or --decimal comma."
                    )
                cell = self._value(cell)
            values.append(cell)
        return pd.Series(values, column.index, object, column.name)

    def _settles(self, cell: str) -> bool:
        return self.is_given or cell[-4] == self.mark

    def _value(self, cell: str) -> float | str:
        for mark in (self.mark or ".", *NUMERALS):
            if NUMERALS[mark].fullmatch(cell):
                return float(cell.translate(PLAIN[mark]))
        return np.nan if cell.lower() in NUMBER_GAPS else cell


def _telling(texts: list[str], mark: str) -> Iterator[str]:
    """The numerals that make sense only with this decimal mark."""
    (other,) = set(NUMERALS) - {mark}
    return (
        text
        for text in texts
        if mark in text and NUMERALS[mark].fullmatch(text) and not NUMERALS[other].fullmatch(text)
    )
