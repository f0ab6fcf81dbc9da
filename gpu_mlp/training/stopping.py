"""The stopping rules, as a formula that runs on the device after each tick."""

import sys
from dataclasses import dataclass

from gpu_mlp.solvers.base import Progress

STOP_REASONS = (
    "", "non_finite", "diverged", "loss_goal", "gradient", "stalled", "early_stopping",
    "no_descent", "max_iter", "max_time", "callback",
)  # fmt: skip
(
    _, NON_FINITE, DIVERGED, LOSS_GOAL, GRADIENT, STALLED, EARLY_STOPPING, NO_DESCENT,
    MAX_ITER, MAX_TIME, CALLBACK,
) = range(len(STOP_REASONS))  # fmt: skip
CONVERGED = LOSS_GOAL, GRADIENT, STALLED, EARLY_STOPPING, NO_DESCENT  # More rows may undo these.

LARGEST = sys.float_info.max
STALLS_TO_STOP = 5
RUNAWAY = 1e12  # A loss this many times the first has diverged.


@dataclass
class Rules:
    """One network's limits, and its counts towards them."""

    max_iter: float
    tol: float
    absolute_tol: float
    gradient_tol: float
    loss_goal: float
    n_iter_no_change: float
    least_gain: float
    validation_weight: float  # The validation rows' total weight; 0 if there are none.
    first_loss: float
    previous_loss: float
    validation_sum: float = 0.0
    best_loss: float = LARGEST  # The validation loss, if there is one.
    mark: float = LARGEST  # The validation loss that would count as a gain.
    improved: float = 0.0  # The last tick reached the best weights yet.
    n_unimproved: float = 0.0
    n_stalls: float = 0.0


def count_step(rules: Rules, progress: Progress) -> None:
    progress.n_iter += 1
    change = abs(progress.loss - rules.previous_loss)
    stalled = change <= rules.tol * abs(rules.previous_loss) + rules.absolute_tol
    rules.n_stalls = rules.n_stalls + 1 if stalled else 0
    rules.previous_loss = progress.loss
    if rules.validation_weight:
        progress.validation_loss = rules.validation_sum / (2 * rules.validation_weight)
        rules.improved = progress.validation_loss < rules.best_loss
        rules.n_unimproved += 1
        if progress.validation_loss < rules.mark:
            rules.mark = progress.validation_loss - rules.least_gain * abs(progress.validation_loss)
            rules.n_unimproved = 0
    else:
        rules.improved = progress.loss < rules.best_loss and progress.loss < rules.first_loss
    if rules.improved:
        rules.best_loss = progress.validation_loss if rules.validation_weight else progress.loss


def apply_rules(rules: Rules, progress: Progress) -> None:
    """A prior can take the loss below zero, so a goal of 0 is met only exactly."""
    rules.improved = 0
    if not progress.running:
        return
    if progress.moved:
        count_step(rules, progress)
    if not rules.first_loss <= LARGEST:
        progress.stop_reason = NON_FINITE
    elif not progress.loss / RUNAWAY <= abs(rules.first_loss) + 1:
        progress.stop_reason = DIVERGED
        rules.improved = 0
    elif progress.loss <= rules.loss_goal and (rules.loss_goal > 0 or progress.loss == 0):
        progress.stop_reason = LOSS_GOAL
    elif progress.gradient_norm <= rules.gradient_tol:
        progress.stop_reason = GRADIENT
    elif rules.n_stalls >= STALLS_TO_STOP:
        progress.stop_reason = STALLED
    elif rules.n_unimproved >= rules.n_iter_no_change:
        progress.stop_reason = EARLY_STOPPING
    elif progress.stuck:
        progress.stop_reason = NO_DESCENT
    elif progress.n_iter >= rules.max_iter:
        progress.stop_reason = MAX_ITER
    if progress.stop_reason:
        progress.running = 0
        progress.moved = 0
