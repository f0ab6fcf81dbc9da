"""Writing a table, so that a spreadsheet takes none of its text for a formula."""

import re
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from gpu_mlp.cli.numerals import Notation, is_number
from gpu_mlp.files import Content, write_files

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
FORMULA_STARTS = tuple("=+-@\t\r")
SHEET_ROWS = 1_048_576
IDENTIFIER = re.compile(r"0\d+|\d{16,}")  # As a number, it would lose digits.


def write_table(table: pd.DataFrame, path: Path | None, separator: str, notation: Notation) -> None:
    """With no `path`, print it."""
    decimal = notation.mark or "."
    if path is None:
        sys.stdout.buffer.write(_as_text(table, separator, decimal).encode())
        sys.stdout.buffer.flush()
        return
    content: Content
    if (suffix := path.suffix.lower()) == ".xlsx":
        content = partial(_write_workbook, _with_numbers(table, notation))
    elif suffix == ".parquet":
        table = _with_numbers(table, notation)
        mixed = table.columns[table.dtypes == "object"]  # A column there has one type.
        content = table.astype(dict.fromkeys(mixed, "string")).to_parquet(index=False)
    else:
        text = _as_text(table, "\t" if suffix == ".tsv" else separator, decimal)
        # Excel takes a file for UTF-8 only if it has the mark.
        content = text.encode("ascii" if text.isascii() else "utf-8-sig")
    write_files({path: content})


def _with_numbers(table: pd.DataFrame, notation: Notation) -> pd.DataFrame:
    """For a file that has types: columns of numerals as numbers, and the others as they are."""
    typed = table.copy()
    for name in table.columns[table.dtypes == "object"]:
        with suppress(ValueError):  # It is ambiguous.
            values = notation.read(table[name]).infer_objects()
            is_label = any(IDENTIFIER.fullmatch(x) for x in table[name] if isinstance(x, str))
            if values.dtype.kind in "iuf" and not is_label:
                typed[name] = values
    return typed


def _as_text(table: pd.DataFrame, separator: str, decimal: str) -> str:
    guarded = table.apply(lambda column: column if column.dtype.kind != "O" else column.map(_inert))
    return guarded.rename(columns=_inert).to_csv(sep=separator, decimal=decimal, index=False)


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and len(cell) > 1 and cell.startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula and not is_number(cell) else cell


def _write_workbook(table: pd.DataFrame, file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell, WriteOnlyCell

    if len(table) >= SHEET_ROWS:
        raise ValueError(f"A sheet cannot hold {len(table):,} rows. Write a .csv or .parquet file.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Predictions")

    def cell_of(value: object) -> Cell | object:
        if not isinstance(value, str):
            return None if pd.isna(value) is True else value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"
        return cell if value else None

    for row in (table.columns, *table.astype(object).itertuples(index=False)):
        sheet.append(list(map(cell_of, row)))
    book.save(file)
