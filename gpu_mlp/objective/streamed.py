"""The data block whose rows are streamed, from a file or on Dask."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, cast

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array, Rows, Sweeper, SweepSetup
from gpu_mlp.data.arrays import move
from gpu_mlp.data.placement import Placement
from gpu_mlp.data.streaming.layout import Store
from gpu_mlp.data.streaming.table import Table, map_reduce
from gpu_mlp.objective.data_block import DataBlock
from gpu_mlp.objective.streamed_sweeper import KeptRows, StreamedSweeper, Tables, weighted


@dataclass(frozen=True)
class StreamedBlock(DataBlock):
    """Its `rows` are tables, but for their output weights: those by row are `target_weights`."""

    target_weights: Table | None
    placement: Placement

    kind = "streamed or Dask data"
    has_dual_form = has_batches = replayable = False

    def sweeper(self, setup: SweepSetup) -> Sweeper:
        sweeper = StreamedSweeper(setup, self._tables, self.placement, self._kept)
        return cast(Sweeper, sweeper)  # Only the dual form asks for the rest of one.

    def sum_over_rows(self, function: Callable[[Rows], Array]) -> Array:
        factors = self.rows.output_weights
        on_part = partial(_on_part, function, None if factors is None else move(factors, CPU))
        return move(map_reduce(on_part, operator.add, *self._tables), self.backend)

    def astype(self, dtype: np.dtype) -> Self:
        by_target = None if self.target_weights is None else self.target_weights.astype(dtype)
        return replace(super().astype(dtype), target_weights=by_target)

    @property
    def _tables(self) -> Tables:
        return self.rows.inputs, self.rows.targets, self.rows.row_weights, self.target_weights

    @cached_property
    def _kept(self) -> Store:
        return self.rows.inputs.rows.layout.run(KeptRows, [])


def _on_part(function: Callable[[Rows], Array], factors: Array | None, *arrays: Array) -> Array:
    return function(weighted(Rows(*arrays), factors))
