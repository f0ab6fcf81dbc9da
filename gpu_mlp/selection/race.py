"""Candidates train on the folds a leg at a time, and those that fall behind drop out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from gpu_mlp.selection import policy
from gpu_mlp.selection.candidates import Candidate, Decay
from gpu_mlp.selection.trials import Leg, Trial

by_loss = attrgetter("loss")


@dataclass(frozen=True)
class Standings:
    """Each candidate's trial, as it stood after its best leg."""

    trials: list[Trial]
    converging: set[Candidate]  # The candidates whose second leg still gained much.

    @property
    def networks(self) -> list[Trial]:
        """The best first. There is at least one."""
        return sorted((each for each in self.trials if not each.candidate.plainness), key=by_loss)

    @property
    def winner(self) -> Trial:
        return least_needed(self.trials)

    def rivals(self, winner: Trial) -> list[tuple[Trial, float]]:
        """The runners-up, with the weight of each one's squared distance in the error bars."""
        others = [each for each in self.networks if each is not winner][: policy.N_RIVALS]
        return [
            (each, min(winner.loss / each.loss, 1) ** 2 / len(others))
            for each in others
            if each.loss < float("inf")
        ]


def least_needed(trials: Sequence[Trial]) -> Trial:
    """The best trial, unless a plainer one is as good but for chance."""
    plainest_first = sorted(trials, key=lambda each: (-each.candidate.plainness, each.loss))
    chosen = plainest_first[0]
    for trial in plainest_first[1:]:
        is_clear = policy.CLEAR_FACTOR * trial.loss < chosen.loss
        is_level = trial.candidate.plainness == chosen.candidate.plainness
        if not is_level and (is_clear or trial.lead_over(chosen) > policy.LEAD_OVER_PLAINER):
            chosen = trial
    return chosen


def race(entrants: Sequence[Trial], most_steps: int, report: Callable[[Trial], None]) -> Standings:
    """`report` is told of each leg's outcome. Once time is up, no further leg begins."""
    task = entrants[0].task
    caution = policy.first_caution(task.objective.loss)
    best: dict[Candidate, Trial] = {}

    def advanced(trial: Trial, steps: int, caution: float) -> Trial:
        steps = min(steps, most_steps - sum(leg.steps for leg in trial.legs))
        is_late = task.run.deadline is not None and time.perf_counter() > task.run.deadline
        has_network = any(not each.plainness for each in best)
        if steps < 1 or (is_late and has_network):
            return trial
        trial = trial.after(Leg(steps, caution))
        best[trial.candidate] = min(trial, best.get(trial.candidate, trial), key=by_loss)
        report(trial)
        return trial

    def within(factor: float, trials: Sequence[Trial]) -> list[Trial]:
        limit = factor * min(each.loss for each in trials)
        return [each for each in trials if each.loss <= limit]

    plain = [advanced(each, policy.LINE_STEPS, 1) for each in entrants if each.candidate.plainness]
    first = [
        advanced(each, policy.LEG_STEPS, caution)
        for each in entrants
        if not each.candidate.plainness
    ]
    if not (first := [each for each in first if each.legs]):
        return Standings(list(best.values()), set())
    first = within(policy.BEHIND[0], first)
    second = [advanced(each, policy.LEG_STEPS, caution) for each in first]
    converging = {
        now.candidate
        for before, now in zip(first, second, strict=True)
        if policy.CONVERGING * now.loss < before.loss
    }
    constant = next(each for each in plain if each.candidate.decay is Decay.TOTAL)
    cautious = [best[each.candidate] for each in second if each.candidate.takes_caution]
    while cautious and (caution := caution * policy.CAUTION_GROWTH) <= policy.MOST_CAUTION:
        if min(map(by_loss, cautious)) < policy.EXACT * constant.loss:
            break
        cautious = within(policy.BEHIND[1], cautious)
        further = [advanced(each, policy.CAUTION_STEPS, caution) for each in cautious]
        cautious = [
            now
            for before, now in zip(cautious, further, strict=True)
            if now.loss < (1 - policy.AS_GOOD) * before.loss
        ]
    return Standings(list(best.values()), converging)
