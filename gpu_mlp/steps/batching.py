"""The order in which an epoch visits the rows. It is worked out on the device, the same on each."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.objective.objective import Objective

SHUFFLES = (True, False, "unlike", "emphasis", "unbiased_emphasis")
EMPHASIS = 0.5  # The share of the draws that goes by loss; the rest is uniform.
N_STRATA = 8  # Of a single real target, for the unlike-neighbour order.


@dataclass(frozen=True)
class Batching:
    batch_size: int
    shuffle: bool | str
    seed: int

    @property
    def follows_weights(self) -> bool:
        """Whether each network needs an order of its own."""
        return self.shuffle in ("emphasis", "unbiased_emphasis")


def epoch_order(
    objective: Objective, weights: Array, shuffle: bool | str, rng: np.random.Generator
) -> tuple[Array, Array | None]:
    """The rows to visit, and factors for their weights if any are needed."""
    xp, rows = objective.backend.xp, objective.problem.rows
    n_rows = len(rows.inputs)
    if not shuffle:
        return xp.arange(n_rows, dtype=np.int32), None
    order = permutation(xp, n_rows, rng)
    if not isinstance(shuffle, str):
        return order, None
    if shuffle == "unlike":
        return interleave(xp, order, _strata(xp, rows.targets)), None
    chances = emphasis_chances(xp, objective.row_losses(weights)[0])
    # One draw from each of N equal slices of the distribution: the right odds, with less noise.
    drawn = xp.searchsorted(xp.cumsum(chances)[:-1], (order + rng.uniform()) / n_rows)
    factors = (1 / (n_rows * chances[drawn])).astype(rows.inputs.dtype)
    return drawn.astype(np.int32), factors if shuffle == "unbiased_emphasis" else None


def permutation(xp: ModuleType, n: int, rng: np.random.Generator) -> Array:
    """Scramble the integers below a power of two, reversibly, and keep those below n."""
    n_bits = max((n - 1).bit_length(), 4)
    values, low_bits = xp.arange(2**n_bits, dtype=np.uint32), np.uint32(2**n_bits - 1)
    for multiplier, offset in rng.integers(2**32, size=(3, 2), dtype=np.uint32):
        values *= multiplier | np.uint32(1)
        values += offset
        values &= low_bits
        values ^= values >> np.uint32(n_bits // 2)
    kept = values < n
    if xp is np:
        return values[np.flatnonzero(kept)].view(np.int32)
    # CuPy's flatnonzero would wait for the device to count them. The others all land in slot 0.
    slots = xp.empty(n + 1, np.int32)
    slots[xp.cumsum(kept, dtype=np.int32) * kept] = values.view(np.int32)
    return slots[1:]


def emphasis_chances(xp: ModuleType, losses: Array) -> Array:
    total = float(losses.sum())
    shares = losses / total if 0 < total < np.inf else xp.ones(len(losses)) / len(losses)
    return (1 - EMPHASIS) / len(losses) + EMPHASIS * shares


def interleave(xp: ModuleType, order: Array, strata: Array) -> Array:
    """Spread each stratum evenly through the epoch, so that neighbours differ."""
    order = order[xp.argsort(strata[order], kind="stable")]
    sizes, own = xp.bincount(strata), strata[order]
    ranks = xp.arange(len(order)) - (xp.cumsum(sizes) - sizes)[own]
    return order[xp.argsort((ranks + 0.5) / sizes[own], kind="stable")]


def _strata(xp: ModuleType, targets: Array) -> Array:
    """The largest of several targets, which for classes is the class; or a band of a single one."""
    if targets.shape[1] > 1:
        return targets.argmax(axis=1)
    low, high = float(targets.min()), float(targets.max())
    return ((targets[:, 0] - low) * ((N_STRATA - 0.5) / (high - low or 1))).astype(np.int64)
