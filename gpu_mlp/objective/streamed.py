"""The problem whose rows come in blocks. Solvers see the same objective as ever."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, cast

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.optimiser import Optimiser, Trainer
from gpu_mlp.backends.protocol import Array, Backend, Rows, Sweeper, SweepSetup
from gpu_mlp.data.arrays import as_table, move
from gpu_mlp.data.streaming.layout import Store, is_dask
from gpu_mlp.data.streaming.opening import alongside, open_table, outgrows
from gpu_mlp.data.streaming.table import Table, fold, rowwise
from gpu_mlp.objective.problem import LossSettings, Problem, pose_problem
from gpu_mlp.objective.streamed_sweeper import BlockSweeper, KeptRows, Placement, weighted

MOST_SHARE = 0.75  # Of a device's free memory, for a copy of the inputs.


@dataclass(frozen=True, kw_only=True)
class BlockProblem(Problem):
    """Its `rows` are tables, but for their output weights: those by row are `target_weights`."""

    target_weights: Table | None
    loss_scale: float
    placement: Placement

    in_blocks: ClassVar[bool] = True

    def new_sweeper(self, setup: SweepSetup) -> Sweeper:
        sweeper = BlockSweeper(
            self.backend, setup, self.loss_scale, self._tables, self.placement, self._kept
        )
        return cast(Sweeper, sweeper)  # Only the dual form asks for the rest of one.

    def new_trainer(self, setup: SweepSetup, optimiser: Optimiser) -> Trainer:
        """It only applies whole gradients, so one row that has all the weight stands in."""
        xp, architecture = self.backend.xp, self.architecture
        sizes = architecture.n_inputs, architecture.n_outputs
        row = Rows(*(xp.zeros((1, size), architecture.dtype) for size in sizes))
        optimiser = replace(optimiser, batch_size=1, mean_weights=xp.asarray(self.total_weights))
        return self.backend.trainer(replace(setup, rows=row), optimiser)

    def new_entry_losses(self) -> Array:
        return self.backend.xp.zeros((self.n_networks, 1, self.architecture.n_outputs))

    def sum_over_rows(self, function: Callable[[Rows], Array]) -> Array:
        factors = self.rows.output_weights
        on_block = partial(_on_block, function, None if factors is None else move(factors, CPU))
        return move(fold(on_block, operator.add, *self._tables), self.backend)

    @property
    def _tables(self) -> Any:
        return self.rows.inputs, self.rows.targets, self.rows.row_weights, self.target_weights

    @cached_property
    def _kept(self) -> Store:
        return self.rows.inputs.rows.layout.run(KeptRows, [])


class Unreplayed:
    """A backend that never replays work, since a sweep in blocks goes through the host."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        return work


def read_inputs(name: str, X: Any, architecture: Architecture, memory_limit: int | None) -> Any:
    """X as an array where it is, or as a `Table` if it is Dask's."""
    data = open_table(X, memory_limit) if is_dask(X) else X
    return as_table(name, data, architecture.n_inputs, "inputs")


def streamed_if_large(
    inputs: Any, backend: Backend, memory_limit: int | None, *, full_batch: bool = True
) -> Any:
    """The inputs; as a `Table`, if they are better not copied to the backend."""
    # The CPU reads an array where it lies, be that in a file.
    share = np.inf if backend is CPU else MOST_SHARE
    if outgrows(inputs, backend, share, memory_limit, full_batch=full_batch):
        return open_table(inputs, memory_limit)
    return inputs


def backend_for(backend: Backend, *inputs: Any) -> Backend:
    """The backend, as the problems on these inputs may use it."""
    in_blocks = any(isinstance(each, Table) for each in inputs)
    return cast(Backend, Unreplayed(backend)) if in_blocks else backend


def pose_anywhere(
    backend: Backend,
    architecture: Architecture,
    inputs: Any,
    Y: Any,
    settings: LossSettings,
    placement: Placement,
    *,
    n_networks: int = 1,
    suffix: str = "",
) -> Problem:
    """`pose_problem`, for inputs that may be a `Table`."""
    pose = partial(pose_problem, backend, architecture, n_networks=n_networks, suffix=suffix)
    if not isinstance(inputs, Table):
        return pose(inputs, Y, settings)
    for activation in architecture.layer_activations:
        inputs.rows.layout.check_activation(activation)
    problem = pose(
        inputs, alongside(inputs, f"Y{suffix}", Y), _weights_alongside(inputs, settings, suffix)
    )
    parts = {each.name: getattr(problem, each.name) for each in fields(Problem)}
    target_weights = None
    if isinstance(problem.rows.output_weights, Table):
        target_weights = problem.rows.output_weights
        parts["rows"] = replace(problem.rows, output_weights=None)
    return BlockProblem(
        **parts, target_weights=target_weights, loss_scale=settings.loss_scale, placement=placement
    )


def _weights_alongside(inputs: Table, settings: LossSettings, suffix: str) -> LossSettings:
    by_row, by_output, name = (
        settings.sample_weight,
        settings.output_weight,
        f"sample_weight{suffix}",
    )
    if np.ndim(by_row) == 2 and not isinstance(by_row, Table):  # The rows are its second axis.
        by_row = rowwise(np.transpose, alongside(inputs, name, np.transpose(by_row)))
    if np.ndim(by_output) == 2:
        by_output = alongside(inputs, f"output_weight{suffix}", by_output)
    return replace(settings, sample_weight=alongside(inputs, name, by_row), output_weight=by_output)


def _on_block(function: Callable[[Rows], Array], factors: Array | None, *arrays: Any) -> Array:
    return function(weighted(Rows(*arrays), factors))
