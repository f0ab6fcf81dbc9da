"""The engine's typed entry: choosing a job's device, and training on rows that are there."""

import time
from collections.abc import Sequence

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.data import Data
from gpu_mlp.data.memory import available_bytes, require_memory, tape_budget
from gpu_mlp.data.placement import Placement
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import remove_idle_units
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.solvers import Solver
from gpu_mlp.steps.batching import Batching
from gpu_mlp.training.choice import gpu_work, is_full_batch, resolve_batch_size
from gpu_mlp.training.history import TrainingResult
from gpu_mlp.training.loop import TrainingLoop
from gpu_mlp.training.resuming import SolverState, states_for
from gpu_mlp.training.spec import RunSpec

LARGEST_GROUP = 4096  # Networks. It fills any GPU, and is within the limits of a CUDA grid.


def choose_device(networks: Sequence[Network], inputs: Array, run: RunSpec) -> Placement:
    """Where to train these networks on these inputs. Pass it to `Data.to` or `Data.read`."""
    first, n_rows = networks[0], len(inputs)
    work = gpu_work(run.solver, first.architecture, len(networks), n_rows, run.batch_size)
    full_batch = is_full_batch(run.solver, n_rows, run.batch_size)
    return Placement.choose(first.device, inputs, work, run.memory_limit, full_batch=full_batch)


def optimise(
    networks: Sequence[Network],
    data: Data,
    objective: ObjectiveSpec,
    run: RunSpec,
    *,
    held: Data | None = None,
    resume: SolverState | Sequence[SolverState | None] | None = None,
) -> list[TrainingResult]:
    """Train networks of one architecture in place, on the device that holds `data`.

    The `held` rows, on the same device, decide when to stop, and which weights to keep.
    """
    started = time.perf_counter() if run.started is None else run.started
    architecture, n_networks, backend = networks[0].architecture, len(networks), data.backend
    if held is not None and held.backend is not backend:
        raise ValueError(
            f"The rows are on {backend.name}, but the held ones are on {held.backend.name}. "
            "Give both the same placement."
        )
    if held is not None and objective.feedback is not None:
        raise ValueError(
            "A closed loop's windows are those of its training rows, so it takes no held ones. "
            "Judge the trained networks by their free runs."
        )
    states, results = states_for(resume, n_networks), []
    with backend.activate():
        problem, validation = Problem.of(architecture, data, objective, n_networks), None
        if held is not None:
            validation = Problem.of(architecture, held, objective.unpenalised(), n_networks)
        batch_size = resolve_batch_size(run.solver, problem, run.batch_size)
        seed = int(np.random.default_rng(run.seed).integers(2**63))
        batching = Batching(batch_size, run.shuffle, seed)
        group_size, tape_bytes = _share_memory(problem, run, batching)
        for first in range(0, n_networks, group_size):
            group = slice(first, first + group_size)
            loop = TrainingLoop(
                run,
                batching,
                problem.group(group),
                None if validation is None else Objective(validation.group(group), tape_bytes),
                networks[group],
                states[group],
                tape_bytes=tape_bytes,
                first_network=first,
                started=started,
            )
            try:
                results += loop.run()
            finally:
                for network, weights in zip(networks[group], loop.final_weights(), strict=True):
                    network.weights = weights
            del loop  # The next group needs its memory.
    if n_networks == 1 and problem.masks is None:  # A committee and a mask need the shape kept.
        _remove_spare_units(networks[0], run.solver, results[0])
    return results


def _remove_spare_units(network: Network, solver: Solver, result: TrainingResult) -> None:
    spare, last_weights = solver.spare_units(result.state.memory), result.state.weights
    # They are spare in the last weights, which early stopping may not have kept.
    if spare and np.array_equal(last_weights.astype(network.weights.dtype), network.weights):
        remove_idle_units(network, spare)


def _share_memory(problem: Problem, run: RunSpec, batching: Batching) -> tuple[int, int]:
    """How many networks train at a time, and the bytes for each sweeper's tapes."""
    solver, memory_limit = run.solver, run.memory_limit
    available, each = available_bytes(problem.backend, memory_limit), solver.bytes_needed(problem)
    require_memory(
        each,
        available,
        problem.backend,
        f"The {solver.name!r} solver, for {problem.architecture.n_weights:,} weights and "
        f"{len(problem.rows.inputs):,} rows,",
        "Use narrower layers, or solver='adam' or 'lbfgs', whose memory is linear in the weights; "
        "or raise memory_limit if it is set.",
    )
    group_size = min(max(available // (2 * each), 1), problem.n_networks, LARGEST_GROUP)
    if not solver.side_by_side or batching.follows_weights:
        group_size = 1
    return group_size, tape_budget(available - group_size * each)
