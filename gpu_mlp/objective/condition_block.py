"""The data block whose residuals are those of `Condition`s, for one network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array, Backend, Sweep, Sweeper, SweepSetup
from gpu_mlp.objective.conditions import Condition, ConditionResiduals
from gpu_mlp.objective.data_block import DataBlock
from gpu_mlp.objective.residual_block import JACOBIAN_ENTRIES

# Of the velocity, for a second difference. The exact e'' would need a fourth derivative of the
# activation, and a shorter nudge would drown in rounding once the residuals are small.
NUDGE = 0.1


@dataclass(frozen=True)
class ConditionBlock(DataBlock):
    """It reads none of its `rows`."""

    conditions: tuple[Condition, ...]

    kind = "equations"
    has_batches = has_products = replayable = False

    def n_residuals(self, architecture: Architecture) -> int:
        return sum(map(len, self.conditions))

    def sweeper(self, setup: SweepSetup) -> Sweeper:
        return ConditionSweeper(self.backend, setup.architecture, self.conditions, setup.tape_bytes)


class ConditionSweeper:
    """Sweeps by explicit rows of the Jacobian, in either form. It takes no decay."""

    block_rows = 1

    def __init__(
        self,
        backend: Backend,
        architecture: Architecture,
        conditions: Sequence[Condition],
        tape_bytes: int,
    ) -> None:
        self._backend, self._architecture, self._units = backend, architecture, conditions[0].units
        share = tape_bytes // len(conditions)
        self.parts = [ConditionResiduals(backend, architecture, each, share) for each in conditions]
        ends = list(accumulate(map(len, conditions), initial=0))
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        self.n_residuals, self._one = ends[-1], backend.xp.ones(1)
        self._is_held = False  # Whether `_piece` is the whole Jacobian of the last `linearise`.

    def run(self, sweep: Sweep) -> None:
        if sweep.where is not None and not float(sweep.where[0]):
            return
        weights = sweep.weights
        if sweep.vector is None and not sweep.repeat:
            self._here = self._residuals(weights)
        elif not sweep.repeat:
            self._here = self.linearise(weights)
        u = self._here if sweep.pull is None else sweep.pull
        if sweep.acceleration is not None:
            nudge = NUDGE * sweep.acceleration
            u = (self._residuals(weights + nudge) - u) + (self._residuals(weights - nudge) - u)
            u /= NUDGE**2
        if sweep.loss is not None:
            sweep.loss[...] = (u * u).sum(axis=1)
        if sweep.residuals is not None:
            sweep.residuals[...] = u
        if sweep.diagonal is not None:
            sweep.diagonal[...] = sum((rows * rows).sum(axis=1) for rows in self._rows(weights))
        if sweep.matrix is not None:
            sweep.matrix[...] = 0
            for rows in self._rows(weights):
                self._backend.add_gram(rows, self._one, sweep.matrix)
        if sweep.gradient is not None:
            self._pull(weights, u, sweep.gradient)
        if sweep.keep:
            self._kept = weights

    def dual_matrix(self, shrink: Array, out: Array, where: Array) -> None:
        if float(where[0]):
            xp, out[...] = self._backend.xp, 0
            rows = xp.concatenate([each.copy() for each in self._rows(self._kept)], axis=1)
            self._backend.add_gram(xp.ascontiguousarray(rows.transpose(0, 2, 1)), self._one, out)

    def linearise(self, weights: Array) -> Array:
        """The residuals, (1, R). The parts then hold their derivatives there."""
        residuals, parameters = self._residuals(weights), self._parameters(weights)
        for part in self.parts:
            part.linearise(*parameters)
        self._is_held = False
        return residuals

    def _pull(self, weights: Array, residuals: Array, out: Array) -> None:
        """Write J^T `residuals`. Rows that are at hand cost less than a pass there and back."""
        if self._is_held:
            out[...] = residuals @ self._piece[0]
            return
        out[...] = 0
        for part, span in zip(self.parts, self.spans, strict=True):
            part.add_pull(weights, residuals[:, span], out)

    def _residuals(self, weights: Array) -> Array:
        parameters, _ = self._parameters(weights)
        found = [part.residuals(weights, parameters) for part in self.parts]
        return self._backend.xp.concatenate(found, axis=1)

    def _parameters(self, weights: Array) -> tuple[Array, np.ndarray]:
        if not self._architecture.n_extra:
            return None, np.empty(0)
        extras = self._backend.download(weights[0, self._architecture.n_link_weights :])
        values, slopes = self._units.parameters(extras)
        return self._backend.xp.asarray(values[:, None].copy()), slopes

    def _rows(self, weights: Array) -> Iterator[Array]:
        """The Jacobian in pieces, each of which lasts until the next."""
        length = self._piece.shape[1]
        for begin in range(0, self.n_residuals, length):
            end = min(begin + length, self.n_residuals)
            for part, span in zip(self.parts, self.spans, strict=True):
                if (first := max(begin, span.start)) < (last := min(end, span.stop)):
                    out = self._piece[:, first - begin : last - begin]
                    part.write_rows(weights, first - span.start, out)
            self._is_held = length == self.n_residuals
            yield self._piece[:, : end - begin]

    @cached_property
    def _piece(self) -> Array:
        size = self._architecture.n_weights
        length = min(max(JACOBIAN_ENTRIES // size, 1), self.n_residuals)
        return self._backend.xp.empty((1, length, size))
