"""With a few rows and their slopes, candidates train on all of them, and evidence picks one.

Each such row says so much that a fold without it is another problem, and its few held rows judge
mostly by chance. The folds then serve only the error bars.
"""

from dataclasses import dataclass, replace
from math import exp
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
    candidate: Candidate
    task: Task
    networks: list[Network]
    results: list[TrainingResult]
    legs: list[int]
    surprise: float = np.inf

    @classmethod
    def begin(cls, guard: Guard, task: Task, candidate: Candidate, size: int | None) -> "Entrant":
        task = candidate.task(task, policy.CAUTION)
        return cls(candidate, task, guard.members(candidate, size), [], [])

    def advance(self, steps: int) -> None:
        if (steps := min(steps, self.task.most_steps - sum(self.legs))) > 0:
            task = self.task.with_run(max_iter=steps)
            self.results = train_leg(task, self.networks, self.results)
            self.legs.append(steps)
            self.surprise = surprise(self.networks[0], self.task, self.results[0])


def suits_evidence(guard: Guard) -> bool:
    """Evidence takes the rows for independent, and knows nothing of hints."""
    rows, freedom = guard.task.data, guard.freedom
    is_plain = rows.n_groups == len(rows) and not guard.task.objective.penalties
    is_small = rows.n_targets <= policy.MOST_FOR_EVIDENCE
    return freedom.has_slopes and freedom.layers and is_plain and is_small


def fit_by_evidence(guard: Guard) -> Fit:
    task, (winner, *others) = guard.task, _ranked(guard)
    if task.run.callback or task.run.checkpoints or len(guard.starter.networks) > 1:
        # They follow the model from its first step, so it takes the same steps again.
        first, winner = winner, Entrant.begin(guard, task, winner.candidate, None)
        for steps in first.legs:
            winner.advance(steps)
    else:
        winner.task = winner.candidate.task(task, policy.CAUTION)
    longest = policy.LONG_FIT if task.run.max_iter == "auto" else task.most_steps
    winner.advance(longest - sum(winner.legs))

    others = [each for each in others if not each.candidate.is_plain][: policy.N_RIVALS]
    rivals = [(each.networks[0], _credit(each, winner) / len(others)) for each in others]
    results = stopped_early(winner.results) if longest < task.most_steps else winner.results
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


def _ranked(guard: Guard) -> list[Entrant]:
    """The best first. Like a race, this takes at most half the time, and needs no checkpoints."""
    task = guard.task.with_share_of_time(1 / 2).with_run(callback=None, checkpoints=None)
    everyone = policy.candidates(guard.starter, guard.freedom, policy.BY_EVIDENCE)
    networks = [each for each in everyone if not each.is_plain]
    costs = [policy.STEPS_PER_ENTRANT * guard.step_cost(each, len(task.data)) for each in networks]
    entrants: list[Entrant] = []
    for candidate in *networks[: policy.affordable(costs, policy.EVIDENCE_BUDGET)], policy.LINE:
        entrants.append(Entrant.begin(guard, task, candidate, 1))
        entrants[-1].advance(policy.LINE_STEPS if candidate.is_plain else policy.LEG_STEPS)
        if is_over(entrants[-1].results):
            break
    for entrant in sorted(entrants, key=by_surprise)[: policy.N_FINALISTS]:
        entrant.advance(policy.LEG_STEPS)
    return sorted(entrants, key=by_surprise)


def _credit(rival: Entrant, winner: Entrant) -> float:
    """As in a race, the square of the ratio of their losses; here of those that evidence expects."""
    return exp(-4 * max(rival.surprise - winner.surprise, 0) / winner.task.data.n_targets)


def _checked(guard: Guard, fit: Fit, winner: Entrant) -> Fit:
    """The fit, with its candidate's errors on folds."""
    rows, leg = guard.task.data, Leg(min(policy.CHECK_STEPS, sum(winner.legs)), policy.CAUTION)
    cost = leg.steps * guard.step_cost(winner.candidate, len(rows))
    if is_over(fit.results) or (folds := guard.folds(rows, cost, least=2)) is None:
        return fit
    task = guard.task.with_run(checkpoints=None)
    trial = Trial.begin(winner.candidate, task, folds, guard.starter).after(leg)
    results = [replace(each, validation_curve=trial.curve) for each in fit.results]
    return replace(fit, results=results, checks=trial.checks([]), validated_on_folds=True)
