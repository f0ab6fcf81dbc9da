"""A candidate's networks on the folds, and how well they do on the rows that they did not see."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import cycle
from typing import NamedTuple, Self

import numpy as np

from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import merge
from gpu_mlp.selection.candidates import Candidate, Starter
from gpu_mlp.selection.folds import Folds
from gpu_mlp.selection.legs import train_leg
from gpu_mlp.selection.recipe import Check, for_stopping, settled, validation_curve
from gpu_mlp.selection.task import Task
from gpu_mlp.training.history import TrainingResult

TINY = 1e-300


class Leg(NamedTuple):
    steps: int
    caution: float = 1.0


@dataclass(frozen=True)
class Trial:
    """Where there are two networks for each fold, they show what a committee would gain."""

    candidate: Candidate
    task: Task
    folds: Folds
    networks: list[Network]
    legs: tuple[Leg, ...] = ()
    results: Sequence[TrainingResult] = ()

    @classmethod
    def begin(
        cls, candidate: Candidate, task: Task, folds: Folds, starter: Starter, first: int = 0
    ) -> Self:
        """With the starter's members from `first` on."""
        networks = [starter.network(candidate, first + k) for k in range(len(folds))]
        return cls(candidate, task.for_folds(task.data), folds, networks)

    @property
    def n_steps(self) -> int:
        return sum(leg.steps for leg in self.legs)

    def with_twins(self, starter: Starter) -> Self:
        """The trial, with a second network for each fold, which has followed the same legs."""
        twins = self.begin(self.candidate, self.task, self.folds, starter, len(self.networks))
        twins = reduce(Trial.after, self.legs, twins)
        networks, results = self.networks + twins.networks, [*self.results, *twins.results]
        return replace(self, networks=networks, results=results)

    def after(self, leg: Leg) -> Self:
        """The trial, trained on. No fold stops at its own best step, which would flatter it."""
        task = self.candidate.task(self._on_folds, leg.caution)
        task = task.with_run(max_iter=leg.steps, n_iter_no_change=leg.steps + 1)
        networks = list(map(copy, self.networks))
        results = train_leg(task, networks, self.results, self._repeated.held)
        for network, result in zip(networks, results, strict=True):
            if np.isfinite(result.state.weights).all():
                network.weights = result.state.weights
        return replace(self, networks=networks, legs=(*self.legs, leg), results=results)

    def until_stopped(self) -> Self:
        """The trial, with each network stopped by its fold. It is trained in place."""
        task = for_stopping(self.task)
        results = replace(task, data=self._repeated.training).train(
            self.networks, self._repeated.held
        )
        return replace(self, results=results)

    @cached_property
    def curve(self) -> np.ndarray:
        """The single networks' loss on all the held rows, after each step."""
        curves = [each if len(each) else [np.inf] for each in map(validation_curve, self.results)]
        longest = max(map(len, curves))
        padded = np.array([np.pad(each, (0, longest - len(each)), "edge") for each in curves])
        shares = self._repeated.held.total_weight
        return np.where(np.isnan(padded), np.inf, padded).T @ shares / shares.sum()

    @property
    def loss_by_output(self) -> np.ndarray:
        return self._losses.sum(axis=0)

    @cached_property
    def loss(self) -> float:
        """The held-out loss to expect of the model: of a committee, if there are twins."""
        by_output = self.loss_by_output
        if not self.task.objective.loss.has_noise:
            return float(by_output.sum())
        # As in evidence, halving any one output's error counts alike.
        return float(np.exp(np.log(by_output[self._is_judged] + TINY).mean()))

    @property
    def committee_gain(self) -> float:
        """The share of a single network's loss that a committee would save."""
        return 1 - float(self._losses.sum() / (self._single_losses.sum() + TINY))

    def lead_over(self, other: "Trial") -> float:
        """How far its loss is below the other's, in standard errors of the paired difference."""
        mine, theirs = self._losses, other._losses
        scales = (mine + theirs).sum(axis=0 if self.task.objective.loss.has_noise else None)
        gains = ((theirs - mine) / (scales + TINY)).sum(axis=1)
        return float(gains.sum() / (np.sqrt(len(gains)) * gains.std() + TINY))

    def hand_over(self, networks: Sequence[Network]) -> None:
        """Give these networks the trial's weights."""
        for network, own in zip(networks, cycle(self.networks)):
            network.weights = own.weights

    def checks(self, rivals: Sequence[tuple["Trial", float]]) -> list[Check]:
        """For each fold, the model that this trial and its weighted `rivals` make."""
        n_folds, checks = len(self.folds), []
        for fold in range(n_folds):
            training, held = self.folds[fold]
            task = self.candidate.task(self.task, self.legs[-1].caution) if self.legs else self.task
            task = settled(replace(task, data=training), self.results[fold])
            others = [(each.networks[fold], weight) for each, weight in rivals]
            checks.append(Check(self.networks[fold::n_folds], task, held, others))
        return checks

    @cached_property
    def _repeated(self) -> Folds:
        return self.folds.repeated(len(self.networks) // len(self.folds))

    @property
    def _on_folds(self) -> Task:
        return replace(self.task, data=self._repeated.training)

    @property
    def _is_judged(self) -> np.ndarray:
        """The outputs that have a held target, and a weight."""
        judged = self._single_losses.sum(axis=0) > 0
        return judged if judged.any() else ~judged

    @cached_property
    def _single_losses(self) -> np.ndarray:
        return self.folds.losses(self.networks, self.task.objective)

    @cached_property
    def _losses(self) -> np.ndarray:
        """A pair loses half of what its members' differences cost; a committee of four, 3/4."""
        n_folds, single = len(self.folds), self._single_losses
        if len(self.networks) == n_folds or not np.isfinite(single).all():
            return single
        pairs = [merge(self.networks[fold::n_folds]) for fold in range(n_folds)]
        paired = self.folds.losses(pairs, self.task.objective)
        committee = paired - (single - paired) / 2
        return np.where(committee.sum(axis=0) > paired.sum(axis=0) / 2, committee, paired / 2)
