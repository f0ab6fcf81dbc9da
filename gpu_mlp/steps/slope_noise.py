"""Evidence for the weight of measured slopes, which is the values' noise variance over theirs.

A fit absorbs the share h = x / (1 + x) of a residual's variance, where x is in proportion to the
residual's weight. The shares sum to gamma, which fixes x, and each kind's variance is then its mean
square over 1 - h. The nearer gamma is to the number of targets, the less the residuals can tell,
and the nearer the weight stays to 1.
"""

from dataclasses import dataclass
from math import sqrt

from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.records import Records
from gpu_mlp.formulas.arithmetic import clip
from gpu_mlp.objective.slope_block import SlopeBlock

LEAST_WEIGHT, MOST_WEIGHT, MOST_CHANGE = 1e-4, 1e4, 3.0
LEAST_SPARE = 1e-6  # Of the targets.
TINY = 1e-100


@dataclass
class Kinds:
    """One network's scalars."""

    weight: float
    n_slopes: float
    n_targets: float = 0.0  # These four are `Evidence`'s, and count the slopes in.
    trace: float = 0.0
    due: float = 0.0
    loss_sum: float = 0.0  # It comes in without the slopes.
    slope_sum: float = 0.0


def revise_weight(kinds: Kinds) -> None:
    """A failed factorisation gives NaN; the last weight then stands."""
    if kinds.due:
        old, n, n_slopes = kinds.weight, kinds.n_targets, kinds.n_slopes
        gamma = clip(kinds.trace, 0, (1 - LEAST_SPARE) * n)
        a, b = old * (n - gamma), n - n_slopes + n_slopes * old - gamma * (1 + old)
        x = (sqrt(b * b + 4 * a * gamma) - b) / (2 * a)
        of_values = kinds.loss_sum * (1 + x) / (n - n_slopes + TINY)
        of_slopes = kinds.slope_sum * (1 + x * old) / (old * n_slopes + TINY)
        weight = ((of_values + TINY) / (of_slopes + TINY)) ** (1 - gamma / n)
        weight = clip(clip(weight, old / MOST_CHANGE, old * MOST_CHANGE), LEAST_WEIGHT, MOST_WEIGHT)
        if weight > 0 and n_slopes > 0:
            kinds.weight = weight
        kinds.loss_sum += kinds.slope_sum * kinds.weight / old


class SlopeNoise:
    """It counts the slopes in with the targets. After its first call, `revise` never allocates."""

    def __init__(self, block: SlopeBlock, estimates: Records) -> None:
        self._block, self._backend = block, block.setup.backend
        weights = self._backend.download(block.factors)
        self._kinds = Records(self._backend, list(map(Kinds, weights, block.counts)))
        estimates["n_targets"][...] += self._kinds["n_slopes"]
        self.memory = {"slope_weight": self._kinds["weight"]}

    def revise(self, weights: Array, estimates: Records) -> None:
        """Where an estimate is due, and has the values' `loss_sum`, add the slopes' to that."""
        kinds = self._kinds
        for name in ("n_targets", "trace", "due", "loss_sum"):
            kinds[name][...] = estimates[name]
        kinds["slope_sum"][...] = self._block.loss(weights)
        self._backend.apply(revise_weight, kinds.table)
        estimates["loss_sum"][...] = kinds["loss_sum"]

    def apply(self, precisions: Array) -> None:
        """Put the weight to work, beside the outputs' `precisions`."""
        self._block.factors[...] = self._kinds["weight"]
        self._block.weigh_outputs(precisions)
