"""Offsets and scales, kept in float64 and applied before any cast."""

from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU, host_tables
from gpu_mlp.backends.protocol import Array
from gpu_mlp.model.arrays import bands, move, namespace, sum_rows
from gpu_mlp.model.blocks.standardising import is_stored_as_floats, standardised
from gpu_mlp.model.blocks.table import Table, rowwise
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
        shares = shares[:, None] if shares.ndim == 1 else shares
        # Moments are taken of the columns mapped to [0, 1], where squares cannot overflow.
        low, high = table.min(axis=0).astype(np.float64), table.max(axis=0).astype(np.float64)
        varies = high - low > 4 * np.finfo(np.float64).eps * xp.maximum(abs(low), abs(high))
        span = xp.where(varies, high - low, 1.0)
        mean = sum_rows(
            lambda part, share: (share * ((part - low) / span)).sum(axis=0), table, shares
        )
        variance = sum_rows(
            lambda part, share: (share * ((part - low) / span - mean) ** 2).sum(axis=0),
            table,
            shares,
        )
        scale = xp.where(varies, span * xp.sqrt(variance), xp.maximum(abs(low), 1.0))
        return cls(move(low + span * mean, CPU), move(scale, CPU))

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
            out = np.empty(table.shape, dtype)
            return host_tables.rescale(table, self.offset, self.scale, out, inverse=False)
        xp = namespace(table)
        offset, scale = xp.asarray(self.offset), xp.asarray(self.scale)
        scaled = xp.empty((len(table), self.n_scaled), dtype)
        for band in bands(table):
            standard = ((xp.log(table[band]) if self.log else table[band]) - offset) / scale
            scaled[band] = (
                standard if self.rotation is None else standard @ xp.asarray(self.rotation)
            )
        return scaled

    def chain(self, slopes: Array, factors: Array) -> Array:
        """`factors` times derivatives by the scaled columns, as those by the raw ones.

        It may overwrite `slopes`.
        """
        xp = namespace(slopes)
        slopes = slopes if self.rotation is None else slopes @ xp.asarray(self.rotation.T.copy())
        factors = factors / xp.asarray(self.scale)
        if host_tables.is_large_table(slopes) and factors.ndim < 3:
            row = np.broadcast_to(factors, slopes.shape[1:]).ravel()
            out = slopes if slopes.dtype == np.float64 else np.empty(slopes.shape)
            return host_tables.rescale(slopes, 0 * row, row, out, inverse=True)
        return slopes * factors

    def invert(self, scaled: Array) -> Array:
        xp = namespace(scaled)
        if host_tables.is_large_table(scaled):
            out = np.empty(scaled.shape)
            raw = host_tables.rescale(scaled, self.offset, self.scale, out, inverse=True)
        else:
            raw = scaled * xp.asarray(self.scale) + xp.asarray(self.offset)
        return xp.exp(raw) if self.log else raw
