"""Offsets and scales, kept in float64 and applied before any cast."""

from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU, host_tables
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import bands, extremes, move, namespace, sum_rows
from gpu_mlp.data.streaming.standardising import is_stored_as_floats, standardised
from gpu_mlp.data.streaming.table import Table, rowwise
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
        xp = namespace(table)
        shares = weights / weights.sum(axis=0)
        # Moments are taken of the columns mapped to [0, 1], where squares cannot overflow.
        low, high = extremes(table)
        varies = high - low > 4 * np.finfo(np.float64).eps * xp.maximum(abs(low), abs(high))
        span = xp.where(varies, xp.maximum(high - low, 1e-300), 1.0)  # Its inverse is finite.
        mean = low + span * _moments(table, shares, low, span)[0]
        rounding, square = _moments(table, shares, mean, span)
        deviation = span * xp.sqrt(xp.maximum(square - rounding * rounding, 0))
        scale = xp.where(varies, deviation, xp.maximum(abs(low), 1.0))
        return cls(move(mean, CPU), move(scale, CPU))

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
        if isinstance(table, Table):
            if self.rotation is None and not self.log and is_stored_as_floats(table):
                return standardised(table, self.offset, self.scale, dtype)
            return rowwise(self.apply, table, dtype)
        if self.rotation is None and not self.log and host_tables.is_large_table(table):
            return host_tables.rescale(table, self.offset, self.scale, dtype)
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


def _moments(table: Array, shares: Array, origin: Array, span: Array) -> Array:
    """Each column's weighted means of x and of x^2, where x = (table - origin) / span."""
    if host_tables.is_large_table(table) and shares.ndim == 1:
        return host_tables.moments(table, shares, origin, span)

    def sums(part: Array, share: Array) -> Array:
        x = (part - origin) / span
        weighted = x * (share[:, None] if share.ndim == 1 else share)
        return namespace(x).stack([weighted.sum(axis=0), (weighted * x).sum(axis=0)])

    return sum_rows(sums, table, shares)
