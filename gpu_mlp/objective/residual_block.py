"""The residual blocks that an objective adds to its data block.

Results are for K networks, and are scaled as the objective's: with residuals e, the loss is e^T e,
the gradient J^T e, and the curvature J^T J. A result need hold only until the block's next call.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array, Backend, Rows, Sweeper, SweepSetup
from gpu_mlp.formulas.losses import SquaredError

JACOBIAN_ENTRIES = 2**22  # Held at a time.


@dataclass(frozen=True)
class BlockSetup:
    """What a block is told of the networks."""

    backend: Backend
    architecture: Architecture
    total_weights: np.ndarray  # (K,). A block of the mean loss E is multiplied by these.
    tape_bytes: int

    @property
    def n_networks(self) -> int:
        return len(self.total_weights)

    def sweeper(self, points: Array) -> Sweeper:
        """For outputs and their derivatives at float64 points on the device, all in float64."""
        architecture = replace(self.architecture, dtype=np.dtype(np.float64))
        setup = SweepSetup(
            architecture, Rows(points), SquaredError(), self.n_networks, self.tape_bytes, True
        )
        return self.backend.sweeper(setup)


class ResidualBlock(ABC):
    """A part of the objective, with its working memory. Solvers and backends know none by name."""

    # After its first call it neither allocates nor waits, so a GPU can replay a tick as one graph.
    replayable: ClassVar[bool] = False

    @abstractmethod
    def loss(self, weights: Array) -> Array:
        """Scalars."""

    @abstractmethod
    def gradient(self, weights: Array) -> Array:
        """Vectors."""

    @abstractmethod
    def product(self, weights: Array, direction: Array) -> Array:
        """The curvature times `direction`."""

    @abstractmethod
    def add_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        """Add the curvature's lower triangle at least, times the scalars `where`."""

    def acceleration(self, weights: Array, direction: Array) -> Array | None:
        """J^T times the residuals' second derivative along `direction`, if the block offers it."""
        return None


def weighted_square(x: float, factor: float) -> float:
    return factor * x * x


class JacobianBlock(ResidualBlock):
    """The general block: R residuals, and the rows of their Jacobian, a few at a time.

    Each network's results are multiplied by its entry in `factors`.
    """

    def __init__(self, setup: BlockSetup, factors: np.ndarray) -> None:
        self.setup, self.factors = setup, setup.backend.xp.asarray(factors)
        self._scalars = setup.backend.xp.empty(setup.n_networks)

    @abstractmethod
    def residuals(self, weights: Array) -> Array:
        """(K, R)."""

    @abstractmethod
    def jacobian_rows(self, weights: Array) -> Iterator[Array]:
        """The Jacobian in order, in float64 pieces of shape (K, some of R, W). See `pieces`."""

    def second_derivatives(self, weights: Array, direction: Array) -> Array | None:
        """The residuals', along `direction`, (K, R). Geodesic steps then follow them."""
        return None

    def pieces(self, n_items: int, rows_per_item: int = 1) -> Iterator[slice]:
        """Runs of items, such as points, whose rows of the Jacobian are few enough to hold."""
        entries = self.setup.n_networks * rows_per_item * self.setup.architecture.n_weights
        length = max(JACOBIAN_ENTRIES // entries, 1)
        return (slice(first, min(first + length, n_items)) for first in range(0, n_items, length))

    def pull(self, weights: Array, residuals: Array) -> Array:
        """The factors times J^T `residuals`. A block may know a quicker way."""
        residuals, first = self.factors[:, None] * residuals, 0
        pulled = self.setup.backend.xp.zeros(weights.shape)
        for rows in self.jacobian_rows(weights):
            pulled += (residuals[:, None, first : first + rows.shape[1]] @ rows)[:, 0]
            first += rows.shape[1]
        return pulled

    def push(self, weights: Array, direction: Array) -> Array:
        """J `direction`. A block may know a quicker way."""
        changes = [(rows @ direction[:, :, None])[:, :, 0] for rows in self.jacobian_rows(weights)]
        return self.setup.backend.xp.concatenate(changes, axis=1)

    def loss(self, weights: Array) -> Array:
        residuals, out = self.residuals(weights), self._scalars
        self.setup.backend.sum(weighted_square, residuals, self.factors, out=out[None], where=None)
        return out

    def gradient(self, weights: Array) -> Array:
        return self.pull(weights, self.residuals(weights))

    def product(self, weights: Array, direction: Array) -> Array:
        return self.pull(weights, self.push(weights, direction))

    def add_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        backend = self.setup.backend
        factors = backend.xp.multiply(where, self.factors, out=self._scalars)
        for rows in self.jacobian_rows(weights):
            backend.add_gram(backend.xp.ascontiguousarray(rows, np.float64), factors, matrix)

    def acceleration(self, weights: Array, direction: Array) -> Array | None:
        bends = self.second_derivatives(weights, direction)
        return None if bends is None else self.pull(weights, bends)
