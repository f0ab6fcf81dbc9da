"""`Data`: the rows of a job, checked and placed once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.arrays import as_table, as_weights, move, namespace, place
from gpu_mlp.data.placement import MOST_SHARE, ON_HOST, Placement
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.opening import alongside
from gpu_mlp.data.streaming.table import Table, each_block, rowwise
from gpu_mlp.formulas.hashing import mix

COLUMNS = (
    "inputs", "targets", "row_weights", "target_weights", "groups", "positions", "classes", "slopes"
)  # fmt: skip


class ColumnMap(Protocol):
    def apply(self, table: Array, dtype: np.dtype) -> Array:
        """New columns, row by row. The table may be streamed: see `rescaled` and `rowwise`."""

    def column_slopes(self, raw: Array) -> Array:
        """The derivatives of the first part of the map, which takes each column by itself."""

    @property
    def column_axes(self) -> np.ndarray:
        """The rest of the map, which is linear: (columns, new columns)."""

    @property
    def logged(self) -> np.ndarray:
        """The columns whose `column_slopes` depend on their values."""


@dataclass(frozen=True, eq=False)
class Data:
    """N rows with M targets each: arrays on one device, or streamed `Table`s.

    Its values are taken to be sound: finite, with no negative weights. `read` checks a user's.
    """

    inputs: Array  # (N, n_inputs)
    targets: Array  # (N, M)
    row_weights: Array | None = None  # (N,); or to train on, (K, N), with a row for each network.
    target_weights: Array | None = None  # (N, M): 0 or False where a target is missing.
    groups: Array | None = None  # (N,), numbered from 0. A group's rows are never split up.
    positions: Array | None = None  # (N,): each row's place in the user's data.
    classes: Array | None = None  # (N,)
    placement: Placement = ON_HOST  # Where streamed rows are summed.
    slopes: Array | None = None  # (N, M, D): the targets' derivatives; NaN where not measured.
    slope_axes: np.ndarray | None = None  # (D, n_inputs): along these, once the rows are scaled.

    @classmethod
    def read(
        cls,
        architecture: Architecture,
        inputs: Array,
        Y: UserData,
        placement: Placement,
        sample_weight: ArrayLike | None = None,
        output_weight: ArrayLike | None = None,
        *,
        n_networks: int = 1,
        suffix: str = "",
    ) -> Self:
        """Check a user's rows, and place them. Messages append `suffix` to the keywords' names.

        `inputs` come from `read_inputs`.
        """
        backend, dtype, n_outputs = placement.backend, architecture.dtype, architecture.n_outputs
        x_name, y_name, n_rows = f"X{suffix}", f"Y{suffix}", len(inputs)
        with backend.activate():
            inputs = placement.streamed_if_large(inputs)
            targets = as_table(y_name, alongside(inputs, y_name, Y), n_outputs, "outputs")
            if len(targets) != n_rows:
                raise ValueError(
                    f"{x_name} has {n_rows:,} rows, but {y_name} has {len(targets):,}. "
                    "Pass one row of targets for each row of inputs."
                )
            inputs = place(x_name, inputs, backend, dtype)
            targets, by_row, by_target = place(y_name, targets, backend, dtype), None, None
            if output_weight is not None:
                name, shapes = f"output_weight{suffix}", [(n_outputs,), (n_rows, n_outputs)]
                if np.ndim(output_weight) == 2:
                    given = alongside(inputs, name, output_weight)
                    by_target = as_weights(name, given, shapes, backend, dtype)
                else:
                    home = CPU if isinstance(targets, Table) else backend
                    by_target = 0 * targets + as_weights(name, output_weight, shapes, home, dtype)
            if sample_weight is not None:
                name, shapes = f"sample_weight{suffix}", [(n_rows,), (n_networks, n_rows)]
                given = _row_weights_alongside(inputs, name, sample_weight)
                by_row = as_weights(name, given, shapes, backend, dtype)
                by_row = by_row[0] if len(by_row) == 1 else by_row
            data = cls(inputs, targets, by_row, by_target, placement=placement)
            if by_row is not None and not data.total_weight.all():
                raise ValueError(
                    f"sample_weight{suffix} is zero for every row. Give some row a weight."
                )
        return data

    def to(self, placement: Placement, share: float = MOST_SHARE) -> Self:
        """These rows on that device, or streamed if the inputs need over `share` of its memory."""
        backend = placement.backend
        with backend.activate():
            inputs = placement.streamed_if_large(self.inputs, share)

            def placed(name: str, column: Array) -> Array:
                beside = _row_weights_alongside if name == "row_weights" else alongside
                return move(inputs if name == "inputs" else beside(inputs, name, column), backend)

            return replace(self._mapped(placed), placement=placement)

    def on_host(self) -> Self:
        """These rows as NumPy arrays. Streamed ones are gathered, so they must be few."""

        def gathered(name: str, column: Array) -> Array:
            parts = each_block(partial(move, backend=CPU), column)
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        return replace(self._mapped(gathered), placement=ON_HOST)

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.inputs, Table)

    @property
    def backend(self) -> Backend:
        """The device that holds the rows, or to which they are streamed."""
        if self.is_streamed:
            return self.placement.backend
        return select_backend("auto", data=self.inputs)

    @cached_property
    def total_weight(self) -> np.ndarray:
        """The sum of the row weights, on the host: one number, or one for each network."""
        if self.row_weights is None:
            return np.array(float(len(self)))
        return np.asarray(move(self.row_weights.sum(axis=-1, dtype=np.float64), CPU))

    @property
    def weights(self) -> Array:
        """The `row_weights`, or else ones."""
        if self.row_weights is not None:
            return self.row_weights
        # Positions need no reading.
        return rowwise(_ones, self.inputs.positions if self.is_streamed else self.inputs)

    @cached_property
    def n_groups(self) -> int:
        return len(self) if self.groups is None else int(self.groups.max()) + 1

    @cached_property
    def n_targets(self) -> int:
        """Those that are not missing, and the slopes."""
        if self.target_weights is None:
            return self.targets.size + self.n_slopes
        return int((self.target_weights != 0).sum()) + self.n_slopes

    @cached_property
    def n_slopes(self) -> int:
        return 0 if self.slopes is None else int((~namespace(self.slopes).isnan(self.slopes)).sum())

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Array | slice) -> Self:
        """Those rows. Only a mask can choose among streamed ones."""

        def chosen(name: str, column: Array) -> Array:
            by_network = name == "row_weights" and column.ndim == 2 and not self.is_streamed
            return column[:, rows] if by_network else column[rows]

        return self._mapped(chosen)

    def split(self, held: Array) -> tuple[Self, Self | None]:
        """The other rows, and the ones that the mask `held` marks, if there are any."""
        n_held = int(held.sum())
        if n_held == 0:
            return self, None
        if not self.is_streamed and held[:n_held].all():
            return self[n_held:], self[:n_held]  # The usual case, in which views will do.
        return self[~held], self[held]

    def folds(self, held: Sequence[Array]) -> tuple[Self, Self]:
        """`split` for a network for each mask, by weights, so that all can train side by side."""
        validation = self.weights * rowwise(_stack, *held)
        training = self.weights - validation
        return replace(self, row_weights=training), replace(self, row_weights=validation)

    def thinned(self, least_rows: int) -> Self:
        """About that many rows or more, which carry the weight of all."""
        step = max(len(self) // least_rows, 1)
        if self.is_streamed:  # They are in the user's order, in which no spacing is a fair sample.
            some = self[rowwise(mix, self.inputs.positions.astype(np.uint64)) % step == 0]
        else:
            some = self[::step]
        return replace(some, row_weights=some.weights / (some.weights.sum() / self.weights.sum()))

    def scaled(self, inputs: ColumnMap, targets: ColumnMap, dtype: np.dtype) -> Self:
        return replace(
            self if self.slopes is None else self._with_scaled_slopes(inputs, targets),
            inputs=inputs.apply(self.inputs, dtype),
            targets=targets.apply(self.targets, dtype),
        )

    def mean_of(self, values: Array) -> float:
        """The weighted mean of a value for each target."""
        by_target = 0 * values + 1 if self.target_weights is None else self.target_weights
        weights = self.weights[:, None] * by_target
        return float((weights * values).sum() / weights.sum())

    def _with_scaled_slopes(self, inputs: ColumnMap, targets: ColumnMap) -> Self:
        given: Array = self.slopes
        xp, n_columns = namespace(given), given.shape[2]
        of_targets = targets.column_slopes(self.targets)
        if self.target_weights is not None:  # A logarithm's slope needs the value.
            is_lost = xp.asarray(targets.logged) & (self.target_weights == 0)
            of_targets = xp.where(is_lost, np.nan, of_targets)
        of_inputs = inputs.column_slopes(self.inputs)[:, None, :n_columns]
        slopes = given * of_targets[..., None] / xp.where(of_inputs == 0, np.nan, of_inputs)
        return replace(self, slopes=slopes, slope_axes=inputs.column_axes[:n_columns])

    def _mapped(self, function: Callable[[str, Array], Array]) -> Self:
        columns = {name: each for name in COLUMNS if (each := getattr(self, name)) is not None}
        return replace(self, **{name: function(name, each) for name, each in columns.items()})


def _row_weights_alongside(inputs: Array, name: str, weights: Array) -> Array:
    """`alongside`, for weights whose rows may be their second axis."""
    if isinstance(inputs, Table) and not isinstance(weights, Table) and np.ndim(weights) == 2:
        return rowwise(np.transpose, alongside(inputs, name, np.transpose(weights)))
    return alongside(inputs, name, weights)


def _ones(table: Array) -> Array:
    return namespace(table).ones(len(table))


def _stack(*masks: Array) -> Array:
    return namespace(masks[0]).stack(masks)
