"""With many rows, a sample finds how to train, and one hold-out stops the networks."""

from copy import deepcopy
from dataclasses import replace
from math import ceil

from gpu_mlp.data.data import Data
from gpu_mlp.network.network import Network
from gpu_mlp.selection import policy
from gpu_mlp.selection.ample_rows import (
    is_ample,
    misses_detail,
    modest_sample,
    run_heat,
    second_chance,
)
from gpu_mlp.selection.folds import Folds
from gpu_mlp.selection.guard import Guard
from gpu_mlp.selection.legs import is_over, stopped_early, train_leg
from gpu_mlp.selection.race import Race
from gpu_mlp.selection.recipe import Check, Fit, fit_with_stop, for_stopping
from gpu_mlp.selection.splitting import sample_of
from gpu_mlp.selection.task import Task
from gpu_mlp.selection.trials import Trial
from gpu_mlp.solvers import Adam
from gpu_mlp.training.history import TrainingResult


def stop_then_polish(guard: Guard, training: Data, held: Data) -> Fit:
    """The stopped networks then need only a few more steps, on all the rows."""
    most = guard.task.most_steps
    reserve = ceil(policy.POLISH_SHARE * most) if most > 1 else 0
    is_brief = is_ample(guard)
    held = modest_sample(held, policy.MOST_JUDGES) if is_brief else held
    fit = fit_until_stopped(guard, training, held, most - reserve)
    task = replace(fit.task, data=guard.task.data)
    if not reserve or is_over(fit.results):
        return replace(fit, task=task)
    n_steps = min(reserve, max(int(policy.POLISH_SHARE * fit.results[0].n_iter), 3))
    n_steps = min(n_steps, policy.AMPLE_POLISH) if is_brief else n_steps
    networks = guard.watch(deepcopy(fit.networks))  # The checks keep those that never saw `held`.
    polished = train_leg(for_stopping(task).with_run(max_iter=n_steps), networks, fit.results)
    if not is_over(polished) and _is_spoilt(task, networks, fit.networks, held):
        return replace(fit, task=task)
    results = [
        after if is_over([after]) else replace(after, stop_reason=before.stop_reason)
        for before, after in zip(fit.results, polished, strict=True)
    ]
    return replace(fit, task=task, networks=networks, results=results, went_back=False)


def _is_spoilt(task: Task, polished: list[Network], stopped: list[Network], held: Data) -> bool:
    """Decays that evidence found after the best step can be far too heavy for its weights."""
    rows = sample_of(held, policy.RACE_ROWS)
    return any(
        task.data_loss(after, rows) > policy.SPOILT * task.data_loss(before, rows)
        for after, before in zip(polished, stopped, strict=True)
    )


def fit_until_stopped(guard: Guard, training: Data, held: Data, n_steps: int) -> Fit:
    """The `held` rows choose and stop the networks, and are not trained on."""
    task = replace(guard.task, data=training).with_run(max_iter=n_steps)
    held = held.to(training.placement)
    if not guard.freedom.decay:
        return _fit_while_it_pays(guard, task, guard.members(guard.starter.given), held)
    race = (run_heat if is_ample(guard) else _run_race)(guard, training, held)
    best = race.best_network  # A plain model that leads on a sample may not on all the rows.
    assert best is not None
    if is_ample(guard):
        fit = _carry_on(guard, task, held, best, race.constant)
        if (rival := second_chance(race, len(training))) and not is_over(fit.results):
            other = _carry_on(guard, task.with_run(callback=None), held, rival, race.constant)
            fit = min(fit, other, key=lambda each: each.checks[0].loss)
    else:
        fit = _fit_in_full(guard, task, held, best, is_converging=best.candidate in race.converging)
    if fit.results[0].stop_reason == "max_time" and best.curve[-1] < fit.checks[0].loss:
        best.hand_over(fit.networks)
    if is_over(fit.results) or not guard.freedom.layers:
        return fit
    late = _late_entrant(guard, task.with_run(callback=None), held, race, fit)
    return late if late is not None and late.checks[0].loss < fit.checks[0].loss else fit


def _run_race(guard: Guard, training: Data, held: Data) -> Race:
    sample, judges = sample_of(training, policy.SAMPLED_ROWS), sample_of(held, policy.RACE_ROWS)
    entrants, _ = guard.entrants(len(sample), policy.SAMPLED_RACE_BUDGET)
    return guard.race(entrants, Folds.single(sample, judges))


def _fit_while_it_pays(guard: Guard, task: Task, networks: list[Network], held: Data) -> Fit:
    if is_ample(guard) and task.run.n_iter_no_change == "auto":
        least_gain = policy.WORTHWHILE * networks[0].n_weights / task.data.n_targets
        task = task.with_run(n_iter_no_change=policy.AMPLE_PATIENCE, least_gain=least_gain)
    return fit_with_stop(task, networks, held)


def _carry_on(guard: Guard, task: Task, held: Data, trial: Trial, constant: Trial) -> Fit:
    """From where a heat left its winner. Any more networks that the settings give start afresh."""
    candidate, n_steps = trial.candidate, task.most_steps
    networks, states = guard.members(candidate), [each.state for each in trial.results]
    if len(networks) == 1 and states:
        trial.hand_over(networks)
        task = replace(task, resume=[replace(states[0], spent=False)])
        if guard.freedom.solver and trial.loss < policy.EXACT * constant.loss:
            task = task.with_run(max_iter=min(n_steps, policy.exact_steps(len(task.data))))
    caution = 1 if candidate.gentle else policy.first_caution(task.objective.loss)
    fit = _fit_while_it_pays(guard, candidate.task(task, caution), networks, held)
    results = stopped_early(fit.results) if task.most_steps < n_steps else fit.results
    return replace(fit, results=results, decay=candidate.decay)


def _fit_in_full(guard: Guard, task: Task, held: Data, trial: Trial, *, is_converging: bool) -> Fit:
    candidate, caution = trial.candidate, trial.legs[-1].caution
    size = guard.committee_size(
        trial, task.most_steps if is_converging else policy.LEAST_MEMBER_STEPS
    )
    if guard.freedom.committee and size > 1:
        affordable = policy.COMMITTEE_BUDGET / (size * guard.step_cost(candidate, len(task.data)))
        task = task.with_run(max_iter=min(task.most_steps, int(affordable)))
    if candidate.gentle and caution == trial.legs[0].caution:
        caution = 1  # The hold-out is caution enough, unless the sample showed otherwise.
    fit = fit_with_stop(candidate.task(task, caution), guard.members(candidate, size), held)
    return replace(fit, decay=candidate.decay)


def _late_entrant(guard: Guard, task: Task, held: Data, race: Race, fit: Fit) -> Fit | None:
    """The line, if the sample could not tell it from a network; or else the wide network."""
    if race.winner.candidate.is_plain:
        line = race.plain[-1].candidate
        return replace(
            fit_with_stop(line.task(task, 1), guard.members(line), held), decay=line.decay
        )
    is_noisy = race.winner.loss > policy.WIDE_IF_LOSS * race.constant.loss
    suits_batches = not (task.data.is_streamed or task.objective.penalties)
    is_open = guard.freedom.solver and suits_batches and len(task.data) >= policy.WIDE_FROM
    if is_open and is_noisy and (not is_ample(guard) or misses_detail(fit, race, held)):
        return _fit_wide(guard, task, held)
    return None


def _fit_wide(guard: Guard, task: Task, held: Data) -> Fit:
    networks, task = guard.members(policy.WIDE), policy.WIDE.task(task, 1)
    results: list[TrainingResult] = []
    for rate, share in policy.WIDE_LEGS:
        n_epochs = ceil(share * policy.WIDE_ROW_PASSES / len(task.data))
        task = task.with_run(solver=Adam(learning_rate=rate), batch_size=policy.WIDE_BATCH)
        task = task.with_run(max_iter=n_epochs, n_iter_no_change=n_epochs)
        results = train_leg(task, networks, results, held)
    return Fit(
        task, networks, results, checks=[Check(networks, task, held)], decay=policy.WIDE.decay
    )
