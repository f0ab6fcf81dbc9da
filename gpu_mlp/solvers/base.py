"""What the training loop asks of a solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from sklearn.base import BaseEstimator

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.records import Records
from gpu_mlp.model.objective import Objective
from gpu_mlp.model.problem import Problem


@dataclass
class Progress:
    """One network's state, which the solver and the stopping rules share. Flags are 0 or 1."""

    # The solver writes these.
    loss: float = 0.0  # E.
    gradient_norm: float = 0.0  # At the weights that the last tick started from.
    moved: float = 1.0  # The last tick changed the weights.
    stuck: float = 0.0  # The solver can find no way down.

    # The stopping rules write these.
    running: float = 1.0
    n_iter: float = 0.0
    validation_loss: float = 0.0
    improved: float = 0.0  # The last tick reached the best validation loss yet.
    stop_reason: float = 0.0


class Solver(BaseEstimator, ABC):
    """A method's settings. `get_params` and `set_params` let a grid search reach them."""

    name: ClassVar[str]
    max_iter: ClassVar[int]  # The defaults of the stopping rules.
    n_iter_no_change: ClassVar[int]

    @abstractmethod
    def check(self) -> None:
        """Refuse bad settings."""

    def for_early_stopping(self, total_weight: float) -> "Solver":
        """Settings whose path passes through smooth fits first, on standardised data."""
        return self

    @abstractmethod
    def iteration_cost(self, architecture: Architecture, n_rows: int) -> float:
        """Roughly, the multiply-adds in one iteration of one network."""

    @abstractmethod
    def bytes_needed(self, problem: Problem) -> int:
        """The least working memory for one network."""

    @abstractmethod
    def start(self, objective: Objective, weights: Array, progress: Records) -> Callable[[], None]:
        """Write the starting loss, and return the tick: one try at a step for each running network.

        A tick updates `weights` and `progress` in place. It makes the same backend calls every
        time, and never waits for the device.
        """
