"""`fit_model`: one fit, from its start to its error bars."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpu_mlp.checks import warn
from gpu_mlp.data.arrays import namespace
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.assessment import assessed
from gpu_mlp.fitting.dependence import grouped_rows, pooled
from gpu_mlp.fitting.logarithms import choose_logarithms
from gpu_mlp.fitting.remembering import memory_of, remembered, with_memory
from gpu_mlp.fitting.search import search_then_start
from gpu_mlp.fitting.spec import FitSpec, TrainingSet
from gpu_mlp.fitting.starting import carry_on, choose_seed, start_afresh
from gpu_mlp.fitting.tasks import freedom_of, new_task, placed, scaled_rows, with_decay_of
from gpu_mlp.fitting.unfinished import Interrupted, unfinished
from gpu_mlp.fitting.wild_values import without_wild_rows
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.selection.candidates import Starter
from gpu_mlp.selection.criteria import optimal_validation_share
from gpu_mlp.selection.default_fit import fit_guarded
from gpu_mlp.selection.guard import Guard
from gpu_mlp.selection.on_folds import with_checks
from gpu_mlp.selection.on_hold_out import fit_until_stopped
from gpu_mlp.selection.recipe import Fit, fit_plainly, past_the_start
from gpu_mlp.selection.splitting import held_rows
from gpu_mlp.selection.task import Task
from gpu_mlp.training.checkpoints import Checkpoints, checkpointing


class Prepared(NamedTuple):
    start: Fitted
    task: Task
    pooled_noise: np.ndarray | float  # The variance among replicates that the task's rows hide.


def fit_model(spec: FitSpec, data: TrainingSet, earlier: Fitted | None = None) -> Fitted:
    """Fit afresh, or from the weights of an `earlier` fit, whose rows then count no more.

    The data's backend must be active.
    """
    with checkpointing(spec.checkpoint, spec.checkpoint_interval) as checkpoints:
        start, task, pooled_noise = _prepare(spec, data, earlier, checkpoints)
        networks, warm = start.model.networks, earlier is not None
        if checkpoints is not None:
            warm |= checkpoints.hand_down(networks, required=spec.search is None)
        fraction = spec.validation_fraction
        if isinstance(fraction, str):
            fraction = optimal_validation_share(start.model.architecture.n_weights)
        starter = Starter(networks, start.continuation.seed, warm)
        guard = Guard(task, starter, freedom_of(spec, task, starter, data.columns), fraction)
        with task.data.backend.activate():
            try:
                fit = past_the_start(_train(spec, data, start, task, guard))
                fit = fit.best() if spec.combine == "best" else fit
                fitted = after_training(start, fit)
                if spec.has_error_bars and spec.error_bars and start.model.columns.classes is None:
                    fit = with_checks(guard, fit)
            except KeyboardInterrupt:
                if not (so_far := guard.so_far):
                    raise
                raise Interrupted(unfinished(spec, start, task.run.solver, so_far)) from None
            fitted = assessed(spec, fitted, fit, warm=warm, pooled_noise=pooled_noise)
            return remembered(fitted, fit.settled)


def _train(spec: FitSpec, data: TrainingSet, start: Fitted, task: Task, guard: Guard) -> Fit:
    if data.held is not None:
        return fit_until_stopped(
            guard, task.data, scaled_rows(spec, start.model, data.held), task.most_steps
        )
    # The folds of a search had no stop, so only a decay that it left open is guarded.
    if not spec.early_stopping or (spec.search is not None and task.objective.evidence is None):
        return fit_plainly(task, guard.members(guard.starter.given))
    if spec.early_stopping == "auto":
        return fit_guarded(guard)
    training, held = task.data.split(held_rows(task.data, guard.fraction, 0))
    if held is None:
        raise ValueError(
            "early_stopping=True found no rows or groups that it could hold out. "
            "Pass more data, X_val and y_val, or early_stopping=False."
        )
    return fit_until_stopped(guard, training, held, task.most_steps)


def _prepare(
    spec: FitSpec, data: TrainingSet, earlier: Fitted | None, checkpoints: Checkpoints | None
) -> Prepared:
    """Only the scaled copy of the rows outlives this."""
    seed, placement = choose_seed(spec, earlier, checkpoints), None
    data, discounted = screened(spec, data)
    holds_out = spec.early_stopping and data.held is None
    rows, is_grouped = grouped_rows(data.rows, seed, data.columns, look=bool(holds_out))
    if earlier is not None:
        start = carry_on(spec, earlier, rows)
    elif spec.search is not None:
        start, placement = search_then_start(spec, data, rows, seed, checkpoints)
    else:
        is_handed_down = checkpoints is not None and checkpoints.has_old_weights
        is_free = spec.chooses_transforms and not is_handed_down
        logged = choose_logarithms(spec, rows, data.columns, seed) if is_free else None
        start = start_afresh(spec, rows, data.columns, seed, logged)
    start = with_memory(start, memory_of(rows, earlier))
    start = start._replace(history=replace(start.history, discounted_rows=discounted))
    task = new_task(spec, start, rows, spec.solver).with_run(checkpoints=checkpoints)
    scaled = task.data
    noise: np.ndarray | float = 0.0
    if task.objective.evidence is not None and not is_grouped:
        scaled, noise = pooled(scaled, spec.loss)
    elif not spec.shuffle and not rows.is_streamed:
        scaled = _in_given_order(scaled)
    return Prepared(
        start, placed(replace(task, data=scaled), start.model.networks, placement), noise
    )


def screened(spec: FitSpec, data: TrainingSet) -> tuple[TrainingSet, tuple[int, ...]]:
    if spec.wild_values == "keep":
        return data, ()
    is_measured = spec.has_error_bars and data.columns.classes is None
    rows, discounted = without_wild_rows(data.rows, data.columns, targets=is_measured)
    return replace(data, rows=rows), discounted


def _in_given_order(rows: Data) -> Data:
    return rows[namespace(rows.positions).argsort(rows.positions)]


def after_training(start: Fitted, fit: Fit) -> Fitted:
    """The model, its continuation and its history once the networks are trained."""
    reasons, first = {each.stop_reason for each in fit.results}, fit.results[0]
    if "non_finite" in reasons:
        raise ValueError("The loss overflows. Use scaling=True, or smaller sample weights.")
    if "diverged" in reasons:
        message = (
            f"{first.solver!r} diverged; its best weights were kept. Lower learning_rate_init."
        )
        warn(message, ConvergenceWarning)
    states = [None if each.state.spent else each.state for each in fit.results]
    continuation = with_decay_of(fit.settled, replace(start.continuation, solver_states=states))
    history = replace(
        start.history,
        loss_curve=np.concatenate([start.history.loss_curve, first.loss_curve]),
        validation_curve=first.validation_curve,
        validated_on_folds=fit.validated_on_folds,
        n_iter=first.n_iter,
        stop_reason=first.stop_reason,
        solver=first.solver,
        device=first.device,
        decay=fit.decay.value,
        assessment=None,
    )
    model = replace(start.model, networks=tuple(fit.networks), uncertainty=None)
    return Fitted(model, continuation, history)
