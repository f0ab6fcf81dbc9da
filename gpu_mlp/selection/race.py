"""Candidates train on the folds a leg at a time, and those that fall behind drop out."""

import time
from collections.abc import Sequence
from math import inf
from operator import attrgetter

from gpu_mlp.selection import policy
from gpu_mlp.selection.candidates import Candidate, Decay, Starter
from gpu_mlp.selection.folds import Folds
from gpu_mlp.selection.levels import is_design
from gpu_mlp.selection.task import Task
from gpu_mlp.selection.trials import Leg, Trial

by_loss = attrgetter("loss")


class Race:
    """It keeps each candidate's trial as it stood after its best leg.

    A race is short and repeats exactly, so it needs no checkpoints. It takes at most half the time.
    """

    def __init__(self, task: Task, folds: Folds, starter: Starter, freedom: policy.Freedom) -> None:
        self._task = task.with_share_of_time(1 / 2).with_run(checkpoints=None)
        self._folds, self._starter, self._freedom = folds, starter, freedom
        self._is_design, self._most_steps = is_design(folds.training), task.most_steps
        likeness = policy.likeness(folds.training)
        self._first_caution = policy.first_caution(task.objective.loss) * likeness
        self._best: dict[Candidate, Trial] = {}
        self._witness: Candidate | None = None  # It may not win, and is there for the error bars.
        self.converging: set[Candidate] = set()  # Those whose second leg still gained much.

    def run_heat(self, candidates: Sequence[Candidate]) -> None:
        """One leg for each. A deep network is slow to start, so it may earn a rematch."""
        self._run_first_leg(candidates, policy.HEAT_STEPS)
        leader, bet = self.best_network, self.bet
        if leader is None or bet is None or bet is leader or not bet.legs:
            return
        if policy.CONVERGING * bet.curve[-1] < bet.curve[-policy.AMPLE_PATIENCE :][0]:
            for trial in leader, bet:
                self._advanced(trial, policy.HEAT_STEPS, self._first_caution)

    def _run_first_leg(self, candidates: Sequence[Candidate], n_steps: int) -> None:
        """The plain candidates come first."""
        if self._is_design and not self._freedom.layers:
            self._witness = policy.SMOOTHEST
            candidates = [*candidates, self._witness]
        for candidate in candidates:
            trial = Trial.begin(candidate, self._task, self._folds, self._starter)
            steps = policy.LINE_STEPS if candidate.is_plain else n_steps
            self._advanced(trial, steps, self._first_caution)

    def run(self, candidates: Sequence[Candidate]) -> None:
        """A leg for each, and further legs for the leaders."""
        self._run_first_leg(candidates, policy.LEG_STEPS)
        caution = self._first_caution
        first = self._leading(self.networks, *policy.FIRST_CUT)
        second = [self._advanced(each, policy.LEG_STEPS, caution) for each in first]
        self.converging = {
            now.candidate
            for before, now in zip(first, second, strict=True)
            if policy.CONVERGING * now.loss < min(before.loss, self.constant.loss)
        }
        trials = self._leading([self._best[each.candidate] for each in second], *policy.SECOND_CUT)
        if self._freedom.committee or len(self._starter.networks) > 1:
            trials = list(map(self._twinned, trials))

        while trials and (caution := caution * policy.CAUTION_GROWTH) <= policy.MOST_CAUTION:
            if min(map(by_loss, trials)) < policy.EXACT * self.constant.loss:
                break
            trials = [each for each in trials if each.candidate.takes_caution]
            trials = self._leading(trials, *policy.CAUTION_CUT)
            further = [self._advanced(each, policy.CAUTION_STEPS, caution) for each in trials]
            trials = [
                now
                for before, now in zip(trials, further, strict=True)
                if now.loss < (1 - policy.AS_GOOD) * before.loss
            ]

    @property
    def plain(self) -> list[Trial]:
        """The constant, and then any line."""
        return [each for each in self._best.values() if each.candidate.is_plain]

    @property
    def constant(self) -> Trial:
        return self.plain[0]

    @property
    def networks(self) -> list[Trial]:
        """The best first."""
        return sorted(
            (each for each in self._best.values() if not each.candidate.is_plain), key=by_loss
        )

    @property
    def best_network(self) -> Trial | None:
        trials = [each for each in self.networks if each.candidate != self._witness]
        favourites = (each for each in trials if self._is_favourite(each, trials[0]))
        return next(favourites, trials[0] if trials else None)

    @property
    def bet(self) -> Trial | None:
        """The best deep network with one decay, where the rows favour those."""
        return next(filter(self._is_bet, self.networks), None)

    @property
    def winner(self) -> Trial:
        """The best trial, unless a plainer one is as good but for chance."""
        chosen, *lines = self.plain
        for line in lines:
            if _beats(line, chosen, policy.LEADS_OF_LINES[line.candidate.decay]):
                chosen = line
        network, best_plain = self.best_network, min(self.plain, key=by_loss)
        if network is None:
            return chosen
        if self._freedom.has_slopes and self._task.data.n_groups < policy.FEW_WITH_SLOPES:
            return chosen if _beats(best_plain, network, policy.LEAD_OVER_SLOPES) else network
        is_trusted = self._is_sound_bet(network) or self._task.objective.loss.link == "logit"
        lead = policy.LEAD_OF_TRUSTED if is_trusted else policy.LEAD_OF_NETWORK
        return network if _beats(network, best_plain, lead) else chosen

    def rivals(self, winner: Trial) -> list[tuple[Trial, float]]:
        """The runners-up, with the weight of each one's squared distance in the error bars.

        Networks of one activation tend to err alike, so those of another come first.
        """
        others = [each for each in self.networks if each is not winner and each.loss < inf]
        others.sort(key=lambda each: each.candidate.activation == winner.candidate.activation)
        others.sort(key=lambda each: each.candidate != self._witness)
        others = others[: policy.N_RIVALS]
        return [(each, self._credit(each, winner) / len(others)) for each in others]

    def _credit(self, rival: Trial, winner: Trial) -> float:
        if rival.candidate == self._witness and rival.loss < policy.SOUND * self.constant.loss:
            return 1.0
        return min(winner.loss / (rival.loss + 1e-300), 1) ** 2

    def _advanced(self, trial: Trial, steps: int, caution: float) -> Trial:
        steps = min(policy.steps_of(trial.candidate, steps), self._most_steps - trial.n_steps)
        if steps < 1 or self._is_late:
            return trial
        later = trial.after(Leg(steps, caution))
        if not trial.legs:
            is_better = True
        elif caution == trial.legs[-1].caution:
            is_better = not _beats(trial, later, policy.LEAD_OF_FIRST_LEG)
        else:
            is_better = _beats(later, self._best[trial.candidate], policy.LEAD_OF_CAUTION)
        if is_better:
            self._best[trial.candidate] = later
        return later

    def _twinned(self, trial: Trial) -> Trial:
        if not self._is_late and not trial.candidate.iterative:
            trial = self._best[trial.candidate] = trial.with_twins(self._starter)
        return trial

    def _leading(self, trials: Sequence[Trial], count: int, factor: float) -> list[Trial]:
        """The best so many, if they are within that factor; and on a design, the smoothest."""
        # A committee gains most on a deep network with one decay, which single losses do not show.
        ordered = sorted(trials, key=by_loss)
        ordered[1:] = sorted(ordered[1:], key=lambda each: not self._is_bet(each))
        return [
            each
            for place, each in enumerate(ordered)
            if (place < count and each.loss <= factor * ordered[0].loss)
            or (self._is_design and each.candidate == policy.SMOOTHEST)
        ]

    def _is_favourite(self, trial: Trial, leader: Trial) -> bool:
        """Whether it is to win, though its loss may not be the least."""
        if self._is_design and trial.candidate == policy.SMOOTHEST:
            return trial.loss < policy.CLOSE * self.constant.loss
        if self._is_design and leader.loss < policy.CLOSE * self.constant.loss:
            return False
        return self._is_sound_bet(trial) and not _beats(leader, trial, policy.LEAD_OVER_SHARED)

    def _is_sound_bet(self, trial: Trial) -> bool:
        """One that has found something."""
        return self._is_bet(trial) and _beats(trial, self.constant, policy.LEAD_OF_NETWORK)

    def _is_bet(self, trial: Trial) -> bool:
        is_ample = self._freedom.layers and self._task.data.n_groups >= policy.SHARED_FROM
        is_ample &= self._task.objective.loss.link != "logit"
        return is_ample and trial.candidate.decay is Decay.SHARED

    @property
    def _is_late(self) -> bool:
        """Once a network has had its turn, and time is up."""
        deadline = self._task.run.deadline
        return deadline is not None and time.perf_counter() > deadline and bool(self.networks)


def _beats(trial: Trial, other: Trial, lead: float) -> bool:
    return policy.CLEAR_FACTOR * trial.loss < other.loss or trial.lead_over(other) > lead
