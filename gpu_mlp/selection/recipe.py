"""Ways to fit networks so that they generalise: plainly, with a stop, or under a guard."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpu_mlp.model.network import Network
from gpu_mlp.selection.curvature import criteria_of
from gpu_mlp.selection.splitting import Sample, held_rows, split_off
from gpu_mlp.selection.task import Task, mean_squares, squared_errors
from gpu_mlp.solvers import LM
from gpu_mlp.training.choice import rows_per_batch
from gpu_mlp.training.history import Iteration, TrainingResult

LM_PATIENCE = 20  # Steps. The validation loss often rises for a while as the damping falls.
PLENTY = 10  # Independent targets for each weight. With so many, a few more steps cannot overfit.
WANTED_HELD_OUT = 500  # Independent rows. With fewer, there are more folds.
FOLDS_BUDGET = 5e8  # Multiply-adds in an iteration of all the folds.
AS_GOOD = 1.005  # A validation loss within this factor of the least. Longer training wins a tie.
POLISH_SHARE = 0.1  # Of the steps, taken on all the rows.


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
        elif task.evidence is None:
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
        if task.evidence is None:
            return task
        result, given = self.results[0], task.output_weight
        alpha, precisions = (result.state.memory[name] for name in ("ridge", "precisions"))
        if self.went_back and result.n_iter:
            alpha *= result.decay_curve[_validation_curve(result).argmin()] / result.decay_curve[-1]
        weights = given if len(precisions) == 1 else precisions * (1 if given is None else given)
        settled = replace(task, alpha=float(alpha), evidence=None, output_weight=weights)
        return settled.with_loss(decay_biases=True)


def fit_plainly(task: Task, networks: list[Network]) -> Fit:
    return Fit(networks, task.train(networks))


def fit_with_stop(task: Task, networks: list[Network], held: Sample, **run: Any) -> Fit:
    """Stop when the loss on `held` no longer falls, and go back to its least."""
    results = _for_stopping(task).train(networks, held=held, **run)
    losses = [np.min(_validation_curve(each), initial=np.inf) for each in results]
    return Fit(networks, results, np.array(losses), went_back=True)


def fit_holding_out(task: Task, networks: list[Network], fraction: float, **run: Any) -> Fit | None:
    """`fit_with_stop`, on rows split off from the task's. None if none can be spared."""
    training, held = split_off(task.sample, held_rows(task.sample, fraction, 0))
    if held is None:
        return None
    fit = fit_with_stop(replace(task, sample=training), networks, held, **run)
    return replace(fit, held_out_errors=mean_squares(squared_errors(networks[0], held)))


def fit_guarded(
    task: Task, networks: list[Network], fraction: float, new_network: Callable[[int], Network]
) -> Fit:
    """Learn from held-out rows how long to train, and then train on all the rows.

    `new_network(k)` is the untrained network for fold k.
    """
    sample, architecture = task.sample, networks[0].architecture
    n_held = max(round(fraction * sample.n_units), 1)
    affordable = FOLDS_BUDGET / task.solver.iteration_cost(architecture, len(sample.weights))
    n_folds = max(min(-(-WANTED_HELD_OUT // n_held), sample.n_units // n_held, int(affordable)), 1)
    if n_folds == 1 and sample.n_units * architecture.n_outputs >= PLENTY * architecture.n_weights:
        fit = _stop_then_polish(task, networks, fraction)
    else:
        fit = _rehearse_then_fit(task, networks, fraction, list(map(new_network, range(n_folds))))
    return fit or fit_plainly(task, networks)


def _stop_then_polish(task: Task, networks: list[Network], fraction: float) -> Fit | None:
    """With plenty of rows, the stopped networks only need a few more steps on all of them."""
    started, most = time.perf_counter(), _most_iterations(task)
    reserve = int(np.ceil(POLISH_SHARE * most)) if most > 1 else 0
    fit = fit_holding_out(task, networks, fraction, max_iter=most - reserve)
    if fit is None or not reserve:
        return fit
    if any(each.stop_reason in ("callback", "max_time", "diverged") for each in fit.results):
        return fit
    states = [
        replace(result.state, weights=network.weights, spent=result.stop_reason == "no_descent")
        for network, result in zip(networks, fit.results, strict=True)
    ]
    callback = task.run.get("callback")

    def carry_on(step: Iteration) -> Any:
        n_iter, elapsed = fit.results[step.network].n_iter, time.perf_counter() - started
        return callback(replace(step, n_iter=step.n_iter + n_iter, elapsed=elapsed))  # type: ignore[misc]

    training_errors = mean_squares(squared_errors(networks[0], task.sample))
    polished = _for_stopping(task).train(
        networks,
        resume=states,
        max_iter=min(reserve, max(int(POLISH_SHARE * fit.results[0].n_iter), 3)),
        max_time=_time_left(task, started),
        callback=callback and carry_on,
    )
    gain = mean_squares(squared_errors(networks[0], task.sample)) / (training_errors + 1e-300)
    results = [first.followed_by(last) for first, last in zip(fit.results, polished, strict=True)]
    return replace(
        fit, results=results, went_back=False, held_out_errors=fit.held_out_errors * gain
    )


def _rehearse_then_fit(
    task: Task, networks: list[Network], fraction: float, stand_ins: list[Network]
) -> Fit | None:
    """With few rows, stand-ins find the number of steps on folds. The networks take as many."""
    started, sample = time.perf_counter(), task.sample
    held = [held_rows(sample, fraction, fold) for fold in range(len(stand_ins))]
    if not (held := [rows for rows in held if rows.any()]):
        return None
    stand_ins, (training, validation) = deepcopy(stand_ins[: len(held)]), sample.fold_weights(held)
    max_time = task.run.get("max_time")
    rehearsals = _for_stopping(task).train(
        stand_ins,
        row_weights=training,
        held=replace(sample, weights=validation),
        callback=None,
        resume=None,
        max_time=max_time and max_time * len(held) / (len(held) + len(networks) + 1),
    )
    shares = np.array([float(weights.sum()) for weights in validation])
    curves = [_validation_curve(each) for each in rehearsals]
    if min(map(len, curves)) == 0:
        return None
    longest = max(map(len, curves))
    padded = np.array([np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves])
    pooled = np.nan_to_num(shares @ padded / shares.sum(), nan=np.inf)
    n_steps = int(np.flatnonzero(pooled <= AS_GOOD * pooled.min())[-1]) + 1
    stopped = n_steps < longest or any(each.stop_reason == "early_stopping" for each in rehearsals)
    n_steps = n_steps if stopped else _most_iterations(task)

    results = _for_stopping(task).train(
        networks, max_iter=n_steps, max_time=_time_left(task, started)
    )
    for k, result in enumerate(results):
        cut_short = result.stop_reason == "max_iter" and n_steps < _most_iterations(task)
        reason = "early_stopping" if cut_short else result.stop_reason
        results[k] = replace(result, validation_curve=pooled, stop_reason=reason)
    # Each stand-in went back to its own best step, which flatters it.
    flattery = pooled[:n_steps][-1] / (shares @ padded.min(axis=1) / shares.sum() + 1e-300)
    sums = sum(
        squared_errors(each, sample[rows]) for each, rows in zip(stand_ins, held, strict=True)
    )
    return Fit(networks, results, held_out_errors=flattery * mean_squares(np.asarray(sums)))


def _for_stopping(task: Task) -> Task:
    """The task with settings that suit a stop. Evidence needs no gentle start."""
    solver, run = task.solver, task.run
    if task.evidence is None:
        solver = solver.for_early_stopping(float(task.sample.weights.sum()))
    if isinstance(solver, LM) and run.get("n_iter_no_change", "auto") == "auto":
        run = run | {"n_iter_no_change": LM_PATIENCE}
    return replace(task, solver=solver, run=run)


def _validation_curve(result: TrainingResult) -> np.ndarray:
    assert result.validation_curve is not None
    return result.validation_curve


def _most_iterations(task: Task) -> int:
    if (given := task.run.get("max_iter", "auto")) != "auto":
        return given
    n_rows = len(task.sample.weights)
    batch_size = rows_per_batch(task.solver, n_rows, task.run.get("batch_size", "auto"))
    return task.solver.default_max_iter(-(-n_rows // batch_size))


def _time_left(task: Task, started: float) -> float | None:
    max_time = task.run.get("max_time")
    return max_time and max(max_time - (time.perf_counter() - started), 1e-9)
