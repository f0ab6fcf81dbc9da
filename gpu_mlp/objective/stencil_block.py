"""The residual block of a `Stencil`, and so of every hint on values."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.protocol import Array, Sweep, Sweeper
from gpu_mlp.objective.residual_block import BlockSetup, JacobianBlock


class Batch(NamedTuple):
    """Working memory for the Jacobian of some of a stencil's sums."""

    points: Array
    sweeper: Sweeper
    by_point: Array  # (K, sums, terms, M, W)
    by_sum: Array  # (K, sums, M, W)


class StencilBlock(JacobianBlock):
    """The arguments are a `Stencil`'s fields. Only the matrix needs the Jacobian's rows."""

    replayable = True

    def __init__(
        self,
        setup: BlockSetup,
        strength: np.ndarray,
        points: np.ndarray,
        coefficients: np.ndarray,
        bounds: np.ndarray,
    ) -> None:
        self._xp, xp, n_networks = setup.backend.xp, setup.backend.xp, setup.n_networks
        architecture = setup.architecture
        (n_sums, n_terms, n_inputs), n_outputs = points.shape, architecture.n_outputs
        factors = setup.total_weights * strength / n_sums
        super().__init__(setup, factors)
        self._coefficients = xp.asarray(coefficients[:, :, None])
        self._low, self._high = xp.asarray(bounds)
        self._always_active = self._low == self._high
        self._points = xp.asarray(np.ascontiguousarray(points).reshape(-1, n_inputs))
        self._sweeper = self.setup.sweeper(self._points)

        self._by_point = xp.empty((n_networks, n_sums, n_terms, n_outputs))
        self._by_row = self._by_point.reshape(n_networks, -1, n_outputs)
        self._sums, self._clipped = (xp.empty((n_networks, n_sums, n_outputs)) for _ in range(2))
        self._active = xp.empty(self._sums.shape, bool)
        self._vectors = xp.empty((n_networks, architecture.n_weights))
        # The sweeper's residuals; and the same row by row, with zeros for padding.
        self._blocks = xp.empty((n_networks, self._sweeper.n_residuals))
        self._padded = xp.zeros((n_networks, self._sweeper.n_residuals // n_outputs, n_outputs))
        self._batches: dict[int, Batch] = {}

    def residuals(self, weights: Array) -> Array:
        self._sweeper.run(Sweep(weights, outputs=self._by_row))
        sums = self._combine_points()
        sums -= sums.clip(self._low, self._high, out=self._clipped)
        return sums.reshape(len(weights), -1)

    def jacobian_rows(self, weights: Array) -> Iterator[Array]:
        (n_networks, n_sums, n_terms, n_outputs), size = self._by_point.shape, weights.shape[1]
        active = self._find_active(weights)
        gains = self._xp.multiply(self._coefficients, active[:, :, None], out=self._by_point)
        for sums in self.pieces(n_sums, n_terms * n_outputs):
            points, sweeper, by_point, by_sum = self._batch(sums.stop - sums.start)
            points[...] = self._points[sums.start * n_terms : sums.stop * n_terms]
            sweeper.run(Sweep(weights, jacobian=by_point.reshape(n_networks, -1, size)))
            by_point *= gains[:, sums, :, :, None]
            yield _add_terms(by_point, by_sum).reshape(n_networks, -1, size)

    def push(self, weights: Array, direction: Array) -> Array:
        active, n_rows = self._find_active(weights), self._by_row.shape[1]
        self._sweeper.run(Sweep(weights, velocity=direction, residuals=self._blocks))
        blocks, padded = self._aligned()
        padded[...] = blocks
        self._by_row[...] = self._padded[:, :n_rows]
        self._padded[:, n_rows:] = 0
        changes = self._combine_points()
        changes *= active
        return changes.reshape(len(weights), -1)

    def pull(self, weights: Array, residuals: Array) -> Array:
        """Its `residuals` are zero where they are not active."""
        by_sum = residuals.reshape(self._sums.shape)[:, :, None]
        self._xp.multiply(self._coefficients, by_sum, out=self._by_point)
        self._padded[:, : self._by_row.shape[1]] = self._by_row
        blocks, padded = self._aligned()
        blocks[...] = padded
        self._sweeper.run(Sweep(weights, pull=self._blocks, gradient=self._vectors))
        self._vectors *= self.factors[:, None]
        return self._vectors

    def _batch(self, n_sums: int) -> Batch:
        if n_sums not in self._batches:
            empty, architecture = self._xp.empty, self.setup.architecture
            n_networks, _, n_terms, n_outputs = self._by_point.shape
            points = empty((n_sums * n_terms, architecture.n_inputs))
            self._batches[n_sums] = Batch(
                points,
                self.setup.sweeper(points),
                empty((n_networks, n_sums, n_terms, n_outputs, architecture.n_weights)),
                empty((n_networks, n_sums, n_outputs, architecture.n_weights)),
            )
        return self._batches[n_sums]

    def _combine_points(self) -> Array:
        self._by_point *= self._coefficients
        return _add_terms(self._by_point, self._sums)

    def _find_active(self, weights: Array) -> Array:
        """Which residuals depend on the weights."""
        self._xp.not_equal(self.residuals(weights).reshape(self._sums.shape), 0, out=self._active)
        self._active |= self._always_active
        return self._active

    def _aligned(self) -> tuple[Array, Array]:
        """Views of `_blocks` and `_padded`, both as (K, blocks, M, rows in a block)."""
        (n_networks, _, n_outputs), block_rows = self._padded.shape, self._sweeper.block_rows
        padded = self._padded.reshape(n_networks, -1, block_rows, n_outputs).transpose(0, 1, 3, 2)
        return self._blocks.reshape(padded.shape), padded


def _add_terms(by_point: Array, out: Array) -> Array:
    """Sum over the third axis, which is short. CuPy's reductions may allocate."""
    out[...] = by_point[:, :, 0]
    for term in range(1, by_point.shape[2]):
        out += by_point[:, :, term]
    return out
