"""The damped step with a float32 matrix, for as long as the damping hides its rounding."""

from dataclasses import replace

import numpy as np

from gpu_mlp.backends.protocol import Array, Sweep
from gpu_mlp.formulas.arithmetic import difference
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.steps.damped_step import PrimalStep, is_dual

ROUNDING = 1e-6  # Of a float32 matrix, relative to its largest entry, with a margin.


def can_mix(problem: Problem) -> bool:
    """Whether there is a float64 matrix by weights to build."""
    return problem.architecture.dtype == np.float64 and not is_dual(problem)


def is_rough(moved: float, damping: float, rounding: float) -> float:
    return moved * (damping > rounding)


class MixedStep(PrimalStep):
    """The gradient and the loss stay in float64, so the minima are the same."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        problem, xp, narrow = objective.problem, objective.backend.xp, np.dtype(np.float32)
        block = problem.curvature_block.astype(narrow)
        architecture = replace(problem.architecture, dtype=narrow)
        setup = replace(objective.setup, architecture=architecture, rows=block.rows, curvature=True)
        self._rough_sweeper, self._rough_rows = block.sweeper(setup), block.rows
        self._rough, self._exact, self._rounding = (
            xp.zeros((problem.n_networks, 1)) for _ in range(3)
        )
        self._masks = self._rough[:, 0], self._exact[:, 0]

    def largest_curvatures(self, weights: Array) -> np.ndarray:
        curvatures = super().largest_curvatures(weights)
        self._rounding[:, 0] = self._backend.xp.asarray(ROUNDING * curvatures)
        return curvatures

    def _linearise(self, weights: Array, damping: Array, moved: Array) -> None:
        backend, (rough, exact) = self._backend, self._masks
        backend.map(is_rough, moved, damping, self._rounding, out=self._rough, where=None)
        backend.map(difference, moved, self._rough, out=self._exact, where=None)
        if (problem := self._objective.problem).balances_outputs:  # Evidence revises these.
            by_output: Array = self._rough_rows.output_weights
            by_output[...] = problem.rows.output_weights
        self._rough_sweeper.run(Sweep(weights, rough, gradient=self.gradient, matrix=self._matrix))
        self._sweeper.run(Sweep(weights, rough, gradient=self.gradient))
        super()._linearise(weights, damping, exact)
