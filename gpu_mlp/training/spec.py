"""How a run of training goes, and when it stops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpu_mlp.checks import check_choice, check_count, check_number
from gpu_mlp.network.initial_weights import Seed
from gpu_mlp.network.network import Network
from gpu_mlp.solvers import Solver
from gpu_mlp.steps.batching import SHUFFLES
from gpu_mlp.training.checkpoints import Checkpoints
from gpu_mlp.training.history import Iteration
from gpu_mlp.training.progress_bar import ProgressBar


@dataclass(frozen=True)
class RunSpec:
    """Fields with the names of `train`'s keywords have their meanings.

    Times are by `time.perf_counter`, so all the runs of a fit can share one `deadline`. A run that
    starts after it takes one trial step.
    """

    solver: Solver
    max_iter: int | str = "auto"
    tol: float = 1e-6
    absolute_tol: float = 0.0
    gradient_tol: float | str = "auto"
    loss_goal: float = 0.0
    n_iter_no_change: int | str = "auto"
    least_gain: float = 0.0  # A fall of the validation loss by a smaller share is no change.
    batch_size: int | str = "auto"
    shuffle: bool | str = True
    seed: Seed = None
    deadline: float | None = None
    started: float | None = None  # From when the results count their times; by default, the run.
    callback: Callable[[Iteration], object] | None = None
    progress_bar: ProgressBar | None = None  # All the runs of a fit share one.
    checkpoints: Checkpoints | None = None
    memory_limit: int | None = None
    # The model so far, for a callback or a checkpoint, from copies of the networks, the best first.
    present: Callable[[Sequence[Network]], object] | None = None

    def __post_init__(self) -> None:
        self.solver.check()
        for name in ("max_iter", "batch_size", "n_iter_no_change"):
            if getattr(self, name) != "auto":
                check_count(name, getattr(self, name))
        check_choice("shuffle", self.shuffle, SHUFFLES)
        for name in ("tol", "absolute_tol", "loss_goal"):
            check_number(name, getattr(self, name))
        if self.gradient_tol != "auto":
            check_number("gradient_tol", self.gradient_tol)
        if self.memory_limit is not None:
            check_number("memory_limit", self.memory_limit, positive=True)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of one Iteration, not {self.callback!r}.")


def deadline_after(started: float, max_time: float | None) -> float | None:
    if max_time is None:
        return None
    check_number("max_time", max_time, positive=True)
    return started + max_time
