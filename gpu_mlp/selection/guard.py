"""The default fit: held-out rows guard the training, and are then trained on too."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.data import Data
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.network.network import Network
from gpu_mlp.objective.spec import EvidenceSettings
from gpu_mlp.selection.recipe import (
    Fit,
    fit_holding_out,
    fit_plainly,
    for_stopping,
    validation_curve,
)
from gpu_mlp.selection.splitting import held_rows
from gpu_mlp.selection.task import Task, mean_squares, squared_errors
from gpu_mlp.training.choice import rows_per_batch
from gpu_mlp.training.history import Iteration

CAUTION = 2  # On MacKay's decay, in regression. Held-out error then seldom rises, however long.
TINY_ROWS, TINY_ALPHA = 12, 2e-3  # So few rows cannot tell a hard function from noise: fit them.
BOLD_ALPHAS = 1e-4, 0.03  # The first decay, and the most, of the rival to cautious evidence.
WELL_FITTED = 0.025  # A held-out loss, of about 5% of the variance, that needs no rival.

PLENTY = 10  # Independent targets for each weight. With so many, a few more steps cannot overfit.
POLISH_SHARE = 0.1  # Of the steps, taken on all the rows.

GAIN_ROWS = 25_000  # Enough to tell by what factor those steps lower the errors.
LEAST_ROWS_TO_STOP = 50  # With fewer, the best step on held-out rows is mostly chance.
WANTED_HELD_OUT = 500  # Independent rows. With fewer, there are more folds.
FOLDS_BUDGET = 5e8  # Multiply-adds in an iteration of all the folds.
AS_GOOD = 0.005  # A held-out loss within this share of the least. Longer training wins a tie.


def cautious_evidence(sample: Data, loss: Loss) -> EvidenceSettings:
    if len(sample) <= TINY_ROWS:
        return EvidenceSettings(1, TINY_ALPHA / (2 * len(sample)))
    return EvidenceSettings(CAUTION if loss.has_noise else 1)


def fit_guarded(
    task: Task,
    networks: list[Network],
    fraction: float,
    new_network: Callable[[int], Network],
    *,
    grouped: bool,
) -> Fit:
    """`new_network(k)` is the untrained network for fold k."""
    sample, architecture = task.data, networks[0].architecture
    n_rows, n_groups = len(sample), sample.n_groups
    can_stop = (n_rows if grouped else n_groups) >= LEAST_ROWS_TO_STOP
    if n_rows <= TINY_ROWS or n_groups < 3 or (not can_stop and task.objective.evidence is None):
        return fit_plainly(task, networks)
    n_held = max(round(fraction * n_groups), 1)
    n_affordable = int(FOLDS_BUDGET / task.run.solver.iteration_cost(architecture, n_rows))
    n_folds = max(min(-(-WANTED_HELD_OUT // n_held), n_groups // n_held, n_affordable), 1)
    if n_folds == 1 and n_groups * architecture.n_outputs >= PLENTY * architecture.n_weights:
        return _stop_then_polish(task, networks, fraction) or fit_plainly(task, networks)
    folds = [rows for k in range(n_folds) if (rows := held_rows(sample, fraction, k)).any()]
    if not folds:
        return fit_plainly(task, networks)

    stand_ins = [new_network(k) for k in range(len(folds))]
    try:
        return _rehearse_then_fit(task, networks, stand_ins, folds, can_stop, n_affordable > 0)
    except KeyboardInterrupt:
        for k, network in enumerate(networks):
            rivals = network, stand_ins[k % len(folds)]
            network.weights = min(rivals, key=lambda each: task.data_loss(each, sample)).weights
        raise


def _rehearse_then_fit(
    task: Task,
    networks: list[Network],
    stand_ins: list[Network],
    folds: list[Array],
    can_stop: bool,
    is_cheap: bool,
) -> Fit:
    sample, untrained = task.data, deepcopy(stand_ins)
    rehearsal = Rehearsal.of(task, stand_ins, folds)
    # Evidence can settle on too plain a model, such as a line through two spirals.
    if task.objective.evidence is not None and is_cheap and rehearsal.least > WELL_FITTED:
        bold = EvidenceSettings(1, BOLD_ALPHAS[1] / (2 * len(sample)))
        rival = Rehearsal.of(
            task.with_objective(evidence=bold, alpha=BOLD_ALPHAS[0]), untrained, folds
        )
        beyond_chance = max(1 - 2 / np.sqrt(rival.n_held), 0.5)
        if rival.least < beyond_chance * rehearsal.least:
            rehearsal, can_stop = rival, True
    if not can_stop or rehearsal.least == np.inf:
        return Fit(networks, task.train(networks))
    return rehearsal.perform(networks)


@dataclass(frozen=True)
class Rehearsal:
    """What stand-ins found, each stopped by a fold of its own."""

    task: Task
    curve: np.ndarray  # The loss on all the held-out rows after each step.
    n_held: int
    held_out_errors: np.ndarray  # (M,): mean squares, for each unit of `curve`.

    @classmethod
    def of(cls, task: Task, stand_ins: list[Network], folds: list[Array]) -> "Rehearsal":
        sample = task.data
        training, held = sample.folds(folds)
        validation = held.weights
        results = (
            for_stopping(task).for_folds(training).with_share_of_time(1 / 3).train(stand_ins, held)
        )
        curves = [each if len(each) else [np.inf] for each in map(validation_curve, results)]
        longest = max(map(len, curves))
        padded = np.array([np.pad(each, (0, longest - len(each)), "edge") for each in curves])
        padded = np.where(np.isnan(padded), np.inf, padded)
        shares = np.array([float(validation[k].sum()) for k in range(len(folds))])
        shares /= shares.sum()
        sums = [
            squared_errors(each, sample[rows]) for each, rows in zip(stand_ins, folds, strict=True)
        ]
        # Each stand-in went back to its own best step, so its errors go with that step's loss.
        errors = mean_squares(np.sum(sums, axis=0)) / (shares @ padded.min(axis=1) + 1e-300)
        return cls(task, shares @ padded, sum(int(rows.sum()) for rows in folds), errors)

    @property
    def least(self) -> float:
        return float(self.curve.min())

    def perform(self, networks: list[Network]) -> Fit:
        """Train on all the rows, for as many steps as did well on the folds."""
        # Cautious evidence seldom overfits, so it takes a rise beyond chance to cut it short.
        is_trusted = (
            self.task.objective.evidence is not None and self.task.objective.evidence.factor > 1
        )
        most = _most_iterations(self.task)
        tie = 1 / np.sqrt(self.n_held) if is_trusted else AS_GOOD
        best = int(np.flatnonzero(self.curve <= (1 + tie) * self.least)[-1])
        n_steps = min((best + 1) * (2 if is_trusted and best + 1 == len(self.curve) else 1), most)
        results = for_stopping(self.task).with_run(max_iter=n_steps).train(networks)
        for k, result in enumerate(results):
            cut_short = result.stop_reason == "max_iter" and n_steps < most
            reason = "early_stopping" if cut_short else result.stop_reason
            results[k] = replace(result, validation_curve=self.curve, stop_reason=reason)
        return Fit(networks, results, held_out_errors=self.curve[best] * self.held_out_errors)


def _stop_then_polish(task: Task, networks: list[Network], fraction: float) -> Fit | None:
    """With plenty of rows, the stopped networks only need a few more steps on all of them."""
    most = _most_iterations(task)
    reserve = int(np.ceil(POLISH_SHARE * most)) if most > 1 else 0
    fit = fit_holding_out(task.with_run(max_iter=most - reserve), networks, fraction)
    if fit is None or not reserve:
        return fit
    if any(each.stop_reason in ("callback", "max_time", "diverged") for each in fit.results):
        return fit
    states = [
        replace(result.state, weights=network.weights, spent=result.stop_reason == "no_descent")
        for network, result in zip(networks, fit.results, strict=True)
    ]
    callback = task.run.callback

    def carry_on(step: Iteration) -> object:
        return callback and callback(
            replace(step, n_iter=step.n_iter + fit.results[step.network].n_iter)
        )

    probes = task.data.thinned(GAIN_ROWS)
    training_errors = mean_squares(squared_errors(networks[0], probes))
    n_steps = min(reserve, max(int(POLISH_SHARE * fit.results[0].n_iter), 3))
    polishing = for_stopping(task).with_run(max_iter=n_steps, callback=callback and carry_on)
    polished = replace(polishing, resume=states).train(networks)
    gain = mean_squares(squared_errors(networks[0], probes)) / (training_errors + 1e-300)
    results = [first.followed_by(last) for first, last in zip(fit.results, polished, strict=True)]
    return replace(
        fit, results=results, went_back=False, held_out_errors=fit.held_out_errors * gain
    )


def _most_iterations(task: Task) -> int:
    if task.run.max_iter != "auto":
        return int(task.run.max_iter)
    n_rows = len(task.data)
    batch_size = rows_per_batch(task.run.solver, n_rows, task.run.batch_size)
    return task.run.solver.default_max_iter(-(-n_rows // batch_size))
