"""A user's file as a table, and its columns as an estimator takes them."""

import re
from argparse import Namespace
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from gpu_mlp.cli.grids import read_text, read_workbook
from gpu_mlp.cli.header import as_frame, tidy_name
from gpu_mlp.cli.notes import quoted
from gpu_mlp.cli.numerals import GAPS, Notation
from gpu_mlp.cli.room import BYTES_PER_PARQUET_CELL, require_room
from gpu_mlp.data.cells import Cells

WORKBOOKS, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#{3,}")


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame  # As the file has them. The index is the rows' numbers there.
    separator: str | None = None

    def find(self, names: Sequence[str]) -> list[str]:
        """The table's own spellings of these columns."""
        columns = self.cells.columns.tolist()
        if missing := [name for name in names if tidy_name(name) not in columns]:
            alike = {each.casefold(): each for each in columns if each not in names}
            close = get_close_matches(missing[0].casefold(), alike, 1)
            hint = f" Is {alike[close[0]]!r} meant?" if close else ""
            raise ValueError(
                f"{self.path} has no column {quoted(missing)}.{hint} It has {quoted(columns)}."
                + " If those are not its names, pass --header-row or --separator." * (not close)
            )
        return list(map(tidy_name, names))


def read_table(options: Namespace) -> Sheet:
    path, separator = options.table, None
    suffix = path.suffix.lower()
    if suffix in OTHER_WORKBOOKS:
        raise ValueError(f"{path} is a kind of workbook that cannot be read. Save it as .xlsx.")
    if suffix in PARQUET:
        cells = _read_parquet(path)
    elif suffix in WORKBOOKS:
        cells = as_frame(path, read_workbook(path, options.sheet), options.header_row)
    else:
        rows, separator = read_text(path, options.encoding, options.separator)
        cells = as_frame(path, rows, options.header_row)
    if cells.columns.has_duplicates:
        twice = quoted(cells.columns[cells.columns.duplicated()].unique())
        raise ValueError(f"{path} has several columns named {twice}. Give each its own name.")
    return Sheet(path, cells, separator)


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import ArrowException, parquet

    with path.open("rb") as file:
        try:
            outline = parquet.read_metadata(file)
            require_room(path, BYTES_PER_PARQUET_CELL * outline.num_rows * outline.num_columns)
            frame = pd.read_parquet(file, engine="pyarrow")
        except (ArrowException, OSError) as error:
            raise ValueError(f"{path} is not a sound Parquet file ({error}).") from None
    if frame.empty:
        raise ValueError(f"{path} has no rows of data.")
    frame = frame.reset_index(drop=None in frame.index.names).rename(columns=tidy_name)
    return frame.set_axis(frame.index + 1)


def typed(
    cells: pd.DataFrame,
    notation: Notation,
    categorical: Mapping[str, Collection[str]],
    numeric: Collection[str] = (),
) -> pd.DataFrame:
    """Each column as floats, or else as categories.

    `categorical` has the columns that are known to hold labels, with any labels that are known.
    The `numeric` ones are known to hold numbers. The others' cells decide for them.
    """
    return pd.DataFrame(
        {
            name: _labels(column, categorical[name])
            if name in categorical
            else _numbers_or_labels(column, notation, is_numeric=name in numeric)
            for name, column in cells.items()
        }
    )


def _numbers_or_labels(column: pd.Series, notation: Notation, *, is_numeric: bool) -> pd.Series:
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    values = column if column.dtype.kind in "biuf" else notation.read(column)
    cells = Cells(
        f"Column {column.name!r}", values.to_numpy(), is_declared, column.index.to_numpy()
    )
    try:
        kind = "number" if is_numeric else cells.kind()
    except ValueError as error:
        raise ValueError(
            f"{error} To leave it out, pass --ignore; to take it as categories, --categorical."
        ) from None
    if kind == "category":
        return _labels(column, ())
    numbers = pd.Series(cells.numbers(), column.index)
    if len(infinite := column.index[np.isinf(numbers)]):
        raise ValueError(
            f"Column {column.name!r} has infinity in row {infinite[0]}. Correct that cell, or "
            "leave it empty."
        )
    return numbers.astype("boolean") if kind == "boolean" else numbers


def _labels(column: pd.Series, known: Collection[str]) -> pd.Series:
    def spelt(cell: object) -> object:
        if not isinstance(cell, str) or cell in labels:
            return cell
        if SPREADSHEET_ERROR.fullmatch(cell):
            raise ValueError(
                f"Column {column.name!r} has the error {cell} in row {(column == cell).idxmax()}. "
                "Correct that cell, or leave it empty."
            )
        return None if cell in GAPS else normalize("NFC", cell)

    labels = set(known)
    return column.astype(object).map(spelt).astype("category")
