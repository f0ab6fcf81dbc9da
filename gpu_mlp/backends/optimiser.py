"""What a fused epoch works on: the weights, and the rules that change them after every batch.

Arrays are on the device, in the network's dtype unless marked, with a leading axis of networks.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpu_mlp.backends.array import Array
from gpu_mlp.formulas.parsing import Formula

# One weight under recursive least squares: its index; the tape's features whose product is its
# entry in J; its block's first member and size; and where its row of the block's P starts.
MEMBER = np.dtype(
    [(name, np.int32) for name in ("weight", "unit", "input", "first", "size", "row")]
)


@dataclass(frozen=True)
class Rule:
    """A per-weight rule (see `gpu_mlp.formulas.rules`), with the values that it updates."""

    formula: Formula
    numbers: Array  # (MOST_NUMBERS,): what the formula reads from `self`.
    values: Array  # (K, n)
    memory: Array  # (K, n_memories, n)


@dataclass(frozen=True)
class LeastSquares:
    """Recursive least squares over blocks of one network's weights, all in float64."""

    members: Array  # (n_members, 6) int32: `MEMBER`s, block by block.
    covariances: Array  # Each block's P, flat.
    numbers: Array  # The starting variance, the forgetting factor, and the added noise.


@dataclass(frozen=True)
class Optimiser:
    """After each batch: least squares, then the gains, then the rule; each only if it is there.

    With gains, `rule.values` are the weights before their unit's gain, and `weights` the products.
    Otherwise they are the same array.
    """

    weights: Array  # (K, W): what the passes use.
    batch_size: int
    mean_weights: Array  # Float64 (K,). A batch's gradient is its sum over this times its rows.
    counts: Array  # Float64 (K,): updates before this call. The caller advances it.
    loss_rose: Array  # Float64 (K,): passed to the rule.
    rule: Rule | None = None
    decay: Array | None = None  # (K, W): the gradient gains decay * w.
    push: Array | None = None  # (K, W): the gradient gains this.
    masks: Array | None = None  # (K, W): the rule leaves weights alone where this is 0.
    gains: Rule | None = None  # One per hidden unit. A unit with a masked weight keeps its gain.
    least_squares: LeastSquares | None = None

    def memories(self) -> dict[str, Array]:
        """The arrays that updates change, other than `weights`."""
        arrays = {}
        if self.rule is not None:
            arrays["rule_memory"] = self.rule.memory
        if self.rule is not None and self.gains is not None:
            arrays |= {
                "raw": self.rule.values,
                "gains": self.gains.values,
                "gain_memory": self.gains.memory,
            }
        if self.least_squares is not None:
            arrays["covariances"] = self.least_squares.covariances[None]
        return arrays


class Trainer(Protocol):
    """Applies an `Optimiser` to one set of rows."""

    def run_epoch(self, order: Array, factors: Array | None, loss: Array, where: Array) -> None:
        """Update after each batch of the int32 rows `order`, whose weights `factors` multiply.

        Write twice the weighted sum of the rows' losses, each as it was when its batch came.
        """

    def update(self, gradient: Array, where: Array) -> None:
        """Update once by (K, W), the sum of all rows' gradients. It is overwritten."""
