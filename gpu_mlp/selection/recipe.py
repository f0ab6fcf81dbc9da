"""Fitting networks to a task: plainly, or with a stop."""

from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.data.data import Data
from gpu_mlp.network.network import Network
from gpu_mlp.selection.curvature import criteria_of
from gpu_mlp.selection.splitting import held_rows
from gpu_mlp.selection.task import Task, mean_squares, squared_errors
from gpu_mlp.solvers import LM
from gpu_mlp.training.history import TrainingResult

LM_PATIENCE = 20  # Steps. The validation loss often rises for a while as the damping falls.


@dataclass(frozen=True)
class Fit:
    """Trained networks, with their histories."""

    networks: list[Network]
    results: list[TrainingResult]
    validation_losses: np.ndarray | None = None  # Each network's least, on the same rows.
    went_back: bool = False  # To the step of that loss.
    held_out_errors: np.ndarray | None = None  # (M,): mean squares to expect on new rows.

    def best(self, task: Task) -> "Fit":
        """The one network with the least validation loss, or else the least AIC or loss."""
        if self.validation_losses is not None:
            scores = list(self.validation_losses)
        elif task.objective.evidence is None:
            scores = [np.append(each.initial_loss, each.loss_curve)[-1] for each in self.results]
        else:  # Each has a decay of its own, so their losses do not compare.
            scores = [
                criteria_of(network, task, result.state.memory["effective_weights"])[0]
                for network, result in zip(self.networks, self.results, strict=True)
            ]
        k = int(np.nanargmin(scores))
        return replace(self, networks=[self.networks[k]], results=[self.results[k]])

    def settled(self, task: Task) -> Task:
        """The task with the decay and the outputs' weights that evidence left the first network."""
        if task.objective.evidence is None:
            return task
        result, given = self.results[0], task.objective.output_weights
        alpha, precisions = (result.state.memory[name] for name in ("ridge", "precisions"))
        if self.went_back and result.n_iter:
            alpha *= result.decay_curve[validation_curve(result).argmin()] / result.decay_curve[-1]
        weights = given if len(precisions) == 1 else precisions * (1 if given is None else given)
        return task.with_objective(
            alpha=float(alpha), evidence=None, output_weights=weights, decay_biases=True
        )


def fit_plainly(task: Task, networks: list[Network]) -> Fit:
    return Fit(networks, task.train(networks))


def fit_with_stop(task: Task, networks: list[Network], held: Data) -> Fit:
    """Stop when the loss on `held` no longer falls, and go back to its least."""
    results = for_stopping(task).train(networks, held.to(task.data.placement))
    losses = [np.min(validation_curve(each), initial=np.inf) for each in results]
    return Fit(networks, results, np.array(losses), went_back=True)


def fit_holding_out(task: Task, networks: list[Network], fraction: float) -> Fit | None:
    """`fit_with_stop`, on rows split off from the task's. None if none can be spared."""
    training, held = task.data.split(held_rows(task.data, fraction, 0))
    if held is None:
        return None
    fit = fit_with_stop(replace(task, data=training), networks, held)
    return replace(fit, held_out_errors=mean_squares(squared_errors(networks[0], held)))


def for_stopping(task: Task) -> Task:
    """The task with settings that suit a stop. Evidence needs no gentle start."""
    solver, patience = task.run.solver, task.run.n_iter_no_change
    if task.objective.evidence is None:
        solver = solver.for_early_stopping(float(task.data.total_weight))
    if isinstance(solver, LM) and patience == "auto":
        patience = LM_PATIENCE
    return task.with_run(solver=solver, n_iter_no_change=patience)


def validation_curve(result: TrainingResult) -> np.ndarray:
    assert result.validation_curve is not None
    return result.validation_curve
