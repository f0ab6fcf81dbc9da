"""A statement, checked and compiled: each equation as a formula and a source of points."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.objective.conditions import Condition, Pointwise, Units

HELD_SHARE, LEAST_HELD = 0.125, 8  # Of the user's own points, for judging alone.


@dataclass(frozen=True, eq=False)
class Constraint:
    """One equation, or one output's readings.

    It holds throughout `box`, whose sides may be single values, or else at the rows of `table`.
    """

    name: str
    formula: Pointwise
    fields: Callable[[np.ndarray], np.ndarray]
    box: np.ndarray  # (2, n_inputs)
    table: np.ndarray | None = None  # The points, and beside them any given values.
    held: np.ndarray | None = None  # More such rows, which nothing trains on.
    periodic: tuple[int, float] | None = None  # An input, and its other end.
    noisy: bool = False
    weight: float = 1.0

    @property
    def n_dimensions(self) -> int:
        return int(np.count_nonzero(self.box[0] < self.box[1]))

    def with_held_rows(self, rng: np.random.Generator) -> "Constraint":
        """A few points are conditions, each of which must hold. Many stand for a region."""
        if self.table is None or self.noisy or len(self.table) * HELD_SHARE < LEAST_HELD:
            return self
        rows, count = rng.permutation(self.table), int(len(self.table) * HELD_SHARE)
        return replace(self, table=rows[count:], held=rows[:count])

    def n_drawn(self, count: int) -> int:
        """Up to `count` rows, but all of any readings."""
        if self.table is None:
            return count if self.n_dimensions else 1
        return len(self.table) if self.noisy else min(count, len(self.table))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        count = self.n_drawn(count)
        if self.table is None:
            return _within(self.box, count, rng)
        return self.table if count == len(self.table) else rng.choice(self.table, count, False)

    def at(self, rows: np.ndarray, units: Units, weight: float = 1.0) -> Condition:
        if self.periodic is not None:
            rows, (axis, end) = np.vstack([rows, rows]), self.periodic
            rows[len(rows) // 2 :, axis] = end
        points = np.ascontiguousarray(rows[:, : self.box.shape[1]])
        paired = self.periodic is not None
        return Condition(self.formula, units, points, self.fields(rows), weight, paired)


@dataclass(frozen=True, eq=False)
class System:
    """The user's `n_equations` come first among the constraints, in order."""

    unknowns: tuple[str, ...]
    variables: tuple[str, ...]
    parameters: tuple[str, ...]
    box: np.ndarray  # (2, n_inputs)
    constraints: tuple[Constraint, ...]
    n_equations: int
    guesses: np.ndarray  # Of the parameters.
    positive: np.ndarray

    @property
    def time_axis(self) -> int | None:
        """An input with conditions at its low end and nowhere else along it, if there is one."""
        if any(each.table is not None for each in self.constraints):
            return None
        boxes = np.array([each.box for each in self.constraints])
        is_pinned = boxes[:, 0] == boxes[:, 1]
        is_start = is_pinned.any(axis=0) & ~(is_pinned & (boxes[:, 0] > self.box[0])).any(axis=0)
        periodic = {each.periodic[0] for each in self.constraints if each.periodic}
        return next((k for k in np.flatnonzero(is_start).tolist() if k not in periodic), None)

    def until(self, axis: int, share: float) -> "System":
        """The same on the first `share` of that side of the box."""
        ends = self.box[1].copy()
        ends[axis] -= (1 - share) * np.ptp(self.box[:, axis])
        cut = (replace(each, box=np.minimum(each.box, ends)) for each in self.constraints)
        return replace(self, constraints=tuple(cut))

    def spread_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Through the box; or among the user's own points, if no equation covers the box."""
        n_inputs = len(self.variables)
        tables = [each.table[:, :n_inputs] for each in self.constraints if each.table is not None]
        boxes = [each.n_dimensions for each in self.constraints if each.table is None]
        if tables and n_inputs not in boxes:
            return rng.choice(np.vstack(tables), count)
        return _within(self.box, count, rng)

    def units(self, offset: np.ndarray, scale: np.ndarray) -> Units:
        """With the box as [-1, 1], and these for the outputs."""
        (low, high), sizes = self.box, np.where(self.guesses, abs(self.guesses), 1.0)
        inputs = (low + high) / 2, (high - low) / 2
        return Units(*inputs, offset, scale, self.guesses, sizes, self.positive)


def _within(box: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(box[0], box[1], (count, box.shape[1]))
