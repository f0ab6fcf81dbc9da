"""The course of a NARX fit: the lags, a linear model, and two ways to a nonlinear one."""

from dataclasses import replace
from typing import cast

import numpy as np

from gpu_mlp.estimators.dynamic.basis import is_ill_scaled
from gpu_mlp.estimators.dynamic.dead_time import dead_time_choices
from gpu_mlp.estimators.dynamic.lags import LagChoice, Lags
from gpu_mlp.estimators.dynamic.outcome import Outcome
from gpu_mlp.estimators.dynamic.problem import MOST_ENTRIES, Measurements, Structure
from gpu_mlp.estimators.dynamic.record import OPEN_LOOP, Windows, plan_windows
from gpu_mlp.estimators.dynamic.search import CLEAR_GAIN, TRIAL_ROWS, Search, is_costly
from gpu_mlp.estimators.dynamic.training import Candidate, Trainer
from gpu_mlp.estimators.narx.shooting import Shooting, choose
from gpu_mlp.estimators.narx.structure import Lagged
from gpu_mlp.fitting.spec import FitSpec, is_auto

USUAL_LAGS = 2
LAG_COUNTS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32
# A short hold-out tells lags apart poorly. Where they are nearly equal, the stages also try so many
# rungs: spare lags average the noise, and the decay keeps them in check.
SHORT_RECORD_RUNGS = 6
ROWS_PER_REGRESSOR = 10
LAGS_SHARE = 4  # The shortest experiment has at least so many times the longest lag.
CLEAR_LEAD = 0.7  # On such a record, a start from the linear model must beat the stages by so much.


def usual_lags(outputs: LagChoice, inputs: LagChoice, n_inputs: int, n_outputs: int) -> Lags:
    """The lags where there is no choosing them."""
    outputs, inputs = (USUAL_LAGS if is_auto(each) else each for each in (outputs, inputs))
    return Lags.parse(outputs, inputs, n_inputs, n_outputs)


def identify(
    given: Measurements, trainer: Trainer, outputs: LagChoice, inputs: LagChoice, windows: Windows
) -> Outcome:
    ladders, spec = _ladders(given, outputs, inputs), given.spec
    is_chosen, lags = sum(map(len, ladders)) > 1, ladders[0][0]
    if not is_chosen:  # The fraction is then of the samples that can be predicted.
        share = 1 - lags.longest * len(given.experiments) / given.n_samples
        given = replace(given, validation_fraction=share * given.validation_fraction)
    planned = plan_windows(windows, len(lags.inputs) > 0, given.longest - lags.longest)
    trainer.windows = planned if planned and len(lags.outputs) else [OPEN_LOOP]
    starts = [
        [
            trainer.judged(Lagged.of(given, each, is_chosen=is_chosen).linear_start())
            for each in ladder
        ]
        for ladder in ladders
    ]
    search = Search(trainer, starts)
    linear, has_units = search.linear, spec.open_layers or bool(spec.hidden_layer_sizes)
    is_free = has_units and spec.shortcut and _is_open(spec) and trainer.windows != [OPEN_LOOP]
    raced = linear
    if has_units and (is_chosen or (is_free and _is_finely_sampled(linear))):
        raced = search.race()
    if is_free and raced.n_integrators:  # The stages could not keep them.
        best = search.converged(search.with_members(raced, spec.n_networks))
        best = best if best.error < linear.error else linear
        return Outcome(linear, best, search.on_all_rows(best))
    if is_chosen and is_costly(_untrained(raced.structure)):  # Too dear to try both ways.
        is_better = raced.error < (1 - CLEAR_GAIN) * linear.error
        best = search.converged(raced) if is_better else raced
        best = best if best.error < linear.error else linear
        return Outcome(linear, best, search.on_all_rows(best))
    structures = [raced.structure]
    if is_chosen and is_free and given.is_short and _is_finely_sampled(linear):
        ample = search.starts[:SHORT_RECORD_RUNGS][-1].structure
        structures += [ample] * (ample.lags.longest > raced.structure.lags.longest)
    rival = raced if is_free and raced.score < linear.score else None
    return _by_stages(trainer, search, list(map(_untrained, structures)), rival)


def _by_stages(
    trainer: Trainer, search: Search, starts: list[Candidate], rival: Candidate | None
) -> Outcome:
    """A committee from its stages; or from the linear model, if a `rival` from there leads."""
    linear, shooting, untrained = search.linear, Shooting(trainer), starts[0]
    if trainer.checkpoints is not None:
        trainer.checkpoints.hand_down(untrained.networks)
    # On a long record, one network on a part of it shows how the stages would do.
    is_trial = rival is not None and not untrained.structure.measurements.is_short
    if is_trial:
        alone = replace(untrained, networks=untrained.networks[:1])
        stages = Shooting(trainer, TRIAL_ROWS).stages(alone)
    else:
        stages = min(map(shooting.stages, starts), key=lambda each: choose(each).score)
    if rival is not None and _leads(rival, choose(stages)):
        trainer.errors = {stage.window: stage.error for stage in stages}
        best = search.converged(search.with_members(rival, len(untrained.networks)))
        if best.error < linear.error:
            return Outcome(linear, best, search.on_all_rows(best))
    stages = shooting.stages(untrained) if is_trial else stages
    trainer.errors = {stage.window: stage.error for stage in stages}
    best, others = choose(stages), []
    if best.is_linear:  # The user asked for one. If they also said how to train it, theirs it is.
        is_open = _is_open(untrained.structure.measurements.spec)
        linear = best = linear if is_open and linear.error < best.error else best
    elif best.error > linear.error and not (others := search.second_opinion(best, _on_fold)):
        best = min([linear, *stages], key=lambda each: each.error)
    return Outcome(linear, best, (shooting if best in stages else search).on_all_rows(best), others)


def _leads(rival: Candidate, stage: Candidate) -> bool:
    if rival.structure.measurements.is_short:  # Then the scores have their handicaps.
        return rival.score < CLEAR_LEAD * stage.score
    return rival.score * rival.handicap < stage.score * stage.handicap


def _untrained(structure: Structure) -> Candidate:
    return Candidate(structure, list(cast(Lagged, structure).untrained.model.networks))


def _on_fold(trainer: Trainer, structure: Structure) -> Candidate:
    return choose(Shooting(trainer, TRIAL_ROWS).stages(_untrained(structure)))


def _is_open(spec: FitSpec) -> bool:
    """Whether the user has left it open how the networks train."""
    settings = spec.alpha, spec.solver, spec.max_iter
    return spec.hints is None and all(map(is_auto, settings))


def _is_finely_sampled(linear: Candidate) -> bool:
    return is_ill_scaled(*linear.structure.conditioning())


def _ladders(given: Measurements, outputs: LagChoice, inputs: LagChoice) -> list[list[Lags]]:
    """For each choice of dead times, the lags to try, from the fewest to the most."""
    counts = given.inputs.count, given.outputs.count
    usual, chooses_inputs = usual_lags(outputs, inputs, *counts), is_auto(inputs) and counts[0] > 0
    if not (is_auto(outputs) or chooses_inputs) or given.spec.hints is not None:
        return [[usual]]  # Hints speak of columns, which must then be known.
    most_lag = max(min(map(len, given.experiments)) // LAGS_SHARE, usual.longest)
    most_regressors = (given.n_samples - given.n_held) // ROWS_PER_REGRESSOR
    most_regressors = min(most_regressors, MOST_ENTRIES // given.n_samples)

    def ladder(delays: np.ndarray) -> list[Lags]:
        tried = (
            Lags.parse(
                count if is_auto(outputs) else outputs,
                [range(each, each + count + 1) for each in delays] if chooses_inputs else inputs,
                *counts,
            )
            for count in LAG_COUNTS
        )
        return [
            lags
            for count, lags in zip(LAG_COUNTS, tried, strict=True)
            if lags.longest <= most_lag
            and (count <= USUAL_LAGS or len(lags.outputs) + len(lags.inputs) <= most_regressors)
        ]

    inputs = 0 if is_auto(inputs) else inputs
    choices = dead_time_choices(given.training) if chooses_inputs else [np.zeros(0)]
    return list(filter(None, map(ladder, choices))) or [[usual]]
