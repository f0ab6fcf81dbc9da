"""The objective that solvers see. Row weights, decay and masks stop here.

It works in sums, as Levenberg-Marquardt does: its loss is S = 2 N E and its gradient is
r = N dE/dw, where N is the sum of the row weights. Arrays follow `gpu_mlp.backends.protocol`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gpu_mlp.backends.learner import Learner, Trainer
from gpu_mlp.backends.protocol import Array, Sweep, Sweeper, SweepSetup
from gpu_mlp.formulas.arithmetic import add_product, product
from gpu_mlp.model.problem import Problem


def penalty(weight: float, ridge: float) -> float:
    return ridge * weight * weight


class Objective:
    """A problem, with working memory for it."""

    def __init__(self, problem: Problem, tape_bytes: int) -> None:
        self.problem, self.backend = problem, problem.backend
        self._setup = SweepSetup(
            problem.architecture, problem.rows, problem.loss, problem.n_networks, tape_bytes
        )
        # S gains layer_ridge * w**2 for each of the layers' weights.
        self.layer_ridge = 2 * problem.total_weights * problem.weight_decays
        self.ridge: Array | None = None  # The same, as vectors that are 0 for exempt weights.
        if self.layer_ridge.any():
            ridge = np.zeros((problem.n_networks, problem.architecture.n_weights))
            for layer in problem.architecture.layers:
                ridge[:, layer.matrix_slice] = self.layer_ridge[:, None]
            self.ridge = self.backend.xp.asarray(ridge)

    def new_vectors(self) -> Array:
        return self.backend.xp.zeros((self.problem.n_networks, self.problem.architecture.n_weights))

    def new_sweeper(self, *, curvature: bool, resident: bool = False) -> Sweeper:
        return self.problem.new_sweeper(
            replace(self._setup, curvature=curvature, resident=resident)
        )

    def new_trainer(self, learner: Learner) -> Trainer:
        return self.backend.trainer(self._setup, learner)

    def evaluate(
        self,
        weights: Array,
        *,
        loss: Array,
        gradient: Array | None = None,
        where: Array | None = None,
    ) -> None:
        """Write S, and r if `gradient` is given."""
        self._sweeper.run(Sweep(weights, where, loss=loss, gradient=gradient))
        self.add_penalty(weights, loss, where)
        if gradient is not None:
            self.complete_gradient(weights, gradient, where)

    def row_losses(self, weights: Array) -> Array:
        """Each row's share of S, (K, N)."""
        architecture = self.problem.architecture
        shape = self.problem.n_networks, len(self.problem.rows.inputs), architecture.n_outputs
        losses = self.backend.xp.empty(shape, architecture.dtype)
        self._sweeper.run(Sweep(weights, outputs=losses))
        return losses.sum(axis=2, dtype=np.float64)

    def normal_equations(self, weights: Array, sweeper: Sweeper) -> tuple[Array, Array]:
        """One network's whole symmetric A, and r."""
        size = weights.shape[1]
        lower, gradient = self.backend.xp.zeros((1, size, size)), self.new_vectors()
        sweeper.run(Sweep(weights, gradient=gradient, matrix=lower))
        self.complete_gradient(weights, gradient, None)
        matrix = self.backend.xp.ascontiguousarray(lower[0] + lower[0].T, np.float64)
        matrix.reshape(-1)[:: size + 1] = lower[0].diagonal() + (
            0 if self.ridge is None else self.ridge[0]
        )
        if (masks := self.problem.masks) is not None:
            matrix *= masks * masks.T
        return matrix, gradient[0]

    def add_penalty(self, weights: Array, loss: Array, where: Array | None) -> None:
        if self.ridge is not None:
            self.backend.sum(penalty, weights, self.ridge, out=loss[None], where=where, add=True)

    def complete_gradient(self, weights: Array, gradient: Array, where: Array | None) -> None:
        """Turn the data's part of r into r."""
        if self.ridge is not None:
            self.backend.map(add_product, gradient, self.ridge, weights, out=gradient, where=where)
        self.apply_masks(gradient, where)

    def apply_masks(self, vectors: Array, where: Array | None) -> None:
        if self.problem.masks is not None:
            self.backend.map(product, vectors, self.problem.masks, out=vectors, where=where)

    @cached_property
    def _sweeper(self) -> Sweeper:
        return self.new_sweeper(curvature=False)
