"""How far each category moves the targets: what stands for a column with too many to indicate.

They are the random effects of a linear mixed model, found by backfitting. The other features are
its fixed part, so that a category with three rows is not judged by where their other inputs lay.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gpu_mlp.data.data import Data
from gpu_mlp.data.moments import column_moments
from gpu_mlp.model.encoding import Categories, Encoding
from gpu_mlp.selection.splitting import row_hashes

N_FOLDS, N_ROUNDS = 10, 4
MOST_EFFECTS = 3  # For each column. More targets are projected onto their principal axes.
TAIL = 0.03  # The share of the rows at each end that lies outside the bulk.
SKEWED_RATIO = 30  # Positive targets with so wide a range are taken by their logarithms.
RIDGE_PER_TERM = 0.1


class Effects(NamedTuple):
    of_all: np.ndarray  # (n_slots, n_effects)
    without_folds: np.ndarray  # (n_folds, n_slots, n_effects)


def folds_of(rows: Data, encoding: Encoding) -> np.ndarray:
    """By their values alone, so that the same rows get the same features in a later fit."""
    values = np.nan_to_num(rows.inputs.astype(np.float64), nan=np.inf)
    for each in encoding.categories:  # A category that only rows of no weight had does not count.
        values[:, each.column] = np.cumsum(each.counts > 0)[each.slots(rows.inputs[:, each.column])]
    return (row_hashes(Data(values, rows.targets), 0) % np.uint64(N_FOLDS)).astype(np.int64)


def n_effects(rows: Data) -> int:
    return min(rows.targets.shape[1], MOST_EFFECTS)


def category_effects(
    rows: Data, folds: np.ndarray, columns: Sequence[Categories], others: np.ndarray
) -> list[Effects]:
    """For each of the `columns`, beside the rows' `others`, which are the rest of their features.

    The rows are raw, on the host, and weighted by their counts.
    """
    slots = [each.slots(rows.inputs[:, each.column]) for each in columns]
    sizes = [len(each.counts) for each in columns]
    weights, targets = rows.weights, scaled_targets(rows)
    terms = _terms(others, weights)
    weighted = terms.T * weights
    factor = cho_factor(weighted @ terms + RIDGE_PER_TERM * len(weighted) * np.eye(len(weighted)))
    effects = [np.zeros((size, targets.shape[1])) for size in sizes]
    for _ in range(N_ROUNDS):
        shifts = sum(each[slot] for each, slot in zip(effects, slots, strict=True))
        residuals = targets - terms @ cho_solve(factor, weighted @ (targets - shifts))
        effects = _backfitted(residuals, weights, slots, sizes)
    without = [_backfitted(residuals, weights * (folds != k), slots, sizes) for k in range(N_FOLDS)]
    return list(map(Effects, effects, map(np.array, zip(*without, strict=True))))


def scaled_targets(rows: Data) -> np.ndarray:
    """Standardised, with a gap at the mean, and no more than `MOST_EFFECTS` of them."""
    targets = rows.targets.astype(np.float64)
    low, high = targets.min(axis=0), targets.max(axis=0)
    medians = _quantile(targets, rows.weights, 0.5)
    is_skewed = (low > 0) & (high > SKEWED_RATIO * low) & (medians < high / 4)
    targets[:, is_skewed] = np.log(targets[:, is_skewed])
    targets = _standardised(targets, rows.weights)
    if rows.target_weights is not None:
        targets = targets * rows.target_weights
    if targets.shape[1] <= MOST_EFFECTS:
        return targets
    axes = np.linalg.eigh((targets.T * rows.weights) @ targets)[1]
    return targets @ axes[:, -MOST_EFFECTS:]


def _terms(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A constant, each feature, and two bends in each that has more than two values."""
    z = _standardised(features.astype(np.float64), weights) if features.size else features
    is_graded = ((z > z.min(axis=0)) & (z < z.max(axis=0))).any(axis=0)
    bends = [abs(z[:, is_graded] - knot) for knot in (-0.6, 0.6)]
    return np.column_stack([np.ones(len(z)), z, *bends])


def _standardised(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Values are first held within its own width of the bulk, so that no wild one can decide."""
    low, high = _quantile(table, weights, TAIL), _quantile(table, weights, 1 - TAIL)
    reach = np.where(high > low, high - low, np.inf)
    table = table.clip(low - reach, high + reach)
    mean, scale = column_moments(table, weights)
    return (table - mean) / scale


def _quantile(table: np.ndarray, weights: np.ndarray, share: float) -> np.ndarray:
    return np.quantile(table, share, axis=0, weights=weights, method="inverted_cdf")


def _backfitted(
    values: np.ndarray, weights: np.ndarray, slots: Sequence[np.ndarray], sizes: Sequence[int]
) -> list[np.ndarray]:
    effects, left = [np.zeros((size, values.shape[1])) for size in sizes], values.copy()
    for _ in range(N_ROUNDS if len(slots) > 1 else 1):
        for effect, slot in zip(effects, slots, strict=True):
            left += effect[slot]
            for k, column in enumerate(left.T):
                effect[:, k] = _shrunk_means(column, weights, slot, len(effect))
            left -= effect[slot]
    return effects


def _shrunk_means(
    values: np.ndarray, weights: np.ndarray, slots: np.ndarray, n_slots: int
) -> np.ndarray:
    """Each slot's mean less that of all, shrunk by a one-way analysis of variance."""
    counts = np.bincount(slots, weights, n_slots)
    total, n_present = counts.sum(), np.count_nonzero(counts)
    if n_present < 2 or total <= n_present:  # Nothing tells an effect from noise.
        return np.zeros(n_slots)
    values = values - weights @ values / total
    means = np.bincount(slots, weights * values, n_slots) / np.where(counts > 0, counts, 1)
    within = weights @ (values - means[slots]) ** 2 / (total - n_present)
    excess = counts @ means**2 - (n_present - 1) * within
    between = max(excess, 0) / (total - counts @ counts / total)
    return means * counts * between / (counts * between + within + 1e-300)
