"""The residual block of `WeightElimination`, whose curvature is diagonal."""

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.objective.residual_block import BlockSetup, ResidualBlock


def elimination_loss(weight: float, factor: float, scale: float) -> float:
    square = weight * weight
    return factor * square / (scale * scale + square)


def elimination_gradient(weight: float, factor: float, scale: float) -> float:
    ratio = scale / (scale * scale + weight * weight)
    return factor * weight * ratio * ratio


def elimination_product(weight: float, factor: float, scale: float, direction: float) -> float:
    share = scale * scale / (scale * scale + weight * weight)
    return factor * direction * share * share * share / (scale * scale)


class EliminationBlock(ResidualBlock):
    """A weight's residual is u / sqrt(1 + u^2)."""

    replayable = True

    def __init__(self, setup: BlockSetup, strength: np.ndarray, scale: float, biases: bool) -> None:
        self._backend, xp, architecture = setup.backend, setup.backend.xp, setup.architecture
        penalised = architecture.penalised_groups(biases=biases)[architecture.groups]
        factors = np.outer(2 * setup.total_weights * strength, penalised)
        self._settings = (
            xp.asarray(factors),
            xp.asarray(np.full(len(factors), scale, float)),
        )
        self._loss, self._vectors = xp.empty(len(factors)), xp.empty(factors.shape)

    def loss(self, weights: Array) -> Array:
        out = self._loss[None]
        self._backend.sum(elimination_loss, weights, *self._settings, out=out, where=None)
        return self._loss

    def gradient(self, weights: Array) -> Array:
        out = self._vectors
        self._backend.map(elimination_gradient, weights, *self._settings, out=out, where=None)
        return out

    def product(self, weights: Array, direction: Array) -> Array:
        operands = weights, *self._settings, direction
        self._backend.map(elimination_product, *operands, out=self._vectors, where=None)
        return self._vectors

    def add_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        diagonals = matrix.reshape(len(matrix), -1)[:, :: weights.shape[1] + 1]
        diagonals += self.product(weights, where)
