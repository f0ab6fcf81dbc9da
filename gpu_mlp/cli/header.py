"""Finding the table among a file's rows: its header, its columns, and what is neither."""

import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from gpu_mlp.cli.grids import Row
from gpu_mlp.cli.notes import counted, note
from gpu_mlp.cli.numerals import is_number

SAMPLED_ROWS = 200


def as_frame(path: Path, rows: list[Row], header_row: int | None) -> pd.DataFrame:
    """The cells under the header, indexed by their rows' numbers."""
    if header_row is None:
        start = _find_header(rows)
    elif header_row in (numbers := [row.number for row in rows]):
        start = numbers.index(header_row)
    else:
        raise ValueError(f"{path} has nothing in row {header_row}. Correct --header-row.")
    if len(rows) < start + 2:
        raise ValueError(f"{path} has no rows of data under a row of names.")
    header, *body = rows[start:]
    if header_row is None:
        _refuse_numbers_as_names(path, header)
    if start:
        note(f"The names are in row {header.number}, and what stands above is left out.")
    names = [tidy_name(cell) for cell in header.cells]
    _check_lengths(path, names, body)
    cells = np.full((len(body), len(names)), "", object)
    for into, row in zip(cells, body, strict=True):
        into[: len(row.cells)] = row.cells[: len(names)]
    _check_nameless(path, header.number, names, cells)
    named = [place for place, name in enumerate(names) if name]
    index = [row.number for row in body]
    return pd.DataFrame(cells[:, named], index, [names[place] for place in named], dtype=object)


def tidy_name(name: object) -> str:
    """One spelling for names that look the same."""
    return unicodedata.normalize("NFC", " ".join(str(name).split()))


def _find_header(rows: list[Row]) -> int:
    """The first row with something in every column that is mostly filled; a title has less.

    The first of several may be nameless, since pandas and R write their rows' labels so.
    """
    filled = [{k for k, cell in enumerate(row.cells) if cell != ""} for row in rows[:SAMPLED_ROWS]]
    counts = Counter(place for places in filled for place in places)
    dense = sorted(place for place, count in counts.items() if 2 * count > len(filled))
    needed = set(dense[1:] or dense)
    return next((k for k, places in enumerate(filled) if needed <= places), 0)


def _refuse_numbers_as_names(path: Path, header: Row) -> None:
    for cell in filter(is_number, header.cells):
        raise ValueError(
            f"{path} needs a row with a name for every column, but its first full row, "
            f"{header.number}, has the number {cell}. Add the missing names. If they are there, "
            "pass their row as --header-row, or the mark between them as --separator."
        )


def _check_lengths(path: Path, names: list[str], body: list[Row]) -> None:
    """A row with a separator too many, or too few, would put its cells under the wrong names."""
    n_named = max(place for place, name in enumerate(names, 1) if name)
    for number, cells in body:
        if len(cells) < n_named or (len(cells) > len(names) and any(cells[n_named:])):
            raise ValueError(
                f"Row {number} of {path} has {counted(len(cells), 'cell')}, under "
                f"{counted(n_named, 'name')}. Correct or delete that row. If the file was cut "
                "wrongly, pass --separator or --header-row."
            )


def _check_nameless(path: Path, header_row: int, names: list[str], cells: np.ndarray) -> None:
    used = np.flatnonzero((cells != "").any(axis=0)).tolist()
    for place in (each for each in used if not names[each]):
        if place != used[0] and np.mean(cells[:, place] != "") > 0.5:
            raise ValueError(
                f"Column {place + 1} of {path} has no name in row {header_row}. Give it one, or "
                "pass the right --header-row."
            )
        note(f"Column {place + 1} has no name, and is left out.")
