"""Steepest descent and the conjugate gradient methods."""

from dataclasses import dataclass
from math import isfinite

from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_choice
from gpu_mlp.objective.problem import Problem
from gpu_mlp.solvers.base import Memory
from gpu_mlp.solvers.line_search import LineSearchSolver
from gpu_mlp.solvers.stepwise import StepwiseSolver, dot
from gpu_mlp.steps.objective_function import ObjectiveFunction, Point, hessian_objection


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 0.0


@dataclass(eq=False, repr=False)
class SteepestDescent(LineSearchSolver):
    """Search along the negative gradient."""

    name = "steepest_descent"

    def direction(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Array:
        return -point.gradient


@dataclass(eq=False, repr=False)
class CG(LineSearchSolver):
    """Nonlinear conjugate gradients: p = -g + beta p_prev, with z the change in g.

    Parameters
    ----------
    variant : {"polak_ribiere", "fletcher_reeves", "powell_beale"}, default="polak_ribiere"
        beta is max(0, g.z / |g_prev|^2), or |g|^2 / |g_prev|^2; both restart from -g every W steps.
        Powell and Beale's method restarts without losing its direction, and adds a third term.
    """

    variant: str = "polak_ribiere"
    name = "cg"

    def check(self) -> None:
        check_choice("variant", self.variant, ("polak_ribiere", "fletcher_reeves", "powell_beale"))

    def direction(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Array:
        g = point.gradient
        if memory and self.variant == "powell_beale":
            return self._powell_beale(g, memory)
        if memory.get("count", 0) % len(g) == 0:
            return -g
        previous = g - memory["change"]
        rise = max(dot(g, memory["change"]), 0) if self.variant == "polak_ribiere" else dot(g, g)
        return -g + ratio(rise, dot(previous, previous)) * memory["direction"]

    def _powell_beale(self, g: Array, memory: Memory) -> Array:
        def term(direction: Array, change: Array) -> Array:
            return ratio(dot(g, change), dot(direction, change)) * direction

        square, two_terms = dot(g, g), -g + term(memory["direction"], memory["change"])
        recent = "restart" in memory and memory["count"] - memory["restart"] < len(g)
        if recent and abs(dot(g, g - memory["change"])) < 0.2 * square:
            three_terms = two_terms + term(memory["restart_direction"], memory["restart_change"])
            if -1.2 * square <= dot(three_terms, g) <= -0.8 * square:
                return three_terms
        memory.update(
            restart=memory["count"],
            restart_direction=memory["direction"],
            restart_change=memory["change"],
        )
        return two_terms


@dataclass(eq=False, repr=False)
class SCG(StepwiseSolver):
    """Moller's scaled conjugate gradient: no line search, but a damped step along each direction.

    The curvature along it is the exact Hessian's, where the paper takes a finite difference.
    """

    name = "scg"
    needs_products = True

    def objection(self, problem: Problem, batch_size: int) -> str | None:
        return super().objection(problem, batch_size) or hessian_objection(problem)

    def step(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Point | None:
        g, damping = point.gradient, memory.get("damping", 5e-7)
        p = memory.get("direction", -g)
        if not dot(p, g) < 0:
            p = -g
        descent, square = -dot(p, g), dot(p, p)
        if not descent * descent > 0 or not damping < 1e20:
            return None
        curvature = dot(p, function.hessian_product(point.weights, p))
        if curvature + damping * square <= 0:
            damping = max(-2 * curvature / square, 2 * damping)
        curvature += damping * square
        trial = function.at(point.weights + ratio(descent, curvature) * p)
        agreement = 2 * curvature * (point.loss - trial.loss) / (descent * descent)
        agreement = agreement if isfinite(agreement) else -1

        if agreement >= 0.75:
            damping /= 4
        elif agreement < 0.25:
            damping += curvature * (1 - agreement) / square
        memory["damping"] = max(damping, 1e-15)
        if agreement <= 0:
            return point
        memory["count"] = memory.get("count", 0) + 1
        beta = dot(trial.gradient, trial.gradient - g) / descent if memory["count"] % len(g) else 0
        memory["direction"] = -trial.gradient + beta * p
        return trial
