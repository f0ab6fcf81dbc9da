"""Fitting in stages: one step ahead, then in a closed loop over longer and longer windows."""

import time
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Integral

import numpy as np

from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import Placement
from gpu_mlp.estimators.narx.decay import Decay, find_decays
from gpu_mlp.estimators.narx.lags import Lags
from gpu_mlp.fitting.spec import FitSpec, is_auto
from gpu_mlp.fitting.unfinished import model_so_far
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.network.free_run import run_freely
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import merge
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import LM
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.optimise import choose_device

Windows = Sequence[int | None] | str

OPEN_LOOP = 1  # A window of one step feeds nothing back.
DRIVEN_WINDOWS = 32, 128, 1024
UNDRIVEN_WINDOWS = (8,)  # A series with no inputs forgets its start, so long runs teach nothing.
STAGE_ITERATIONS = 30
LEAST_HELD_ROWS = 16
CLOSE_TO_BEST = 1.5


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
class Candidate:
    """A committee after training with this window and alpha, and its error on held-out rows."""

    window: int | None
    alpha: float
    networks: list[Network]
    error: float


class Shooting:
    """One fit of a record, with a stage for each window. The last window judges all.

    `task` has all the rows, and the open loop's run.
    """

    def __init__(
        self, spec: FitSpec, task: Task, lags: Lags, windows: Sequence[int | None]
    ) -> None:
        self._spec, self._task, self._lags, self._windows = spec, task, lags, windows
        self.n_iter = 0
        self._paths: list[list[Candidate]] = []  # The stages that have ended, for each decay.

    def fit(
        self, untrained: list[Network], record: Record, validation_fraction: float
    ) -> Candidate:
        """The best stage, trained further on all rows."""
        training, held = record.split(validation_fraction)
        start, decays = self._pilot(untrained, training)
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
    def stages(self) -> list[Candidate]:
        """Those that have ended, under the decay that has done best."""
        return min(filter(None, self._paths), key=lambda path: choose(path).error, default=[])

    def error(self, networks: list[Network], record: Record) -> float:
        """The committee's root mean squared error over the longest windows; infinite if NaN."""
        feedback = self._lags.feedback(record.lengths, self._windows[-1])
        with np.errstate(all="ignore"):
            errors = run_freely(merge(networks), record.X, feedback) - record.Y
            error = float(np.sqrt(np.mean(errors**2, dtype=np.float64)))
        return error if np.isfinite(error) else np.inf

    def _pilot(self, start: list[Network], record: Record) -> tuple[list[Network], list[Decay]]:
        """The starting networks, and the decays to try."""
        alpha = self._spec.alpha
        if alpha != "auto":
            return start, [Decay(float(alpha), float(alpha))]
        fit = partial(self._train, start, record, OPEN_LOOP)
        return find_decays(fit, record.X, record.Y, start[0].n_weights)

    def _stages(
        self, networks: list[Network], decay: Decay, training: Record, held: Record
    ) -> Iterator[Candidate]:
        for window in self._windows:
            alpha = decay.open_loop if window == OPEN_LOOP else decay.closed_loop
            networks = self._train(networks, training, window, alpha)
            yield Candidate(window, alpha, networks, self.error(networks, held))
            if not self._has_time():
                return

    def _train(
        self, start: list[Network], record: Record, window: int | None, alpha: float
    ) -> list[Network]:
        """Copies, trained on a `record` that is the first rows, or all."""
        networks, spec = list(map(copy, start)), self._spec
        task = replace(self._task, data=self._task.data[: len(record.X)])
        if window != OPEN_LOOP:
            # Here the acceleration nearly doubles the cost of a step, and gains little.
            solver = spec.solver if type(spec.solver) is LM else LM(geodesic=False)
            feedback = self._lags.feedback(record.lengths, window)
            task = task.with_run(solver=solver).with_objective(feedback=feedback)
        if isinstance(task.run.solver, LM) and is_auto(spec.max_iter):
            task = task.with_run(max_iter=STAGE_ITERATIONS)
        if is_auto(spec.alpha) and not task.run.solver.takes_weight_decay:
            alpha = 0
        results = task.with_objective(alpha=alpha).train(networks)
        if window == OPEN_LOOP and any(each.stop_reason == "non_finite" for each in results):
            raise ValueError("The loss overflows. Use scaling=True in the estimator.")
        self.n_iter += max(result.n_iter for result in results)
        return networks

    def _has_time(self) -> bool:
        deadline = self._task.run.deadline
        return deadline is None or time.perf_counter() < deadline


def record_task(
    spec: FitSpec, start: Fitted, record: Record, objective: ObjectiveSpec, *, closes_loop: bool
) -> Task:
    """The rows on the fit's one device, with the open loop's run.

    device="auto" means the CPU if the loop is to be closed, since it is faster at a chain of steps.
    """
    networks = start.model.networks
    solver = find_solver(spec.solver, start.model.architecture, len(record.X), "auto")
    run = spec.run_spec(solver, start.continuation.seed, partial(model_so_far, spec, start, solver))
    placement = Placement(select_backend(spec.device), spec.device)
    if not closes_loop:
        placement = choose_device(networks, record.X, run)
    whole = replace(placement, full_batch=False)  # Stages take slices, so it is never streamed.
    return Task(Data(record.X, record.Y).to(whole, np.inf), objective, run)


def choose(stages: Sequence[Candidate]) -> Candidate:
    """The stage with the longest window that beats the open loop, and is close to the best.

    A short hold-out tells closed-loop stages apart poorly, and longer windows usually do better.
    """
    open_loop, *closed = stages
    limit = CLOSE_TO_BEST * min(stage.error for stage in stages)
    good = [stage for stage in closed if stage.error < open_loop.error and stage.error <= limit]
    return good[-1] if good else open_loop


def plan_stages(windows: Windows, lags: Lags, record: Record) -> list[int | None]:
    """The open loop, then the `windows` up to the first that spans every experiment."""
    planned: list[int | None] = [OPEN_LOOP]
    if is_auto(windows):
        windows = DRIVEN_WINDOWS if len(lags.inputs) else UNDRIVEN_WINDOWS
    for window in _check_windows(windows):
        if len(lags.outputs) and (planned[-1] or np.inf) < max(record.lengths):
            planned.append(window)
    return planned


def _check_windows(windows: Windows) -> tuple[int | None, ...]:
    """The windows as a tuple, once they are known to grow."""
    if isinstance(windows, Sequence | np.ndarray) and not isinstance(windows, str):
        lengths = [OPEN_LOOP, *(np.inf if each is None else each for each in windows)]
        whole = all(each is None or isinstance(each, Integral) for each in windows)
        if whole and all(short < long for short, long in pairwise(lengths)):
            return tuple(each and int(each) for each in windows)
    raise ValueError(
        "windows must be 'auto', or growing integers from 2 on, perhaps ending in None for "
        f"whole experiments, such as (32, 128, None); not {windows!r}."
    )
