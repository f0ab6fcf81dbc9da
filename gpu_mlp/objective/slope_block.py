"""The residual block of measured slopes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.data import Data
from gpu_mlp.formulas.arithmetic import add_product
from gpu_mlp.objective.condition_block import NUDGE
from gpu_mlp.objective.derivative_block import DerivativeBlock
from gpu_mlp.objective.penalties import Penalty
from gpu_mlp.objective.residual_block import BlockSetup


@dataclass(frozen=True, eq=False)
class MeasuredSlopes(Penalty):
    """The squared errors of the rows' slopes, summed as those of their targets are.

    It has a point for each row and input by which some output's slope was measured.
    """

    points: np.ndarray  # (P, n_inputs)
    directions: np.ndarray  # (P, 1, n_inputs)
    targets: np.ndarray  # (M, P)
    weights: np.ndarray  # (K, M, P): those of the row and the output, or 0 if it is not measured.

    @classmethod
    def of(cls, data: Data, weight: float, by_output: np.ndarray | None, n_networks: int) -> Self:
        """`weight` is that of a slope beside a target."""
        host = data.on_host()
        slopes, axes = np.asarray(host.slopes), np.asarray(data.slope_axes)
        rows, columns = np.nonzero(~np.isnan(slopes).all(axis=1))
        targets = slopes[rows, :, columns].T
        by_row = np.broadcast_to(host.weights, (n_networks, len(host)))[:, None, rows]
        weights = by_row * ~np.isnan(targets) * (1 if by_output is None else by_output[:, None])
        points, strength = host.inputs[rows].astype(np.float64), np.full(n_networks, weight)
        return cls(points, axes[columns, None], np.nan_to_num(targets), weights, strength=strength)

    def group(self, networks: slice) -> Self:
        return replace(super().group(networks), weights=self.weights[networks])

    def block(self, setup: BlockSetup) -> "SlopeBlock":
        return SlopeBlock(setup, self)


class SlopeBlock(DerivativeBlock):
    """Evidence changes its `factors` in place, and calls `weigh_outputs`."""

    def __init__(self, setup: BlockSetup, slopes: MeasuredSlopes) -> None:
        bounds, xp = np.zeros((2, setup.architecture.n_outputs)), setup.backend.xp
        super().__init__(setup, slopes.strength.copy(), slopes.points, slopes.directions, bounds)
        self.counts = np.count_nonzero(slopes.weights, axis=(1, 2)).astype(np.float64)
        self._targets, self._given = xp.asarray(slopes.targets), xp.asarray(slopes.weights)
        self._bends, self._nudged = xp.empty(self._errors.shape), xp.empty(self._vectors.shape)
        self._nudges = xp.asarray(np.outer([NUDGE, -NUDGE], np.ones(setup.n_networks)))
        xp.sqrt(self._given, out=self._gains)

    def weigh_outputs(self, precisions: Array) -> None:
        """Multiply the given weights by these, (K, M)."""
        self._xp.multiply(self._given, precisions[..., None], out=self._gains)
        self._xp.sqrt(self._gains, out=self._gains)

    def residuals(self, weights: Array) -> Array:
        errors = self._derivatives(weights)
        errors -= self._targets
        errors *= self._gains
        return errors.reshape(len(weights), -1)

    def pull(self, weights: Array, residuals: Array) -> Array:
        self._xp.multiply(residuals.reshape(self._gains.shape), self._gains, out=self._spare)
        return super().pull(weights, self._spare)

    def second_derivatives(self, weights: Array, direction: Array) -> Array:
        bends = self._xp.multiply(self._derivatives(weights), -2, out=self._bends)
        for nudge in self._nudges:
            operands = weights, nudge, direction
            self.setup.backend.map(add_product, *operands, out=self._nudged, where=None)
            bends += self._derivatives(self._nudged)
        bends *= self._gains
        bends /= NUDGE**2
        return bends.reshape(len(weights), -1)

    def _find_gains(self, weights: Array) -> Array:
        return self._gains
