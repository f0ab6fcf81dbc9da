"""One network's objective as a plain function of a vector, for solvers that decide on the host."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.protocol import Array, Cholesky, Sweep, Sweeper
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem


class Point(NamedTuple):
    weights: Array
    loss: float
    gradient: Array


class ObjectiveFunction:
    """E and its derivatives, as means over the rows. Vectors are float64 (W,), on the device."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self.xp = objective, objective.backend.xp
        self._total = float(objective.problem.total_weights[0])
        self._loss, self._always = self.xp.empty(1), self.xp.ones(1)
        self._weights, self._gradient = objective.new_vectors(), objective.new_vectors()

    def at(self, weights: Array) -> Point:
        gradient, self._weights[0] = self._gradient, weights  # The same arrays need no preparing.
        self._objective.evaluate(
            self._weights, loss=self._loss, gradient=gradient, where=self._always
        )
        return Point(weights, float(self._loss[0]) / (2 * self._total), gradient[0] / self._total)

    def hessian_product(self, weights: Array, direction: Array) -> Array:
        """The Hessian times `direction`, in which masked weights count as zero.

        It is exact but for penalties other than decay, which give their Gauss-Newton part.
        """
        objective, size = self._objective, len(weights)
        direction, halves = direction[None].copy(), self.xp.zeros((1, 2 * size))
        objective.apply_masks(direction, None)
        self._sweeper.run(Sweep(weights[None], velocity=direction, hessian_product=halves))
        product = halves[:, :size] + halves[:, size:]
        objective.complete_product(weights[None], direction, product)
        return product[0] / self._total

    def gauss_newton_matrix(self, weights: Array) -> Array:
        return self._objective.normal_equations(weights[None], self._sweeper)[0] / self._total

    def solve_shifted(self, matrix: Array, shift: float, vector: Array) -> Array | None:
        """(matrix + shift I)^-1 vector, or None if that matrix is not positive definite."""
        solution = self.xp.empty((1, len(vector)))
        self._cholesky.factorise(matrix[None], shift * self._always, None, None, self._always)
        self._cholesky.solve(vector[None], solution, self._always)
        return solution[0] if np.isfinite(float(solution.sum())) else None

    @cached_property
    def _sweeper(self) -> Sweeper:
        return self._objective.new_sweeper(curvature=True)

    @cached_property
    def _cholesky(self) -> Cholesky:
        return self._objective.backend.cholesky(1, self._objective.problem.architecture.n_weights)


def hessian_objection(problem: Problem) -> str | None:
    """What the kernels have no exact Hessian for, if this problem is such."""
    if problem.architecture.output_activation.normalised and problem.loss.link != "logit":
        return f"softmax outputs under loss={problem.loss.name!r}"
    return None
