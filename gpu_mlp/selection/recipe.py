"""Fitting networks to a task, plainly or with a stop; and what a fit leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpu_mlp.checks import warn
from gpu_mlp.data.data import Data
from gpu_mlp.model.uncertainty import Rivals
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import merge
from gpu_mlp.selection.candidates import Decay
from gpu_mlp.selection.curvature import criteria_of
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import LBFGS, LM, HessianFree
from gpu_mlp.training.history import TrainingResult

LM_PATIENCE = 20  # Steps. The validation loss often rises for a while as the damping falls.
ITERATIVE_PATIENCE = 10
# A run that time ends within so many steps gets so many cheap ones, which cost about one of LM's.
FIRST_STEPS, CHEAP_STEPS = 5, 30


@dataclass(frozen=True)
class Check:
    """A model that was trained on a settled `task`, and rows that it has not seen."""

    networks: Sequence[Network]
    task: Task
    held: Data
    rivals: Rivals = ()

    @property
    def loss(self) -> float:
        return self.task.data_loss(merge(self.networks), self.held)


@dataclass(frozen=True)
class Fit:
    """Trained networks, with their histories."""

    task: Task  # Their last.
    networks: list[Network]
    results: list[TrainingResult]
    validation_losses: np.ndarray | None = None  # Each network's least, on the same rows.
    went_back: bool = False  # To the step of that loss.
    checks: Sequence[Check] = ()  # Of this model, or of others that were made as it was.
    rivals: Rivals = ()
    decay: Decay = Decay.GIVEN
    validated_on_folds: bool = False  # The results then hold the curve of the folds' networks.

    def best(self) -> "Fit":
        """The one network with the least validation loss, or else the least AIC or loss."""
        if self.validation_losses is not None:
            scores = list(self.validation_losses)
        elif self.task.objective.evidence is None:
            scores = [np.append(each.initial_loss, each.loss_curve)[-1] for each in self.results]
        else:  # Each has a decay of its own, so their losses do not compare.
            scores = [
                criteria_of(network, self.task, result.state.memory["effective_weights"])[0]
                for network, result in zip(self.networks, self.results, strict=True)
            ]
        k = int(np.nanargmin(scores))
        checks = [
            replace(each, networks=[each.networks[k % len(each.networks)]]) for each in self.checks
        ]
        return replace(self, networks=[self.networks[k]], results=[self.results[k]], checks=checks)

    @cached_property
    def settled(self) -> Task:
        """The task with the decay and the outputs' weights that the first network ended with."""
        if self.task.objective.evidence is None:
            return self.task
        return settled(self.task, self.results[0], went_back=self.went_back)


def settled(task: Task, result: TrainingResult, *, went_back: bool = False) -> Task:
    """The task with what evidence had found by the end of that run, or by its best step."""
    if task.objective.evidence is None:
        return task
    memory, given = result.state.memory, task.objective.output_weights
    alpha, precisions = float(memory["ridge"]), memory["precisions"]
    if task.objective.loss.has_noise and len(precisions) > 1:
        given = precisions * (1 if given is None else given)
    if went_back and result.n_iter:
        alpha *= result.decay_curve[validation_curve(result).argmin()] / result.decay_curve[-1]
    return task.with_objective(
        alpha=alpha,
        decay_shares=memory.get("decay_shares"),
        decay_biases=True,
        evidence=None,
        output_weights=given,
        slope_weight=float(memory.get("slope_weight", task.objective.slope_weight)),
    )


def fit_plainly(task: Task, networks: list[Network]) -> Fit:
    return Fit(task, networks, task.train(networks))


def fit_with_stop(task: Task, networks: list[Network], held: Data) -> Fit:
    """Stop when the loss on `held` no longer falls, and go back to its least."""
    held = held.to(task.data.placement)
    results = for_stopping(task).train(networks, held)
    losses = np.array([np.min(validation_curve(each), initial=np.inf) for each in results])
    check = Check(networks, settled(task, results[0], went_back=True), held)
    return Fit(task, networks, results, losses, went_back=True, checks=[check])


def past_the_start(fit: Fit) -> Fit:
    """The fit; but if time ran out before a second-order method had got going, a little more."""
    first, task = fit.results[0], fit.settled
    if first.stop_reason != "max_time" or first.n_iter >= FIRST_STEPS:
        return fit
    if not isinstance(task.run.solver, LM):
        return fit
    warn(
        f"max_time ran out after {first.n_iter} steps, so the fit took {CHEAP_STEPS} cheap ones "
        "more, and is rough. Raise max_time, or use narrower layers.",
        ConvergenceWarning,
    )
    task = task.for_folds(task.data)
    task.with_run(solver=LBFGS(), max_iter=CHEAP_STEPS, deadline=None, checkpoints=None).train(
        fit.networks
    )
    return replace(fit, checks=())


def for_stopping(task: Task) -> Task:
    """The task with settings that suit a stop. Evidence needs no gentle start."""
    solver, patience = task.run.solver, task.run.n_iter_no_change
    if task.objective.evidence is None:
        solver = solver.for_early_stopping(float(task.data.total_weight.max()))
    if isinstance(solver, LM) and patience == "auto":
        patience = ITERATIVE_PATIENCE if isinstance(solver, HessianFree) else LM_PATIENCE
    return task.with_run(solver=solver, n_iter_no_change=patience)


def validation_curve(result: TrainingResult) -> np.ndarray:
    assert result.validation_curve is not None
    return result.validation_curve
