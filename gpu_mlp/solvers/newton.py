"""Newton's method and Gauss-Newton: undamped steps from a whole matrix of curvature."""

from dataclasses import dataclass, replace
from math import inf, isfinite

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_fraction
from gpu_mlp.objective.problem import Problem
from gpu_mlp.solvers.base import Memory, Solver
from gpu_mlp.solvers.line_search import LineSearchSolver, Trial, falls_enough
from gpu_mlp.solvers.stepwise import StepwiseSolver, dot
from gpu_mlp.steps.objective_function import ObjectiveFunction, Point, hessian_objection

MOST_HALVINGS = 30


class DenseCurvature(Solver):
    def default_max_iter(self, n_batches: int) -> int:
        return 200

    def iteration_cost(self, architecture: Architecture, n_rows: int) -> float:
        return architecture.n_weights**2 * (n_rows + architecture.n_weights)

    def bytes_needed(self, problem: Problem) -> int:
        return super().bytes_needed(problem) + 8 * 6 * problem.architecture.n_weights**2


@dataclass(eq=False, repr=False)
class Newton(DenseCurvature, LineSearchSolver):
    """Search along -(H + t I)^-1 g, with the exact Hessian H, built from W products.

    t is the first of 0, t0, 10 t0, ... that makes the matrix positive definite, and t0 is 1e-6
    times H's largest diagonal entry, or 1e-6 if that is under 1.

    Parameters
    ----------
    pure : bool, default=False
        Take the whole step -H^-1 g instead. It is drawn to saddles as much as to minima.
    """

    pure: bool = False
    name = "newton"
    monotone = False
    unit_steps = needs_products = True

    def objection(self, problem: Problem, batch_size: int) -> str | None:
        return super().objection(problem, batch_size) or hessian_objection(problem)

    def direction(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Array:
        hessian, shift = hessian_at(function, point), 0.0
        least_shift = 1e-6 * max(float(abs(hessian.diagonal()).max()), 1)
        while shift < inf:
            if (solution := function.solve_shifted(hessian, shift, point.gradient)) is not None:
                return -solution
            shift = 10 * shift or least_shift
        return -point.gradient

    def step(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Point | None:
        if not self.pure:
            return super().step(function, point, memory)
        step = shortest_solution(function, hessian_at(function, point), point.gradient, 1e-14)
        return None if step is None else function.at(point.weights - step)

    def _first_length(self, point: Point, slope: float, memory: Memory) -> float:
        return 1


@dataclass(eq=False, repr=False)
class GaussNewton(DenseCurvature, StepwiseSolver):
    """Take the shortest least-squares solution of J p = -e, halved until the loss falls enough.

    Parameters
    ----------
    cutoff : float, optional
        Singular values of J under this share of the largest count as zero. They come from J^T J,
        whose rounding hides any under about 1e-7 in float64, and 1e-3 in float32.
        The default is 1e-7, or under an estimator's hold-out 1e-2.
    """

    cutoff: float | None = None
    name = "gauss_newton"
    takes_weight_decay = False  # Undamped, a step would send the decayed weights straight to zero.

    def check(self) -> None:
        if self.cutoff is not None:
            check_fraction("cutoff", self.cutoff)

    def for_early_stopping(self, total_weight: float) -> "GaussNewton":
        return replace(self, cutoff=self.cutoff or 1e-2)

    def step(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Point | None:
        matrix = function.gauss_newton_matrix(point.weights)
        step = shortest_solution(function, matrix, point.gradient, (self.cutoff or 1e-7) ** 2)
        if step is None:
            return None
        origin = Trial(0, -dot(step, point.gradient), point)
        for halvings in range(MOST_HALVINGS + 1):
            trial = Trial(0.5**halvings, 0, function.at(point.weights - 0.5**halvings * step))
            if falls_enough(origin, trial) and trial.point.loss < point.loss:
                return trial.point
        return None


def hessian_at(function: ObjectiveFunction, point: Point) -> Array:
    xp = function.xp
    rows = xp.stack(
        [function.hessian_product(point.weights, unit) for unit in xp.eye(len(point.weights))]
    )
    return xp.ascontiguousarray((rows + rows.T) / 2, rows.dtype)


def shortest_solution(
    function: ObjectiveFunction, matrix: Array, vector: Array, cutoff: float
) -> Array | None:
    """Solve a symmetric system, ignoring small eigenvalues. None if the matrix has overflowed."""
    if not isfinite(float(matrix.sum())):
        return None
    values, vectors = function.xp.linalg.eigh(matrix)
    values = function.xp.where(abs(values) > cutoff * abs(values).max(), values, inf)
    # Rounding in the eigenvectors must not move masked weights, whose rows are zero.
    return vectors @ (vector @ vectors / values) * matrix.any(axis=1)
