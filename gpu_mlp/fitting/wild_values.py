"""Telling wild values, such as a code of -9999 or a slipped decimal point, from a heavy tail.

A heavy tail thins out by steady ratios. A wild value lies past a gap that those ratios do not
explain, and its row is left out of the fit.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import warn
from gpu_mlp.data.arrays import distinct, extremes, move, namespace
from gpu_mlp.data.data import Data
from gpu_mlp.data.streaming.table import each_block, evenly_spaced, rowwise
from gpu_mlp.model.columns import Columns

LEAST_ROWS = 12
SAMPLE_ENTRIES, LEAST_SAMPLE, MOST_SAMPLE = 2**16, 500, 4000  # From which the bulk is judged.
# How many times as far from the median as the next value a wild one is, at least.
INPUT_GAP, TARGET_GAP = 10, 4
TAIL_VALUES, TAIL_STEPS = 20, 8  # Its logarithm is also so many times that of the tail's ratios.
# More than a few are a population of their own, unless they are all one code among measurements.
FEW, FEW_SHARE, CODE_SHARE, MANY_LEVELS = 3, 0.01, 0.2, 20
NEAR_SHARE = 0.5  # Of wild targets, with a wild nearest neighbour: then the inputs explain them.
BEYOND_CHANCE = 0.05
MOST_COMPARED, MOST_NAMED = 200, 10


class WildValueWarning(UserWarning):
    """A fit left out rows with wild values. The estimator's `discounted_rows_` lists them."""


def without_wild_rows(
    rows: Data, columns: Columns, *, targets: bool
) -> tuple[Data, tuple[int, ...]]:
    """The other rows, and the positions of those with a wild input; or target, if asked."""
    wild: dict[int, str] = {}
    counted = rows if rows.weights.all() else rows[rows.weights > 0]
    if len(counted) < LEAST_ROWS:
        return rows, ()
    for column, positions, values in wild_entries(counted, counted.inputs, INPUT_GAP):
        if not columns.measured[column] or _mark_a_class(counted, positions):
            continue
        name = columns.input_title(column)
        wild |= {
            row: f"{value:g} in input {name}" for row, value in zip(positions, values, strict=True)
        }
    in_targets = wild_entries(counted, counted.targets, TARGET_GAP) if targets else []
    for column, positions, values in in_targets:
        if not _lie_together(counted, positions):
            where = columns.output_title(column)
            wild |= {
                row: f"{value:g} in {where}" for row, value in zip(positions, values, strict=True)
            }
    found = tuple(sorted(wild))
    if not wild or len(found) > len(counted) / 2:
        return rows, ()
    warn_of_wild_rows(wild, "set wild_values='keep'")
    kept = ~rowwise(_is_among, rows.positions, np.array(found))
    return replace(rows, row_weights=rows.weights * kept), found


def warn_of_wild_rows(wild: dict[int, str], way_out: str) -> None:
    """`wild` says, for each row, which value is wild and where."""
    named = "; ".join(f"row {row} has {wild[row]}" for row in sorted(wild)[:MOST_NAMED])
    warn(
        f"The fit leaves out {len(wild):,} of the rows, for values far from all the others: "
        f"{named}{'; and more' * (len(wild) > MOST_NAMED)}. discounted_rows_ lists them. If the "
        f"values are true, {way_out}.",
        WildValueWarning,
    )


def wild_entries(rows: Data, table: Array, gap: float) -> list[tuple[int, list[int], list[float]]]:
    """For each tail that has any: the column, and their positions and values."""
    n_rows, found = len(rows), []
    n_wanted = np.clip(SAMPLE_ENTRIES // table.shape[1], LEAST_SAMPLE, MOST_SAMPLE)
    sample = move(evenly_spaced(table, -(-n_rows // n_wanted)), CPU).astype(np.float64)
    centres, reaches = _bulk(sample)
    ends = move(extremes(table), CPU)
    for side, column in np.argwhere(abs(ends - centres) > gap * reaches).tolist():
        beyond = partial(_beyond, column, centres[column], (2 * side - 1) * reaches[column])
        parts = each_block(beyond, table, rows.positions)
        distances, positions, values = (np.concatenate(each) for each in zip(*parts, strict=True))
        order = np.argsort(-distances, kind="stable")
        wild = order[: _count_wild(distances[order], gap, max(int(CODE_SHARE * n_rows), 1))]
        is_few = len(wild) <= max(FEW, FEW_SHARE * n_rows)
        is_code = (
            len(np.unique(values[wild])) == 1 and len(np.unique(sample[:, column])) > MANY_LEVELS
        )
        if len(wild) and (is_few or is_code):
            found.append((column, positions[wild].tolist(), values[wild].tolist()))
    return found


def _bulk(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and the median distance from it of the values that differ from it."""
    centres = np.sort(sample, axis=0)[len(sample) // 2]
    distances = np.sort(abs(sample - centres), axis=0)
    n_equal = (distances == 0).sum(axis=0)
    middles = np.minimum((n_equal + len(sample) - 1) // 2, len(sample) - 1)
    reaches = distances[
        np.maximum(middles, np.minimum(n_equal, len(sample) - 1)), np.arange(len(centres))
    ]
    return centres, np.where(reaches > 0, reaches, np.inf)


def _beyond(
    column: int, centre: float, reach: float, table: Array, positions: Array
) -> tuple[np.ndarray, ...]:
    """Of the values past the bulk on one side: their distances in reaches, places and values."""
    distances = (table[:, column].astype(np.float64) - centre) / reach
    chosen = distances > 1
    return tuple(move(each[chosen], CPU) for each in (distances, positions, table[:, column]))


def _count_wild(distances: np.ndarray, gap: float, most: int) -> int:
    """How many of these, the farthest first, lie past the innermost gap that is beyond chance."""
    logs = np.log(np.append(distances, 1))
    steps = -np.diff(logs)
    for count in np.flatnonzero(steps[:most] > np.log(gap))[::-1] + 1:
        tail = logs[count : count + TAIL_VALUES + 1]
        if steps[count - 1] > TAIL_STEPS * np.mean(tail - tail[-1]):  # Hill's estimate.
            return int(count)
    return 0


def _lie_together(rows: Data, positions: list[int]) -> bool:
    """Whether these rows are one another's nearest neighbours, as under a narrow peak."""
    if len(positions) < 2:
        return False
    is_chosen = rowwise(_is_among, rows.positions, np.array(positions))
    chosen = np.concatenate(each_block(partial(move, backend=CPU), rows.inputs[is_chosen]))
    chosen, (low, high) = chosen[:MOST_COMPARED], move(extremes(rows.inputs), CPU)
    spans = np.where(high > low, high - low, 1)

    def nearest(table: Array) -> np.ndarray:
        parts = np.array_split(move(table, CPU), len(table) // 10_000 + 1)
        return np.min(
            [cdist(chosen / spans, part / spans).min(axis=1, initial=np.inf) for part in parts], 0
        )

    to_others = np.min(each_block(nearest, rows.inputs[~is_chosen]), axis=0)
    among = np.sort(cdist(chosen / spans, chosen / spans), axis=1)[:, 1]
    return bool(np.mean(among <= to_others) >= NEAR_SHARE)


def _mark_a_class(rows: Data, positions: list[int]) -> bool:
    """Whether these rows are all of one class, which is too rare for that to be chance."""
    if rows.classes is None:
        return False
    labels = distinct(rows.classes[rowwise(_is_among, rows.positions, np.array(positions))])
    share = int((rows.classes == labels[0]).sum()) / len(rows)
    return len(labels) == 1 and share ** len(positions) < BEYOND_CHANCE


def _is_among(positions: Array, chosen: np.ndarray) -> Array:
    xp = namespace(positions)
    ordered = xp.asarray(np.append(np.sort(chosen), -1))
    return ordered[xp.searchsorted(ordered[:-1], positions)] == positions
