"""Fitting in stages: one step ahead, then in a closed loop over longer and longer windows."""

import time
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.estimators.narx.lags import Lags
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.model.closed_loop import ClosedLoopProblem, run_freely
from gpu_mlp.model.network import Network
from gpu_mlp.model.problem import pose_problem
from gpu_mlp.model.surgery import merge
from gpu_mlp.solvers import LM
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.history import TrainingResult
from gpu_mlp.training.settings import TrainingSettings
from gpu_mlp.training.train import train_posed, train_together

OPEN_LOOP = 1  # A window of one step feeds nothing back.
STAGE_ITERATIONS = 30
LEAST_HELD_ROWS = 16
CLOSE_TO_BEST = 1.5
LEAST_SECONDS = 1e-9

# alpha="auto" is a fixed prior on the weights: the one-step noise variance times DECAY_PER_NOISE.
# Evidence would choose far less, as it takes the residuals to be independent. Those of a free run
# are larger and still more alike, hence CLOSED_LOOP_DECAY times as much.
DECAY_PER_NOISE = 200
MOST_DECAY = 0.1  # Much more switches the hidden units off, and no later stage revives them.
CLOSED_LOOP_DECAY = 5


@dataclass(frozen=True)
class Record:
    """Scaled rows in the order of time, and the number of them in each experiment."""

    X: np.ndarray
    Y: np.ndarray
    lengths: list[int]

    def split(self, fraction: float) -> tuple["Record", "Record"]:
        """The earlier rows, and the last `fraction`; or if those are too few, all rows twice."""
        cut = len(self.X) - round(fraction * len(self.X))
        if min(cut, len(self.X) - cut) < LEAST_HELD_ROWS:
            return self, self
        return self._between(0, cut), self._between(cut, len(self.X))

    def _between(self, begin: int, end: int) -> "Record":
        edges = np.unique(np.clip(np.cumsum([0, *self.lengths]), begin, end))
        return Record(self.X[begin:end], self.Y[begin:end], np.diff(edges).tolist())


@dataclass(frozen=True)
class Stage:
    """A committee after training on windows of this length, and its error on held-out rows."""

    window: int | None
    networks: list[Network]
    error: float


class Shooting:
    """One fit, with an estimator's settings. The last of the `windows` also judges the stages."""

    def __init__(self, estimator: MLPRegressor, lags: Lags, windows: Sequence[int | None]) -> None:
        self._estimator, self._lags, self._started = estimator, lags, time.perf_counter()
        self._windows = windows if len(lags.outputs) else ()
        self._noise = 0.0  # The variance of the one-step errors, in scaled units.
        self.n_iter = 0

    def fit(self, record: Record, validation_fraction: float) -> tuple[Stage, list[Stage]]:
        """The best stage, trained further on all rows; and every stage as it was judged."""
        training, held = record.split(validation_fraction if self._windows else 0)
        networks = self._estimator.networks_
        self._noise = _linear_noise(training)
        if self._estimator.alpha == "auto":  # A pilot fit, to find the noise.
            networks = self._train(networks, training, OPEN_LOOP)
            self._noise = float(np.mean((merge(networks).predict(training.X) - training.Y) ** 2))

        stages: list[Stage] = []
        for window in (OPEN_LOOP, *self._windows):
            if stages and self._seconds_left() == LEAST_SECONDS:
                break
            networks = self._train(networks, training, window)
            stages.append(Stage(window, networks, self.error(networks, held)))
            if window is None or window >= max(record.lengths):
                break  # Longer windows would be the same ones.
        best = choose(stages)
        if held is not training:
            networks = self._train(best.networks, record, best.window)
            if self.error(networks, record) <= self.error(best.networks, record):
                best = Stage(best.window, networks, best.error)
        return best, stages

    def error(self, networks: list[Network], record: Record) -> float:
        """The committee's root mean squared error over the longest windows; infinite if NaN."""
        feedback = self._feedback(record, self._windows[-1] if self._windows else None)
        with np.errstate(all="ignore"):
            errors = run_freely(merge(networks), record.X, feedback) - record.Y
            error = float(np.sqrt(np.mean(errors**2, dtype=np.float64)))
        return error if np.isfinite(error) else np.inf

    def _train(self, start: list[Network], record: Record, window: int | None) -> list[Network]:
        networks = list(map(copy, start))
        if window == OPEN_LOOP:
            results = self._train_open(networks, record)
        else:
            results = self._train_closed(networks, record, self._feedback(record, window))
        self.n_iter += max(result.n_iter for result in results)
        return networks

    def _train_open(self, networks: list[Network], record: Record) -> list[TrainingResult]:
        estimator = self._estimator
        solver = find_solver(estimator.solver, networks[0].architecture, len(record.X), "auto")
        settings = self._settings(record, decay=solver.takes_weight_decay)
        if not isinstance(solver, LM):
            settings["max_iter"] = estimator.max_iter
        results = train_together(networks, record.X, record.Y, solver, **settings)
        if any(result.stop_reason == "non_finite" for result in results):
            raise ValueError("The loss overflows. Use scaling=True in the estimator.")
        return results

    def _train_closed(
        self, networks: list[Network], record: Record, feedback: Feedback
    ) -> list[TrainingResult]:
        solver = self._estimator.solver if isinstance(self._estimator.solver, LM) else LM()
        options = TrainingSettings(**self._settings(record, decay=CLOSED_LOOP_DECAY))
        backend, architecture = select_backend(networks[0].device), networks[0].architecture
        with backend.activate():
            problem = pose_problem(
                backend, architecture, record.X, record.Y, options, n_networks=len(networks)
            )
        closed = ClosedLoopProblem.closing(problem, feedback)
        return train_posed(networks, closed, None, solver, options, time.perf_counter())

    def _settings(self, record: Record, decay: float) -> dict[str, Any]:
        """`train`'s keywords. `decay` multiplies an alpha of "auto"."""
        estimator, alpha = self._estimator, self._estimator.alpha
        if alpha == "auto":
            alpha = decay * min(DECAY_PER_NOISE * self._noise, MOST_DECAY)
        shared = ("loss", "loss_scale", "tol", "memory_limit", "callback", "verbose")
        return {name: getattr(estimator, name) for name in shared} | {
            "weight_decay": alpha / (2 * len(record.X)),
            "max_iter": STAGE_ITERATIONS if estimator.max_iter == "auto" else estimator.max_iter,
            "max_time": self._seconds_left(),
            "random_state": estimator._seed,
        }

    def _seconds_left(self) -> float | None:
        if self._estimator.max_time is None:
            return None
        return max(self._started + self._estimator.max_time - time.perf_counter(), LEAST_SECONDS)

    def _feedback(self, record: Record, window: int | None) -> Feedback:
        return self._lags.feedback(record.lengths, window)


def choose(stages: Sequence[Stage]) -> Stage:
    """The stage with the longest window that beats the open loop, and is close to the best.

    A short hold-out tells closed-loop stages apart poorly, and longer windows usually do better.
    """
    open_loop, *closed = stages
    limit = CLOSE_TO_BEST * min(stage.error for stage in stages)
    good = [stage for stage in closed if stage.error < open_loop.error and stage.error <= limit]
    return good[-1] if good else open_loop


def check_windows(windows: Any) -> tuple[int | None, ...]:
    """The windows as a tuple, once they are known to grow."""
    if isinstance(windows, Sequence | np.ndarray):
        lengths = [OPEN_LOOP, *(np.inf if each is None else each for each in windows)]
        whole = all(each is None or isinstance(each, Integral) for each in windows)
        if whole and all(short < long for short, long in pairwise(lengths)):
            return tuple(each and int(each) for each in windows)
    raise ValueError(
        "windows must be a sequence of growing integers from 2 on, perhaps ending in None for "
        f"whole experiments, such as (32, 128, None); not {windows!r}."
    )


def _linear_noise(record: Record) -> float:
    """The mean squared error of the best linear model, one step ahead."""
    X = np.column_stack([record.X, np.ones(len(record.X))])
    return float(np.mean((X @ np.linalg.lstsq(X, record.Y)[0] - record.Y) ** 2))
