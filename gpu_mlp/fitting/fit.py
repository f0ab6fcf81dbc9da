"""`fit_model`: one fit, from its start to its error bars."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpu_mlp.data.arrays import namespace
from gpu_mlp.fitting.search import search_then_start
from gpu_mlp.fitting.spec import FitSpec, TrainingSet
from gpu_mlp.fitting.starting import carry_on, choose_seed, network_for_fold, start_afresh
from gpu_mlp.fitting.tasks import new_task, placed, scaled_rows, settled_task, with_decay_of
from gpu_mlp.fitting.unfinished import Interrupted, unfinished
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.uncertainty import MOST_WEIGHTS
from gpu_mlp.network.network import Network
from gpu_mlp.selection.criteria import optimal_validation_share
from gpu_mlp.selection.error_bars import estimate_error_bars, is_worth_curvature
from gpu_mlp.selection.guard import fit_guarded
from gpu_mlp.selection.recipe import Fit, fit_holding_out, fit_plainly, fit_with_stop
from gpu_mlp.selection.splitting import canonical_rows
from gpu_mlp.selection.task import Task
from gpu_mlp.training.checkpoints import Checkpoints, checkpointing

Procedure = Callable[[Task, list[Network]], Fit]  # It trains the networks in place.


def fit_model(spec: FitSpec, data: TrainingSet, earlier: Fitted | None = None) -> Fitted:
    """Fit afresh, or carry on from an `earlier` fit. The data's backend must be active."""
    with checkpointing(spec.checkpoint, spec.checkpoint_interval) as checkpoints:
        start, task = _prepare(spec, data, earlier, checkpoints)
        networks, warm = list(start.model.networks), earlier is not None
        if checkpoints is not None:
            warm |= checkpoints.hand_down(networks, required=spec.search is None)
        procedure = pick_procedure(spec, data, start, warm=warm)
        with task.data.backend.activate():
            try:
                fit = procedure(task, networks)
            except KeyboardInterrupt:
                raise Interrupted(unfinished(spec, start, task.run.solver, networks)) from None
            fitted = _after(start, fit.best(task) if spec.combine == "best" else fit, task)
            return with_error_bars(spec, fitted, settled_task(task, fitted), fit, warm=warm)


def fit_one_epoch(spec: FitSpec, data: TrainingSet, earlier: Fitted | None = None) -> Fitted:
    """`partial_fit`: the rows as they come, with no hold-out and no error bars."""
    rows = data.rows
    counted = rows if rows.weights.all() else rows[rows.weights > 0]
    if earlier is None:
        start = start_afresh(spec, counted, data.columns, choose_seed(spec))
    else:
        start = carry_on(spec, earlier, counted)
    task = new_task(spec, start, rows, "adam" if spec.solver == "auto" else spec.solver)
    networks = list(start.model.networks)
    return _after(start, fit_plainly(placed(task.with_run(max_iter=1), networks), networks), task)


def pick_procedure(spec: FitSpec, data: TrainingSet, start: Fitted, *, warm: bool) -> Procedure:
    fraction = spec.validation_fraction
    if isinstance(fraction, str):
        fraction = optimal_validation_share(start.model.architecture.n_weights)
    if data.held is not None:
        return partial(fit_with_stop, held=scaled_rows(spec, start.model, data.held))
    if spec.search is not None or not spec.early_stopping:  # A search's folds had no stop either.
        return fit_plainly
    if spec.early_stopping == "auto":
        new_network = partial(network_for_fold, start, warm=warm)
        grouped = data.rows.groups is not None
        return partial(fit_guarded, fraction=fraction, new_network=new_network, grouped=grouped)
    return partial(_fit_holding_out, fraction=fraction)


def with_error_bars(spec: FitSpec, fitted: Fitted, task: Task, fit: Fit, *, warm: bool) -> Fitted:
    """A regression's. The task has the decay that was settled on."""
    model, wanted = fitted.model, spec.error_bars
    if model.columns.classes is not None or not spec.has_error_bars:
        return fitted
    network = model.networks[0]
    if wanted is True and network.n_weights > MOST_WEIGHTS and len(model.networks) == 1:
        warnings.warn(
            f"error_bars=True keeps a matrix for up to {MOST_WEIGHTS:,} weights, and this network "
            f"has {network.n_weights:,}. Fit a committee, such as n_networks=5, for error bars.",
            stacklevel=4,
        )
    if wanted == "auto":
        wanted = is_worth_curvature(network, task, sum(each.n_trials for each in fit.results))
    bars = estimate_error_bars(network, task, fit.held_out_errors, curved=bool(wanted), warm=warm)
    return fitted._replace(model=replace(model, uncertainty=bars))


def _prepare(
    spec: FitSpec, data: TrainingSet, earlier: Fitted | None, checkpoints: Checkpoints | None
) -> tuple[Fitted, Task]:
    """The start and the task. Only the scaled copy of the rows outlives this."""
    seed, placement = choose_seed(spec, earlier, checkpoints), None
    rows = canonical_rows(data.rows, seed)
    if earlier is not None:
        start = carry_on(spec, earlier, rows)
    elif spec.search is not None:
        start, placement = search_then_start(spec, data, rows, seed, checkpoints)
    else:
        start = start_afresh(spec, rows, data.columns, seed)
    if not spec.shuffle and not rows.is_streamed:
        rows = rows[namespace(rows.positions).argsort(rows.positions)]
    task = new_task(spec, start, rows, spec.solver).with_run(checkpoints=checkpoints)
    return start, placed(task, start.model.networks, placement)


def _fit_holding_out(task: Task, networks: list[Network], fraction: float) -> Fit:
    if (fit := fit_holding_out(task, networks, fraction)) is None:
        raise ValueError(
            "early_stopping=True found no rows or groups that it could hold out. "
            "Pass more data, X_val and y_val, or early_stopping=False."
        )
    return fit


def _after(start: Fitted, fit: Fit, task: Task) -> Fitted:
    """The model, its continuation and its history once the networks are trained."""
    reasons, first = {each.stop_reason for each in fit.results}, fit.results[0]
    if "non_finite" in reasons:
        raise ValueError("The loss overflows. Use scaling=True, or smaller sample weights.")
    if "diverged" in reasons:
        message = (
            f"{first.solver!r} diverged; its best weights were kept. Lower learning_rate_init."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    states = [None if each.state.spent else each.state for each in fit.results]
    continuation = with_decay_of(
        fit.settled(task), replace(start.continuation, solver_states=states)
    )
    history = replace(
        start.history,
        loss_curve=np.concatenate([start.history.loss_curve, first.loss_curve]),
        validation_curve=first.validation_curve,
        n_iter=first.n_iter,
        stop_reason=first.stop_reason,
        solver=first.solver,
        device=first.device,
    )
    model = replace(start.model, networks=tuple(fit.networks), uncertainty=None)
    return Fitted(model, continuation, history)
