"""Carrying a solver's state from one call of `train` to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpu_mlp.backends.dispatch import CPU, gpu_holding
from gpu_mlp.backends.protocol import Backend
from gpu_mlp.data.arrays import move
from gpu_mlp.solvers.base import Memory, Run, Solver
from gpu_mlp.storage import Storable


@dataclass(frozen=True)
class SolverState(Storable):
    """Where one network's run left off, on the host."""

    settings: dict[str, object]
    weights: np.ndarray  # In float64, which a float32 network would round.
    mask: np.ndarray | None
    memory: Memory
    spent: bool  # The run ended of itself, so its damping or its steps are no use to another.
    sample: Memory | None = None  # From which a sampled run draws its rows again.

    def fits(
        self, settings: dict[str, object], weights: np.ndarray, mask: np.ndarray | None
    ) -> bool:
        """Whether a new run starts just where this one ended."""
        return (
            not self.spent
            and self.settings == settings
            and np.array_equal(self.weights.astype(weights.dtype), weights)
            and np.array_equal(self.mask, mask)  # type: ignore[arg-type]
        )


def states_for(
    resume: SolverState | Sequence[SolverState | None] | None, n_networks: int
) -> list[SolverState | None]:
    """The `resume` keyword, as a state or None for each network."""
    states = list(resume) if isinstance(resume, Sequence) else [resume] * n_networks
    if len(states) != n_networks or not all(
        isinstance(each, SolverState | None) for each in states
    ):
        raise ValueError("resume must hold, for each network, the `state` of an earlier result.")
    return states


def settings_of(solver: Solver) -> dict[str, object]:
    """The settings that a state depends on. The rate and the sampling may change between calls."""
    settings = {name: value for name, value in vars(solver).items() if name != "sample"}
    return settings | {"name": solver.name, "learning_rate": None}


def save_memories(run: Run, n_networks: int) -> list[Memory]:
    """Each network's share of the run's memory."""
    memory = {
        name: np.array(move(value, CPU)) if hasattr(value, "ndim") else value
        for name, value in run.memory.items()
    }
    if not run.stacked:
        return [memory]
    return [{name: value[k] for name, value in memory.items()} for k in range(n_networks)]


def restore_memory(run: Run, network: int, memory: Memory, backend: Backend) -> None:
    """What a run has no place for is dropped, such as the weight of slopes that it lacks."""
    for name, value in memory.items():
        if not run.stacked:
            run.memory[name] = move(value, backend) if isinstance(value, np.ndarray) else value
        elif (place := run.memory.get(name)) is not None:
            place[network] = value if gpu_holding(place) is None else move(value, backend)
