"""Training methods. Each is written once, against the objective, with no word of the device."""

from gpu_mlp.checks import check_choice
from gpu_mlp.solvers.base import Solver
from gpu_mlp.solvers.levenberg_marquardt import LM

__all__ = ["LM", "Solver"]

SOLVERS = {"auto": LM, "lm": LM}


def find_solver(solver: str | Solver) -> Solver:
    """Look a name up; pass a `Solver` through."""
    if isinstance(solver, Solver):
        return solver
    check_choice("solver", solver, SOLVERS)
    return SOLVERS[solver]()
