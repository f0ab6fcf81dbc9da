"""The rows and columns of a table that a model is to learn from."""

import re
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpu_mlp.cli.notes import counted, note, quoted
from gpu_mlp.cli.numerals import Notation
from gpu_mlp.cli.table import Sheet, typed

TOTAL = re.compile(r"((grand |sub)?totals?|summ?e?|mean|average|gesamt|mittelwert) ?:?", re.I)
LEAST_SUMMED = 8  # Among fewer rows, one may be the sum of the others by chance.


@dataclass(frozen=True)
class Examples:
    """The index of each is the rows' numbers in the file."""

    inputs: pd.DataFrame
    targets: pd.DataFrame
    groups: pd.Series | None

    @property
    def has_classes(self) -> bool:
        return any(dtype.kind != "f" for dtype in self.targets.dtypes)

    @property
    def y(self) -> pd.DataFrame | pd.Series:
        """The targets, as an estimator takes them."""
        if self.has_classes:
            labels = self.targets.iloc[:, 0]
            return labels.astype(bool if labels.dtype.kind == "b" else str)
        return self.targets.squeeze(axis="columns")

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        groups = None if self.groups is None else self.groups.iloc[rows]
        return Examples(self.inputs.iloc[rows], self.targets.iloc[rows], groups)


def choose_examples(table: Sheet, options: Namespace) -> Examples:
    inputs, targets, groups = _roles(table, options)
    labelled = dict.fromkeys(table.find(options.categorical), ())
    measured = table.cells[[name for name in inputs + targets if name not in labelled]]
    notation = Notation.of(measured, options.decimal, table.separator)
    _refuse_named_total(table)

    y = typed(table.cells[targets], notation, labelled)
    is_known = y.notna().any(axis="columns")
    if not is_known.any():
        raise ValueError(f"Column {targets[0]!r} is empty. Name another with --target.")
    if not options.target and (y.dtypes.iloc[0].kind != "f" or is_known.mean() < 0.5):
        raise ValueError(
            f"The last column, {targets[0]!r}, is not one of numbers. Name what to predict with "
            "--target."
        )
    if unknown := y.index[~is_known].tolist():
        note(f"Left out {counted(len(unknown), 'row')} with no target: {quoted(unknown)}.")
    cells = table.cells[is_known]
    X = typed(cells[inputs], notation, labelled)
    labels = cells[groups[0]].astype(object).map(str) if groups else None
    examples = Examples(X, y[is_known], labels)
    if examples.has_classes and len(targets) > 1:
        raise ValueError("A target of categories needs a model of its own. Pass one --target.")
    _refuse_unnamed_total(table, examples)
    for _, column in X.join(examples.targets).select_dtypes("category").items():
        _note_near_twins(column)
    return examples


def _roles(table: Sheet, options: Namespace) -> tuple[list[str], list[str], list[str]]:
    groups = table.find([options.groups] if options.groups else [])
    ignored, asked = table.find(options.ignore) + groups, table.find(options.inputs)
    free = [name for name in table.cells.columns if name not in ignored]
    last = [name for name in free if name not in asked][-1:]
    targets = list(dict.fromkeys(table.find(options.target))) or last
    if both := [name for name in asked if name in targets]:
        raise ValueError(f"{quoted(both)} cannot be both an input and a target.")
    inputs = [name for name in dict.fromkeys(asked or free) if name in free and name not in targets]
    if not inputs or not targets:
        raise ValueError(
            f"A fit needs a target and an input, and {table.path} has only {quoted(free)} to use."
            + " If that is several columns, pass --separator." * (table.cells.shape[1] == 1)
        )
    return inputs, targets, groups


def _note_near_twins(column: pd.Series) -> None:
    """They may be slips, but "Aa" and "AA" may as well be two genotypes."""
    labels = column.cat.categories.astype(str)
    keys = labels.str.normalize("NFKC").str.casefold().str.replace(r"[\s.]", "", regex=True)
    if len(twins := labels[keys.duplicated(keep=False)]):
        note(f"Column {column.name!r} has {quoted(twins)}, which count as different categories.")


def _refuse_named_total(table: Sheet) -> None:
    """A word such as "Total" that stands once in its column, in the last row."""
    for _, column in table.cells.items():
        word = column.iloc[-1]
        if isinstance(word, str) and TOTAL.fullmatch(word) and (column == word).sum() == 1:
            raise _total(table, column.index[-1], f"says {word!r}")


def _refuse_unnamed_total(table: Sheet, examples: Examples) -> None:
    if examples.has_classes or len(examples.targets) <= LEAST_SUMMED:
        return
    for name, column in examples.targets.items():
        *others, last = column.fillna(0)
        if abs(last) > np.abs(others).max() and np.isclose(last, sum(others), rtol=1e-3, atol=0):
            raise _total(table, column.index[-1], f"has the sum of {name!r}")


def _total(table: Sheet, row: int, sign: str) -> ValueError:
    return ValueError(
        f"Row {row} of {table.path} {sign}, so it seems to sum up the others. Delete it; or if it "
        "is a measurement, move it up."
    )
