"""Residuals that are a formula of a network's outputs, and of their derivatives, at each point."""

from dataclasses import dataclass

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.jets import Channels, JetSetup
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.formulas.parsing import Formula


@dataclass(frozen=True)
class Pointwise:
    """A formula of the jets that it `reads`, then of its `parameters`, then of known fields."""

    channels: Channels
    axes: tuple[int, ...]  # The input along which each slope lies.
    reads: tuple[tuple[int, int], ...]  # Each an output and a channel.
    parameters: tuple[int, ...]  # Their numbers among the architecture's extra ones.
    residual: Formula
    partials: tuple[Formula, ...]  # By each that it reads, then by each parameter.


@dataclass(frozen=True, eq=False)
class Units:
    """A formula's numbers are offset + scale times the network's, for inputs and for outputs.

    So are its parameters; but one that is `positive` is its offset times exp(the network's).
    """

    input_offset: np.ndarray
    input_scale: np.ndarray
    output_offset: np.ndarray
    output_scale: np.ndarray
    parameter_offset: np.ndarray
    parameter_scale: np.ndarray
    positive: np.ndarray

    def parameters(self, extras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their values, and their derivatives by the network's `extras`."""
        grown = self.parameter_offset * np.exp(np.where(self.positive, extras, 0))
        moved = self.parameter_offset + self.parameter_scale * extras
        values, slopes = np.where(self.positive, [grown, grown], [moved, self.parameter_scale])
        return values, slopes


@dataclass(frozen=True, eq=False)
class Condition:
    """`weight` times a formula is to be zero at some points."""

    formula: Pointwise
    units: Units
    points: np.ndarray  # (N, n_inputs), in the formula's units.
    fields: np.ndarray  # (n_fields, N)
    weight: float = 1.0
    paired: bool = False  # Each residual is the formula in the first half less that in the second.

    def __len__(self) -> int:
        return len(self.points) // (1 + self.paired)


class ConditionResiduals:
    """A condition at work on a device. Derivatives are those of the last `linearise`."""

    def __init__(
        self, backend: Backend, architecture: Architecture, condition: Condition, tape_bytes: int
    ) -> None:
        self._backend, self._condition, xp = backend, condition, backend.xp
        self._first_extra = architecture.n_link_weights
        formula, units, n_points = condition.formula, condition.units, len(condition.points)
        points = xp.asarray((condition.points - units.input_offset) / units.input_scale)
        directions = xp.asarray(np.diag(1 / units.input_scale)[None, list(formula.axes)].copy())
        self._jets = backend.jets(
            JetSetup(architecture, formula.channels, points, directions, 1, tape_bytes)
        )
        shape = architecture.n_outputs, len(formula.channels), 1, n_points
        self._outputs = xp.empty(shape)
        self._seed = xp.zeros(shape)
        self._values = xp.empty(shape[2:])
        self._by_parameters = xp.zeros((len(formula.parameters), 1, n_points))
        self._fields = [xp.asarray(each[None].copy()) for each in condition.fields]
        self._scale = xp.asarray(units.output_scale[:, None, None, None])
        self._offset = xp.asarray(units.output_offset[:, None, None])
        signs = np.where(np.arange(n_points) < len(condition), 1, -1)
        self._weights = xp.asarray(condition.weight * signs[None].astype(np.float64))

    def __len__(self) -> int:
        return len(self._condition)

    def residuals(self, weights: Array, parameters: Array) -> Array:
        """(1, R). The `parameters`, (n_extra, 1), are in the formula's units."""
        self._jets.forward(weights, self._outputs)
        self._outputs *= self._scale
        self._outputs[:, 0] += self._offset
        self._map(self._condition.formula.residual, parameters, self._values)
        return self._folded(self._values * self._weights)

    def linearise(self, parameters: Array, parameter_slopes: np.ndarray) -> None:
        """At the weights of the last `residuals`."""
        formula = self._condition.formula
        places = [*(self._seed[each] for each in formula.reads), *self._by_parameters]
        for partial, out in zip(formula.partials, places, strict=True):
            self._map(partial, parameters, out)
        self._seed *= self._scale * self._weights
        for index, out in zip(formula.parameters, self._by_parameters, strict=True):
            out *= float(parameter_slopes[index]) * self._weights

    def gains(self) -> np.ndarray:
        """For each output, the residuals' change if each of its jets moved by its own size.

        That size is at least the one of an output that varies by its scale over the inputs' scales.
        """
        formula, units = self._condition.formula, self._condition.units
        rates = 1 / units.input_scale[list(formula.axes)]
        bends = [
            np.linalg.norm([factor * rates[i] * rates[j] for i, j, factor in bend])
            for bend in formula.channels.bends
        ]
        found = self._root_mean_square(self._outputs) / units.output_scale[:, None]
        sizes = np.maximum(found, np.array([1, *rates, *bends]))
        sizes[:, 0] = 1  # A value's distance from zero says nothing of how it varies.
        return np.linalg.norm(sizes * self._root_mean_square(self._seed), axis=1)

    def parameter_gain(self) -> float:
        """The same for all its parameters together."""
        return float(np.linalg.norm(self._root_mean_square(self._by_parameters)))

    def write_rows(self, weights: Array, first: int, out: Array) -> None:
        """The Jacobian's rows from number `first` on, to (1, n, W)."""
        self._write_side(weights, first, out)
        if self._condition.paired:
            self._write_side(weights, len(self) + first, other := self._backend.xp.empty(out.shape))
            out += other

    def add_pull(self, weights: Array, residuals: Array, out: Array) -> None:
        """Add J^T `residuals` to vectors."""
        xp = self._backend.xp
        if self._condition.paired:
            residuals = xp.concatenate([residuals, residuals], axis=1)
        self._jets.pull(weights, self._seed * residuals, pulled := xp.zeros(out.shape))
        out += pulled
        for index, by in zip(self._condition.formula.parameters, self._by_parameters, strict=True):
            out[:, self._first_extra + index] += (by * residuals).sum(axis=1)

    def _write_side(self, weights: Array, first: int, out: Array) -> None:
        self._jets.jacobian(weights, self._seed, first, out)
        out[:, :, self._first_extra :] = 0
        for index, by in zip(self._condition.formula.parameters, self._by_parameters, strict=True):
            out[:, :, self._first_extra + index] = by[:, first : first + out.shape[1]]

    def _map(self, function: Formula, parameters: Array, out: Array) -> None:
        formula = self._condition.formula
        jets = [self._outputs[each] for each in formula.reads]
        numbers = [parameters[each] for each in formula.parameters]
        self._backend.map(function, *jets, *numbers, *self._fields, out=out, where=None)

    def _root_mean_square(self, table: Array) -> np.ndarray:
        """Over the points, on the host."""
        return np.sqrt(
            self._backend.download((table * table).sum(axis=-1))[..., 0] / table.shape[-1]
        )

    def _folded(self, values: Array) -> Array:
        half = len(self)
        return values[:, :half] + values[:, half:] if self._condition.paired else values
