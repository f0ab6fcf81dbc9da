"""The training loop for a group of networks that fit the memory together."""

import time
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gpu_mlp.backends.records import Records
from gpu_mlp.formulas.arithmetic import unchanged
from gpu_mlp.model.objective import Objective
from gpu_mlp.solvers.base import Progress, Solver
from gpu_mlp.training.history import Iteration, TrainingResult
from gpu_mlp.training.settings import TrainingSettings
from gpu_mlp.training.stopping import CALLBACK, MAX_TIME, STOP_REASONS, Rules, apply_rules

GRADIENT_TOL = {np.dtype(np.float64): 1e-8, np.dtype(np.float32): 1e-5}

Report = dict[str, np.ndarray]  # Each field of `Progress`, for every network.


class TrainingLoop:
    """Ticks until every network has stopped. The host reads one small report per tick.

    `started` is when training began, by `time.perf_counter`, and `first_network` is the position of
    this group's first network among all.
    """

    def __init__(
        self,
        solver: Solver,
        objective: Objective,
        validation: Objective | None,
        weights: np.ndarray,
        settings: TrainingSettings,
        started: float,
        first_network: int,
    ) -> None:
        self._solver, self._settings, self._validation = solver, settings, validation
        self._started, self._first_network = started, first_network
        self._backend = backend = objective.backend
        self._weights = backend.xp.asarray(weights.astype(np.float64))
        self._best_weights = self._weights if validation is None else self._weights.copy()
        self._progress = Records(backend, [Progress()] * len(weights))
        self._step = solver.start(objective, self._weights, self._progress)
        self._reports, self._times = [self._progress.download()], [0.0]
        self._max_iter = _or_default(settings.max_iter, solver.max_iter)
        self._rules = Records(backend, self._first_rules(objective.problem.architecture.dtype))

    def run(self) -> list[TrainingResult]:
        tick = self._backend.replayable(self._tick)
        bar = tqdm(total=self._max_iter, desc=self._solver.name) if self._settings.verbose else None
        try:
            while np.count_nonzero(self._reports[-1]["running"]):
                tick()
                report = self._progress.download()
                self._reports.append(report)
                self._times.append(time.perf_counter() - self._started)
                if bar is not None:
                    bar.set_postfix(loss=report["loss"].min(), refresh=False)
                    bar.update(int(report["n_iter"].max()) - bar.n)
                self._apply_host_rules()
        finally:
            if bar is not None:
                bar.close()
        return self._results()

    def best_weights(self) -> np.ndarray:
        """The weights to keep, whether or not the run has ended."""
        return self._backend.download(self._best_weights)

    def _tick(self) -> None:
        backend, progress = self._backend, self._progress
        self._step()
        if self._validation is not None:
            loss = self._rules["validation_sum"]
            self._validation.evaluate(self._weights, loss=loss, where=progress["moved"])
        backend.apply(apply_rules, self._rules.table, progress.table)
        if self._validation is not None:
            backend.map(
                unchanged, self._weights, out=self._best_weights, where=progress["improved"]
            )

    def _apply_host_rules(self) -> None:
        """Stop networks for the reasons that the device cannot know."""
        callback, max_time = self._settings.callback, self._settings.max_time
        if callback is not None:
            stepped = self._reports[-1]["n_iter"] > self._reports[-2]["n_iter"]
            for network in np.flatnonzero(stepped).tolist():
                if callback(self._iteration(network)):
                    self._stop(network, CALLBACK)
        if max_time is not None and self._times[-1] >= max_time:
            for network in range(len(self._weights)):
                self._stop(network, MAX_TIME)

    def _stop(self, network: int, reason: int) -> None:
        report = self._reports[-1]
        if report["running"][network]:
            for name, value in (("running", 0), ("moved", 0), ("stop_reason", reason)):
                self._progress[name][network] = report[name][network] = value

    def _first_rules(self, dtype: np.dtype) -> list[Rules]:
        settings, losses = self._settings, self._reports[0]["loss"]
        held_out = np.zeros(len(losses))
        if self._validation is not None:
            held_out = self._validation.problem.total_weights
        rules = partial(
            Rules,
            max_iter=self._max_iter,
            tol=settings.tol,
            absolute_tol=settings.absolute_tol,
            gradient_tol=_or_default(settings.gradient_tol, GRADIENT_TOL[dtype]),
            loss_goal=settings.loss_goal,
            n_iter_no_change=_or_default(settings.n_iter_no_change, self._solver.n_iter_no_change),
        )
        return [
            rules(validation_weight=weight, previous_loss=loss)
            for weight, loss in zip(held_out, losses, strict=True)
        ]

    def _iteration(self, network: int) -> Iteration:
        report = {name: float(values[network]) for name, values in self._reports[-1].items()}
        return Iteration(
            network=self._first_network + network,
            n_iter=int(report["n_iter"]),
            loss=report["loss"],
            validation_loss=None if self._validation is None else report["validation_loss"],
            elapsed=self._times[-1],
            get_weights=lambda: self._backend.download(self._weights[network]),
        )

    def _results(self) -> list[TrainingResult]:
        losses, validation_losses, n_iter, running = (
            np.array([report[name] for report in self._reports]).T
            for name in ("loss", "validation_loss", "n_iter", "running")
        )
        accepted, times = np.diff(n_iter, prepend=0) > 0, np.array(self._times)
        return [
            TrainingResult(
                loss_curve=losses[k, steps],
                validation_curve=None if self._validation is None else validation_losses[k, steps],
                times=times[steps],
                initial_loss=float(losses[k, 0]),
                n_trials=int(np.count_nonzero(running[k])),
                stop_reason=STOP_REASONS[int(self._reports[-1]["stop_reason"][k])],
                solver=self._solver.name,
                device=self._backend.name,
            )
            for k, steps in enumerate(accepted)
        ]


def _or_default(setting: Any, default: Any) -> Any:
    return default if setting == "auto" else setting
