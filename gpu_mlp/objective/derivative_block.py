"""The residual block of the outputs' derivatives by the inputs."""

from collections.abc import Iterator

import numpy as np

from gpu_mlp.backends.jets import BendTerm, Channels, JetSetup
from gpu_mlp.backends.protocol import Array
from gpu_mlp.objective.residual_block import BlockSetup, JacobianBlock

BY_ORDER = {1: Channels(1), 2: Channels(2, ((BendTerm(0, 1),),))}


class DerivativeBlock(JacobianBlock):
    """At each point, one derivative of every output: along its one direction, or its two.

    The residuals, (K, M, N), are how far those lie outside the `bounds`, (2, M).
    """

    replayable = True

    def __init__(
        self, setup: BlockSetup, factors: np.ndarray, points: Array, directions: Array,
        bounds: np.ndarray,
    ) -> None:  # fmt: skip
        super().__init__(setup, factors)
        self._xp, xp, architecture = setup.backend.xp, setup.backend.xp, setup.architecture
        channels, n_networks = BY_ORDER[directions.shape[1]], setup.n_networks
        points, directions = (
            xp.ascontiguousarray(xp.asarray(each)) for each in (points, directions)
        )
        self._jets = setup.backend.jets(
            JetSetup(architecture, channels, points, directions, n_networks, setup.tape_bytes)
        )
        self._outputs = xp.empty((architecture.n_outputs, len(channels), n_networks, len(points)))
        self._seed = xp.zeros(self._outputs.shape)
        shape = n_networks, architecture.n_outputs, len(points)
        self._errors, self._spare, self._gains = (xp.empty(shape) for _ in range(3))
        self._active = xp.empty(shape, bool)
        self._low, self._high = xp.asarray(bounds[..., None].copy())
        self._always_active = self._low == self._high
        self._vectors = xp.empty((n_networks, architecture.n_weights))
        self._rows: dict[int, Array] = {}

    def residuals(self, weights: Array) -> Array:
        errors = self._derivatives(weights)
        errors -= errors.clip(self._low, self._high, out=self._spare)
        return errors.reshape(len(weights), -1)

    def jacobian_rows(self, weights: Array) -> Iterator[Array]:
        gains = self._find_gains(weights)
        n_networks, n_outputs, n_points = gains.shape
        for output in range(n_outputs):
            self._spare[...] = 0
            self._spare[:, output] = gains[:, output]
            self._sow(self._spare)
            for points in self.pieces(n_points):
                if (count := points.stop - points.start) not in self._rows:
                    self._rows[count] = self._xp.empty((n_networks, count, weights.shape[1]))
                self._jets.jacobian(weights, self._seed, points.start, self._rows[count])
                yield self._rows[count]

    def pull(self, weights: Array, residuals: Array) -> Array:
        """Its `residuals` are zero where they are not active."""
        self._sow(residuals.reshape(self._errors.shape))
        self._jets.pull(weights, self._seed, self._vectors)
        self._vectors *= self.factors[:, None]
        return self._vectors

    def _derivatives(self, weights: Array) -> Array:
        self._jets.forward(weights, self._outputs)
        self._errors[...] = self._outputs[:, -1].transpose(1, 0, 2)
        return self._errors

    def _find_gains(self, weights: Array) -> Array:
        """Each residual's derivative by its own `_derivatives`."""
        self._xp.not_equal(self.residuals(weights).reshape(self._errors.shape), 0, out=self._active)
        self._active |= self._always_active
        self._gains[...] = self._active
        return self._gains

    def _sow(self, factors: Array) -> None:
        """Make the seed that of the `_derivatives`, times these, summed over the outputs."""
        self._seed[:, -1] = factors.transpose(1, 0, 2)


class SoftmaxSlopeBlock(DerivativeBlock):
    """The slopes s = y (v' - the sum of y v') of y = softmax(v). Its network gives v."""

    replayable = False

    def _derivatives(self, weights: Array) -> Array:
        slopes, v = super()._derivatives(weights), self._outputs[:, 0].transpose(1, 0, 2)
        shares = self._xp.exp(v - v.max(axis=1)[:, None])
        self._shares = shares / shares.sum(axis=1)[:, None]
        self._slopes = self._shares * self._centred(slopes)
        slopes[...] = self._slopes
        return slopes

    def _sow(self, factors: Array) -> None:
        centred = self._centred(factors)
        super()._sow(self._shares * centred)
        total = (factors * self._slopes).sum(axis=1)[:, None]
        self._seed[:, 0] = (self._slopes * centred - self._shares * total).transpose(1, 0, 2)

    def _centred(self, values: Array) -> Array:
        return values - (self._shares * values).sum(axis=1)[:, None]
