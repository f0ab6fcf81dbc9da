"""One line search, and the solvers that are a direction followed by it."""

from abc import abstractmethod
from math import copysign, inf, sqrt
from typing import ClassVar, NamedTuple

from gpu_mlp.backends.protocol import Array
from gpu_mlp.solvers.base import Memory
from gpu_mlp.solvers.stepwise import StepwiseSolver, dot, norm
from gpu_mlp.steps.objective_function import ObjectiveFunction, Point

SUFFICIENT_FALL = 1e-4
MOST_TRIALS = 25


class Trial(NamedTuple):
    length: float
    slope: float
    point: Point


def strong_wolfe(
    function: ObjectiveFunction, start: Point, direction: Array, length: float, flatness: float
) -> Trial | None:
    """Find a step that lowers the loss enough, and cuts the slope to `flatness` times the start's.

    It doubles the `length` until the minimum is bracketed, then narrows by cubic interpolation. If
    the trials run out it returns the best that lowered the loss enough, if any did.
    """
    origin = low = Trial(0.0, dot(start.gradient, direction), start)
    high: Trial | None = None
    for _ in range(MOST_TRIALS):
        point = function.at(start.weights + length * direction)
        trial = Trial(length, dot(point.gradient, direction), point)
        if not (falls_enough(origin, trial) and point.loss < low.point.loss):
            high = trial
        elif abs(trial.slope) <= -flatness * origin.slope:
            return trial
        else:
            if trial.slope * ((inf if high is None else high.length) - low.length) >= 0:
                high = low
            low = trial
        length = 2 * length if high is None else _interpolate(low, high)
    return None if low is origin else low


def falls_enough(origin: Trial, trial: Trial) -> bool:
    return trial.point.loss <= origin.point.loss + SUFFICIENT_FALL * trial.length * origin.slope


def _interpolate(low: Trial, high: Trial) -> float:
    """The minimum of the cubic through both, if it is in the middle 80%; else the midpoint."""
    width = high.length - low.length
    try:
        mean = low.slope + high.slope - 3 * (high.point.loss - low.point.loss) / width
        spread = copysign(sqrt(mean * mean - low.slope * high.slope), width)
        share = (high.slope + spread - mean) / (high.slope - low.slope + 2 * spread)
    except (ValueError, ZeroDivisionError):
        share = 0.5
    return high.length - width * (share if 0.1 <= share <= 0.9 else 0.5)


class LineSearchSolver(StepwiseSolver):
    """After a step, the memory holds its `direction`, `step`, `change` of gradient and `count`."""

    unit_steps: ClassVar[bool] = False  # The direction has about the right length already.

    @abstractmethod
    def direction(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Array:
        """Where to search. An empty memory means a fresh start."""

    def step(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Point | None:
        trial = self._search(function, point, self.direction(function, point, memory), memory)
        if trial is None:
            memory.clear()
            trial = self._search(function, point, -point.gradient, memory)
        return None if trial is None else trial.point

    def _search(
        self, function: ObjectiveFunction, point: Point, direction: Array, memory: Memory
    ) -> Trial | None:
        slope = dot(point.gradient, direction)
        if not slope < 0:
            return None
        length = self._first_length(point, slope, memory)
        trial = strong_wolfe(function, point, direction, length, 0.9 if self.unit_steps else 0.1)
        if trial is not None:
            memory.update(
                direction=direction,
                step=trial.length * direction,
                change=trial.point.gradient - point.gradient,
                fall=trial.length * slope,
                count=memory.get("count", 0) + 1,
            )
        return trial

    def _first_length(self, point: Point, slope: float, memory: Memory) -> float:
        if "fall" not in memory:
            return min(1, 1 / norm(point.gradient))
        return 1 if self.unit_steps else memory["fall"] / slope
