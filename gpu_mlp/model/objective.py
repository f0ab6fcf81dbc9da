"""The objective that solvers see. Row weights, decay and masks stop here.

It works in sums, as Levenberg-Marquardt does: its loss is S = 2 N E and its gradient is
r = N dE/dw, where N is the sum of the row weights. Arrays follow `gpu_mlp.backends.protocol`.
"""

from functools import cached_property

import numpy as np

from gpu_mlp.backends.protocol import Array, Sweep, Sweeper, SweepSetup
from gpu_mlp.formulas.arithmetic import add_product, product
from gpu_mlp.model.problem import Problem


def penalty(weight: float, ridge: float) -> float:
    return ridge * weight * weight


class Objective:
    """A problem, with working memory for it."""

    def __init__(self, problem: Problem, tape_bytes: int) -> None:
        self.problem, self.backend = problem, problem.backend
        self._tape_bytes = tape_bytes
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
        problem = self.problem
        setup = SweepSetup(
            problem.architecture, problem.rows, problem.loss, problem.n_networks,
            self._tape_bytes, curvature, resident,
        )  # fmt: skip
        return self.backend.sweeper(setup)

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
        if self.ridge is not None:
            self.backend.sum(penalty, weights, self.ridge, out=loss[None], where=where, add=True)
        if gradient is not None:
            self.complete_gradient(weights, gradient, where)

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
