"""The transform between many correlated outputs and the few numbers that a network gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import namespace
from gpu_mlp.model.layers import Layer
from gpu_mlp.model.transforms import Invertible, Transforms
from gpu_mlp.storage import require_array


@dataclass(frozen=True, eq=False)
class Components(Invertible):
    """x @ axes / scales. Undoing it loses what lay beside the axes."""

    axes: np.ndarray  # (n_in, n_out), orthonormal.
    scales: np.ndarray  # (n_out,)
    left_out: np.ndarray  # (n_in,): the variance that is lost, on new rows.

    @property
    def n_in(self) -> int:
        return self.axes.shape[0]

    @property
    def n_out(self) -> int:
        return self.axes.shape[1]

    @cached_property
    def shapes(self) -> np.ndarray:
        """(n_out, n_in): what a unit of each component adds to the columns."""
        return np.ascontiguousarray((self.axes * self.scales).T)

    def apply(self, table: Array) -> Array:
        return table @ namespace(table).asarray(self.axes / self.scales)

    def invert(self, table: Array) -> Array:
        return table @ namespace(table).asarray(self.shapes)

    def pull_back(self, slopes: Array, table: Array) -> Array:
        return slopes @ namespace(slopes).asarray((self.axes / self.scales).T.copy())

    def push_forward(self, slopes: Array, inverted: Array) -> Array:
        return namespace(slopes).asarray(self.shapes.T.copy()) @ slopes

    def layers(self, source: int) -> list[Layer]:
        return [Layer("components", {source: (self.axes / self.scales).T}, np.zeros(self.n_out))]

    def inverse_layers(self, source: int) -> list[Layer]:
        return [Layer("sum of components", {source: self.shapes.T}, np.zeros(self.n_in))]

    def check_loaded(self) -> None:
        require_array("the components' axes", self.axes, (None, None))
        require_array("the components' scales", self.scales, (self.n_out,))
        require_array("what the components leave out", self.left_out, (self.n_in,))


class Outputs(NamedTuple):
    """A chain of output transforms, in two: those of each column, and any components after them.

    Its methods lead from a network's units to the scaled columns.
    """

    columnwise: Transforms
    components: Components | None

    @classmethod
    def of(cls, chain: Transforms) -> Self:
        *first, last = chain.steps
        if isinstance(last, Components):
            return cls(Transforms(tuple(first)), last)
        return cls(chain, None)

    @property
    def left_out(self) -> np.ndarray | float:
        return 0.0 if self.components is None else self.components.left_out

    def values(self, table: Array) -> Array:
        return table if self.components is None else self.components.invert(table)

    def variances(self, table: Array, *, include_noise: bool) -> Array:
        """From those of independent errors, along the last axis. What is left out is noise."""
        if (components := self.components) is None:
            return table
        xp = namespace(table)
        mixed = table @ xp.asarray(components.shapes**2)
        return mixed + xp.asarray(components.left_out) if include_noise else mixed

    def slopes(self, table: Array) -> Array:
        """The sizes of the raw columns' derivatives by the scaled ones, at these scaled values."""
        ones = namespace(table).ones((1, table.shape[1], 1))
        return abs(self.columnwise.invert_with_slopes(table, ones)[1][..., 0])
