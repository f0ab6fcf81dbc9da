"""Column transforms, which lead from the user's units to a network's.

Each works on the device that holds the data, and in float64: only a whole chain's result is cast.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import bands, move, namespace
from gpu_mlp.data.moments import rescaled
from gpu_mlp.data.streaming.table import rowwise
from gpu_mlp.model.layers import EXP, LOG, RELU, Layer, Matrix, diagonal
from gpu_mlp.storage import Storable, require, require_array


class Transform(Storable, ABC):
    """A map from each row of `n_in` columns to a row of `n_out`."""

    @property
    @abstractmethod
    def n_in(self) -> int: ...

    @property
    def n_out(self) -> int:
        return self.n_in

    @abstractmethod
    def apply(self, table: Array) -> Array: ...

    @abstractmethod
    def pull_back(self, slopes: Array, table: Array) -> Array:
        """Derivatives by the results, (n_rows, any, n_out), as those by the columns of `table`."""

    @abstractmethod
    def layers(self, source: int) -> list[Layer]:
        """`apply`, as the layers that follow the one numbered `source`."""

    @abstractmethod
    def check_loaded(self) -> None: ...


class Invertible(Transform):
    """A transform that can be undone, and so suits outputs too."""

    @abstractmethod
    def invert(self, table: Array) -> Array: ...

    @abstractmethod
    def push_forward(self, slopes: Array, inverted: Array) -> Array:
        """Derivatives of the results, (n_rows, n_out, any), as those of the `inverted` columns."""

    @abstractmethod
    def inverse_layers(self, source: int) -> list[Layer]:
        """`invert`, as the layers that follow the one numbered `source`."""


class Columnwise(Invertible):
    """A transform of each column by itself."""

    @abstractmethod
    def inverse_slopes(self, inverted: Array) -> Array:
        """The derivatives of `invert`, from its results, in a shape that broadcasts to theirs."""

    def pull_back(self, slopes: Array, table: Array) -> Array:
        return slopes / self.inverse_slopes(table)[..., None, :]

    def push_forward(self, slopes: Array, inverted: Array) -> Array:
        return slopes * self.inverse_slopes(inverted)[..., None]


@dataclass(frozen=True, eq=False)
class Standardisation(Columnwise):
    """(x - offset) / scale."""

    offset: np.ndarray
    scale: np.ndarray

    @classmethod
    def identity(cls, n_columns: int) -> "Standardisation":
        return cls(np.zeros(n_columns), np.ones(n_columns))

    @property
    def n_in(self) -> int:
        return len(self.offset)

    def apply(self, table: Array) -> Array:
        xp = namespace(table)
        return (table - xp.asarray(self.offset)) / xp.asarray(self.scale)

    def invert(self, table: Array) -> Array:
        xp = namespace(table)
        return table * xp.asarray(self.scale) + xp.asarray(self.offset)

    def inverse_slopes(self, inverted: Array) -> Array:
        return namespace(inverted).asarray(self.scale)

    def layers(self, source: int) -> list[Layer]:
        return [Layer("scaling", {source: diagonal(1 / self.scale)}, -self.offset / self.scale)]

    def inverse_layers(self, source: int) -> list[Layer]:
        return [Layer("unscaling", {source: diagonal(self.scale)}, self.offset)]

    def check_loaded(self) -> None:
        require_array("an offset", self.offset, (None,))
        require_array("a scale", self.scale, self.offset.shape)


@dataclass(frozen=True, eq=False)
class Logarithm(Columnwise):
    """The natural logarithm of the columns that are true in `columns`. The rest pass through.

    A value under its column's floor is held there. A floor of 0 is none.
    """

    columns: np.ndarray
    floors: np.ndarray | None = None

    @property
    def n_in(self) -> int:
        return len(self.columns)

    def apply(self, table: Array) -> Array:
        arguments = self._chosen(table, 1).astype(np.float64, copy=False)
        if self.floors is not None:  # Minus infinity stays a fault.
            xp = namespace(table)
            held = xp.maximum(arguments, xp.asarray(self.floors))
            arguments = xp.where(arguments == -np.inf, arguments, held)
        if (faults := arguments <= 0).any():
            row, column = np.argwhere(move(faults, CPU))[0].tolist()
            raise ValueError(
                f"The model takes the logarithm of column {column}, which has the value "
                f"{float(table[row, column]):g}. Pass positive values there."
            )
        return self._chosen(namespace(table).log(arguments), table)

    def invert(self, table: Array) -> Array:
        return self._chosen(namespace(table).exp(self._chosen(table, 0)), table)

    def inverse_slopes(self, inverted: Array) -> Array:
        if self.floors is not None:  # So that `pull_back` gives 0 where a value is held.
            xp = namespace(inverted)
            inverted = xp.where(inverted <= xp.asarray(self.floors), np.inf, inverted)
        return self._chosen(inverted, 1)

    def layers(self, source: int) -> list[Layer]:
        picking, zeros = self._picking, np.zeros(self.columns.sum())
        if self.floors is None:
            return self._among_others([Layer("logarithm", {source: picking}, zeros, LOG)], source)
        floors = self.floors[self.columns]
        excess = Layer("excess over the floors", {source: picking}, -floors, RELU)
        logarithm = Layer("logarithm", {source + 1: diagonal(np.ones(len(floors)))}, floors, LOG)
        return self._among_others([excess, logarithm], source)

    def inverse_layers(self, source: int) -> list[Layer]:
        picking, zeros = self._picking, np.zeros(self.columns.sum())
        return self._among_others([Layer("exponential", {source: picking}, zeros, EXP)], source)

    def check_loaded(self) -> None:
        require_array("a logarithm's columns", self.columns, (None,), np.bool_)
        if self.floors is not None:
            require_array("a logarithm's floors", self.floors, self.columns.shape)

    def _chosen(self, table: Array, others: Array | float) -> Array:
        if self._takes_all:
            return table
        xp = namespace(table)
        return xp.where(xp.asarray(self.columns), table, others)

    @cached_property
    def _takes_all(self) -> bool:
        return bool(self.columns.all())

    @property
    def _picking(self) -> Matrix:
        return diagonal(np.ones(self.n_in))[np.flatnonzero(self.columns)]

    def _among_others(self, chosen: list[Layer], source: int) -> list[Layer]:
        """Layers for the chosen columns, and one that puts their results back among the rest."""
        if self._takes_all:
            return chosen
        parts = {source: diagonal(1.0 - self.columns), source + len(chosen): self._picking.T}
        return [*chosen, Layer("all columns", parts, np.zeros(self.n_in))]


@dataclass(frozen=True, eq=False)
class Rotation(Transform):
    """x @ matrix. Whitening is one, and may leave fewer columns."""

    matrix: np.ndarray

    @property
    def n_in(self) -> int:
        return self.matrix.shape[0]

    @property
    def n_out(self) -> int:
        return self.matrix.shape[1]

    def apply(self, table: Array) -> Array:
        return table @ namespace(table).asarray(self.matrix)

    def pull_back(self, slopes: Array, table: Array) -> Array:
        return slopes @ namespace(slopes).asarray(self.matrix.T.copy())

    def layers(self, source: int) -> list[Layer]:
        return [Layer("whitening", {source: self.matrix.T}, np.zeros(self.n_out))]

    def check_loaded(self) -> None:
        require_array("a rotation", self.matrix, (None, None))


@dataclass(frozen=True, eq=False)
class Transforms(Storable):
    """A chain of transforms: scaled = (raw - offset) / scale, times `rotation` if there is one.

    In the columns that are `logged`, log(max(raw, floors)) takes the place of raw.
    """

    steps: tuple[Transform, ...]

    @classmethod
    def of(
        cls,
        standardisation: Standardisation,
        *,
        logged: np.ndarray | bool = False,
        floors: np.ndarray | None = None,
        rotation: np.ndarray | None = None,
    ) -> "Transforms":
        """`logged` marks some columns, or all, or none. Only theirs are read from `floors`."""
        columns = np.full(standardisation.n_in, logged, bool)
        if floors is not None:
            floors = np.where(columns, floors, 0).astype(np.float64)
        before = [Logarithm(columns, floors)] if columns.any() else []
        return cls((*before, standardisation, *([] if rotation is None else [Rotation(rotation)])))

    @property
    def n_raw(self) -> int:
        return self.steps[0].n_in

    @property
    def n_scaled(self) -> int:
        return self.steps[-1].n_out

    @property
    def standardisation(self) -> Standardisation:
        return self._first(Standardisation) or Standardisation.identity(self.n_raw)

    @property
    def offset(self) -> np.ndarray:
        return self.standardisation.offset

    @property
    def scale(self) -> np.ndarray:
        return self.standardisation.scale

    @property
    def rotation(self) -> np.ndarray | None:
        return None if (step := self._first(Rotation)) is None else step.matrix

    @property
    def logarithm(self) -> Logarithm | None:
        return self._first(Logarithm)

    @property
    def logged(self) -> np.ndarray:
        return np.zeros(self.n_raw, bool) if (step := self.logarithm) is None else step.columns

    @property
    def floors(self) -> np.ndarray:
        """Where each column is held, or minus infinity."""
        step = self.logarithm
        floors = np.zeros(self.n_raw) if step is None or step.floors is None else step.floors
        return np.where(floors > 0, floors, -np.inf)

    @cached_property
    def fusible(self) -> tuple["Transforms", Standardisation]:
        """The first steps, which may be none, and a last one that a kernel can do in passing."""
        *first, last = self.steps
        if isinstance(last, Standardisation):
            return Transforms(tuple(first)), last
        return self, Standardisation.identity(self.n_scaled)

    def apply(self, table: Array, dtype: np.typing.DTypeLike = np.float64) -> Array:
        first, last = self.fusible
        if not first.steps:
            return rescaled(table, last.offset, last.scale, np.dtype(dtype))
        return rowwise(self._apply_in_bands, table, dtype)

    def pull_back(self, slopes: Array, raw: Array) -> Array:
        """Derivatives by the scaled columns, as those by the `raw` ones."""
        arguments = [raw]
        for step in self.steps[:-1]:
            arguments.append(step.apply(arguments[-1]))
        for step in reversed(self.steps):
            slopes = step.pull_back(slopes, arguments.pop())
        return slopes

    def directions(self, raw: Array) -> Array:
        """The scaled columns' derivatives by the `raw` ones: (n_rows or 1, n_scaled, n_raw)."""
        return self.pull_back(namespace(raw).eye(self.n_scaled)[None], raw)

    def column_slopes(self, raw: Array) -> Array:
        """The derivatives of the steps that take each column by itself: (n_rows or 1, n_raw)."""
        own = Transforms(tuple(step for step in self.steps if isinstance(step, Columnwise)))
        return own.pull_back(namespace(raw).ones((1, 1, self.n_raw)), raw)[:, 0]

    @property
    def column_axes(self) -> np.ndarray:
        """Where the inputs' other steps take each column, (n_raw, n_scaled)."""
        return np.eye(self.n_raw) if self.rotation is None else self.rotation

    def bending(self, raw: Array) -> Array:
        """-f'' / f', for the function f that each of the `raw` columns meets first."""
        if (step := self.logarithm) is None:
            return namespace(raw).zeros(raw.shape)
        return namespace(raw).asarray(step.columns) / step.inverse_slopes(raw)

    def invert(self, scaled: Array) -> Array:
        return self.invert_with_slopes(scaled, None)[0]

    def invert_with_slopes(self, scaled: Array, slopes: Array | None) -> tuple[Array, Array]:
        """The raw values; and from any derivatives of `scaled`, along a third axis, theirs."""
        for step in self.inverse_steps:
            scaled = step.invert(scaled)
            if slopes is not None:
                slopes = step.push_forward(slopes, scaled)
        return scaled, slopes

    @cached_property
    def inverse_steps(self) -> list[Invertible]:
        """The steps, from the last to the first."""
        steps = [step for step in reversed(self.steps) if isinstance(step, Invertible)]
        if len(steps) < len(self.steps):
            raise ValueError("Whitening may drop columns, and so cannot be undone.")
        return steps

    def check_loaded(self) -> None:
        require(len(self.steps) > 0, "a chain has no transforms")
        for step in self.steps:
            step.check_loaded()
        fit = all(first.n_out == second.n_in for first, second in pairwise(self.steps))
        require(fit, "the transforms do not fit one another")

    def _apply_in_bands(self, table: Array, dtype: np.typing.DTypeLike) -> Array:
        scaled = namespace(table).empty((len(table), self.n_scaled), dtype)
        for band in bands(table):
            values = table[band]
            for step in self.steps:
                values = step.apply(values)
            scaled[band] = values
        return scaled

    def _first[Kind: Transform](self, kind: type[Kind]) -> Kind | None:
        return next((step for step in self.steps if isinstance(step, kind)), None)
