"""The residual block that compares a network's outputs with the rows' targets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.optimiser import Optimiser, Trainer
from gpu_mlp.backends.protocol import Array, Backend, Rows, Sweeper, SweepSetup
from gpu_mlp.data.arrays import cast


@dataclass(frozen=True)
class DataBlock:
    """Rows in a device's memory, with their curvature from pair products: the fast block.

    A data block comes first in an objective. It writes its loss, gradient, curvature and
    acceleration in fused sweeps, and the others add theirs. Its variants say what else they offer.
    """

    backend: Backend
    rows: Rows
    rows_per_row: float = field(default=1.0, kw_only=True)  # Of a sample: how many it stands for.

    kind: ClassVar[str] = "rows in memory"  # For messages.
    has_dual_form: ClassVar[bool] = True
    has_batches: ClassVar[bool] = True
    has_products: ClassVar[bool] = True  # Of its curvature with a vector, without the matrix.
    replayable: ClassVar[bool] = True  # A sweep neither allocates nor waits for the device.

    def n_residuals(self, architecture: Architecture) -> int:
        return len(self.rows.inputs) * architecture.n_outputs

    def sweeper(self, setup: SweepSetup) -> Sweeper:
        return self.backend.sweeper(setup)

    def trainer(self, setup: SweepSetup, optimiser: Optimiser, total_weights: Array) -> Trainer:
        if not self.has_batches:  # It only applies whole gradients, as if of one heavy row.
            architecture, xp = setup.architecture, self.backend.xp
            sizes = architecture.n_inputs, architecture.n_outputs
            row = Rows(*(xp.zeros((1, size), architecture.dtype) for size in sizes))
            setup = replace(setup, rows=row)
            optimiser = replace(optimiser, batch_size=1, mean_weights=xp.asarray(total_weights))
        return self.backend.trainer(setup, optimiser)

    def new_entry_losses(self, setup: SweepSetup) -> Array:
        """Zeros for a sweep's `outputs`, (K, N, M). Without batches, one row takes their sum."""
        architecture, zeros = setup.architecture, self.backend.xp.zeros
        if not self.has_batches:
            return zeros((setup.n_networks, 1, architecture.n_outputs))
        shape = setup.n_networks, len(self.rows.inputs), architecture.n_outputs
        return zeros(shape, architecture.dtype)

    def sum_over_rows(self, function: Callable[[Rows], Array]) -> Array:
        """The result of a function that adds up over any division of the rows."""
        return function(self.rows)

    def map_rows(self, function: Callable[[Rows], Array]) -> Array:
        """The results, (N,), of a function that treats each row on its own."""
        return function(self.rows)

    @property
    def positions(self) -> Array:
        """A different number for each row."""
        return self.backend.xp.arange(len(self.rows.inputs))

    @property
    def largest_sample(self) -> int:
        """The most rows that `sample` may be asked for."""
        return len(self.rows.inputs)

    def sample(self, kept: Array, chances: Array) -> "DataBlock":
        """The rows that a mask marks, in memory, with their weights divided by their `chances`."""
        rows, chosen = self.rows, self.backend.xp.flatnonzero(kept)
        by_row, by_output = rows.row_weights, rows.output_weights
        some = Rows(
            rows.inputs[chosen],
            rows.targets[chosen],  # type: ignore[index]
            None if by_row is None else by_row[:, chosen],
            by_output if by_output is None or by_output.shape[1] == 1 else by_output[:, chosen],
        )
        return self._standing_in(some, chances[chosen])

    def _standing_in(self, some: Rows, chances: Array) -> "DataBlock":
        by_row = (1 if some.row_weights is None else some.row_weights) / chances[None]
        ratio = len(self.rows.inputs) / len(chances)
        block = DataBlock(self.backend, replace(some, row_weights=by_row), rows_per_row=ratio)
        return block.astype(some.inputs.dtype)

    def astype(self, dtype: np.dtype) -> Self:
        return replace(self, rows=Rows(*(cast(each, dtype) for each in vars(self.rows).values())))
