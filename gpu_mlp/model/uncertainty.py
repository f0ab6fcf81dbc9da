"""The variance of a regression's predictions, in the networks' units."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import BAND_ENTRIES, namespace
from gpu_mlp.model.committee import committee_variance, in_float64
from gpu_mlp.network.network import Network
from gpu_mlp.storage import Storable, require, require_array

MOST_WEIGHTS = 3000  # That have a curvature matrix, which is then 72 MB.


class Uncertainty(Storable, ABC):
    """What a model needs of any kind of error bars."""

    noise: np.ndarray  # (M,): the typical variance of a reading.

    @abstractmethod
    def variances(
        self, networks: Sequence[Network], inputs: Array, *, include_noise: bool
    ) -> Array:
        """For each scaled row and output: that of a new reading, or else of the curve."""

    @abstractmethod
    def without_curvature(self) -> "Uncertainty":
        """The same, less what makes a file large."""

    @abstractmethod
    def check_sizes(self, network: Network) -> None:
        """Refuse loaded arrays that do not fit the network."""


@dataclass(frozen=True, eq=False)
class Curvature(Storable):
    """Q = (A + decay)^-1 = root^T root, on the host. Masked weights have columns of zeros."""

    root: np.ndarray  # (free weights, W)
    effective_weights: float

    def quadratic(self, network: Network, inputs: Array) -> Array:
        """j Q j for each row and output, j being that output's derivative by the weights."""
        xp, n_outputs = namespace(inputs), network.architecture.n_outputs
        root, forms = xp.asarray(self.root), xp.empty((len(inputs), n_outputs))
        length = max(2 * BAND_ENTRIES // (n_outputs * network.n_weights), 1)
        exact = in_float64(network)
        for first in range(0, len(inputs), length):
            images = exact.jacobian(inputs[first : first + length]) @ root.T
            forms[first : first + length] = (images * images).sum(axis=1).reshape(-1, n_outputs)
        return forms

    def check_sizes(self, network: Network) -> None:
        require_array("the curvature", self.root, (None, network.n_weights))
        free, used = np.count_nonzero(self.root, axis=0) > 0, network.weights != 0
        require(len(self.root) == free.sum(), "the curvature is not square among the free weights")
        for link in network.architecture.links:  # Pruned weights are 0, and layers freeze whole.
            covered = free[link.matrix_slice][used[link.matrix_slice]]
            require(covered.all() or not covered.any(), "the curvature lacks rows")
        require(len(self.root) + 0.5 > self.effective_weights, "the curvature lacks rows")


@dataclass(frozen=True, eq=False)
class ErrorBars(Uncertainty):
    """A new reading has the variance noise + the curve's.

    The curve's is the larger of `scales` j Q j, for the first network, and a committee's spread.
    """

    noise: np.ndarray  # (M,)
    scales: np.ndarray  # (M,)
    curvature: Curvature | None

    def variances(
        self, networks: Sequence[Network], inputs: Array, *, include_noise: bool
    ) -> Array:
        if self.curvature is None and len(networks) == 1:
            raise ValueError(
                "This model has no curvature matrix for error bars: it was fitted or saved without "
                f"one. Set error_bars=True, for up to {MOST_WEIGHTS:,} weights. Fit a committee "
                "past that, such as n_networks=5, whose spread gives them."
            )
        xp = namespace(inputs)
        curve = committee_variance(networks, inputs) if len(networks) > 1 else 0
        if self.curvature is not None:
            forms = self.curvature.quadratic(networks[0], inputs)
            curve = xp.maximum(curve, xp.asarray(self.scales) * forms)
        return curve + include_noise * xp.asarray(self.noise)

    def without_curvature(self) -> "ErrorBars":
        return replace(self, curvature=None)

    def check_sizes(self, network: Network) -> None:
        require_array("the noise", self.noise, (network.architecture.n_outputs,))
        require_array("the error bars' scales", self.scales, self.noise.shape)
        if self.curvature is not None:
            self.curvature.check_sizes(network)
