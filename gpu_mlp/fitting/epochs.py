"""`partial_fit` as one epoch on the rows as they come, with no hold-out and no error bars."""

from dataclasses import replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.checks import warn
from gpu_mlp.data.arrays import move
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.fit import after_training
from gpu_mlp.fitting.remembering import with_memory
from gpu_mlp.fitting.replay import SURMISED_ROWS, imagined_rows, surmised_memory, together
from gpu_mlp.fitting.spec import FitSpec, TrainingSet, is_auto
from gpu_mlp.fitting.starting import carry_on, choose_seed, is_free, start_afresh
from gpu_mlp.fitting.tasks import new_task, placed
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.selection.recipe import fit_plainly
from gpu_mlp.training.checkpoints import checkpointing

FAR = 8  # Standard deviations, for the median row of a batch.
# Fewer rows may all be wild, and count only in the first calls, when there is little to lose.
LEAST_ROWS, FIRST_CALLS = 3, 20
RELEARNING_STEPS = 30


def goes_by_epochs(spec: FitSpec, earlier: Fitted) -> bool:
    """Whether the settings ask for that, or the model has only ever been trained so."""
    if not all(map(is_auto, (spec.solver, spec.learning_rate_init, spec.batch_size))):
        return True
    return earlier.continuation.memory is None and earlier.history.solver not in (None, "lm")


def fit_one_epoch(spec: FitSpec, data: TrainingSet, earlier: Fitted | None = None) -> Fitted:
    _warn_of_idle_settings(spec)
    rows, solver = data.rows, "adam" if spec.solver == "auto" else spec.solver
    counted = rows if rows.weights.all() else rows[rows.weights > 0]
    if earlier is None:
        start = start_afresh(spec, counted, data.columns, choose_seed(spec))
    else:
        start = carry_on(spec, earlier, counted)
    task = new_task(spec, start, rows, solver)
    if earlier is not None and _has_outgrown(spec, earlier, task.data):
        start = _rescaled(spec, earlier, counted)
        task = new_task(spec, start, rows, solver)
    networks = list(start.model.networks)
    with checkpointing(spec.checkpoint, spec.checkpoint_interval) as checkpoints:
        task = placed(task.with_run(max_iter=1, checkpoints=checkpoints), networks)
        fitted = after_training(start, fit_plainly(task, networks))
    return fitted if fitted.continuation.memory is None else with_memory(fitted, None)


def _warn_of_idle_settings(spec: FitSpec) -> None:
    idle = {
        "early_stopping=True": spec.early_stopping is True,
        "error_bars=True": spec.error_bars is True,
        "combine='best'": spec.combine == "best" and spec.n_networks > 1,
    }
    if names := [name for name, is_set in idle.items() if is_set]:
        warn(
            f"One epoch of partial_fit cannot act on {' and '.join(names)}. Call fit for that, "
            "with warm_start=True to keep the weights.",
        )


def _has_outgrown(spec: FitSpec, earlier: Fitted, scaled: Data) -> bool:
    """Whether most rows lie so far out that the units saturate, or the steps are too short."""
    tables = [scaled.inputs, scaled.targets][: 1 + spec.loss.allows_scale]
    if not spec.scaling or all(abs(each).max() < FAR for each in tables):
        return False
    if earlier.history.solver is None or not is_free(spec, earlier):  # An import keeps its scaling.
        return False
    rows = scaled[scaled.weights > 0]
    if len(rows) < LEAST_ROWS and len(earlier.history.loss_curve) > FIRST_CALLS:
        return False
    targets = rows.targets * (1 if rows.target_weights is None else rows.target_weights)
    sizes = (abs(move(each, CPU)) for each in [rows.inputs, targets][: len(tables)])
    return any((np.median(each, axis=0) > FAR).any() for each in sizes)


def _rescaled(spec: FitSpec, earlier: Fitted, rows: Data) -> Fitted:
    """New networks and scaling, fitted to the raw rows and to what the model gave in its range."""
    model, continuation, history = earlier
    imagined = imagined_rows(earlier, surmised_memory(model, rows.on_host()), SURMISED_ROWS)
    both = together(rows, imagined, float(rows.total_weight / imagined.total_weight))
    like = replace(
        spec,
        hidden_layer_sizes=model.architecture.sizes[1:-1],
        activation=model.architecture.activations or "tanh",
        n_networks=len(model.networks),
        dtype=model.architecture.dtype,
        learning_rate_init="auto",
        batch_size="auto",
        max_iter=RELEARNING_STEPS,
        callback=None,
    )
    fresh = start_afresh(like, both, model.columns, continuation.seed)
    placed(new_task(like, fresh, both, "auto"), fresh.model.networks).train(fresh.model.networks)
    seen = model.having_seen(rows.inputs).input_range
    continuation = replace(continuation, solver_states=None)
    return Fitted(replace(fresh.model, input_range=seen), continuation, history)
