"""Revising a model's error bars and its record of errors, once it has trained on new rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpu_mlp.fitting.assessment import assessed, held_out_errors
from gpu_mlp.fitting.novelty import MOST_RATIO, expected_squares
from gpu_mlp.fitting.remembering import in_place_of
from gpu_mlp.fitting.replay import together
from gpu_mlp.fitting.updating import TRIAL_ROWS, Outcome, Update
from gpu_mlp.model.committee import committee_outputs
from gpu_mlp.model.curvature import Curvature
from gpu_mlp.model.fitted import Assessment, Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.model.uncertainty import ErrorBars
from gpu_mlp.network.network import Network
from gpu_mlp.objective.penalties import input_range
from gpu_mlp.selection.curvature import curvature_of, output_curvature_of
from gpu_mlp.selection.error_bars import CHECKED_ROWS
from gpu_mlp.selection.recipe import Check
from gpu_mlp.selection.splitting import sample_of
from gpu_mlp.selection.task import Task

RIVAL_STEPS = 15
MOST_LAG = 3  # The factor by which a rival's squared distance may grow.
# For how many new errors the old size of the bars counts. Older errors are those of a worse model.
PAST_SHARE, MOST_PAST = 0.25, 300
SLIGHT_MOVE = 0.1  # Of the variance of a new reading. The rivals need not follow one.


def reassessed(update: Update, outcome: Outcome, fitted: Fitted, checks: Sequence[Check]) -> Fitted:
    """The `checks` are on new rows. They add to what was known, unless the rows overruled that."""
    spec, (old, _, history), (fit, strength, (lasting, *_)) = update.spec, update.start, outcome
    rows = together(in_place_of(update.task.data, CHECKED_ROWS), update.replayed, strength)
    fit = replace(fit, task=replace(lasting, data=rows).with_objective(penalties=()))
    kept = old.uncertainty if spec.has_error_bars and strength == 1 else None
    if kept is None:
        fitted = assessed(spec, fitted, replace(fit, checks=checks), warm=False)
    else:
        fitted = assessed(
            replace(spec, error_bars=False), fitted, replace(fit, checks=()), warm=False
        )
    model, bars, assessment = fitted.model, fitted.model.uncertainty, fitted.history.assessment
    assert assessment is not None
    if bars is not None:
        box = _widened(bars, old.uncertainty)
        bars = replace(kept or bars, box=box, slopes=bars.slopes)
        model = replace(model, uncertainty=_with_curvature(bars, model, lasting, spec.error_bars))
    if kept is not None:
        model = _with_revised_bars(update, _with_moved_rivals(update, model), checks)
        assessment = Assessment(assessment.relevance, *held_out_errors(spec, model, checks, 0))
    if strength == 1 and history.assessment is not None:
        assessment = _pooled(history.assessment, assessment)
    return Fitted(model, fitted.continuation, replace(fitted.history, assessment=assessment))


def _widened(bars: ErrorBars, earlier: ErrorBars | None) -> np.ndarray | None:
    if bars.box is None or earlier is None or earlier.box is None:
        return bars.box
    return input_range(np.vstack([bars.box, earlier.box]))


def _with_curvature(bars: ErrorBars, model: Model, task: Task, wanted: bool | str) -> ErrorBars:
    """One of the kind that they have, for all the rows so far."""
    network = model.networks[0]
    if bars.curvature is None or not wanted:
        return bars.without_curvature()
    if isinstance(bars.curvature, Curvature):
        return replace(bars, curvature=curvature_of(network, task)[0])
    rows = sample_of(task.data, CHECKED_ROWS)
    return replace(bars, curvature=output_curvature_of(network, task, rows))


def _with_moved_rivals(update: Update, model: Model) -> Model:
    old, bars = update.start.model, model.uncertainty
    if bars is None or not bars.rivals:
        return model
    inputs = sample_of(update.task.data, TRIAL_ROWS).on_host().inputs
    if np.mean(_moves(old, model, inputs) / expected_squares(old, inputs)) < SLIGHT_MOVE:
        return model
    rivals = [update.followed_by(each, RIVAL_STEPS) for each in bars.rivals]
    drawn = update.replayed

    def distance(rival: Network, leader: Model, points: np.ndarray) -> float:
        return float(
            np.mean((rival.predict(points) - committee_outputs(leader.networks, points)) ** 2)
        )

    # One that could not follow no longer fits about as well.
    kept = [
        k
        for k, rival in enumerate(rivals)
        if max(distance(rival, model, each) for each in (inputs, drawn.inputs))
        <= MOST_LAG * max(distance(bars.rivals[k], old, drawn.inputs), bars.noise.mean() / 4)
    ]
    bars = replace(
        bars, rivals=tuple(rivals[k] for k in kept), rival_weights=bars.rival_weights[kept]
    )
    return replace(model, uncertainty=bars)


def _with_revised_bars(update: Update, model: Model, checks: Sequence[Check]) -> Model:
    """Scaled as the checks' errors show, and wider for any loss of the old ground."""
    old, bars = update.start.model, model.uncertainty
    assert bars is not None
    assert old.uncertainty is not None
    sums = counts = np.full(
        (2, len(bars.noise)), min(PAST_SHARE * update.memory.n_rows + 1, MOST_PAST), float
    )
    for check in checks:
        held, like = check.held.on_host(), old if check.networks is old.networks else model
        known = np.ones(held.targets.shape) if held.target_weights is None else held.target_weights
        squares = (committee_outputs(check.networks, held.inputs) - held.targets) ** 2
        expected = expected_squares(like, held.inputs)
        ratios, of_noise = known * squares / expected, np.minimum(bars.noise / expected, 1)
        usual = np.median(ratios, axis=0) if len(ratios) > 2 else 1
        # An error speaks of the noise, and of the curve, by their shares of its variance.
        shares = known * np.stack([of_noise, 1 - of_noise])
        sums = sums + (shares * np.minimum(ratios, MOST_RATIO * np.maximum(usual, 1))).sum(axis=1)
        counts = counts + shares.sum(axis=1)
    drawn, (on_noise, on_gains) = update.replayed, sums / counts
    unforeseen = _moves(old, model, drawn.inputs) - expected_squares(old, drawn.inputs)
    noise = on_noise * bars.noise + np.average(unforeseen, axis=0, weights=drawn.weights).clip(0)
    gains = on_gains * (1 if bars.gains is None else bars.gains)
    return replace(model, uncertainty=replace(bars, noise=noise, gains=gains))


def _moves(old: Model, new: Model, inputs: np.ndarray) -> np.ndarray:
    return (committee_outputs(new.networks, inputs) - committee_outputs(old.networks, inputs)) ** 2


def _pooled(earlier: Assessment, later: Assessment) -> Assessment:
    if earlier.typical is None or later.typical is None:
        return replace(earlier, relevance=later.relevance) if later.typical is None else later
    power = 1 if later.worst is None else 2  # Shares of mistakes, or RMSEs.
    both = np.array([earlier.typical, later.typical]) ** power
    both = np.where(np.isnan(both), both[::-1], both)
    typical = np.average(both, axis=0, weights=[earlier.n_held, later.n_held]) ** (1 / power)
    worst = later.worst
    if worst is not None and earlier.worst is not None:
        worst = np.fmax(worst, earlier.worst)
    return Assessment(later.relevance, earlier.n_held + later.n_held, typical, worst)
