"""The inverse curvature Q of the loss at a fitted network.

With j an output's derivative by the weights, j Q j is how far the data leaves that output free.
"""

from dataclasses import dataclass

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import BAND_ENTRIES, namespace
from gpu_mlp.model.committee import in_float64
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import layers_of
from gpu_mlp.storage import Storable, require, require_array

MOST_WEIGHTS = 3000  # That have a matrix, which is then 72 MB.


@dataclass(frozen=True, eq=False)
class Curvature(Storable):
    """Q = (A + decay)^-1 = root^T root, on the host. Masked weights have columns of zeros."""

    root: np.ndarray  # (free weights, W)
    effective_weights: float

    def images(self, network: Network, inputs: Array) -> Array:
        """root j, (rows, M, free weights)."""
        images = in_float64(network).jacobian(inputs) @ namespace(inputs).asarray(self.root).T
        return images.reshape(len(inputs), network.architecture.n_outputs, -1)

    def quadratic(self, network: Network, inputs: Array) -> Array:
        """j Q j for each row and output."""
        n_outputs = network.architecture.n_outputs
        forms = namespace(inputs).empty((len(inputs), n_outputs))
        length = max(2 * BAND_ENTRIES // (n_outputs * network.n_weights), 1)
        for first in range(0, len(inputs), length):
            images = self.images(network, inputs[first : first + length])
            forms[first : first + length] = (images * images).sum(axis=2)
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
class OutputCurvature(Storable):
    """That of one output's own weights alone, which a network of any size can afford."""

    root: np.ndarray  # Square, with a column for each of `last_features`.

    def images(self, network: Network, inputs: Array) -> Array:
        images = last_features(network, inputs) @ namespace(inputs).asarray(self.root).T
        return images[:, None]

    def check_sizes(self, network: Network) -> None:
        size = min(network.layer_sizes[-2] + 1, MOST_WEIGHTS)
        require_array("the curvature", self.root, (size, size))


def last_features(network: Network, inputs: Array) -> Array:
    """1, and what the output layer reads, in float64; up to `MOST_WEIGHTS` columns in all."""
    xp, architecture = namespace(inputs), network.architecture
    if hidden := layers_of(network)[:-1]:
        *first, last = architecture.activations
        body = Network(
            architecture.sizes[:-1],
            first or last,
            last,
            dtype=architecture.dtype,
            device=network.device,
        )
        body.weights = np.concatenate([part.ravel() for layer in hidden for part in layer])
        inputs = body.predict(inputs)
    return xp.concatenate([xp.ones((len(inputs), 1)), inputs[:, : MOST_WEIGHTS - 1]], axis=1)
