"""Reading a CSV of numbers, for the examples that take one."""

import csv
from argparse import ArgumentTypeError
from math import isfinite
from pathlib import Path

import numpy as np

EXPECTED = "Expected a header line, then two or more columns of numbers such as -1.5, none missing."


def read_table(path: str) -> tuple[list[str], np.ndarray]:
    """The columns' names, and the rows. Commas, semicolons or tabs may separate the cells."""
    try:
        text = Path(path).read_text("utf-8-sig", errors="replace")
        lines = enumerate((line.rstrip(",;\t ") for line in text.splitlines()), 1)
        filled = {number: line for number, line in lines if line}
        if len(filled) < 2:
            raise ValueError("The file has no rows.")
        delimiter = csv.Sniffer().sniff(next(iter(filled.values())), ",;\t").delimiter
        names, *rows = csv.reader(filled.values(), delimiter=delimiter, skipinitialspace=True)
        if all(map(is_number, names)):
            raise ValueError("The file has no header.")
        numbered = zip(list(filled)[1:], rows, strict=False)
        return names, np.array([read_row(number, row, names) for number, row in numbered])
    except csv.Error as error:
        raise ArgumentTypeError(f"{error}: is the first line a header?\n{EXPECTED}") from None
    except (OSError, ValueError) as error:
        raise ArgumentTypeError(f"{error}\n{EXPECTED}") from None


def read_row(line: int, cells: list[str], names: list[str]) -> list[float]:
    if len(cells) != len(names):
        raise ValueError(f"Line {line} has {len(cells)} values, but the header has {len(names)}.")
    for name, cell in zip(names, cells, strict=True):
        if not is_number(cell):
            raise ValueError(f"Line {line} has {cell!r} in column {name!r}.")
    return list(map(float, cells))


def is_number(cell: str) -> bool:
    try:
        return isfinite(float(cell))
    except ValueError:
        return False
