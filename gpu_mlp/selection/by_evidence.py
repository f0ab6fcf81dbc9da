"""With a few rows and their slopes, candidates train on all of them, and evidence picks one.

Each such row says so much that a fold without it is another problem, and its few held rows judge
mostly by chance. The folds then serve only the error bars.
"""

from dataclasses import dataclass, field, replace
from math import exp, inf, log
from operator import attrgetter

import numpy as np

from gpu_mlp.network.network import Network
from gpu_mlp.objective.evaluation import mean_loss
from gpu_mlp.selection import policy
from gpu_mlp.selection.candidates import Candidate
from gpu_mlp.selection.curvature import decays_of, inverse_root, penalised_matrix
from gpu_mlp.selection.guard import Guard
from gpu_mlp.selection.legs import is_over, stopped_early, train_leg
from gpu_mlp.selection.recipe import Fit, settled
from gpu_mlp.selection.task import Task
from gpu_mlp.selection.trials import Leg, Trial
from gpu_mlp.training.history import TrainingResult

by_surprise = attrgetter("surprise")


@dataclass
class Entrant:
    """A candidate's networks, trained in place. The first one's `surprise` stands for all."""

    candidate: Candidate
    caution: float
    task: Task
    networks: list[Network]
    results: list[TrainingResult] = field(default_factory=list)
    legs: list[int] = field(default_factory=list)
    surprise: float = inf

    @property
    def steps_left(self) -> int:
        most = policy.LONG_FIT if self.task.run.max_iter == "auto" else self.task.most_steps
        return 0 if is_over(self.results) else most - sum(self.legs)

    def advance(self, steps: int) -> None:
        if steps := min(steps, self.steps_left):
            network, task = self.networks[0], self.task
            self.results = train_leg(task.with_run(max_iter=steps), self.networks, self.results)
            self.legs.append(steps)
            closeness = log(task.data_loss(network, task.data) + policy.TRUSTED_LOSS)
            trust = policy.TRUSTED_TARGETS / 2 * closeness
            self.surprise = surprise(network, task, self.results[0]) + trust


def suits_evidence(guard: Guard) -> bool:
    """Evidence takes the rows for independent, and knows nothing of hints."""
    rows, freedom = guard.task.data, guard.freedom
    if not freedom.has_slopes or guard.task.objective.penalties:
        return False
    return rows.n_groups == len(rows) and rows.n_targets <= policy.MOST_FOR_EVIDENCE


def fit_by_evidence(guard: Guard) -> Fit:
    """A callback, checkpoints and a committee need the winner's steps again, from the first."""
    task, run = guard.task, guard.task.run
    if run.callback is None and run.checkpoints is None and len(guard.starter.networks) == 1:
        winner, *others = _ranked(guard, task)
    else:
        unseen = task.with_share_of_time(1 / 2).with_run(callback=None, checkpoints=None)
        first, *others = _ranked(guard, unseen)
        winner = _entrant(guard, task, first.candidate, first.caution, len(guard.starter.networks))
        for steps in *first.legs, task.most_steps:
            winner.advance(steps)
    others = others[: policy.N_RIVALS]
    rivals = [(each.networks[0], _credit(each, winner) / len(others)) for each in others]
    is_cut_short = sum(winner.legs) < task.most_steps
    results = stopped_early(winner.results) if is_cut_short else winner.results
    fit = Fit(winner.task, winner.networks, results, rivals=rivals, decay=winner.candidate.decay)
    return _checked(guard, fit, winner)


def surprise(network: Network, task: Task, result: TrainingResult) -> float:
    """Minus the logarithm of the rows' probability, by Laplace's method, less a constant.

    With n targets whose own weights are c, and A and S with the ridges R, it is half of

        n log S + log det A - sum of log R - sum of log c.
    """
    task = settled(task, result)
    rows, objective = task.data.on_host(), task.objective
    root, jitter = inverse_root(penalised_matrix(network, task)[0])
    occam = -np.log(root.diagonal() ** 2 * (decays_of(network.architecture, task) + jitter)).sum()
    misfit = rows.n_targets * np.log(mean_loss(network, task.data, objective) + 1e-300)
    n_values = len(rows) if rows.target_weights is None else (rows.target_weights != 0).sum(axis=0)
    by_output = n_values + (~np.isnan(np.asarray(rows.slopes))).sum(axis=(0, 2))
    weighting = by_output @ np.log(result.state.memory["precisions"])
    return float(misfit + occam - weighting - rows.n_slopes * np.log(objective.slope_weight)) / 2


def _entrant(guard: Guard, task: Task, candidate: Candidate, caution: float, size: int) -> Entrant:
    networks = guard.members(candidate, size)
    return Entrant(candidate, caution, candidate.task(task, caution), networks)


def _ranked(guard: Guard, task: Task) -> list[Entrant]:
    """The best first. A leg for each, another for the best few, then more for any that leads."""
    everyone = policy.candidates(guard.starter, guard.freedom, policy.BY_EVIDENCE)
    networks = [each for each in everyone if not each.is_plain]
    costs = [policy.STEPS_PER_ENTRANT * guard.step_cost(each, len(task.data)) for each in networks]
    networks = networks[: policy.affordable(costs, policy.EVIDENCE_BUDGET)]
    bold = [(networks[-1], policy.BOLD_CAUTION)] if task.data.n_targets < policy.BOLD_BELOW else []
    entrants: list[Entrant] = []
    for candidate, caution in *((each, policy.CAUTION) for each in networks), *bold:
        entrants.append(_entrant(guard, task, candidate, caution, 1))
        entrants[-1].advance(policy.LEG_STEPS)
        if is_over(entrants[-1].results):
            break
    for entrant in sorted(entrants, key=by_surprise)[: policy.N_FINALISTS]:
        entrant.advance(policy.LEG_STEPS)
    while (leader := min(entrants, key=by_surprise)).steps_left:
        leader.advance(policy.LEG_STEPS)
    return sorted(entrants, key=by_surprise)


def _credit(rival: Entrant, winner: Entrant) -> float:
    """As in a race, the square of the ratio of their losses, which evidence here estimates."""
    return exp(-4 * max(rival.surprise - winner.surprise, 0) / winner.task.data.n_targets)


def _checked(guard: Guard, fit: Fit, winner: Entrant) -> Fit:
    """The fit, with its candidate's errors on folds."""
    rows, leg = guard.task.data, Leg(min(policy.CHECK_STEPS, sum(winner.legs)), winner.caution)
    cost = leg.steps * guard.step_cost(winner.candidate, len(rows))
    if is_over(fit.results) or (folds := guard.folds(rows, cost, least=2)) is None:
        return fit
    task = guard.task.with_run(checkpoints=None)
    trial = Trial.begin(winner.candidate, task, folds, guard.starter).after(leg)
    results = [replace(each, validation_curve=trial.curve) for each in fit.results]
    return replace(fit, results=results, checks=trial.checks([]), validated_on_folds=True)
