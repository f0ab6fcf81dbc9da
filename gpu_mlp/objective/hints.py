"""Hints: what is known of the function beforehand, as penalties on its outputs.

Each takes the keywords `strength` (1 by default: a violation costs as much as an error of that
size) and `points`, where it is enforced. By default those are up to 512 training rows, and 512
points spread through the box that the rows span.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_choice
from gpu_mlp.data.arrays import as_table, place
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.objective.penalties import (
    MOST_POINTS,
    DerivativeStencil,
    OutputPenalty,
    Stencil,
    input_range,
    some_rows,
)


@dataclass(frozen=True, eq=False)
class Hint(OutputPenalty):
    """A hint applies to the `output` of that number, or by default to all."""

    def centres(self, inputs: Array) -> np.ndarray:
        if self.points is not None:
            return self.given_points(inputs)
        (low, high), count = input_range(inputs), MOST_POINTS // 2
        spread = qmc.Halton(len(low), seed=0).random(count)
        return np.vstack([some_rows(inputs, count), low + (high - low) * spread])

    def _stencil(
        self, terms: list[tuple[float, np.ndarray]], bounds: np.ndarray, *, logits: bool = False
    ) -> Stencil:
        coefficients, points = zip(*terms, strict=True)
        table = np.tile(coefficients, (len(points[0]), 1)).astype(np.float64)
        return Stencil(np.stack(points, 1), table, bounds, logits, strength=self.strength)


def _bounds(low: float, high: float, output: int | None, n_outputs: int) -> np.ndarray:
    bounds = np.repeat([[-np.inf], [np.inf]], n_outputs, axis=1)
    if output is not None:
        check_choice("output", output, range(n_outputs))
    bounds[:, slice(None) if output is None else [output]] = [[low], [high]]
    return bounds


@dataclass(frozen=True, eq=False)
class Invariant(Hint):
    """y(transform(x)) = y(x). `transform` maps a NumPy table of rows to another."""

    transform: Callable[[np.ndarray], UserData]
    output: int | None = None

    def stencil(self, inputs: Array, n_outputs: int) -> Stencil:
        x, name = self.centres(inputs), "The transform's result"
        images = place(
            name, as_table(name, self.transform(x.copy()), x.shape[1], "inputs"), CPU, float
        )
        if len(images) != len(x):
            raise ValueError(f"{name} has {len(images):,} rows. Map each row to one.")
        return self._stencil([(1, x), (-1, images)], _bounds(0, 0, self.output, n_outputs))


@dataclass(frozen=True, eq=False)
class Odd(Hint):
    """y(-x) = -y(x). For logistic and softmax outputs, it is the logits that are odd."""

    output: int | None = None

    def stencil(self, inputs: Array, n_outputs: int) -> Stencil:
        x, bounds = self.centres(inputs), _bounds(0, 0, self.output, n_outputs)
        return self._stencil([(1, x), (1, -x)], bounds, logits=True)


@dataclass(frozen=True, eq=False)
class Monotonic(Hint):
    """The output never falls, or never rises, as one input rises.

    The error is the wrong-way change that the local slope would make over that input's range.
    An estimator also takes the name of a column as `feature`.
    """

    feature: int | str
    increasing: bool = True
    output: int | None = None

    def stencil(self, inputs: Array, n_outputs: int) -> DerivativeStencil:
        check_choice("feature", self.feature, range(inputs.shape[1]))
        check_choice("increasing", self.increasing, (True, False))
        x, (low, high) = self.centres(inputs), input_range(inputs)
        across = (high - low) * (np.arange(len(low)) == self.feature)
        directions = (across if self.increasing else -across)[None, None]
        bounds = _bounds(0, np.inf, self.output, n_outputs)
        return DerivativeStencil(x, directions, bounds, strength=self.strength)


@dataclass(frozen=True, eq=False)
class Range(Hint):
    """The output stays between `low` and `high`."""

    low: float = -np.inf
    high: float = np.inf
    output: int | None = None

    def stencil(self, inputs: Array, n_outputs: int) -> Stencil:
        if not self.low <= self.high:
            raise ValueError(f"Range needs low <= high, not {self.low!r} and {self.high!r}.")
        bounds = _bounds(self.low, self.high, self.output, n_outputs)
        return self._stencil([(1, self.centres(inputs))], bounds)
