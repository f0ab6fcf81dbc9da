"""What the training loop asks of a solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from sklearn.base import BaseEstimator

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.records import Records
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.steps.batching import Batching
from gpu_mlp.storage import Storable

Memory = dict[str, Array]  # Numbers and arrays, by name.

ONLINE, MINI_BATCH, FULL_BATCH = "online", "mini-batch", "full-batch"


@dataclass
class Progress:
    """One network's state, which the solver and the stopping rules share. Flags are 0 or 1."""

    # The solver writes these.
    loss: float = 0.0  # E.
    gradient_norm: float = 0.0  # Of the latest whole gradient.
    moved: float = 1.0  # The last tick changed the weights.
    stuck: float = 0.0  # The solver can find no way down.

    # The stopping rules write these.
    running: float = 1.0
    n_iter: float = 0.0
    validation_loss: float = 0.0
    stop_reason: float = 0.0

    weight_decay: float = 0.0  # Evidence changes it.

    # For a sampled run's reviews.
    whole_sum: float = 0.0  # The rows' part of S, from all of them and from the sample.
    sample_sum: float = 0.0
    missed_curvature: float = 0.0  # By the matrix along the last step, as a share of its own.


@dataclass(frozen=True)
class Run:
    """A solver at work.

    `tick` tries one step, or one epoch, for each running network, and updates the weights and the
    progress in place. `memory` is all that it carries from one tick to the next and cannot work out
    again from the weights. A resumed run finds it filled in.
    """

    tick: Callable[[], None]
    memory: Memory
    stacked: bool = True  # The memory is fixed arrays with an axis of networks.
    replayable: bool = False  # The tick makes the same backend calls every time, and never waits.
    begin: Callable[[], None] = lambda: None  # Called before the first tick, with memory filled in.
    # Called before each tick. Ticks need make the same calls only where it returns the same.
    choose_tick: Callable[[], bool] = lambda: False
    # For sampled runs. Given the weights from before the last tick, it writes that to the progress.
    measure_missed_curvature: Callable[[Array], None] = lambda _: None
    last_step: Array = None  # Vectors: that tick's, give or take its sign.
    step_control: tuple[str, ...] = ()  # The part of the memory that getting stuck spoils.


class Solver(Storable, BaseEstimator, ABC):
    """A method's settings. `get_params` and `set_params` let a grid search reach them."""

    name: ClassVar[str]
    side_by_side: ClassVar[bool] = False  # One run can hold many networks.
    monotone: ClassVar[bool] = True  # No step raises the loss.
    takes_weight_decay: ClassVar[bool] = True  # And the other penalties.
    takes_evidence: ClassVar[bool] = False
    needs_products: ClassVar[bool] = False  # Of the curvature with a vector.

    @property
    def modes(self) -> tuple[str, ...]:
        return (FULL_BATCH,)

    @property
    def samples_rows(self) -> bool:
        return False

    def check(self) -> None:
        """Refuse bad settings."""

    def objection(self, problem: Problem, batch_size: int) -> str | None:
        """What this solver cannot take, if anything."""
        mode = mode_of(batch_size, len(problem.rows.inputs))
        if mode not in self.modes:
            return f"{mode} training (batch_size={batch_size})"
        if problem.alphas.any() and not self.takes_weight_decay:
            return "weight decay"
        if problem.penalties and not self.takes_weight_decay:
            return "penalties or hints"
        if problem.evidence and not self.takes_evidence:
            return "evidence"
        return None

    def default_batch_size(self, n_rows: int) -> int:
        return n_rows

    def default_max_iter(self, n_batches: int) -> int:
        return 200

    def default_patience(self, n_batches: int) -> int:
        """Iterations to wait for a better validation loss."""
        return 20

    def for_early_stopping(self, total_weight: float) -> "Solver":
        """Settings whose path passes through smooth fits first, on standardised data."""
        return self

    def spare_units(self, memory: Memory) -> list[int]:
        """The hidden units, numbered through the layers, that a finished run switched off."""
        return []

    def iteration_cost(self, architecture: Architecture, n_rows: int) -> float:
        """Roughly, the multiply-adds in one iteration of one network."""
        return 6 * n_rows * architecture.n_weights

    def bytes_needed(self, problem: Problem) -> int:
        """The least working memory for one network."""
        return 8 * 16 * problem.architecture.n_weights

    @abstractmethod
    def start(
        self, objective: Objective, weights: Array, progress: Records, batching: Batching
    ) -> Run:
        """Write the starting loss to `progress`, and return the run."""


def mode_of(batch_size: int, n_rows: int) -> str:
    return FULL_BATCH if batch_size >= n_rows else ONLINE if batch_size == 1 else MINI_BATCH
