"""What training reports, as it goes and at the end."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpu_mlp.training.resuming import SolverState
from gpu_mlp.training.stopping import STOP_REASONS


@dataclass(frozen=True)
class Iteration:
    """What a callback is told after an accepted step. Call its functions during the callback.

    `get_weights` gives this step's weights. `get_model` gives a copy of what is being trained, an
    estimator or a `Network`, with the weights that it would keep if it stopped here.
    """

    network: int  # The position in `train_together`'s list; 0 under `train`.
    n_iter: int
    loss: float
    validation_loss: float | None
    elapsed: float  # Seconds since training began.
    get_weights: Callable[[], np.ndarray] = field(repr=False)
    get_model: Callable[[], Any] = field(repr=False)


@dataclass(frozen=True)
class TrainingResult:
    """One network's run.

    Attributes
    ----------
    loss_curve : ndarray of shape (n_iter,)
        E after each accepted step. In batches, the mean over an epoch, as each batch met it.
    validation_curve : ndarray of shape (n_iter,) or None
        The validation rows' loss, without penalties.
    decay_curve : ndarray of shape (n_iter,)
        The weight decay, which evidence changes.
    times : ndarray of shape (n_iter,)
        Seconds from the start of training to each accepted step.
    initial_loss : float
    n_trials : int
        Steps tried, the rejected ones included.
    stop_reason : str
        "loss_goal", "gradient", "stalled", "early_stopping", "max_iter", "max_time", "callback",
        "no_descent" (no step lowers the loss), "diverged" (the best weights are kept), or
        "non_finite" (the starting loss overflowed).
    solver, device : str
    state : SolverState
        Pass it to `train` as ``resume`` to carry on.
    """

    loss_curve: np.ndarray
    validation_curve: np.ndarray | None
    decay_curve: np.ndarray
    times: np.ndarray
    initial_loss: float
    n_trials: int
    stop_reason: str
    solver: str
    device: str
    state: SolverState = field(repr=False)

    @property
    def n_iter(self) -> int:
        """Accepted steps."""
        return len(self.loss_curve)

    def followed_by(self, later: "TrainingResult") -> "TrainingResult":
        """This run and one that went on from it, as one. Both count time from the same start."""
        held = [
            each.validation_curve for each in (self, later) if each.validation_curve is not None
        ]
        return replace(
            later,
            loss_curve=np.append(self.loss_curve, later.loss_curve),
            validation_curve=np.concatenate(held) if held else None,
            decay_curve=np.append(self.decay_curve, later.decay_curve),
            times=np.append(self.times, later.times),
            initial_loss=self.initial_loss,
            n_trials=self.n_trials + later.n_trials,
        )


def collect_results(
    reports: list[dict[str, np.ndarray]],
    times: list[float],
    states: list[SolverState],
    validated: bool,
    solver: str,
    device: str,
) -> list[TrainingResult]:
    """Each network's result, from the fields of `Progress` at the start and after every tick."""
    losses, validation_losses, decays, n_iter, running = (
        np.array([report[name] for report in reports]).T
        for name in ("loss", "validation_loss", "weight_decay", "n_iter", "running")
    )
    accepted, clock = n_iter > 0, np.array(times)
    accepted[:, 1:] = n_iter[:, 1:] > n_iter[:, :-1]
    return [
        TrainingResult(
            loss_curve=losses[k, steps],
            validation_curve=validation_losses[k, steps] if validated else None,
            decay_curve=decays[k, steps],
            times=clock[steps],
            initial_loss=float(losses[k, 0]),
            n_trials=int(np.count_nonzero(running[k])),
            stop_reason=STOP_REASONS[int(reports[-1]["stop_reason"][k])],
            solver=solver,
            device=device,
            state=states[k],
        )
        for k, steps in enumerate(accepted)
    ]
