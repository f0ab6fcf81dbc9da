"""Training a fitted model on new rows, while it is held to what the earlier ones taught.

Their loss is stood in for by its Gauss-Newton model, as in recursive least squares. That holds only
near the fitted weights. Where it is not known, or the move is large, replayed rows stand in.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import move, namespace
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.remembering import Overlap, curvatures, in_place_of
from gpu_mlp.fitting.replay import answered, replayed_rows, together
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.fitting.tasks import settled_task
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.memory import Memory
from gpu_mlp.network.network import Network
from gpu_mlp.objective.evaluation import mean_loss_and_gradient
from gpu_mlp.objective.prior import GaussianPrior
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.selection.curvature import decays_of
from gpu_mlp.selection.folds import Folds
from gpu_mlp.selection.legs import is_over
from gpu_mlp.selection.recipe import Check, Fit, fit_plainly, fit_with_stop
from gpu_mlp.selection.splitting import held_rows
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import LM
from gpu_mlp.training.checkpoints import Checkpoints

STRENGTHS = 1, 3e-2, 1e-3, 1e-6  # Of the earlier rows' weight.
TRIAL_ROWS, TRIAL_STEPS = 1000, 15
FRACTION, WANTED_HELD_OUT, LEAST_GROUPS = 0.2, 300, 3
LEAST_LEAD, CLEAR_FACTOR = 2.5, 3  # In standard errors; or else in the loss.
CHANCE_FACTOR = 20  # Over the number of rows, it is added to that factor.
# The weights have strayed if replayed rows lose so many times what the curvature foresaw, and
# more than this share of the loss that the new rows are left with.
STRAY_FACTOR, STRAY_SHARE = 4, 0.02
# Of the curvature, beside replayed rows. It knows just where the earlier rows were.
SHARE_IN_REPLAY = 0.2
MOST_STREAMED = 50_000  # Of streamed rows, a sample of this many can join replayed ones.


class Outcome(NamedTuple):
    fit: Fit  # Its task has only the new rows.
    strength: float
    tasks: list[Task]  # For each network, one with the curvature of all the rows so far, each once.


@dataclass(frozen=True)
class Update:
    """The `task` has the new rows, scaled and placed. Its backend must be active."""

    spec: FitSpec
    start: Fitted
    memory: Memory
    overlap: Overlap
    task: Task

    def run(
        self, strength: float, held: Data | None = None, checkpoints: Checkpoints | None = None
    ) -> Outcome:
        """The earlier rows count at that `strength`. Any `held` rows stop it."""
        task, fraction = self.task.with_run(checkpoints=checkpoints), self.spec.validation_fraction
        if held is None and self.spec.early_stopping is True:
            fraction = FRACTION if isinstance(fraction, str) else fraction
            rows, held = task.data.split(held_rows(task.data, fraction, 0))
            task = replace(task, data=rows)
        replaying = self._curvatures is None or (strength < 1 and not self._is_linear)
        fit = self._train(task, strength, held, replaying)
        if not (replaying or is_over(fit.results)) and self._has_strayed(fit.networks):
            fit = self._train(task, strength, held, replaying := True)
        return Outcome(fit, strength, self._lasting(strength, replaying))

    @property
    def has_folds(self) -> bool:
        return trial_rows(self.task.data).n_groups >= LEAST_GROUPS

    def choose_strength(self, is_inside: np.ndarray) -> tuple[float, list[Check]]:
        """The full one, unless held-out rows clearly favour another; and its checks.

        Only those of the `trial_rows` that are inside the model's range can speak against it. They
        must also favour a change, or else the network just lacks room for both old and new.
        """
        folds, first = self._folds, self.start.model.networks[0]
        weights = folds.held.weights * namespace(folds.held.inputs).asarray(is_inside)
        if not weights.any():
            return 1, self.checks_on_folds()
        judges = replace(folds, held=replace(folds.held, row_weights=weights))
        trials = list(map(self._trial, STRENGTHS))
        *losses, unchanged = (
            judges.losses(networks, self.task.objective).sum(axis=1)
            for networks in (*trials, [first] * len(folds))
        )
        best = int(np.argmin(np.sum(losses, axis=1)))
        is_clear = all(is_clearly_less(losses[best], each) for each in (losses[0], unchanged))
        chosen = best if is_clear else 0
        return STRENGTHS[chosen], self._checks(trials[chosen], STRENGTHS[chosen])

    def checks_on_folds(self) -> list[Check]:
        return self._checks(self._trial(1), 1)

    def check_before(self, rows: Data) -> Check:
        """Of the model as it was, on scaled rows that it has not seen."""
        task = replace(self.task, data=self.replayed.to(self.task.data.placement))
        return Check(self.start.model.networks, task, rows.to(self.task.data.placement))

    def followed_by(self, rival: Network, n_steps: int) -> Network:
        """Another network that fitted the earlier rows, once it has met the new ones too."""
        rival, drawn = copy(rival), answered(self.spec, self.replayed, (rival,))
        task = self.task.for_folds(together(trial_rows(self.task.data), drawn))
        task = replace(task, objective=self.task.objective.unpenalised(), alpha_penalty=None)
        task.with_run(max_iter=n_steps).train([rival])
        return rival

    @cached_property
    def replayed(self) -> Data:
        decays = decays_of(self.start.model.architecture, settled_task(self.task, self.start))
        return replayed_rows(self.spec, self.start, self.memory, decays)

    def _train(self, task: Task, strength: float, held: Data | None, replaying: bool) -> Fit:
        """Members replay apart, each its own outputs, or they would all become their mean."""
        networks, fits = list(map(copy, self.start.model.networks)), []
        count = len(networks)
        for members in [slice(k, k + 1) for k in range(count)] if replaying else [slice(count)]:
            own = self._held_back(task, strength, members, replaying)
            if replaying:
                own = _numbered(own, members.start).with_share_of_time(1 / (count - members.start))
            some = networks[members]
            fits.append(fit_plainly(own, some) if held is None else fit_with_stop(own, some, held))
        return Fit(self.task, networks, [result for each in fits for result in each.results])

    def _held_back(self, task: Task, strength: float, members: slice, replaying: bool) -> Task:
        """The task, with the earlier rows that are not among its own."""
        share, size = strength * (1 - self.overlap.returning), self._centres.shape[1]
        if replaying and share:
            rows = in_place_of(task.data, MOST_STREAMED) if task.data.is_streamed else task.data
            drawn = answered(self.spec, self.replayed, self.start.model.networks[members])
            task = replace(task, data=together(rows, drawn, share))
            share *= SHARE_IN_REPLAY
        if self._curvatures is not None:
            matrices = share * self._curvatures[members]
        elif type(task.run.solver) is LM:  # The pull alone keeps the decay from acting twice.
            matrices = np.zeros((1, size, size))
        else:
            return task
        parts = self._centres[members], matrices, self._pulls[members]
        prior = GaussianPrior(*(each[0] if len(each) == 1 else each for each in parts))
        return task.with_objective(penalties=(*task.objective.penalties, prior))

    def _lasting(self, strength: float, replaying: bool) -> list[Task]:
        rows = self.task.data
        rows = replace(rows, row_weights=rows.weights * (1 - strength * self._seen + 1e-12))
        task = replace(self.task, data=rows)
        task = task.with_objective(mask=self.start.continuation.mask, penalties=())
        if replaying or self._curvatures is None:
            rows = together(in_place_of(rows, 10 * len(self.replayed)), self.replayed, strength)
            return [replace(task, data=rows)] * len(self._centres)
        return [
            task.with_objective(penalties=(GaussianPrior(centre, strength * matrix),))
            for centre, matrix in zip(self._centres, self._curvatures, strict=True)
        ]

    def _has_strayed(self, networks: Sequence[Network]) -> bool:
        if self._is_linear or self.overlap.is_whole:
            return False
        steps = np.array([each.weights for each in networks]) - self._centres
        foreseen = np.sum(steps[:, None] @ self._curvatures @ steps[..., None]) / 2
        lost = left = 0.0
        for old, new in zip(self.start.model.networks, networks, strict=True):
            drawn = answered(self.spec, self.replayed, (old,))
            lost += self.task.data_loss(new, drawn) - self.task.data_loss(old, drawn)
            left += self.task.data_loss(new, self.task.data)
        unforeseen = lost - STRAY_FACTOR * foreseen / float(self.replayed.total_weight)
        return bool(unforeseen > STRAY_SHARE * left)

    def _trial(self, strength: float) -> list[Network]:
        """The first network, once it has trained on each fold."""
        task = self.task.for_folds(self._folds.training).with_share_of_time(1 / 8)
        task = task.with_run(max_iter=min(TRIAL_STEPS, task.most_steps))
        replaying = self._curvatures is None or not self._is_linear
        networks = [copy(self.start.model.networks[0]) for _ in range(len(self._folds))]
        self._held_back(task, strength, slice(1), replaying).train(networks)
        return networks

    def _checks(self, trial: list[Network], strength: float) -> list[Check]:
        checks = []
        for fold, network in enumerate(trial):
            rows, held = self._folds[fold]
            trained = replace(self.task, data=together(rows, self.replayed, strength))
            checks.append(Check([network], trained, held))
        return checks

    @property
    def _is_linear(self) -> bool:
        """Then the curvature is all but exact."""
        return not self.start.model.architecture.activations

    @cached_property
    def _folds(self) -> Folds:
        rows = trial_rows(self.task.data)
        count = min(np.ceil(WANTED_HELD_OUT / (FRACTION * rows.n_groups)), 1 / FRACTION)
        # The earlier rows speak for any class that a fold leaves out.
        folds = Folds.of(replace(rows, classes=None), FRACTION, int(count))
        assert folds is not None
        return folds

    @cached_property
    def _centres(self) -> np.ndarray:
        return np.array([each.weights for each in self.start.model.networks], np.float64)

    @cached_property
    def _curvatures(self) -> np.ndarray | None:
        if not isinstance(self.task.run.solver, LM):
            return None
        return curvatures(self.start, settled_task(self.task, self.start))

    @cached_property
    def _pulls(self) -> np.ndarray:
        """The gradient of the earlier rows that are not here.

        At the fitted weights it was in balance with the penalties', and with that of the rest.
        """
        rows = trial_rows(self.task.data)
        objective = settled_task(replace(self.task, data=rows), self.start).full_objective
        bare = objective.unpenalised()
        pulls = self._gradients(rows, bare) - self._gradients(rows, objective)
        if self.memory.is_learnt and np.any(self.overlap.seen):
            rows = self.task.data
            pulls -= self._gradients(replace(rows, row_weights=rows.weights * self._seen), bare)
        return pulls

    def _gradients(self, rows: Data, objective: ObjectiveSpec) -> np.ndarray:
        objective, networks = replace(objective, mask=None), self.start.model.networks
        means = [move(mean_loss_and_gradient(each, rows, objective)[1], CPU) for each in networks]
        return rows.total_weight * np.array(means)

    @property
    def _seen(self) -> Array:
        seen, rows = self.overlap.seen, self.task.data
        return float(np.mean(seen)) if rows.is_streamed else namespace(rows.inputs).asarray(seen)


def trial_rows(rows: Data) -> Data:
    """The same sample of the raw rows as of the scaled ones."""
    return in_place_of(rows, TRIAL_ROWS)


def is_clearly_less(losses: np.ndarray, others: np.ndarray) -> bool:
    """For two models' losses on the same held-out rows."""
    if (CLEAR_FACTOR + CHANCE_FACTOR / len(losses)) * losses.sum() < others.sum():
        return True
    gains = others - losses
    return bool(gains.sum() > LEAST_LEAD * np.sqrt(len(gains)) * gains.std())


def _numbered(task: Task, member: int) -> Task:
    """The task of one network, whose callback knows it as that member."""
    callback = task.run.callback
    return task.with_run(
        callback=callback and (lambda step: callback(replace(step, network=member)))
    )
