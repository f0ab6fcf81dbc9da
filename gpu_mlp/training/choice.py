"""Choosing a solver and sizing its work, and refusing a solver that cannot do the job."""

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.checks import check_choice
from gpu_mlp.formulas.losses import gives_probabilities
from gpu_mlp.objective.problem import Problem
from gpu_mlp.solvers import LBFGS, LM, SOLVERS, Adam, HessianFree, Solver
from gpu_mlp.solvers.hessian_free import quick_hessian_free

# "auto" takes LM while an iteration costs at most this many multiply-adds: seconds on a CPU.
AFFORDABLE_ITERATION = 1e11
# Up to this many weights it does so whatever the rows, since Adam's cost grows with them too.
ALWAYS_AFFORDABLE_WEIGHTS = 2000

QUICK_ITERATION = 1e9
FEW_CLASSES = 16  # With more, a preconditioner costs more than it saves.

TYPICAL_ITERATIONS = 50
LEAST_GPU_BATCH = 10**5  # Weights times rows in one update.


def find_solver(
    solver: str | Solver,
    architecture: Architecture,
    n_rows: int,
    batch_size: int | str,
    *,
    streamed: bool = False,
) -> Solver:
    """Look a name up; pass a `Solver` through. "auto" chooses alike on every device."""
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
    if in_batches:
        return Adam()
    # Cross-entropy with decay is well conditioned, so conjugate gradients lose nothing on it.
    if gives_probabilities(architecture.output_activation):
        exact, iterative = (
            kind().iteration_cost(architecture, n_rows) for kind in (LM, HessianFree)
        )
        if exact > max(iterative, QUICK_ITERATION) and iterative <= AFFORDABLE_ITERATION:
            return HessianFree() if architecture.n_outputs <= FEW_CLASSES else quick_hessian_free()
    return LM() if affordable else LBFGS() if streamed else Adam()


def is_full_batch(solver: str | Solver, n_rows: int, batch_size: int | str) -> bool:
    """Whether it needs only sums over all the rows, so that they may be streamed."""
    if not isinstance(solver, Solver):
        check_choice("solver", solver, ("auto", *SOLVERS))
        solver = LM() if solver == "auto" else SOLVERS[solver]()
    fused = getattr(solver, "fuses_full_batch", False)
    return rows_per_batch(solver, n_rows, batch_size) == n_rows and not fused


def gpu_work(
    solver: Solver, architecture: Architecture, n_networks: int, n_rows: int, batch_size: int | str
) -> float:
    """The multiply-adds of a typical fit that a GPU would speed up, for device="auto"."""
    rows = rows_per_batch(solver, n_rows, batch_size)
    if rows < n_rows and n_networks * rows * architecture.n_weights < LEAST_GPU_BATCH:
        return 0  # A GPU is no faster at a chain of small batches, however long it is.
    return TYPICAL_ITERATIONS * n_networks * solver.iteration_cost(architecture, n_rows)


def resolve_batch_size(solver: Solver, problem: Problem, batch_size: int | str) -> int:
    """The rows in a batch. If the solver cannot take the job, the error names those that can."""
    block, n_rows = problem.data_block, len(problem.rows.inputs)

    def objection_of(candidate: Solver) -> str | None:
        if not block.has_batches and not is_full_batch(candidate, n_rows, batch_size):
            return f"{block.kind}, as it works on batches of rows"
        if not block.has_products and candidate.needs_products:
            return f"{block.kind}, which has no products of its curvature with a vector"
        return candidate.objection(problem, rows_per_batch(candidate, n_rows, batch_size))

    if (objection := objection_of(solver)) is not None:
        able = ", ".join(repr(name) for name, kind in SOLVERS.items() if not objection_of(kind()))
        way_out = f"These can: {able}." if able else "Leave batch_size out."
        raise ValueError(f"The {solver.name!r} solver cannot take {objection}. {way_out}")
    return rows_per_batch(solver, n_rows, batch_size)


def rows_per_batch(solver: Solver, n_rows: int, batch_size: int | str) -> int:
    return min(
        solver.default_batch_size(n_rows) if batch_size == "auto" else int(batch_size), n_rows
    )
