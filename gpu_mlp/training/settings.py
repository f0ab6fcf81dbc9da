"""The keywords of `train`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpu_mlp.checks import check_choice, check_count, check_number
from gpu_mlp.objective.problem import EvidenceSettings, LossSettings
from gpu_mlp.steps.batching import SHUFFLES
from gpu_mlp.training.history import Iteration


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(LossSettings):
    """When training stops, and what it reports. The keywords of `LossSettings` come with these.

    Parameters
    ----------
    max_iter : int or "auto", default="auto"
        Accepted steps, or epochs. "auto" is the solver's own limit: 200 for LM.
    evidence : bool or EvidenceSettings, default=False
        Bayesian regularisation, for "lm" and "hessian_free": estimate the weight decay, and each
        output's noise, as training goes. The biases decay too. `weight_decay` is where it starts.
    batch_size : int or "auto", default="auto"
        Rows per update: 1 is online, and the number of rows or more is full batch.
    shuffle : bool or str, default=True
        The order of each epoch: a new random one, or if False the given one. "unlike" spreads each
        class, or band of the target, evenly through it. "emphasis" draws rows with high loss more
        often, and "unbiased_emphasis" also weights them down to match.
    random_state : int, optional
        Seeds the order.
    resume : SolverState, or a list with one for each network, optional
        An earlier result's ``state``. The run carries on as if it had never stopped. If it ended of
        itself, or the weights, mask or solver have changed since, the solver starts afresh instead.
    tol, absolute_tol : float, default=1e-6 and 0
        Stop when 5 steps running each change E by at most ``tol * E + absolute_tol``.
    gradient_tol : float or "auto", default="auto"
        Stop when the gradient is no longer than this. "auto" is 1e-8, or 1e-5 in float32.
    loss_goal : float, default=0
        Stop when E is at most this.
    max_time : float, optional
        Seconds, checked after each trial step.
    X_val, Y_val, sample_weight_val, output_weight_val : arrays, optional
        Rows that only decide when to stop. The weights with their least loss are restored.
    n_iter_no_change : int or "auto", default="auto"
        Steps to wait for a new least validation loss. "auto" is the solver's own: 6 for LM.
    checkpoint : path, optional
        A file for the run's progress, written every `checkpoint_interval` seconds (default 60).
        After a crash, the same call carries on from it. It is removed when the run ends.
    callback : callable, optional
        Called with an `Iteration` after each accepted step. A true result stops that network.
    verbose : bool, default=False
        Show a progress bar.
    memory_limit : int, optional
        Bytes of working memory, beyond the data. By default, what the device has free.
    """

    max_iter: int | str = "auto"
    evidence: bool | EvidenceSettings = False
    batch_size: int | str = "auto"
    shuffle: bool | str = True
    random_state: Any = None
    resume: Any = None
    tol: float = 1e-6
    absolute_tol: float = 0.0
    gradient_tol: float | str = "auto"
    loss_goal: float = 0.0
    max_time: float | None = None
    X_val: Any = None
    Y_val: Any = None
    sample_weight_val: Any = None
    output_weight_val: Any = None
    n_iter_no_change: int | str = "auto"
    checkpoint: Any = None
    checkpoint_interval: float = 60.0
    callback: Callable[[Iteration], Any] | None = None
    verbose: bool = False
    memory_limit: int | None = None

    def __post_init__(self) -> None:
        for name in ("max_iter", "batch_size", "n_iter_no_change"):
            if getattr(self, name) != "auto":
                check_count(name, getattr(self, name))
        if not isinstance(self.evidence, EvidenceSettings):
            check_choice("evidence", self.evidence, (True, False))
        check_choice("shuffle", self.shuffle, SHUFFLES)
        for name in ("tol", "absolute_tol", "loss_goal"):
            check_number(name, getattr(self, name))
        if self.gradient_tol != "auto":
            check_number("gradient_tol", self.gradient_tol)
        for name in ("max_time", "memory_limit"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), positive=True)
        if (self.X_val is None) != (self.Y_val is None):
            raise ValueError("Validation needs both inputs and targets, but only one was given.")
        for name in ("sample_weight_val", "output_weight_val"):
            if self.X_val is None and getattr(self, name) is not None:
                raise ValueError(f"{name} weights the validation rows. Pass X_val and Y_val too.")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of one Iteration, not {self.callback!r}.")
