"""How the errors of free runs grow with the horizon, as measured on runs from many starts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpu_mlp.estimators.dynamic.record import Record
from gpu_mlp.storage import Storable, require, require_array

MOST_STARTS, LONGEST_RUN = 24, 8192
TREND_OCTAVES = 3
LEAST_GROWTH, MOST_GROWTH = 0.2, 1.5  # The last is that of a random walk's integral.
RUNAWAY_ERROR = 1e3  # In scaled units. A run that diverges counts as this.

ErrorSource = tuple[
    Callable[[Record], np.ndarray], Record
]  # What gives runs' errors, and their rows.


@dataclass(frozen=True, eq=False)
class Spread(Storable):
    """Each output's root mean squared error at some horizons, and a power law past the last."""

    horizons: np.ndarray  # (n,), from 1 for the first step.
    deviations: np.ndarray  # (n, n_outputs), never falling.
    growth: np.ndarray  # (n_outputs,): the power.
    straying: np.ndarray  # (n_outputs,): the error for one deviation outside the training range.

    def along(self, excursions: np.ndarray) -> np.ndarray:
        """The deviations from the horizon 1 on, for a run so far outside the training range."""
        steps, known = np.log(np.arange(1, len(excursions) + 1)), np.log(self.horizons)
        within = np.column_stack([np.interp(steps, known, each) for each in self.deviations.T])
        within *= np.exp(np.outer(np.maximum(steps - known[-1], 0), self.growth))
        if self.growth.any():  # It does not forget what it met out there.
            excursions = np.maximum.accumulate(excursions)
        return np.hypot(within, np.outer(excursions, self.straying))

    def check_sizes(self, n_outputs: int) -> None:
        require_array("the horizons", self.horizons, (None,))
        require(len(self.horizons) > 0 and self.horizons.min() >= 1, "the horizons are not steps")
        require_array("the error bars", self.deviations, (len(self.horizons), n_outputs))
        require_array("the error bars' growth", self.growth, (n_outputs,))
        require_array("the error bars' widening", self.straying, (n_outputs,))


def measure_spread(
    held: ErrorSource, whole: ErrorSource, linear: ErrorSource, scale: np.ndarray
) -> Spread:
    """The larger of a model's errors on held-out rows, which are few, and on all the rows.

    Where a `linear` model's errors keep growing, the plant integrates, and so these are taken to.
    Outside the training range, nothing is known of what made the model better than that one.
    """
    *tables, of_linear = (
        _by_octave(errors_of(runs := _staggered(rows)), runs)
        for errors_of, rows in (held, whole, linear)
    )
    drifts, octaves = _trend(of_linear) >= LEAST_GROWTH, np.arange(max(map(len, tables)))
    growths, extended = [drifts * _trend(table) for table in tables], []
    for table, growth in zip(tables, growths, strict=True):
        beyond = np.maximum(octaves - len(table) + 1, 0)
        extended.append(table[octaves - beyond] * 2 ** np.outer(beyond, growth))
    deviations, growth = np.max(extended, axis=0), np.max(growths, axis=0)
    return Spread(1.5 * 2.0**octaves - 0.5, scale * deviations, growth, scale * of_linear[-1])


def _trend(table: np.ndarray) -> np.ndarray:
    """The power of the horizon with which the errors grow over their last octaves."""
    span, logarithms = min(TREND_OCTAVES, len(table) - 1), np.log2(table + 1e-300)
    return np.minimum((logarithms[-1] - logarithms[-1 - span]) / max(span, 1), MOST_GROWTH)


def _staggered(record: Record) -> Record:
    """Runs from evenly spaced starts, each to the end of its experiment."""
    ends = (record.starts + record.lengths).repeat(record.lengths)
    possible = np.flatnonzero(ends - np.arange(len(record)) > record.lead)
    begins = possible[:: -(-len(possible) // MOST_STARTS)]
    longest = begins + record.lead + LONGEST_RUN - 1
    return record.runs(begins, np.minimum(ends[begins], longest), record.lead)


def _by_octave(errors: np.ndarray, runs: Record) -> np.ndarray:
    """The root mean squares over the horizons 1, 2 to 3, 4 to 7, and so on; never falling."""
    octaves = np.log2(np.maximum(runs.ages - runs.lead + 1, 1)).astype(int)
    squares = np.fmin(abs(errors), RUNAWAY_ERROR) ** 2
    sums, counts = (
        np.column_stack([np.bincount(octaves, column) for column in table.T])
        for table in (squares, runs.counted)
    )
    return np.maximum.accumulate(np.sqrt(sums / np.maximum(counts, 1)))
