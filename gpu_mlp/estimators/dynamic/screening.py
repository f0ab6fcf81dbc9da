"""Wild values in a series. Samples cannot be dropped from one, so they become gaps."""

from collections.abc import Sequence

import numpy as np

from gpu_mlp.data.data import Data
from gpu_mlp.estimators.dynamic.series import Channels, Experiment
from gpu_mlp.fitting.wild_values import (
    INPUT_GAP,
    LEAST_ROWS,
    TARGET_GAP,
    warn_of_wild_rows,
    wild_entries,
)

RESPONSE_SAMPLES, CLEAR_RESPONSE = 50, 3  # The second is in units of the usual large change.


def without_wild_values(
    experiments: Sequence[Experiment], inputs: Channels, outputs: Channels
) -> tuple[list[Experiment], tuple[int, ...]]:
    """The experiments, and which of their samples, counted through them all, had a wild value.

    A wild output becomes NaN. So do the outputs at a wild input, which is interpolated.
    """
    joined = Experiment.joined(experiments)
    u, y = joined.u, joined.y
    wild: dict[int, str] = {}

    def discard(column: np.ndarray, name: str, rows: np.ndarray) -> None:
        wild.update({row: f"{column[row]:g} in {name}" for row in rows.tolist()})
        column[rows] = np.nan

    in_inputs = [_wild_rows(column, INPUT_GAP) for column in u.T]
    pulses = np.concatenate([np.zeros(0, int), *in_inputs])
    # An output that leaps just after an input does may be its answer; at the same sample, a fault.
    answers = np.setdiff1d(pulses[:, None] + np.arange(RESPONSE_SAMPLES), pulses)
    for column, name in zip(y.T, outputs.titles("y"), strict=True):
        discard(column, name, np.setdiff1d(_wild_rows(column, TARGET_GAP), answers))
    for column, name, rows in zip(u.T, inputs.titles("u"), in_inputs, strict=True):
        if len(rows) and not _is_answered(rows, y):
            discard(column, name, rows)
    if not wild:
        return list(experiments), ()
    warn_of_wild_rows(wild, "give the estimator wild_values='keep'")
    y[np.isnan(u).any(axis=1)] = np.nan
    edges = np.cumsum([len(each) for each in experiments[:-1]], dtype=int)
    parts = np.split(joined.filled().u, edges), np.split(y, edges)
    return list(map(Experiment, *parts)), tuple(sorted(wild))


def _wild_rows(column: np.ndarray, gap: float) -> np.ndarray:
    known = np.flatnonzero(~np.isnan(column))
    if len(known) < LEAST_ROWS:
        return known[:0]
    table = column[known, None]
    tails = wild_entries(Data(table, table, positions=known), table, gap)
    return np.array([row for _, rows, _ in tails for row in rows], int)


def _is_answered(rows: np.ndarray, y: np.ndarray) -> bool:
    """Whether the outputs leap after most of these inputs, which are then true pulses."""
    changes = np.nan_to_num(abs(np.diff(y, axis=0, prepend=y[:1])))
    leaps = [changes[row : row + RESPONSE_SAMPLES].max(axis=0) for row in rows]
    usual = np.quantile(changes, 0.9, axis=0)
    return bool((np.median(leaps, axis=0) > CLEAR_RESPONSE * usual).any())
