"""The data block of a network that is fed its own earlier outputs.

Rows are steps in time, and hold the measured outputs where `Feedback` will put the network's own.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.protocol import Array, Backend, Recurrence, Rows, Sweep, Sweeper, SweepSetup
from gpu_mlp.formulas.arithmetic import add_product
from gpu_mlp.objective.data_block import DataBlock

# Of the velocity. A second difference errs by nudge^2 / 12, and by rounding over nudge^2.
NUDGES = {np.dtype(np.float64): 1e-3, np.dtype(np.float32): 0.1}


@dataclass(frozen=True)
class ClosedLoopBlock(DataBlock):
    """The residuals are those of a free run over each window: multiple shooting."""

    feedback: Feedback

    kind = "a closed loop"
    has_dual_form = has_batches = has_products = False

    @property
    def largest_sample(self) -> int:
        return 0  # Each row's residual depends on the rows before it.

    def sweeper(self, setup: SweepSetup) -> Sweeper:
        # Only the dual form asks for the rest of a sweeper.
        return cast(Sweeper, ClosedLoopSweeper(self.backend, setup, self.feedback))


@dataclass(frozen=True)
class RebasedBlock(ClosedLoopBlock):
    """The network that runs has `basis` times the weights that the solver sees.

    Fed-back outputs cannot be whitened or rescaled on their way, as other inputs can. This gives
    the damping and the decay the units that they would then have had.
    """

    basis: np.ndarray

    replayable = False  # Its products are cuBLAS's on a GPU.

    def sweeper(self, setup: SweepSetup) -> Sweeper:
        return cast(Sweeper, RebasedSweeper(self.backend, super().sweeper(setup), self.basis))


class RebasedSweeper:
    def __init__(self, backend: Backend, sweeper: Sweeper, basis: np.ndarray) -> None:
        self._backend, self._sweeper, self._basis = backend, sweeper, backend.xp.asarray(basis)

    def run(self, sweep: Sweep) -> None:
        xp, basis, (n_networks, size) = self._backend.xp, self._basis, sweep.weights.shape
        inner = replace(sweep, weights=sweep.weights @ basis.T, diagonal=None)
        if sweep.acceleration is not None:
            inner.acceleration = sweep.acceleration @ basis.T
        if sweep.diagonal is not None:
            inner.matrix, inner.gradient = xp.zeros((n_networks, size, size)), 0 * sweep.weights
        self._sweeper.run(inner)
        if sweep.vector is None:
            return
        for k in range(n_networks):
            is_wanted = True if sweep.where is None else sweep.where[k] != 0
            if xp is np and not is_wanted:  # A GPU would have to wait to find that out.
                continue
            if sweep.gradient is not None:
                self._write(sweep.gradient[k] @ basis, sweep.gradient[k], is_wanted)
            if inner.matrix is not None:
                lower = xp.tril(inner.matrix[k])
                matrix = basis.T @ (lower + xp.tril(lower, -1).T) @ basis
                self._write(matrix, inner.matrix[k], is_wanted)
                if sweep.diagonal is not None:
                    self._write(matrix.diagonal(), sweep.diagonal[k], is_wanted)

    def _write(self, values: Array, out: Array, is_wanted: Array) -> None:
        is_sure = isinstance(is_wanted, bool | np.bool_)
        out[...] = values if is_sure else self._backend.xp.where(is_wanted, values, out)


class ClosedLoopSweeper:
    """A backend's `Recurrence`, and the results that can be built from several of its runs."""

    def __init__(self, backend: Backend, setup: SweepSetup, feedback: Feedback) -> None:
        self._backend, self._setup, self._feedback = backend, setup, feedback

    def run(self, sweep: Sweep) -> None:
        if sweep.acceleration is not None:
            self._acceleration.run(sweep)
        elif sweep.outputs is not None:
            self._output_losses.run(sweep)
        else:
            (self._free_run if sweep.vector is None else self._linearised).run(sweep)

    @cached_property
    def _free_run(self) -> Recurrence:
        return self._backend.recurrence(replace(self._setup, curvature=False), self._feedback)

    @cached_property
    def _linearised(self) -> Recurrence:
        return self._backend.recurrence(replace(self._setup, curvature=True), self._feedback)

    @cached_property
    def _acceleration(self) -> "Acceleration":
        return Acceleration(self._backend, self._setup, self._feedback, self._free_run)

    @cached_property
    def _output_losses(self) -> "OutputLosses":
        return OutputLosses(self._backend, self._setup, self._feedback)


class Acceleration:
    """J^T e'' under squared error: the gradient for the targets y - y''.

    y'' is a second difference of free runs. Networks share their targets, so they go one by one.
    """

    def __init__(
        self, backend: Backend, setup: SweepSetup, feedback: Feedback, free_run: Recurrence
    ) -> None:
        self._backend, self._free_run = backend, free_run
        architecture, rows, n_networks = setup.architecture, setup.rows, setup.n_networks
        shape = n_networks, len(rows.inputs), architecture.n_outputs
        self._here, self._behind, self._targets = (
            backend.xp.zeros(shape, architecture.dtype) for _ in range(3)
        )
        self._nudge = NUDGES[architecture.dtype]
        self._both_ways = backend.xp.asarray(
            np.outer([self._nudge, -self._nudge], [1] * n_networks)
        )
        self._nudged = backend.xp.zeros((n_networks, architecture.n_weights))
        alone = replace(
            setup, n_networks=1, tape_bytes=setup.tape_bytes // n_networks, curvature=True
        )
        self._pulls = []
        for k, targets in enumerate(self._targets):
            own = Rows(
                rows.inputs, targets, _own(rows.row_weights, k), _own(rows.output_weights, k)
            )
            self._pulls.append(backend.recurrence(replace(alone, rows=own), feedback))

    def run(self, sweep: Sweep) -> None:
        weights, where, targets = sweep.weights, sweep.where, self._targets
        self._free_run.run(Sweep(weights, where, outputs=self._here))
        for nudge, outputs in zip(self._both_ways, (targets, self._behind), strict=True):
            operands = weights, nudge, sweep.acceleration
            self._backend.map(add_product, *operands, out=self._nudged, where=where)
            self._free_run.run(Sweep(self._nudged, where, outputs=outputs))
            outputs -= self._here
        targets += self._behind
        targets *= -1 / self._nudge**2
        targets += self._here
        for k, pull in enumerate(self._pulls):
            pull.run(Sweep(_own(weights, k), _own(where, k), gradient=_own(sweep.gradient, k)))


class OutputLosses:
    """Each output's loss, (K, 1, M), from a run in which the others have no weight."""

    def __init__(self, backend: Backend, setup: SweepSetup, feedback: Feedback) -> None:
        self._backend, xp, architecture = backend, backend.xp, setup.architecture
        self._choices = xp.asarray(np.eye(architecture.n_outputs, dtype=architecture.dtype))
        given = setup.rows.output_weights
        self._given = (
            xp.ones((1, 1, len(self._choices)), architecture.dtype) if given is None else given
        )
        self._chosen, self._loss = self._given.copy(), xp.zeros(setup.n_networks)
        rows = replace(setup.rows, output_weights=self._chosen)
        self._free_run = backend.recurrence(replace(setup, rows=rows, curvature=False), feedback)

    def run(self, sweep: Sweep) -> None:
        losses: Array = sweep.outputs
        for output, choice in enumerate(self._choices):
            self._backend.xp.multiply(self._given, choice, out=self._chosen)
            self._free_run.run(Sweep(sweep.weights, sweep.where, loss=self._loss))
            losses[:, 0, output] = self._loss


def _own(array: Array | None, network: int) -> Array:
    """A view of one network's part, unless all share it."""
    return array if array is None or len(array) == 1 else array[network : network + 1]
