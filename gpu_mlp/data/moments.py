"""Columns' means and deviations, and scaling by them, wherever the rows are."""

from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.dispatch import CPU, host_tables
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import bands, extremes, move, namespace, sum_rows
from gpu_mlp.data.streaming.standardising import is_stored_as_floats, standardised
from gpu_mlp.data.streaming.table import Table, rowwise


class Moments(NamedTuple):
    """For each column, in float64 on the host."""

    mean: np.ndarray
    scale: np.ndarray  # The standard deviation; for a constant column, its size or 1.


def column_moments(table: Array, weights: Array) -> Moments:
    """`weights` are by row, or by entry."""
    xp = namespace(table)
    shares = weights / weights.sum(axis=0)
    # Moments are taken of the columns mapped to [0, 1], where squares cannot overflow.
    low, high = extremes(table)
    varies = high - low > 4 * np.finfo(np.float64).eps * xp.maximum(abs(low), abs(high))
    span = xp.where(varies, xp.maximum(high - low, 1e-300), 1.0)  # Its inverse is finite.
    mean = low + span * _mean_powers(table, shares, low, span)[0]
    rounding, square = _mean_powers(table, shares, mean, span)
    deviation = span * xp.sqrt(xp.maximum(square - rounding * rounding, 0))
    scale = xp.where(varies, deviation, xp.maximum(abs(low), 1.0))
    return Moments(move(mean, CPU), move(scale, CPU))


def rescaled(table: Array, offset: np.ndarray, scale: np.ndarray, dtype: np.dtype) -> Array:
    """(table - offset) / scale in float64, then cast."""
    if isinstance(table, Table):
        if is_stored_as_floats(table):
            return standardised(table, offset, scale, dtype)
        return rowwise(rescaled, table, offset, scale, dtype)
    if host_tables.is_large_table(table):
        return host_tables.rescale(table, offset, scale, dtype)
    xp = namespace(table)
    offset, scale, scaled = xp.asarray(offset), xp.asarray(scale), xp.empty(table.shape, dtype)
    for band in bands(table):
        scaled[band] = (table[band] - offset) / scale
    return scaled


def _mean_powers(table: Array, shares: Array, origin: Array, span: Array) -> Array:
    """Each column's weighted means of x and of x^2, where x = (table - origin) / span."""
    if host_tables.is_large_table(table) and shares.ndim == 1:
        return host_tables.moments(table, shares, origin, span)

    def sums(part: Array, share: Array) -> Array:
        x = (part - origin) / span
        weighted = x * (share[:, None] if share.ndim == 1 else share)
        return namespace(x).stack([weighted.sum(axis=0), (weighted * x).sum(axis=0)])

    return sum_rows(sums, table, shares)
