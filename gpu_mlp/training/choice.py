"""Choosing a solver, and refusing one that cannot do the job."""

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.checks import check_choice
from gpu_mlp.model.problem import Problem
from gpu_mlp.solvers import LM, SOLVERS, Adam, Solver

# "auto" takes LM while an iteration costs at most this many multiply-adds: seconds on a CPU.
AFFORDABLE_ITERATION = 1e11
# Up to this many weights it does so whatever the rows, since Adam's cost grows with them too.
ALWAYS_AFFORDABLE_WEIGHTS = 2000


def find_solver(
    solver: str | Solver, architecture: Architecture, n_rows: int, batch_size: int | str
) -> Solver:
    """Look a name up; pass a `Solver` through. The choice for "auto" is the same on every device."""
    if isinstance(solver, Solver):
        return solver
    check_choice("solver", solver, ("auto", *SOLVERS))
    if solver != "auto":
        return SOLVERS[solver]()
    in_batches = batch_size != "auto" and int(batch_size) < n_rows
    affordable = (
        architecture.n_weights <= ALWAYS_AFFORDABLE_WEIGHTS
        or LM().iteration_cost(architecture, n_rows) <= AFFORDABLE_ITERATION
    )
    return LM() if affordable and not in_batches else Adam()


def resolve_batch_size(solver: Solver, problem: Problem, batch_size: int | str) -> int:
    """The rows in a batch. If the solver cannot take the job, the error names those that can."""
    n_rows = len(problem.rows.inputs)

    def size_for(candidate: Solver) -> int:
        return min(
            candidate.default_batch_size(n_rows) if batch_size == "auto" else int(batch_size),
            n_rows,
        )

    if (objection := solver.objection(problem, size_for(solver))) is not None:
        others = (kind() for kind in SOLVERS.values())
        able = [
            repr(other.name) for other in others if not other.objection(problem, size_for(other))
        ]
        raise ValueError(
            f"The {solver.name!r} solver cannot take {objection}. These can: {', '.join(able)}."
        )
    return size_for(solver)
