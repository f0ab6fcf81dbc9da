"""`train` and `train_together`."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.data.memory import available_bytes, require_memory, tape_budget
from gpu_mlp.data.streaming.table import Table
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import remove_idle_units
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import EvidenceSettings, LossSettings, Problem
from gpu_mlp.objective.streamed import (
    backend_for,
    pose_anywhere,
    read_inputs,
    streamed_if_large,
)
from gpu_mlp.objective.streamed_sweeper import Placement
from gpu_mlp.solvers import Solver
from gpu_mlp.steps.batching import Batching
from gpu_mlp.steps.evidence import with_evidence
from gpu_mlp.training.checkpoints import checkpointing
from gpu_mlp.training.choice import find_solver, gpu_work, is_full_batch, resolve_batch_size
from gpu_mlp.training.history import TrainingResult
from gpu_mlp.training.loop import Plan, TrainingLoop
from gpu_mlp.training.resuming import states_for
from gpu_mlp.training.settings import TrainingSettings

LARGEST_GROUP = 4096  # Networks. It fills any GPU, and is within the limits of a CUDA grid.


def train(
    network: Network, X: Any, Y: Any, solver: str | Solver = "lm", **settings: Any
) -> TrainingResult:
    """Train a network in place. If it is interrupted, the network keeps its best weights so far.

    Parameters
    ----------
    network : Network
    X : array of shape (n_rows, n_inputs)
        A large `numpy.memmap` is streamed. A Dask array or DataFrame stays on its workers.
    Y : array of shape (n_rows, n_outputs)
    solver : str or Solver, default="lm"
        A name in `gpu_mlp.solvers.SOLVERS`, "auto", or an object with that method's own settings.
    **settings
        The loss (`gpu_mlp.objective.problem.LossSettings`): ``loss``, ``sample_weight``,
        ``output_weight``, ``weight_decay``, ``penalties`` and ``mask``. The run
        (`gpu_mlp.training.settings.TrainingSettings`): ``max_iter``, ``batch_size``, ``tol``,
        ``evidence``, ``max_time``, ``X_val``, ``Y_val``, ``callback``, ``resume`` and more.
    """
    return train_together([network], X, Y, solver, **settings)[0]


def train_together(
    networks: Sequence[Network], X: Any, Y: Any, solver: str | Solver = "lm", **settings: Any
) -> list[TrainingResult]:
    """Train networks of one architecture side by side, each as `train` would, but far faster.

    ``sample_weight``, ``sample_weight_val``, ``weight_decay`` and ``mask`` may have a leading axis,
    with an entry for each network. That makes restarts, folds and searches one call.
    """
    started, options = time.perf_counter(), TrainingSettings(**settings)
    if len({(network.architecture, network.device) for network in networks}) != 1:
        raise ValueError(
            "Pass at least one network, all with the same layers, activations, dtype and device. "
            "Train others in a call of their own."
        )
    architecture = networks[0].architecture
    inputs = read_inputs("X", X, architecture, options.memory_limit)
    choose = partial(find_solver, solver, architecture, len(inputs), options.batch_size)
    method = choose(in_blocks=isinstance(inputs, Table))
    method.check()
    problem, validation = _pose(networks, inputs, Y, method, options)
    method = choose(in_blocks=problem.in_blocks)  # The device may have had no room for the rows.
    return train_posed(networks, problem, validation, method, options, started)


def train_posed(
    networks: Sequence[Network],
    problem: Problem,
    validation: Problem | None,
    solver: Solver,
    options: TrainingSettings,
    started: float,
) -> list[TrainingResult]:
    """Train on problems that are already on a device. `started` is by `time.perf_counter`."""
    states = states_for(options.resume, len(networks))
    batch_size = resolve_batch_size(solver, problem, options.batch_size)
    seed = int(np.random.default_rng(options.random_state).integers(2**63))
    batching, results = Batching(batch_size, options.shuffle, seed), []

    with (
        problem.backend.activate(),
        checkpointing(options.checkpoint, options.checkpoint_interval) as checkpoints,
    ):
        plan = Plan(solver, batching, options, started, checkpoints)
        group_size, tape_bytes = _share_memory(problem, plan)
        for first in range(0, len(networks), group_size):
            group = slice(first, first + group_size)
            loop = TrainingLoop(
                plan,
                Objective(problem.group(group), tape_bytes),
                None if validation is None else Objective(validation.group(group), tape_bytes),
                np.stack([network.weights for network in networks[group]]),
                states[group],
                first,
            )
            try:
                results += loop.run()
            finally:
                for network, weights in zip(networks[group], loop.final_weights(), strict=True):
                    network.weights = weights
            del loop  # The next group needs its memory.
    if len(networks) == 1 and problem.masks is None:  # A committee and a mask need the shape kept.
        _remove_spare_units(networks[0], solver, results[0])
    return results


def _remove_spare_units(network: Network, solver: Solver, result: TrainingResult) -> None:
    spare, last_weights = solver.spare_units(result.state.memory), result.state.weights
    # They are spare in the last weights, which early stopping may not have kept.
    if spare and np.array_equal(last_weights.astype(network.weights.dtype), network.weights):
        remove_idle_units(network, spare)


def _pose(
    networks: Sequence[Network], inputs: Any, Y: Any, solver: Solver, options: TrainingSettings
) -> tuple[Problem, Problem | None]:
    """The training problem and the validation problem, on the device that suits them."""
    architecture, n_networks = networks[0].architecture, len(networks)
    work = gpu_work(solver, architecture, n_networks, len(inputs), options.batch_size)
    backend = select_backend(networks[0].device, data=inputs, multiply_adds=work)
    limit, held_inputs = options.memory_limit, None
    with backend.activate():
        full_batch = is_full_batch(solver, len(inputs), options.batch_size)
        inputs = streamed_if_large(inputs, backend, limit, full_batch=full_batch)
        if options.X_val is not None:
            held_inputs = read_inputs("X_val", options.X_val, architecture, limit)
            held_inputs = streamed_if_large(held_inputs, backend, limit)
        pose = partial(
            pose_anywhere, backend_for(backend, inputs, held_inputs), architecture,
            placement=Placement(networks[0].device, work, limit), n_networks=n_networks,
        )  # fmt: skip
        problem = pose(inputs, Y, options)
        if options.evidence:
            given = options.evidence
            problem = with_evidence(
                problem, given if isinstance(given, EvidenceSettings) else EvidenceSettings()
            )
        if held_inputs is None:
            return problem, None
        output_weight = options.output_weight_val
        if output_weight is None and np.ndim(options.output_weight) == 1:
            output_weight = options.output_weight
        held_out = LossSettings(
            loss=options.loss,
            loss_scale=options.loss_scale,
            sample_weight=options.sample_weight_val,
            output_weight=output_weight,
        )
        return problem, pose(held_inputs, options.Y_val, held_out, suffix="_val")


def _share_memory(problem: Problem, plan: Plan) -> tuple[int, int]:
    """How many networks train at a time, and the bytes for each sweeper's tapes."""
    solver, memory_limit = plan.solver, plan.settings.memory_limit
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
    if not solver.side_by_side or plan.batching.follows_weights:
        group_size = 1
    return group_size, tape_budget(available - group_size * each)
