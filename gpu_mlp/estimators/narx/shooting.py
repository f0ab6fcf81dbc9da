"""Fitting in stages: one step ahead, then in a closed loop over longer and longer windows."""

import time
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import Placement
from gpu_mlp.estimators.narx.decay import Decay, find_decays
from gpu_mlp.estimators.narx.lags import Lags
from gpu_mlp.fitting.spec import FitSpec, is_auto
from gpu_mlp.formulas.losses import find_loss
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.network.free_run import run_freely
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import merge
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.solvers import LM
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.history import TrainingResult
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.spec import RunSpec, deadline_after
from gpu_mlp.training.train import train_together

OPEN_LOOP = 1  # A window of one step feeds nothing back.
DRIVEN_WINDOWS = 32, 128, 1024
UNDRIVEN_WINDOWS = (8,)  # A series with no inputs forgets its start, so long runs teach nothing.
STAGE_ITERATIONS = 30
LEAST_HELD_ROWS = 16
CLOSE_TO_BEST = 1.5
LEAST_SECONDS = 1e-9
SHARED_SETTINGS = "loss", "loss_scale", "tol", "memory_limit", "callback", "verbose"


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
    """A committee after training with this window and alpha, and its error on held-out rows."""

    window: int | None
    alpha: float
    networks: list[Network]
    error: float


class Shooting:
    """One fit, with an estimator's settings and a stage for each window. The last judges all."""

    def __init__(
        self, spec: FitSpec, start: Fitted, lags: Lags, windows: Sequence[int | None]
    ) -> None:
        self._spec, self._start, self._lags, self._windows = spec, start, lags, windows
        self._started, self.n_iter = time.perf_counter(), 0
        self._paths: list[list[Stage]] = []  # The stages that have ended, for each decay.

    def fit(self, record: Record, validation_fraction: float) -> Stage:
        """The best stage, trained further on all rows."""
        training, held = record.split(validation_fraction)
        start, decays = self._pilot(training)
        for decay in decays:
            self._paths.append([])
            for stage in self._stages(start, decay, training, held):
                self._paths[-1].append(stage)
            if held is training or not self._has_time():
                break
        best = choose(self.stages)
        if held is not training:
            networks = self._train(best.networks, record, best.window, best.alpha)
            if self.error(networks, record) <= self.error(best.networks, record):
                best = replace(best, networks=networks)
        return best

    @property
    def stages(self) -> list[Stage]:
        """Those that have ended, under the decay that has done best."""
        return min(filter(None, self._paths), key=lambda path: choose(path).error, default=[])

    def error(self, networks: list[Network], record: Record) -> float:
        """The committee's root mean squared error over the longest windows; infinite if NaN."""
        feedback = self._lags.feedback(record.lengths, self._windows[-1])
        with np.errstate(all="ignore"):
            errors = run_freely(merge(networks), record.X, feedback) - record.Y
            error = float(np.sqrt(np.mean(errors**2, dtype=np.float64)))
        return error if np.isfinite(error) else np.inf

    def _pilot(self, record: Record) -> tuple[list[Network], list[Decay]]:
        """The starting networks, and the decays to try."""
        start, alpha = list(self._start.model.networks), self._spec.alpha
        if alpha != "auto":
            return start, [Decay(float(alpha), float(alpha))]
        fit = partial(self._train, start, record, OPEN_LOOP)
        return find_decays(fit, record.X, record.Y, start[0].n_weights)

    def _stages(
        self, networks: list[Network], decay: Decay, training: Record, held: Record
    ) -> Iterator[Stage]:
        for window in self._windows:
            alpha = decay.open_loop if window == OPEN_LOOP else decay.closed_loop
            networks = self._train(networks, training, window, alpha)
            yield Stage(window, alpha, networks, self.error(networks, held))
            if not self._has_time():
                return

    def _train(
        self, start: list[Network], record: Record, window: int | None, alpha: float
    ) -> list[Network]:
        networks, spec = list(map(copy, start)), self._spec
        settings: dict[str, Any] = {
            **{name: getattr(spec, name) for name in SHARED_SETTINGS},
            "weight_decay": alpha / (2 * len(record.X)),
            "max_iter": STAGE_ITERATIONS if spec.max_iter == "auto" else spec.max_iter,
            "max_time": self._seconds_left(),
        }
        if window == OPEN_LOOP:
            results = self._train_open(networks, record, settings)
        else:
            results = self._train_closed(networks, record, window, alpha)
        self.n_iter += max(result.n_iter for result in results)
        return networks

    def _train_open(
        self, networks: list[Network], record: Record, settings: dict[str, Any]
    ) -> list[TrainingResult]:
        spec = self._spec
        solver = find_solver(spec.solver, networks[0].architecture, len(record.X), "auto")
        if not isinstance(solver, LM):
            own = {"max_iter": spec.max_iter, "shuffle": spec.shuffle}
            settings = settings | own | {"random_state": self._start.continuation.seed}
        if spec.alpha == "auto" and not solver.takes_weight_decay:
            settings = settings | {"weight_decay": 0}
        results = train_together(networks, record.X, record.Y, solver, **settings)
        if any(result.stop_reason == "non_finite" for result in results):
            raise ValueError("The loss overflows. Use scaling=True in the estimator.")
        return results

    def _train_closed(
        self, networks: list[Network], record: Record, window: int | None, alpha: float
    ) -> list[TrainingResult]:
        spec, architecture = self._spec, networks[0].architecture
        # In a closed loop the acceleration takes a second linearisation, which it does not repay.
        solver = spec.solver if type(spec.solver) is LM else LM(geodesic=False)
        run = RunSpec(
            solver, STAGE_ITERATIONS if spec.max_iter == "auto" else spec.max_iter,
            tol=spec.tol, deadline=deadline_after(self._started, spec.max_time),
            callback=spec.callback, verbose=spec.verbose,
            memory_limit=spec.memory_limit,
        )  # fmt: skip
        loss = find_loss(spec.loss, architecture.output_activation, spec.loss_scale)
        feedback = self._lags.feedback(record.lengths, window)
        data = Data(record.X, record.Y).to(Placement(select_backend(networks[0].device)))
        return optimise(networks, data, ObjectiveSpec(loss, alpha, feedback=feedback), run)

    def _has_time(self) -> bool:
        return self._seconds_left() != LEAST_SECONDS

    def _seconds_left(self) -> float | None:
        if self._spec.max_time is None:
            return None
        return max(self._started + self._spec.max_time - time.perf_counter(), LEAST_SECONDS)


def choose(stages: Sequence[Stage]) -> Stage:
    """The stage with the longest window that beats the open loop, and is close to the best.

    A short hold-out tells closed-loop stages apart poorly, and longer windows usually do better.
    """
    open_loop, *closed = stages
    limit = CLOSE_TO_BEST * min(stage.error for stage in stages)
    good = [stage for stage in closed if stage.error < open_loop.error and stage.error <= limit]
    return good[-1] if good else open_loop


def plan_stages(windows: Any, lags: Lags, record: Record) -> list[int | None]:
    """The open loop, then the `windows` up to the first that spans every experiment."""
    planned: list[int | None] = [OPEN_LOOP]
    if is_auto(windows):
        windows = DRIVEN_WINDOWS if len(lags.inputs) else UNDRIVEN_WINDOWS
    for window in _check_windows(windows):
        if len(lags.outputs) and (planned[-1] or np.inf) < max(record.lengths):
            planned.append(window)
    return planned


def _check_windows(windows: Any) -> tuple[int | None, ...]:
    """The windows as a tuple, once they are known to grow."""
    if isinstance(windows, Sequence | np.ndarray):
        lengths = [OPEN_LOOP, *(np.inf if each is None else each for each in windows)]
        whole = all(each is None or isinstance(each, Integral) for each in windows)
        if whole and all(short < long for short, long in pairwise(lengths)):
            return tuple(each and int(each) for each in windows)
    raise ValueError(
        "windows must be 'auto', or growing integers from 2 on, perhaps ending in None for "
        f"whole experiments, such as (32, 128, None); not {windows!r}."
    )
