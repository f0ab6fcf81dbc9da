"""From linear models of growing size to the best nonlinear one, all judged by held-out runs."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np

from gpu_mlp.estimators.dynamic.dead_time import unpredictable_part
from gpu_mlp.estimators.dynamic.integrators import count_slow_modes, made_to_integrate
from gpu_mlp.estimators.dynamic.outcome import Contest
from gpu_mlp.estimators.dynamic.problem import Structure
from gpu_mlp.estimators.dynamic.training import Candidate, Leg, Trainer
from gpu_mlp.network.surgery import add_unit, layers_of

TRIAL_ROWS, MAIN_ROWS = 8000, 30_000
LINEAR_STEPS, LEG_STEPS, LEAST_STEPS, MOST_LEGS, LAST_LEGS = 8, 15, 3, 12, 4
# The shares of the held-out error that a larger linear model, a larger network, and one more leg
# must remove. The search moves on after `PATIENCE` that do not.
LINEAR_GAIN, CLEAR_GAIN, SMALL_GAIN, PATIENCE = 0.03, 0.1, 0.01, 2
PLAUSIBLE = 2  # Hidden units do not mend dynamics whose linear error is so many times the best.
COSTLY_STEP, LEG_WORK = 2.5e9, 6e10  # Multiply-adds, on a trial's rows.
DECAY_PER_NOISE = 100
# A young model's errors are no noise, and their decay would switch the new units off. So it starts
# at no more than this, and past what noise explains, grows by at most this factor a leg.
FIRST_DECAY, DECAY_GROWTH = 0.05, 2
FIRM_PULL = 1e4
MOST_FOLDS = 5
INTEGRATORS_LEAD = 0.8  # A model without them must have this share of the error.
FAST_GAIN, EXTRA_LEGS = 0.3, 3  # A trial goes on while a leg removes that share.
AMPLE_SAMPLES = 20_000  # With so many, a race is worth one more miss; with few, that is cheap.
TARGETS_PER_WEIGHT = 100  # With so many left, a model that has stalled gets twice the units.


class Search:
    """Each ladder is linear starts from the smallest to the largest, with its own dead times."""

    def __init__(self, trainer: Trainer, ladders: Sequence[Sequence[Candidate]]) -> None:
        self._trainer, self._given = trainer, ladders[0][0].structure.measurements
        self._rng, self._refined = np.random.default_rng([self._given.seed, 1]), cache(self._refine)
        self._n_integrators, self._noise = 0, unpredictable_part(self._given.training)
        # The last has the dead times, which must spare either errors or half the weights.
        bests = [self._best_linear(ladder) for ladder in ladders]
        is_smaller = 2 * bests[-1].network.n_weights <= bests[0].network.n_weights
        share = 1 + LINEAR_GAIN if is_smaller else 1 - CLEAR_GAIN
        is_delayed = bests[-1].score < share * bests[0].score
        self.linear, self.starts = bests[-is_delayed], ladders[-is_delayed]

    def race(self) -> Candidate:
        """One network with hidden units, after a trial, at the size that does best.

        Where the linear model has slow modes, they are taken for integrators, unless that shows.
        """
        linear = self.linear
        if self._given.inputs.count and self._with_units(linear).can_rebase:
            self._n_integrators = count_slow_modes(linear.network, linear.structure.lags)
        best, count = self._race_sizes(), self._n_integrators
        if best.n_integrators and self._trainer.has_time():
            self._n_integrators = 0
            free = self.trial(self._linear_of(best.structure), 1)
            if min(free.score, linear.score) < INTEGRATORS_LEAD * best.score:
                return best_of([free, self._race_sizes()])
            self._n_integrators = count
        return best

    def _race_sizes(self) -> Candidate:
        best, n_misses, is_past = None, 0, False
        patience = PATIENCE + (self._given.is_short or self._given.n_samples >= AMPLE_SAMPLES)
        for start in self.starts:
            is_own = start.structure.lags is self.linear.structure.lags
            if not is_own and (n_misses or not is_past) and is_costly(self._with_units(start)):
                continue
            linear, is_past = self._refined(start), is_past or is_own
            if not is_past and linear.score > PLAUSIBLE * self.linear.score:
                continue
            trial = self.trial(linear, 1)
            if best is None or trial.score < (1 - CLEAR_GAIN) * best.score:
                best, n_misses = trial, 0 if trial.score < self.linear.score else n_misses + 1
            else:
                n_misses += 1
            if (n_misses >= patience and is_past) or not self._trainer.has_time():
                break
        return best or self.linear

    def trial(self, linear: Candidate, n_networks: int) -> Candidate:
        """A leg for each window, and the last again, from hidden units that feed nothing yet."""
        tried, windows = [self._with_units(linear, n_networks)], self._trainer.windows
        planned = [*windows[-1 if is_costly(tried[0]) else 0 :], windows[-1]]
        for window in planned + planned[-1:] * EXTRA_LEGS:
            tried.append(self._leg(tried[-1], window, TRIAL_ROWS, is_trial=True))
            is_gaining = tried[-1].score < (1 - FAST_GAIN) * best_of(tried[:-1]).score
            if not self._trainer.has_time() or (len(tried) > len(planned) and not is_gaining):
                break
        return best_of(tried[1:])

    def trial_on(self, trainer: Trainer, structure: Structure) -> Candidate:
        """A new trial of a structure that has raced, with other rows held out."""
        twin = copy(self)
        twin._trainer = trainer
        linear = self._linear_of(structure)
        start = replace(linear.structure, rows=structure.rows)
        return twin.trial(replace(linear, structure=start), 1)

    def with_members(self, single: Candidate, n_networks: int) -> Candidate:
        """A committee of that size and structure, unless it does far worse than the one network."""
        if n_networks == 1:
            return single
        committee = self.trial(self._linear_of(single.structure), n_networks)
        return committee if committee.score < PLAUSIBLE * single.score else single

    def converged(self, start: Candidate) -> Candidate:
        """The best of as many more legs as help."""
        best = self._until_stalled(start)
        if (wider := self._widened(best)) is None or not self._trainer.has_time():
            return best
        return best_of([best, self._until_stalled(wider, 1)])

    def second_opinion(
        self, rival: Candidate, fit: Callable[[Trainer, Structure], Candidate]
    ) -> list[Contest]:
        """The results on the other folds, if they overturn a `rival`'s loss to the linear model.

        A short record's last rows may be unlike the rest. `fit` trains the rival afresh.
        """
        given, linear, trainer = self._given, self.linear, copy(self._trainer)
        is_doubtful = rival.training_error < linear.training_error / PLAUSIBLE
        if not (is_doubtful and given.is_short and rival.structure.rows.holds_out):
            return []
        contests = [Contest(rival, linear)]
        for fold in range(1, min(round(given.n_samples / given.n_held), MOST_FOLDS)):
            structure, start = rival.structure.on_fold(fold), linear.structure.on_fold(fold)
            if structure.rows.holds_out and start.rows.holds_out and trainer.has_time():
                leg = _linear_leg(trainer.windows[-1])
                other = trainer.train(replace(linear, structure=start, states=None), leg)
                contests.append(Contest(fit(trainer, structure), other))
        ours, theirs = (sum(each.error**2 for each in side) for side in zip(*contests, strict=True))
        return contests[1:] if ours < theirs else []

    def on_all_rows(self, best: Candidate) -> Candidate:
        """After legs with the held-out rows too, for as long as it gets better on all the rows."""
        trainer, rows, last = self._trainer, best.structure.rows.whole, self._trainer.windows[-1]
        error = trainer.error(best, rows)
        for _ in range(LAST_LEGS):
            if not trainer.has_time():
                break
            trained = self._leg(best, last, np.inf, on_all_rows=True, is_trial=best.is_linear)
            before, error = error, trainer.error(trained, rows)
            best = trained if error < before else best
            if not error < (1 - LINEAR_GAIN) * before:
                break
        return best

    def _best_linear(self, starts: Sequence[Candidate]) -> Candidate:
        least = best_of(starts).score
        promising = next(each for each in starts if (1 - LINEAR_GAIN) * each.score <= least)
        best, n_misses = None, 0
        for start in starts:
            is_worth_it = n_misses < PATIENCE and not is_costly(start) and self._trainer.has_time()
            if is_worth_it or start is promising:
                refined = self._refined(start)
                is_gain = best is None or refined.score < (1 - LINEAR_GAIN) * best.score
                best, n_misses = (refined, 0) if is_gain else (best, n_misses + 1)
        return best or promising

    def _linear_of(self, structure: Structure) -> Candidate:
        return self._refined(next(c for c in self.starts if c.structure.lags is structure.lags))

    def _refine(self, start: Candidate) -> Candidate:
        """A linear start, trained on its free runs."""
        tried = [start]
        is_hinted = bool(start.structure.objective.penalties)  # The start knows nothing of hints.
        for window in self._trainer.windows[-1 if is_costly(start) else 0 :]:
            if is_hinted or self._trainer.has_time():
                tried.append(self._trainer.train(best_of(tried[-2:]), _linear_leg(window)))
        return replace(best_of(tried[is_hinted:]), training_error=tried[-1].training_error)

    def _with_units(self, linear: Candidate, n_networks: int = 1) -> Candidate:
        structure, anchor, shifts = linear.structure, linear.network, None
        if self._n_integrators:
            anchor, shifts = made_to_integrate(anchor, structure.lags, self._n_integrators)
        networks = [structure.with_units(anchor, self._rng) for _ in range(n_networks)]
        start = replace(linear, networks=networks, states=None, anchor=anchor, shifts=shifts)
        for network in networks:
            _condition(layers_of(network)[0][0], start)
        return start

    def _widened(self, start: Candidate) -> Candidate | None:
        structure, first = start.structure, start.networks[0]
        is_ample = structure.rows.training.counted.sum() >= TARGETS_PER_WEIGHT * 2 * first.n_weights
        if not (self._given.spec.open_layers and is_ample and len(start.networks) == 1):
            return None
        wider, n_units = copy(first), first.layer_sizes[1]
        for _ in range(n_units):
            add_unit(wider, 0, self._rng)
        matrix, biases = layers_of(wider)[0]
        _condition(matrix[n_units:], start)
        biases[n_units:] = np.linspace(-1, 1, n_units)
        return replace(start, networks=[wider], states=None)

    def _until_stalled(self, start: Candidate, patience: int = PATIENCE) -> Candidate:
        best, latest, n_misses = start, start, 0
        for _ in range(MOST_LEGS):
            if n_misses >= patience or not self._trainer.has_time():
                break
            latest = self._leg(latest, self._trainer.windows[-1], MAIN_ROWS)
            self._trainer.errors[latest.window] = best_of([best, latest]).error
            n_misses = 0 if latest.score < (1 - SMALL_GAIN) * best.score else n_misses + 1
            best = best_of([best, latest])
        return best

    def _leg(
        self, start: Candidate, window: int | None, most_rows: float, **flags: bool
    ) -> Candidate:
        alpha = self._given.spec.alpha
        if isinstance(alpha, str):
            grown = max(DECAY_GROWTH * start.alpha, DECAY_PER_NOISE * self._noise**2)
            most = max(grown if start.states else 0, FIRST_DECAY)
            alpha = min(DECAY_PER_NOISE * min(start.training_error, 1) ** 2, most)
        steps = int(np.clip(LEG_WORK / _work(start), LEAST_STEPS, LEG_STEPS))
        alpha = 0.0 if start.is_linear else float(alpha)
        leg = Leg(window, alpha, steps, most_rows, is_conditioned=True, accelerates=True, **flags)
        trained = self._trainer.train(start, leg)
        if self._given.is_short and trained.handicap > start.handicap:  # It has turned unstable.
            return self._trainer.train(start, replace(leg, pull=FIRM_PULL))
        return trained


def best_of(candidates: Iterable[Candidate]) -> Candidate:
    """The first, of any that are equal."""
    return min(candidates, key=lambda each: each.score)


def is_costly(candidate: Candidate) -> bool:
    return _work(candidate) > COSTLY_STEP


def _condition(matrix: np.ndarray, start: Candidate) -> None:
    """Make new units' random weights those on whitened inputs, and blind to any integrator."""
    matrix[:, : start.n_integrators] = 0
    matrix[:] = matrix @ start.conditioning()[0].T


def _linear_leg(window: int | None) -> Leg:
    return Leg(window, 0.0, LINEAR_STEPS, TRIAL_ROWS, is_conditioned=True, is_trial=True)


def _work(candidate: Candidate) -> float:
    """Roughly, that of one network's step in a trial: writing and carrying J, then its product."""
    architecture, rows = candidate.networks[0].architecture, candidate.structure.rows.training
    carrying = architecture.n_outputs * (16 + 3 * len(candidate.structure.lags.outputs))
    by_row = architecture.n_weights * (carrying + rows.Y.shape[1] * architecture.n_weights)
    return min(len(rows), TRIAL_ROWS) * by_row
