"""Jets: values that carry their first and second derivatives by the inputs through a network.

A jet has C channels: the value; a slope along each of D directions; and some bends, each a weighted
sum of second derivatives along pairs of those directions. A Laplacian is thus one bend. A link maps
every channel alike, with its biases added to the value alone. A unit y = f(v) maps them by

    y_0 = f(v_0),    y_d = f' v_d,    y_b = f' v_b + f'' q_b,    q_b = sum of a v_i v_j

over the bend's terms (i, j, a). Going back, sensitivities g by y become z by v:

    z_0 = f' g_0 + f'' (sum of g_c v_c over c > 0) + f''' (sum of g_b q_b)
    z_d = f' g_d + f'' (sum of g_b dq_b/dv_d),    z_b = f' g_b

A weight's derivative is its unit's z times its source's y, summed over the channels.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.array import Array
from gpu_mlp.formulas.activations import no_third
from gpu_mlp.formulas.parsing import Formula

# A bend's term as the kernels read it: the channels that it adds to and multiplies, and a factor.
TERM = np.dtype([("bend", "i4"), ("first", "i4"), ("second", "i4"), ("factor", "f8")], align=True)


class BendTerm(NamedTuple):
    """`factor` times the second derivative along the directions of these numbers."""

    first: int
    second: int
    factor: float = 1.0


Bend = tuple[BendTerm, ...]


@dataclass(frozen=True)
class Channels:
    """What a jet carries beside its value."""

    n_slopes: int
    bends: tuple[Bend, ...] = ()

    @classmethod
    def of_hessian(cls, n_slopes: int) -> Self:
        """A bend for each entry of the lower triangle, row by row."""
        pairs = ((i, j) for i in range(n_slopes) for j in range(i + 1))
        return cls(n_slopes, tuple((BendTerm(*pair),) for pair in pairs))

    @property
    def first_bend(self) -> int:
        return 1 + self.n_slopes

    def __len__(self) -> int:
        return self.first_bend + len(self.bends)

    def terms(self) -> np.ndarray:
        rows = [
            (channel, 1 + term.first, 1 + term.second, term.factor)
            for channel, bend in enumerate(self.bends, self.first_bend)
            for term in bend
        ]
        return np.array(rows, TERM)


@dataclass(frozen=True)
class JetSetup:
    """K networks at N points. Jets are float64, whatever the architecture's dtype."""

    architecture: Architecture  # Its output activation is not softmax.
    channels: Channels
    points: Array  # (N, n_inputs)
    directions: Array  # (N, D, n_inputs); or (1, D, n_inputs), for all the points.
    n_networks: int
    tape_bytes: int

    def third_formulas(self) -> tuple[Formula, ...]:
        """Each layer's f''', which only the way back through a bend reads."""
        activations = self.architecture.layer_activations
        return tuple((self.channels.bends and each.third) or no_third for each in activations)


class Jets(Protocol):
    """Runs passes over one set of points, and owns their working memory.

    A *seed*, (M, C, K, N), holds a residual's derivatives by the outputs' jet at each point. Going
    back through bends needs every activation's `third`. Weights past the links' are left alone.
    """

    def forward(self, weights: Array, out: Array) -> None:
        """Write the outputs' jets, (M, C, K, N)."""

    def jacobian(self, weights: Array, seed: Array, first: int, out: Array) -> None:
        """Write the residuals' rows, (K, n, W), for the n points from number `first` on."""

    def pull(self, weights: Array, seed: Array, out: Array) -> None:
        """Write to vectors the sum of those rows over all the points."""
