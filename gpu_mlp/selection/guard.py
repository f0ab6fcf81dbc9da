"""The default fit: candidates race on held-out rows, and the winner then trains on all the rows."""

from copy import copy, deepcopy
from dataclasses import replace
from math import ceil

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.data.data import Data
from gpu_mlp.network.network import Network
from gpu_mlp.selection import policy
from gpu_mlp.selection.candidates import Candidate, Decay, Starter
from gpu_mlp.selection.folds import Folds
from gpu_mlp.selection.legs import is_over, train_leg
from gpu_mlp.selection.race import Race
from gpu_mlp.selection.recipe import Check, Fit, fit_plainly, fit_with_stop, for_stopping
from gpu_mlp.selection.splitting import held_rows, sample_of
from gpu_mlp.selection.task import Task
from gpu_mlp.selection.trials import Leg, Trial
from gpu_mlp.solvers import Adam
from gpu_mlp.training.history import TrainingResult


class GuardedFit:
    """One fit. `so_far` has the best networks yet, for Ctrl-C; it is empty until any is trained."""

    def __init__(
        self, task: Task, starter: Starter, freedom: policy.Freedom, fraction: float
    ) -> None:
        self._task, self._starter, self._freedom = task, starter, freedom
        self.fraction, self._most_steps = fraction, task.most_steps
        self._race: Race | None = None
        self._training: list[tuple[list[Network], np.ndarray]] = []  # With the first's start.

    def run(self) -> Fit:
        rows, fit = self._task.data, None
        least_rows = policy.LEAST_ROWS if rows.classes is None else policy.LEAST_LABELLED
        least_groups = policy.FEW_GROUPS if self._freedom.decay else policy.LEAST_GROUPS
        if len(rows) > policy.RACE_ROWS and rows.n_groups >= least_groups:
            training, held = rows.split(held_rows(rows, self.fraction, 0))
            fit = None if held is None else self._stop_then_polish(training, held)
        elif rows.n_groups >= policy.LEAST_GROUPS and len(rows) >= least_rows:
            fit = self._raced() if self._freedom.decay else self._timed()
        if fit is not None:
            return fit
        candidate = self._starter.given
        candidate = replace(candidate, decay=Decay.LIGHT) if self._freedom.decay else candidate
        fit = fit_plainly(candidate.task(self._task, 1), self._members(candidate))
        return replace(fit, decay=candidate.decay)

    def run_plainly(self) -> Fit:
        return fit_plainly(self._task, self._members(self._starter.given))

    def checked(self, fit: Fit) -> Fit:
        """The fit, with checks if it has none and its own errors may be far too small."""
        task, network, rows = fit.task, fit.networks[0], fit.task.data
        is_roomy = policy.ROOMY_BELOW * network.n_weights > rows.n_targets
        if (
            fit.checks
            or not is_roomy
            or rows.n_groups < 2
            or rows.is_streamed
            or is_over(fit.results)
        ):
            return fit
        if 2 * task.data_loss(network, rows) > policy.UNFITTED * rows.targets.shape[1]:
            return fit
        n_steps = max(fit.results[0].n_iter, 1)
        cost = n_steps * policy.step_cost(task, network.architecture, len(rows))
        if (folds := self._folds(rows, policy.CHECK_THRIFT * cost)) is None:
            return fit
        candidate = replace(self._starter.given, decay=fit.decay)
        trial = Trial.begin(candidate, task.with_run(checkpoints=None), folds, self._starter)
        return replace(fit, checks=trial.after(Leg(n_steps)).checks([]))

    def run_with_stop(self, training: Data, held: Data) -> Fit:
        """The `held` rows stop the fit, and are never trained on."""
        return self._stopped(training, held, self._most_steps)

    @property
    def so_far(self) -> list[Network]:
        committees = [each for each, start in self._training if (each[0].weights != start).any()]
        if self._race is not None and (leader := self._race.best_network) is not None:
            committees.append(leader.networks[:1])
        rows = sample_of(self._task.data, policy.RACE_ROWS)
        return min(committees, key=lambda each: self._task.data_loss(each[0], rows), default=[])

    # With few rows, folds find the recipe, and new networks follow it on all the rows.

    def _raced(self) -> Fit | None:
        rows = sample_of(self._task.data, policy.race_rows(self._task.data.n_groups))
        least_folds = policy.least_folds(max(round(self.fraction * rows.n_groups), 1))
        entrants, cost = self._entrants(len(rows), policy.RACE_BUDGETS[1] / least_folds)
        if (folds := self._folds(rows, cost, least_folds)) is None:
            return None
        race = self._run_race(entrants, folds)
        winner, legs = race.winner, list(race.winner.legs)
        if winner.candidate in race.converging and legs[-1].caution == legs[0].caution:
            longest = policy.LONG_FIT if self._task.run.max_iter == "auto" else self._most_steps
            legs.append(Leg(longest - sum(leg.steps for leg in legs), legs[0].caution))
        elif legs[-1].caution > legs[0].caution:  # The other rows are then yet more of the same.
            legs = [
                Leg(steps, caution * len(self._task.data) / len(rows)) for steps, caution in legs
            ]
        n_steps = sum(leg.steps for leg in legs)
        networks = self._members(winner.candidate, self._committee_size(winner, n_steps))
        task, results = self._follow(winner.candidate, legs, networks)
        if self._has_failed(networks, winner, results):
            winner.hand_over(networks)
            more = task.with_run(max_iter=min(policy.RIVAL_STEPS, self._most_steps))
            results = train_leg(more, networks, results)
        rivals = race.rivals(winner) if task.objective.loss.has_noise else []
        return Fit(
            task,
            networks,
            self._reported(results, winner, n_steps),
            checks=winner.checks(rivals),
            rivals=[(self._on_all_rows(each), weight) for each, weight in rivals],
            decay=winner.candidate.decay,
        )

    def _timed(self) -> Fit | None:
        """With nothing to choose, the folds still tell how long to train."""
        task, given = self._task, self._starter.given
        rows, architecture = sample_of(task.data, policy.RACE_ROWS), self._architecture(given)
        cost = self._most_steps * policy.step_cost(task, architecture, len(rows))
        if len(rows) < policy.LEAST_ROWS_TO_STOP or (folds := self._folds(rows, cost)) is None:
            return None
        trial = Trial.begin(given, task.with_share_of_time(1 / 3), folds, self._starter)
        self._watch(trial.networks[:1])
        trial = trial.until_stopped()
        if (least := trial.curve.min()) == np.inf:
            return None
        n_steps = int(np.flatnonzero(trial.curve <= (1 + policy.AS_GOOD) * least)[-1]) + 1
        networks = self._members(given)
        results = for_stopping(task).with_run(max_iter=n_steps).train(networks)
        return Fit(task, networks, self._reported(results, trial, n_steps), checks=trial.checks([]))

    def _follow(
        self, candidate: Candidate, legs: list[Leg], networks: list[Network]
    ) -> tuple[Task, list[TrainingResult]]:
        results: list[TrainingResult] = []
        for leg in filter(lambda leg: leg.steps > 0, legs):
            task = candidate.task(self._task, leg.caution).with_run(max_iter=leg.steps)
            results = train_leg(task, networks, results)
        return task, results

    def _has_failed(
        self, networks: list[Network], trial: Trial, results: list[TrainingResult]
    ) -> bool:
        """Whether a new start, or a lack of time, left them far worse than the folds' networks."""
        if any(each.stop_reason == "callback" for each in results):
            return False
        rows = self._task.data
        worst = max(self._task.data_loss(each, rows) for each in networks)
        return not worst <= 2 * max(trial.curve[-1], self._task.data_loss(trial.networks[0], rows))

    def _on_all_rows(self, rival: Trial) -> Network:
        network, task = copy(rival.networks[0]), self._task.for_folds(self._task.data)
        task = rival.candidate.task(task, rival.legs[-1].caution)
        steps = min(policy.RIVAL_STEPS, self._most_steps)
        train_leg(task.with_run(max_iter=steps, checkpoints=None), [network], rival.results[:1])
        return network

    def _reported(
        self, results: list[TrainingResult], trial: Trial, n_steps: int
    ) -> list[TrainingResult]:
        """With the folds' curve, and with the folds as the reason for any stop that they set."""
        limit = "early_stopping" if n_steps < self._most_steps else "max_iter"
        return [
            replace(
                each,
                validation_curve=trial.curve,
                stop_reason=limit if each.stop_reason == "max_iter" else each.stop_reason,
            )
            for each in results
        ]

    # With many rows, a sample finds the recipe, and one hold-out stops the networks.

    def _stop_then_polish(self, training: Data, held: Data) -> Fit:
        reserve = ceil(policy.POLISH_SHARE * self._most_steps) if self._most_steps > 1 else 0
        fit = self._stopped(training, held, self._most_steps - reserve)
        if not reserve or is_over(fit.results):
            return replace(fit, task=replace(fit.task, data=self._task.data))
        n_steps = min(reserve, max(int(policy.POLISH_SHARE * fit.results[0].n_iter), 3))
        task, networks = replace(fit.task, data=self._task.data), deepcopy(fit.networks)
        self._watch(networks)
        polishing = for_stopping(task).with_run(max_iter=n_steps)
        results = [
            after if is_over([after]) else replace(after, stop_reason=before.stop_reason)
            for before, after in zip(
                fit.results, train_leg(polishing, networks, fit.results), strict=True
            )
        ]
        return replace(fit, task=task, networks=networks, results=results, went_back=False)

    def _stopped(self, training: Data, held: Data, n_steps: int) -> Fit:
        task = replace(self._task, data=training).with_run(max_iter=n_steps)
        held = held.to(training.placement)
        if not self._freedom.decay:
            return fit_with_stop(task, self._members(self._starter.given), held)
        sample = sample_of(training, policy.SAMPLED_ROWS)
        folds = Folds.single(sample, sample_of(held, policy.RACE_ROWS))
        race = self._run_race(self._entrants(len(sample), policy.SAMPLED_RACE_BUDGET)[0], folds)
        # A plain model that leads on a sample may not on all the rows.
        best = race.best_network or race.winner
        is_long = best.candidate in race.converging
        size = self._committee_size(best, n_steps if is_long else policy.LEAST_MEMBER_STEPS)
        if self._freedom.committee and size > 1:
            cost = size * policy.step_cost(task, self._architecture(best.candidate), len(training))
            task = task.with_run(max_iter=min(n_steps, int(policy.COMMITTEE_BUDGET / cost)))
        networks = self._members(best.candidate, size)
        # Where the hold-out stops them, one decay needs no caution unless the sample showed so.
        caution = best.legs[-1].caution
        caution = 1 if best.candidate.gentle and caution == best.legs[0].caution else caution
        fit = fit_with_stop(best.candidate.task(task, caution), networks, held)
        fits = [replace(fit, decay=best.candidate.decay)]
        if self._freedom.layers and not is_over(fit.results):
            fits += self._late_entrants(race, task.with_run(callback=None), held)
        if len(fits) == 1 and not is_over(fit.results):
            return fits[0]
        return self._best_of(fits, best, folds)

    def _late_entrants(self, race: Race, task: Task, held: Data) -> list[Fit]:
        """The line, if the sample could not tell it from a network; or else the wide network."""
        constant, *_, line = race.plain
        if race.winner.candidate.is_plain:
            networks = self._members(line.candidate)
            fit = fit_with_stop(line.candidate.task(task, 1), networks, held)
            return [replace(fit, decay=line.candidate.decay)]
        is_noisy = race.winner.loss > policy.WIDE_IF_LOSS * constant.loss
        is_free = self._freedom.activation and self._task.run.max_iter == "auto"
        is_plain = not (task.data.is_streamed or task.objective.penalties)
        if not (is_noisy and is_free and is_plain and len(task.data) >= policy.WIDE_FROM):
            return []
        networks = self._members(policy.WIDE)
        results: list[TrainingResult] = []
        task = policy.WIDE.task(task, 1)
        for rate, share in policy.WIDE_LEGS:
            n_epochs = ceil(share * policy.WIDE_ROW_PASSES / len(task.data))
            task = task.with_run(
                solver=Adam(learning_rate=rate), batch_size=policy.WIDE_BATCH, max_iter=n_epochs
            )
            results = train_leg(task.with_run(n_iter_no_change=n_epochs), networks, results, held)
        losses = np.array([task.data_loss(each, held) for each in networks])
        check = Check(networks, task, held)
        return [Fit(task, networks, results, losses, checks=[check], decay=policy.WIDE.decay)]

    def _best_of(self, fits: list[Fit], sampled: Trial, folds: Folds) -> Fit:
        """By the held rows. A fit that time cut short may even be worse than the sample's."""
        fit = min(fits, key=lambda each: each.checks[0].loss)
        is_late = fit is fits[0] and fit.results[0].stop_reason == "max_time"
        if is_late and sampled.curve[-1] < replace(fit.checks[0], held=folds[0][1]).loss:
            sampled.hand_over(fit.networks)
        return fit

    # What both share.

    def _entrants(self, n_rows: int, budget: float) -> tuple[list[Candidate], float]:
        """The candidates that one fold can afford, and its cost."""
        everyone = policy.candidates(self._starter, self._freedom)
        networks = [each for each in everyone if not each.is_plain]
        n_steps = min(policy.STEPS_PER_ENTRANT, 2 * self._most_steps)
        costs = [
            n_steps * policy.step_cost(self._task, self._architecture(each), n_rows)
            for each in networks
        ]
        count = policy.affordable(costs, budget) if networks else 0
        return [each for each in everyone if each not in networks[count:]], sum(costs[:count]) + 1

    def _folds(self, rows: Data, cost_of_fold: float, least: int = 1) -> Folds | None:
        n_held = max(round(self.fraction * rows.n_groups), 1)
        n_affordable = policy.race_budget(self._task.data.n_targets) / cost_of_fold
        return Folds.of(rows, self.fraction, policy.fold_count(max(n_affordable, least), n_held))

    def _run_race(self, candidates: list[Candidate], folds: Folds) -> Race:
        self._race = Race(self._task, folds, self._starter, self._freedom)
        self._race.run(candidates)
        return self._race

    def _committee_size(self, trial: Trial, n_steps: int) -> int:
        if not self._freedom.committee:
            return len(self._starter.networks)
        cost = policy.step_cost(self._task, trial.networks[0].architecture, len(self._task.data))
        return policy.committee_size(trial.committee_gain, n_steps * cost)

    def _members(self, candidate: Candidate, size: int | None = None) -> list[Network]:
        count = size or len(self._starter.networks)
        return self._watch([self._starter.network(candidate, k) for k in range(count)])

    def _watch(self, networks: list[Network]) -> list[Network]:
        self._training.append((networks, networks[0].weights.copy()))
        return networks

    def _architecture(self, candidate: Candidate) -> Architecture:
        return self._starter.network(candidate, 0).architecture
