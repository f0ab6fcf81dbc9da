"""Offsets and scales, kept in float64 and applied before any cast."""

from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import bands, move, namespace, sum_rows
from gpu_mlp.data.moments import column_moments, rescaled
from gpu_mlp.data.streaming.table import rowwise
from gpu_mlp.storage import Storable


@dataclass(frozen=True)
class Scaling(Storable):
    """scaled = (raw - offset) / scale, column by column, then times `rotation` if there is one.

    With `log`, the logarithm of raw takes its place. It works on the device that holds the data.
    """

    offset: np.ndarray
    scale: np.ndarray
    rotation: np.ndarray | None = None
    log: bool = False

    @property
    def n_scaled(self) -> int:
        return len(self.offset) if self.rotation is None else self.rotation.shape[1]

    @classmethod
    def fitted(cls, kind: bool | str, table: Array, weights: Array) -> "Scaling":
        """`weights` are by row, or to standardise they may be by entry."""
        if not kind:
            return cls.identity(table.shape[1])
        return (
            cls.whitening(table, weights) if kind == "whiten" else cls.standardising(table, weights)
        )

    @classmethod
    def identity(cls, n_columns: int) -> "Scaling":
        return cls(np.zeros(n_columns), np.ones(n_columns))

    @classmethod
    def standardising(cls, table: Array, weights: Array) -> "Scaling":
        """To weighted mean 0 and variance 1. A constant column is only centred."""
        return cls(*column_moments(table, weights))

    @classmethod
    def whitening(cls, table: Array, weights: Array) -> "Scaling":
        """To mean 0 and the identity as covariance, dropping directions that do not vary."""
        standard, shares = cls.standardising(table, weights), (weights / weights.sum())[:, None]

        def covariance(part: Array, share: Array) -> Array:
            scaled = standard.apply(part, np.dtype(float))
            return scaled.T @ (share * scaled)

        values, vectors = np.linalg.eigh(move(sum_rows(covariance, table, shares), CPU))
        varies = values > 1e-10 * max(values[-1], 1)
        return (
            replace(standard, rotation=vectors[:, varies] / np.sqrt(values[varies]))
            if varies.any()
            else standard
        )

    def apply(self, table: Array, dtype: np.dtype) -> Array:
        if self.rotation is None and not self.log:
            return rescaled(table, self.offset, self.scale, dtype)
        return rowwise(self._apply_in_memory, table, dtype)

    def _apply_in_memory(self, table: Array, dtype: np.dtype) -> Array:
        xp = namespace(table)
        offset, scale = xp.asarray(self.offset), xp.asarray(self.scale)
        scaled = xp.empty((len(table), self.n_scaled), dtype)
        for band in bands(table):
            standard = ((xp.log(table[band]) if self.log else table[band]) - offset) / scale
            scaled[band] = (
                standard if self.rotation is None else standard @ xp.asarray(self.rotation)
            )
        return scaled

    def chain(self, slopes: Array) -> Array:
        """Derivatives by the scaled columns, as those by the raw ones."""
        xp = namespace(slopes)
        slopes = slopes if self.rotation is None else slopes @ xp.asarray(self.rotation.T.copy())
        return slopes / xp.asarray(self.scale)

    def unscale(self, scaled: Array) -> Array:
        """The raw values; or with `log`, their logarithms."""
        xp = namespace(scaled)
        return scaled * xp.asarray(self.scale) + xp.asarray(self.offset)

    def invert(self, scaled: Array) -> Array:
        unscaled = self.unscale(scaled)
        return namespace(scaled).exp(unscaled) if self.log else unscaled
