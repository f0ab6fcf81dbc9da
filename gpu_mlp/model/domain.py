"""Where the training rows lay, in a few numbers, and so where a model extrapolates."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import bands, move, namespace
from gpu_mlp.data.streaming.table import evenly_spaced, map_reduce
from gpu_mlp.model.correlations import Correlations
from gpu_mlp.model.transforms import Logarithm, Transforms
from gpu_mlp.storage import Storable, require

SAMPLE_ENTRIES, LEAST_SAMPLE, MOST_SAMPLE = 2**18, 128, 2000  # From which correlations are found.
FALSE_ALARMS = 0.05  # The share of fresh rows that the margins leave outside, roughly at most.
MOST_MARGIN = 0.5
LEAST_REACH_MARGIN = 0.1


@dataclass(frozen=True, eq=False)
class Domain(Storable):
    """What a model knows of its training rows beside their range.

    The first fit fixes the `correlations`, as it does the scaling, so later rows merge exactly.
    """

    n_rows: int
    correlations: Correlations | None = None  # Of the inputs, or the logarithms that they have.
    reach: float = 1.0  # The greatest distance of a row, by those.

    @classmethod
    def of(cls, inputs: Transforms, table: Array, measured: np.ndarray | bool = True) -> "Domain":
        """Only the `measured` features can be correlated."""
        n_wanted = int(np.clip(SAMPLE_ENTRIES // table.shape[1], LEAST_SAMPLE, MOST_SAMPLE))
        sample = move(evenly_spaced(table, -(-len(table) // n_wanted)), CPU).astype(np.float64)
        correlations = Correlations.of(_unskewed(inputs.logarithm, sample) * measured)
        return cls(0, correlations).with_rows(inputs, table, are_new=True)

    def with_rows(self, inputs: Transforms, table: Array, *, are_new: bool) -> "Domain":
        """Rows that are not known to be new may have been counted before."""
        n_rows = self.n_rows + len(table) if are_new else max(self.n_rows, len(table))
        if self.correlations is None:
            return replace(self, n_rows=n_rows)
        farthest = map_reduce(partial(_farthest, self.correlations, inputs.logarithm), max, table)
        return replace(self, n_rows=n_rows, reach=max(self.reach, farthest))

    def check_sizes(self, n_inputs: int) -> None:
        require(self.n_rows > 0 and self.reach > 0, "the domain is empty")
        if self.correlations is not None:
            self.correlations.check_sizes(n_inputs)


@dataclass(frozen=True, eq=False)
class Region:
    """The features that are within `bounds`, and no farther than `reach` by any `correlations`."""

    bounds: np.ndarray  # (2, n_inputs)
    logarithm: Logarithm | None = None
    correlations: Correlations | None = None
    reach: float = np.inf

    @classmethod
    def around(
        cls,
        span: np.ndarray,
        inputs: Transforms,
        domain: Domain | None,
        measured: np.ndarray | bool = True,
    ) -> "Region":
        """The `span` of the `measured` features; with margins, if the rows' `domain` is known."""
        if domain is None:
            return cls(span)
        logarithm, n_rows = inputs.logarithm, domain.n_rows
        margin = _margin(n_rows, np.full(inputs.n_raw, measured).sum())
        ends = _unskewed(logarithm, span)
        ends = ends + np.outer([-1, 1], margin * (ends[1] - ends[0]))
        low, high = ends if logarithm is None else logarithm.invert(ends)
        low = np.maximum(low, inputs.floors)  # Under its floor, the model cannot see an input.
        bounds = np.array([np.minimum(low, span[0]), np.maximum(high, span[1])])
        # Only half of the rows were strangers to the axes, and a distance is from the middle.
        reach = domain.reach * (1 + LEAST_REACH_MARGIN + 2 * _margin(n_rows / 2, 1))
        bounds = np.where(span[0] < span[1], bounds, span)
        bounds = np.where(measured, bounds, [[-np.inf], [np.inf]])
        return cls(bounds, logarithm, domain.correlations, reach)

    def excludes(self, rows: Array) -> Array:
        xp = namespace(rows)
        (low, high), excluded = xp.asarray(self.bounds), xp.empty(len(rows), bool)
        for band in bands(rows):
            nearest = xp.minimum(xp.maximum(rows[band], low), high)
            outside = (nearest != rows[band]).any(axis=1)
            if self.correlations is not None:
                squares = self.correlations.squared_distances(_unskewed(self.logarithm, nearest))
                outside = outside | (squares > self.reach**2)
            excluded[band] = outside
        return excluded


def _margin(n_rows: float, n_columns: int) -> float:
    """The share of its range that is added to each end of a column.

    A fresh value passes an end of n with the chance 1 / n. For normal values, a margin m divides
    that by about n^(3 m); for even ones, 1 / n is the gap that is expected there.
    """
    excess = max(2 * n_columns / (n_rows * FALSE_ALARMS), 1)
    return min(1 / n_rows + np.log(excess) / (3 * np.log(max(n_rows, 2))), MOST_MARGIN)


def _unskewed(logarithm: Logarithm | None, rows: Array) -> Array:
    return rows if logarithm is None else logarithm.apply(rows)


def _farthest(correlations: Correlations, logarithm: Logarithm | None, rows: Array) -> float:
    parts = (_unskewed(logarithm, rows[band]) for band in bands(rows))
    return max(0, *(float(correlations.squared_distances(part).max()) for part in parts)) ** 0.5
