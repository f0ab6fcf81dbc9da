"""The residual block that compares a network's outputs with the rows' targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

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

    kind: ClassVar[str] = "rows in memory"  # For messages.
    has_dual_form: ClassVar[bool] = True
    has_batches: ClassVar[bool] = True
    has_products: ClassVar[bool] = True  # Of its curvature with a vector, without the matrix.
    replayable: ClassVar[bool] = True  # A sweep neither allocates nor waits for the device.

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

    def astype(self, dtype: np.dtype) -> Self:
        return replace(self, rows=Rows(*(cast(each, dtype) for each in vars(self.rows).values())))
