"""What training reports, as it goes and at the end."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Iteration:
    """What a callback is told after an accepted step."""

    network: int  # The position in `train_together`'s list; 0 under `train`.
    n_iter: int
    loss: float
    validation_loss: float | None
    elapsed: float  # Seconds since training began.
    get_weights: Callable[[], np.ndarray] = field(repr=False)  # Valid during the callback.


@dataclass(frozen=True)
class TrainingResult:
    """One network's run.

    Attributes
    ----------
    loss_curve : ndarray of shape (n_iter,)
        E after each accepted step.
    validation_curve : ndarray of shape (n_iter,) or None
        The validation rows' loss, without weight decay.
    times : ndarray of shape (n_iter,)
        Seconds from the start of training to each accepted step.
    initial_loss : float
    n_trials : int
        Steps tried, the rejected ones included.
    stop_reason : str
        "loss_goal", "gradient", "stalled", "early_stopping", "max_iter", "max_time", "callback",
        "no_descent" (no step lowers the loss), or "non_finite" (the starting loss overflowed).
    solver, device : str
    """

    loss_curve: np.ndarray
    validation_curve: np.ndarray | None
    times: np.ndarray
    initial_loss: float
    n_trials: int
    stop_reason: str
    solver: str
    device: str

    @property
    def n_iter(self) -> int:
        """Accepted steps."""
        return len(self.loss_curve)
