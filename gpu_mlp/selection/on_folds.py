"""With few rows, folds find how to train, and new networks then train so on all the rows."""

from copy import copy
from dataclasses import replace

import numpy as np

from gpu_mlp.network.network import Network
from gpu_mlp.selection import policy
from gpu_mlp.selection.guard import Guard
from gpu_mlp.selection.legs import is_over, stopped_early, train_leg
from gpu_mlp.selection.recipe import Fit, for_stopping
from gpu_mlp.selection.splitting import sample_of
from gpu_mlp.selection.task import Task
from gpu_mlp.selection.trials import Leg, Trial
from gpu_mlp.training.history import TrainingResult


def fit_by_race(guard: Guard) -> Fit | None:
    """The winner's legs, followed afresh."""
    rows = sample_of(guard.task.data, policy.race_rows(guard.task.data.n_groups))
    least_folds = policy.least_folds(guard.groups_in_fold(rows))
    entrants, cost = guard.entrants(len(rows), policy.RACE_BUDGETS[1] / least_folds)
    if (folds := guard.folds(rows, cost, least_folds)) is None:
        return None
    race = guard.race(entrants, folds)
    winner = race.winner
    legs = _legs_for_all(guard.task, winner, is_converging=winner.candidate in race.converging)
    n_steps = sum(leg.steps for leg in legs)
    networks = guard.members(winner.candidate, guard.committee_size(winner, n_steps))

    results: list[TrainingResult] = []
    for leg in legs:
        task = winner.candidate.task(guard.task, leg.caution).with_run(max_iter=leg.steps)
        results = train_leg(task, networks, results)
    if _has_failed(task, networks, results, winner):
        winner.hand_over(networks)
        steps = min(policy.RIVAL_STEPS, guard.task.most_steps - results[0].n_iter)
        results = train_leg(task.with_run(max_iter=steps), networks, results) if steps else results
    if guard.freedom.committee:
        kept = _keeping_up(task, networks, race.constant.loss)
        networks, results = [networks[k] for k in kept], [results[k] for k in kept]

    rivals = race.rivals(winner) if task.objective.loss.has_noise else []
    return Fit(
        task,
        networks,
        _reported(results, winner, is_cut_short=n_steps < guard.task.most_steps),
        checks=winner.checks(rivals),
        rivals=[(_on_all_rows(guard.task, each), weight) for each, weight in rivals],
        decay=winner.candidate.decay,
        validated_on_folds=True,
    )


def fit_for_best_steps(guard: Guard) -> Fit | None:
    """With nothing else to choose, the folds still tell how long to train."""
    task, given = guard.task, guard.starter.given
    if len(task.data) < policy.LEAST_ROWS_TO_STOP:
        return None
    rows = sample_of(task.data, policy.RACE_ROWS)
    if (folds := guard.folds(rows, task.most_steps * guard.step_cost(given, len(rows)))) is None:
        return None
    trial = Trial.begin(given, task.with_share_of_time(1 / 3), folds, guard.starter)
    guard.watch(trial.networks[:1])
    trial = trial.until_stopped()
    if (least := trial.curve.min()) == np.inf:
        return None
    n_steps = int(np.flatnonzero(trial.curve <= (1 + policy.AS_GOOD) * least)[-1]) + 1
    networks = guard.members(given)
    results = for_stopping(task).with_run(max_iter=n_steps).train(networks)
    results = _reported(results, trial, is_cut_short=n_steps < task.most_steps)
    return Fit(task, networks, results, checks=trial.checks([]), validated_on_folds=True)


def with_checks(guard: Guard, fit: Fit) -> Fit:
    """The fit, with checks if it has none and its own errors may be far too small."""
    task, network, rows = fit.task, fit.networks[0], fit.task.data
    if fit.checks or is_over(fit.results) or rows.is_streamed or rows.n_groups < 2:
        return fit
    is_roomy = policy.ROOMY_BELOW * network.n_weights > rows.n_targets
    if not is_roomy or 2 * task.data_loss(network, rows) > policy.UNFITTED * rows.targets.shape[1]:
        return fit
    candidate = replace(guard.starter.given, decay=fit.decay)
    leg = Leg(max(fit.results[0].n_iter, 1))
    cost = policy.CHECK_THRIFT * leg.steps * guard.step_cost(candidate, len(rows))
    if (folds := guard.folds(rows, cost)) is None:
        return fit
    trial = Trial.begin(candidate, task.with_run(checkpoints=None), folds, guard.starter)
    return replace(fit, checks=trial.after(leg).checks([]))


def _legs_for_all(task: Task, winner: Trial, *, is_converging: bool) -> list[Leg]:
    if winner.legs[-1].caution > winner.legs[0].caution:
        more = len(task.data) / len(winner.folds.training)  # The rows left out add nothing.
        return [Leg(steps, caution * more) for steps, caution in winner.legs]
    more = policy.likeness(task.data) / policy.likeness(winner.folds.training)
    legs = [Leg(steps, caution * more) for steps, caution in winner.legs]
    longest = policy.LONG_FIT if task.run.max_iter == "auto" else task.most_steps
    if is_converging and longest > winner.n_steps:
        legs.append(Leg(longest - winner.n_steps, legs[0].caution))
    return legs


def _has_failed(
    task: Task, networks: list[Network], results: list[TrainingResult], trial: Trial
) -> bool:
    """Whether a new start, or a lack of time, left them far worse than the folds' networks."""
    if any(each.stop_reason == "callback" for each in results):
        return False
    worst, expected = (
        max(task.data_loss(each, task.data) for each in group)
        for group in (networks, trial.networks[:1])
    )
    return not worst <= policy.FAILED_FACTOR * max(trial.curve[-1], expected)


def _keeping_up(task: Task, networks: list[Network], constant_loss: float) -> np.ndarray:
    """The members' numbers, less any that stuck far behind the rest and would spoil the mean."""
    losses = np.array([task.data_loss(each, task.data) for each in networks])
    most = max(policy.STRAGGLER * np.quantile(losses, 0.25), policy.CLOSE * constant_loss)
    return np.flatnonzero(~(losses > most))


def _on_all_rows(task: Task, rival: Trial) -> Network:
    network = copy(rival.networks[0])
    steps = min(policy.steps_of(rival.candidate, policy.RIVAL_STEPS), task.most_steps)
    task = rival.candidate.task(task.for_folds(task.data), rival.legs[-1].caution)
    train_leg(task.with_run(max_iter=steps, checkpoints=None), [network], rival.results[:1])
    return network


def _reported(
    results: list[TrainingResult], trial: Trial, *, is_cut_short: bool
) -> list[TrainingResult]:
    """With the folds' curve, and with the folds as the reason for any stop that they set."""
    results = stopped_early(results) if is_cut_short else results
    return [replace(each, validation_curve=trial.curve) for each in results]
