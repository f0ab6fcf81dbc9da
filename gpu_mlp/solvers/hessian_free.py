"""Levenberg-Marquardt for networks too large to factorise."""

from dataclasses import dataclass

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.checks import check_choice, check_count, check_fraction
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.solvers.base import Solver
from gpu_mlp.solvers.levenberg_marquardt import LM
from gpu_mlp.steps.damped_step import DampedStep
from gpu_mlp.steps.iterative_step import IterativeStep


@dataclass(eq=False, repr=False)
class HessianFree(LM):
    """`LM`, with each step found by preconditioned conjugate gradients on Gauss-Newton products.

    Its memory is linear in the weights.

    Parameters
    ----------
    max_products : int, default=100
        The most conjugate gradient iterations for one step.
    forcing : float, default=0.01
        They stop once the residual has shrunk by this factor.
    preconditioned : bool, default=True
        By the matrix's diagonal, which costs a pass for each output. Scaled inputs need it less.
    """

    geodesic: bool = False
    max_products: int = 100
    forcing: float = 0.01
    preconditioned: bool = True
    name = "hessian_free"
    side_by_side = False
    needs_products = True

    def check(self) -> None:
        super().check()
        check_count("max_products", self.max_products)
        check_fraction("forcing", self.forcing)
        check_choice("preconditioned", self.preconditioned, (True, False))

    def objection(self, problem: Problem, batch_size: int) -> str | None:
        if problem.evidence and problem.evidence.per_input:
            return "evidence for each input"
        return super().objection(problem, batch_size)

    def iteration_cost(self, architecture: Architecture, n_rows: int) -> float:
        return self.max_products * Solver.iteration_cost(self, architecture, n_rows) / 2

    def bytes_needed(self, problem: Problem) -> int:
        return 2 * Solver.bytes_needed(self, problem)

    def new_step(self, objective: Objective) -> DampedStep:
        return IterativeStep(objective, self.max_products, self.forcing, self.preconditioned)


def quick_hessian_free() -> HessianFree:
    """For scaled rows and a hold-out, where rough steps do as well as exact ones."""
    return HessianFree(max_products=25, forcing=0.1, preconditioned=False)
