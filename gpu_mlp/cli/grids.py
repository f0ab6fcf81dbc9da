"""A text file or a worksheet, as numbered rows of cells."""

import csv
import warnings
from collections import Counter
from collections.abc import Iterable
from io import BytesIO, StringIO
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zipfile import ZipFile

from gpu_mlp.cli.notes import quoted
from gpu_mlp.cli.room import BYTES_PER_LETTER, require_room

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet

SEPARATORS = "\t;|,"  # A comma comes last, since numbers and names may hold one.
SAMPLED_LINES = 200


class Row(NamedTuple):
    number: int  # As a spreadsheet shows it.
    cells: list[object]  # An empty one is "".


def read_text(path: Path, encoding: str, separator: str | None) -> tuple[list[Row], str]:
    """The rows that hold anything, and their separator."""
    require_room(path, BYTES_PER_LETTER * path.stat().st_size)
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Try utf-8 or cp1252.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f'{path} is not text in {encoding}. Save it as "CSV UTF-8", or pass --encoding: '
            'cp1252 for a plain CSV from Excel in the West, or utf-16 for its "Unicode Text".'
        )
    separator = separator or max(SEPARATORS, key=lambda mark: _regularity(text, mark))
    rows: list[Row] = []
    try:
        for cells in csv.reader(
            StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
        ):
            rows.append(Row(len(rows) + 1, [cell.strip() for cell in cells]))
    except csv.Error as error:
        raise ValueError(
            f"{path} has a misplaced quotation mark in row {len(rows) + 1} ({error}). Correct it, "
            f"or pass --separator if {separator!r} is not the one."
        ) from None
    return _filled(rows), separator


def read_workbook(path: Path, name: str | None) -> list[Row]:
    """The rows that hold anything. An error such as #DIV/0! stays as its text."""
    book = _load(path, data_only=True)
    sheets = [
        each
        for each in book.worksheets
        if each.title == name or (name is None and each.sheet_state == "visible")
    ]
    filled = [each for each in sheets if any(map(any, each.values))]
    if not sheets or len(filled) > 1:
        raise ValueError(f"{path} has the sheets {quoted(book.sheetnames)}. Pass one as --sheet.")
    sheet = (filled or sheets)[0]
    _refuse_uncomputed(path, sheet)
    rows = [Row(number, list(map(_tidy, values))) for number, values in enumerate(sheet.values, 1)]
    for merged in sheet.merged_cells.ranges:  # Only the top cell holds what they all show.
        column = merged.min_col - 1
        for row in rows[merged.min_row : merged.max_row]:
            row.cells[column] = rows[merged.min_row - 1].cells[column]
    return _filled(rows)


def _load(path: Path, *, data_only: bool) -> "Workbook":
    from openpyxl import load_workbook

    content = BytesIO(path.read_bytes())
    try:
        unpacked = sum(each.file_size for each in ZipFile(content).infolist())
        require_room(path, BYTES_PER_LETTER * unpacked)
        with warnings.catch_warnings(action="ignore"):  # They are of styles and extensions.
            return load_workbook(content, data_only=data_only)
    except MemoryError:
        raise
    except Exception as error:  # The type depends on where the damage lies.
        raise ValueError(
            f"{path} is not a sound workbook ({error}). Save it again as .xlsx, with no password."
        ) from None


def _refuse_uncomputed(path: Path, sheet: "Worksheet") -> None:
    """A script may store a formula without its value, which would then pass for a gap."""
    empty = [x for row in sheet.rows for x in row if x.value is None and x.data_type == "n"]
    formulas = _load(path, data_only=False)[sheet.title] if empty else {}
    for cell in empty:
        if formulas[cell.coordinate].data_type == "f":
            raise ValueError(
                f"Cell {cell.coordinate} of {path} has a formula, but no value. Open the workbook "
                "in a spreadsheet and save it, which stores the values."
            )


def _regularity(text: str, separator: str) -> tuple[int, bool]:
    """How many of the first lines it cuts into one number of cells. A single column has commas."""
    lines = islice(StringIO(text), SAMPLED_LINES)
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return 0, False
    count = max((count for width, count in widths.items() if width > 1), default=0)
    return count, count == 0 and separator == ","


def _tidy(value: object) -> object:
    return "" if value is None else value.strip() if isinstance(value, str) else value


def _filled(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.cells.count("") < len(row.cells)]
