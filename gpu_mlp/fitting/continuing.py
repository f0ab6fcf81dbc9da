"""Carrying on from a fitted model: by resuming, by an update, or by fitting afresh."""

from dataclasses import replace

import numpy as np

from gpu_mlp.data.data import Data
from gpu_mlp.fitting.fit import after_training, fit_model
from gpu_mlp.fitting.novelty import (
    News,
    can_take,
    falls_short,
    is_inside,
    may_overrule,
    news_of,
    screened_beside,
)
from gpu_mlp.fitting.reassessment import reassessed
from gpu_mlp.fitting.remembering import factors_of, with_memory
from gpu_mlp.fitting.replay import imagined_rows, together
from gpu_mlp.fitting.spec import FitSpec, TrainingSet, is_auto
from gpu_mlp.fitting.starting import carry_on, is_free, refuse_changes
from gpu_mlp.fitting.tasks import new_task, placed, scaled_rows, settled_task
from gpu_mlp.fitting.unfinished import Interrupted
from gpu_mlp.fitting.updating import STRENGTHS, TRIAL_ROWS, Update, is_clearly_less, trial_rows
from gpu_mlp.formulas.losses import Quantile
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.objective.penalties import input_range
from gpu_mlp.selection.legs import FINAL_REASONS
from gpu_mlp.selection.recipe import Check
from gpu_mlp.selection.splitting import held_rows, sample_of
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import LM
from gpu_mlp.training.checkpoints import checkpointing
from gpu_mlp.training.choice import find_solver

GROWTH = 1.5  # With so many times the rows, a fit may well choose otherwise.
LEAST_CONTEST_GROUPS, CONTEST_FRACTION, N_FOLDS = 20, 0.2, 5
UPDATE_STEPS, PARTIAL_STEPS = 50, 10  # Of LM, unless `max_iter` is set.


def continue_fit(
    spec: FitSpec, data: TrainingSet, earlier: Fitted, *, partial: bool = False
) -> Fitted:
    """A warm start, or the shorter `partial_fit`. The data's backend must be active."""
    refuse_changes(spec, earlier)
    data, discounted = screened_beside(spec, data, earlier)
    fitted = earlier
    if data.rows.weights.any():
        fitted = _continued(replace(spec, wild_values="keep"), data, earlier, partial)
    return fitted._replace(history=replace(fitted.history, discounted_rows=discounted))


def _continued(spec: FitSpec, data: TrainingSet, earlier: Fitted, partial: bool) -> Fitted:
    news = news_of(spec, earlier, data.rows)
    if not is_free(spec, earlier):
        return _carried_on(spec, data, earlier, news, partial)
    may_gain = _may_choose_better(spec, earlier, news)
    if not can_take(spec, earlier.model, news.rows) or (may_gain and news.overlap.is_whole):
        return _afresh(spec, data, earlier, news)
    if may_gain and news.rows.n_groups >= LEAST_CONTEST_GROUPS and not news.rows.is_streamed:
        return _contest(spec, data, earlier, news, partial)
    fitted = _carried_on(spec, data, earlier, news, partial)
    if fitted.history.stop_reason in FINAL_REASONS or not falls_short(
        earlier.model, fitted.model, news
    ):
        return fitted
    fresh = _afresh(replace(spec, checkpoint=None), data, earlier, news)
    everywhere = together(news.unseen, imagined_rows(earlier, news.memory, TRIAL_ROWS))
    on_new, on_all = (
        [_losses(spec, each.model, rows) for each in (fresh, fitted)]
        for rows in (news.unseen, everywhere)
    )
    return fresh if is_clearly_less(*on_new) and on_all[0].sum() < on_all[1].sum() else fitted


def _may_choose_better(spec: FitSpec, earlier: Fitted, news: News) -> bool:
    """Whether a fresh fit might suit the rows where the model's scaling, layers or decay do not."""
    if news.is_wider and spec.scaling:
        return True
    has_chosen = spec.early_stopping == "auto" and is_auto(spec.alpha) and spec.solver == "auto"
    if not has_chosen or earlier.continuation.memory is None or not len(news.unseen):
        return False
    memory, is_whole = news.memory, news.overlap.is_whole
    n_rows = memory.n_rows + len(news.rows) * (1 - np.mean(news.overlap.seen))
    has_grown = n_rows >= GROWTH * (memory.n_chosen_on if is_whole else memory.n_rows)
    return bool(news.is_contradicted or has_grown)


# With the model's own weights and scaling.


def _carried_on(
    spec: FitSpec, data: TrainingSet, earlier: Fitted, news: News, partial: bool
) -> Fitted:
    """Where the earlier rows need no replay, it is an ordinary fit from those weights."""
    is_plenty = news.rows.n_targets >= earlier.model.architecture.n_weights and not partial
    is_vague = not news.memory.is_learnt and not news.is_wider
    if (news.overlap.is_whole and not partial) or (is_vague and is_plenty):
        return fit_model(spec, data, earlier)
    update = _update(spec, earlier, news, partial)
    with update.task.data.backend.activate():
        strength, checks = _weighed(update, earlier, news)
        if strength == STRENGTHS[-1] and is_plenty:
            return fit_model(spec, data, earlier)
        held = None if data.held is None else scaled_rows(spec, earlier.model, data.held)
        with checkpointing(spec.checkpoint, spec.checkpoint_interval) as checkpoints:
            outcome = update.run(strength, held, checkpoints)
        fitted = reassessed(update, outcome, after_training(update.start, outcome.fit), checks)
        memory = replace(news.memory_after(strength), factors=factors_of(fitted, outcome.tasks))
    history = replace(fitted.history, decay=earlier.history.decay)
    return with_memory(fitted._replace(history=history), memory)


def _update(spec: FitSpec, earlier: Fitted, news: News, partial: bool) -> Update:
    start = carry_on(spec, earlier, news.rows)
    n_rows = len(news.rows) + int(news.memory.n_rows)  # "auto" goes by all that are stood in for.
    solver = find_solver(
        spec.solver,
        start.model.architecture,
        n_rows,
        spec.batch_size,
        streamed=news.rows.is_streamed,
    )
    task = new_task(spec, start, news.rows, solver)
    if task.objective.evidence is not None:  # It would take the new rows for all that there are.
        if not start.continuation.alpha:
            start = _with_surmised_decay(start, task)
        task = settled_task(task, start)
    if isinstance(task.run.solver, LM) and is_auto(spec.max_iter):
        is_brief = partial and is_inside(earlier.model, news.unseen).all()
        task = task.with_run(max_iter=PARTIAL_STEPS if is_brief else UPDATE_STEPS)
    elif partial and not isinstance(task.run.solver, LM):
        task = task.with_run(max_iter=1)
    task = placed(replace(task, resume=None), start.model.networks)
    return Update(spec, start, news.memory, news.overlap, task)


def _with_surmised_decay(start: Fitted, task: Task) -> Fitted:
    """That of a prior from which the weights might have been drawn. An import has none."""
    network, noise = start.model.networks[0], 1.0
    if task.objective.loss.has_noise:
        noise = 2 * task.data_loss(network, sample_of(task.data, TRIAL_ROWS))
    alpha = noise * task.mean_weight / (float(np.mean(network.weights**2)) or 1)
    return start._replace(continuation=replace(start.continuation, alpha=alpha, decay_biases=True))


def _weighed(update: Update, earlier: Fitted, news: News) -> tuple[float, list[Check]]:
    """How much the earlier rows are to count; and errors on new rows that were not trained on."""
    is_in_doubt = news.is_contradicted is not False or not news.memory.is_learnt
    if is_in_doubt and update.has_folds and not news.overlap.is_whole:
        inside = may_overrule(earlier.model, trial_rows(news.rows).on_host())
        strength, checks = update.choose_strength(inside)
        return strength, checks if len(news.unseen) else []
    if not len(news.unseen):
        return 1, []
    if update.has_folds and is_inside(earlier.model, news.unseen).mean() <= 0.5:
        return 1, update.checks_on_folds()
    return 1, [update.check_before(scaled_rows(update.spec, earlier.model, news.unseen))]


# With new ones.


def _contest(
    spec: FitSpec, data: TrainingSet, earlier: Fitted, news: News, partial: bool
) -> Fitted:
    """The model carries on, unless a fresh one does clearly better on held-out new rows."""
    training, held = news.rows.split(held_rows(news.rows, CONTEST_FRACTION, 0))
    if held is None:
        return _carried_on(spec, data, earlier, news, partial)
    if data.rows.groups is None:
        training = replace(training, groups=None)
    # The fresh fit is the long part, and one file can serve only one.
    brief, known = replace(spec, checkpoint=None), news_of(spec, earlier, training)
    update = _update(replace(brief, callback=None), earlier, known, partial)
    with update.task.data.backend.activate():
        strength = _weighed(update, earlier, known)[0] if known.is_contradicted else 1
        kept = replace(earlier.model, networks=tuple(update.run(strength).fit.networks))
    fresh = _afresh(spec, replace(data, rows=training), earlier, known, strength)
    sample = sample_of(held, TRIAL_ROWS).on_host()
    if not is_clearly_less(_losses(spec, fresh.model, sample), _losses(spec, kept, sample)):
        return _carried_on(brief, data, earlier, news, partial)
    if not can_take(spec, fresh.model, held):
        return _afresh(brief, data, earlier, news, strength)
    rest = news_of(spec, fresh, held)
    rest = rest._replace(memory=replace(rest.memory, is_learnt=True), is_contradicted=False)
    return _carried_on(brief, replace(data, rows=held), fresh, rest, partial=True)


def _afresh(
    spec: FitSpec, data: TrainingSet, earlier: Fitted, news: News, strength: float = 1
) -> Fitted:
    """A new fit, to these rows and to imagined ones in place of the earlier rows that are gone."""
    share = strength * (1 - news.overlap.returning)
    is_imagining = share * news.memory.n_rows >= 1 and not data.rows.is_streamed
    if is_imagining:
        imagined = imagined_rows(earlier, news.memory, share * news.memory.n_rows)
        data = replace(data, rows=together(data.rows, imagined, share))
    if spec.search and not news.overlap.is_whole and not isinstance(spec.search.cv, int | str):
        spec = replace(spec, search=replace(spec.search, cv=N_FOLDS))  # Theirs is for other rows.
    try:
        fitted = fit_model(replace(spec, random_state=earlier.continuation.seed), data)
    except Interrupted:
        if not is_imagining:
            raise
        raise KeyboardInterrupt from None  # Only the earlier model knows the rows that are gone.
    model, continuation, history = fitted
    curve = np.concatenate([earlier.history.loss_curve, history.loss_curve])
    history = replace(history, loss_curve=curve)
    if not is_imagining or continuation.memory is None:
        return Fitted(model, continuation, history)
    if model.input_range is not None and earlier.model.input_range is not None:
        span = input_range(np.vstack([model.input_range, earlier.model.input_range]))
        model = replace(model, input_range=span)
    if history.assessment is not None:  # Its held-out rows were partly imagined.
        unknown = replace(history.assessment, n_held=0, typical=None, worst=None)
        history = replace(history, assessment=unknown)
    real, own = news.memory_after(strength), continuation.memory
    memory = replace(real, n_chosen_on=real.n_rows, is_learnt=own.is_learnt, factors=own.factors)
    return with_memory(Fitted(model, continuation, history), memory)


def _losses(spec: FitSpec, model: Model, rows: Data) -> np.ndarray:
    """Each raw row's, in units that do not depend on the model's transforms."""
    targets = rows.targets.astype(np.float64)
    misses = targets - model.of_features.predict(rows.inputs)[:, -targets.shape[1] :]
    if model.columns.classes is None:
        misses /= np.where((spread := targets.std(axis=0)) > 0, spread, 1)
    pulls = spec.loss.quantile - (misses < 0) if isinstance(spec.loss, Quantile) else misses
    known = 1 if rows.target_weights is None else rows.target_weights
    return rows.weights * (known * pulls * misses).sum(axis=1)
