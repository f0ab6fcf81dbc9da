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
from gpu_mlp.data.streaming.table import (
    Table,
    each_block,
    largest_sample,
    map_reduce,
    rowwise,
    stored,
)
from gpu_mlp.objective.data_block import DataBlock
from gpu_mlp.objective.streamed_sweeper import KeptRows, StreamedSweeper, Tables, weighted

ROW_AXES = 0, 0, 1, 1, 0  # Of the four `Tables`, and of the chances.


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
        return move(map_reduce(self._on_parts(function), operator.add, *self._tables), self.backend)

    def map_rows(self, function: Callable[[Rows], Array]) -> Table:
        return stored(rowwise(self._on_parts(function), *self._tables))

    @property
    def positions(self) -> Table:
        return self.rows.inputs.positions

    @property
    def largest_sample(self) -> int:
        return largest_sample(*self._tables)

    def sample(self, kept: Table, chances: Table) -> DataBlock:
        tables = [None if each is None else each[kept] for each in (*self._tables, chances)]
        *columns, own_chances = (
            None if parts[0] is None else move(np.concatenate(parts, axis), self.backend)
            for parts, axis in zip(
                zip(*each_block(_gathered, *tables), strict=True), ROW_AXES, strict=True
            )
        )
        return self._standing_in(weighted(Rows(*columns), self.rows.output_weights), own_chances)

    def astype(self, dtype: np.dtype) -> Self:
        by_target = None if self.target_weights is None else self.target_weights.astype(dtype)
        return replace(super().astype(dtype), target_weights=by_target)

    def _on_parts(self, function: Callable[[Rows], Array]) -> Callable[..., Array]:
        """The function, for a block of each of the `_tables`."""
        factors = self.rows.output_weights
        return partial(_on_part, function, None if factors is None else move(factors, CPU))

    @property
    def _tables(self) -> Tables:
        return self.rows.inputs, self.rows.targets, self.rows.row_weights, self.target_weights

    @cached_property
    def _kept(self) -> Store:
        return self.rows.inputs.rows.layout.run(KeptRows, [])


def _gathered(*arrays: Array) -> tuple[Array, ...]:
    return arrays


def _on_part(function: Callable[[Rows], Array], factors: Array | None, *arrays: Array) -> Array:
    return function(weighted(Rows(*arrays), factors))
