"""A Gaussian prior on the weights, such as what earlier rows have taught."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import as_array, place
from gpu_mlp.objective.penalties import Penalty
from gpu_mlp.objective.residual_block import BlockSetup, ResidualBlock


@dataclass(frozen=True, eq=False)
class GaussianPrior(Penalty):
    """d^T H d / 2 + g^T d, with d = w - centre.

    It is added to the loss summed over the rows, so the more rows there are, the less it counts.
    Each array may have a leading axis, with an entry for each network.

    Parameters
    ----------
    centre : array of shape (n_weights,)
    precision : array of shape (n_weights, n_weights)
        H: symmetric, with no negative eigenvalue.
    gradient : array of shape (n_weights,), optional
        g. With it the loss may fall below zero.
    strength : float, default=1
    """

    centre: np.ndarray
    precision: np.ndarray
    gradient: np.ndarray | None = None

    def posed(self, architecture: Architecture, inputs: Array, n_networks: int) -> Penalty:
        def checked(name: str, given: Array, *shape: int) -> np.ndarray:
            array = as_array(name, given)
            if array.shape not in (shape, (n_networks, *shape)):
                raise ValueError(
                    f"The prior's {name} has shape {array.shape}, but the network has {size:,} "
                    f"weights. Give it the shape {shape}, or stack one for each network."
                )
            return place(f"The prior's {name}", array, CPU, np.float64).reshape(-1, *shape)

        size = architecture.n_weights
        matrices = checked("precision", self.precision, size, size)
        if abs(matrices - matrices.transpose(0, 2, 1)).max() > 1e-6 * abs(matrices).max():
            raise ValueError("The prior's precision is not symmetric. Pass both its triangles.")
        gradient = np.zeros(size) if self.gradient is None else self.gradient
        prior = replace(
            self,
            centre=checked("centre", self.centre, size),
            precision=matrices,
            gradient=checked("gradient", gradient, size),
        )
        return Penalty.posed(prior, architecture, inputs, n_networks)

    def group(self, networks: slice) -> Self:
        own = {
            name: array[networks]
            for name in ("centre", "precision", "gradient")
            if len(array := getattr(self, name)) > 1
        }
        return replace(super().group(networks), **own)

    def block(self, setup: BlockSetup) -> ResidualBlock:
        return PriorBlock(setup, self)


class PriorBlock(ResidualBlock):
    """Its products are cuBLAS's on a GPU, which CuPy cannot put in a graph."""

    def __init__(self, setup: BlockSetup, prior: GaussianPrior) -> None:
        self._centre, self._precision, self._gradient, self._strength = map(
            setup.backend.xp.asarray,
            (prior.centre, prior.precision, prior.gradient, prior.strength[:, None]),
        )

    def loss(self, weights: Array) -> Array:
        slopes = self.gradient(weights) + self._strength * self._gradient
        return ((weights - self._centre) * slopes).sum(axis=1)

    def gradient(self, weights: Array) -> Array:
        return self.product(weights, weights - self._centre) + self._strength * self._gradient

    def product(self, weights: Array, direction: Array) -> Array:
        return self._strength * (self._precision @ direction[:, :, None])[:, :, 0]

    def add_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        matrix += (where[:, None] * self._strength)[:, :, None] * self._precision
