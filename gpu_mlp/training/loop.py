"""The training loop for a group of networks that fit the memory together."""

import time
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

import numpy as np

from gpu_mlp.backends.records import Records
from gpu_mlp.formulas.arithmetic import unchanged
from gpu_mlp.network.network import Network
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.solvers.base import Memory, Progress
from gpu_mlp.steps.batching import Batching
from gpu_mlp.steps.evidence import Balance
from gpu_mlp.training.checkpoints import Snapshot
from gpu_mlp.training.history import Iteration, TrainingResult, collect_results
from gpu_mlp.training.resuming import SolverState, restore_memory, save_memories, settings_of
from gpu_mlp.training.sampling import Sampling, repays_sampling
from gpu_mlp.training.spec import RunSpec
from gpu_mlp.training.stopping import CALLBACK, DIVERGED, MAX_ITER, MAX_TIME, Rules, apply_rules

# A checkpoint is of use only to a run in which these are the same.
PATH_SETTINGS = (
    "max_iter", "batch_size", "shuffle", "tol", "absolute_tol", "gradient_tol",
    "loss_goal", "n_iter_no_change",
)  # fmt: skip
GRADIENT_TOL = {np.dtype(np.float64): 1e-8, np.dtype(np.float32): 1e-5}


class TrainingLoop:
    """Ticks until every network has stopped. The host reads one small report per tick.

    `first_network` is the position of this group's first network among all. Times count from
    `started`.
    """

    def __init__(
        self,
        spec: RunSpec,
        batching: Batching,
        problem: Problem,
        validation: Objective | None,
        networks: Sequence[Network],
        states: list[SolverState | None],
        *,
        tape_bytes: int,
        first_network: int,
        started: float,
    ) -> None:
        self._spec, self._validation, self._networks = spec, validation, networks
        weights = np.stack([network.weights for network in networks])
        self._first_network, self._started = first_network, started
        self._batching, self._tape_bytes = batching, tape_bytes
        self._backend = backend = problem.backend
        solver, objective = spec.solver, Objective(problem, tape_bytes)
        self._balance = Balance(validation) if validation and problem.balances_outputs else None
        self._masks = (
            [None] * len(weights) if problem.masks is None else backend.download(problem.masks)
        )
        self._method = settings_of(solver) | {"evidence": problem.evidence is not None}
        if problem.evidence is not None and problem.evidence.per_input:
            self._method["per_input"] = True
        resumed = {
            k: state
            for k, state in enumerate(states)
            if state and state.fits(self._method, weights[k], self._masks[k])
        }
        snapshot = self._earlier_attempt(objective, weights)
        if snapshot is not None:
            resumed = dict(enumerate(snapshot["states"]))
        exact_weights = [
            resumed[k].weights if k in resumed else each for k, each in enumerate(weights)
        ]
        self._weights = backend.xp.asarray(np.array(exact_weights, np.float64))
        self._tracks_best = validation is not None or not solver.monotone
        self._best_weights = self._weights.copy() if self._tracks_best else self._weights

        self._progress = Records(
            backend, [Progress(weight_decay=decay) for decay in problem.weight_decays]
        )
        n_batches = -(-len(problem.rows.inputs) // batching.batch_size)
        self._max_iter = _or_default(spec.max_iter, solver.default_max_iter(n_batches))
        self._sampling = None
        if solver.samples_rows and repays_sampling(problem):
            self._sampling = Sampling(
                problem,
                self._weights,
                [resumed[k].sample if k in resumed else None for k in range(len(weights))],
                n_iter=np.zeros(len(weights)) if snapshot is None else snapshot["n_iter"],
                max_iter=self._max_iter,
                tape_bytes=tape_bytes,
                seed=batching.seed,
            )
            objective = Objective(self._sampling.problem, tape_bytes)
        self._start_run(objective, {k: state.memory for k, state in resumed.items()})
        self._reports, self._times = [self._progress.download()], [0.0]
        self._rules = Records(backend, self._first_rules(problem.architecture.dtype, n_batches))
        if snapshot is not None:
            self._restore(snapshot)

    def run(self) -> list[TrainingResult]:
        spec, ticks = self._spec, self._new_ticks()
        if (bar := spec.progress_bar) is not None:
            bar.begin_run(self._max_iter)
        while np.count_nonzero(self._reports[-1]["running"]):
            tick = ticks[self._run.choose_tick()]
            if self._sampling is None:
                tick()
            else:
                self._sampling.tick(tick, self._run, self._progress, self._reports[-1])
            report = self._progress.download()
            self._reports.append(report)
            self._times.append(time.perf_counter() - self._started)
            if bar is not None:
                bar.advance(report["n_iter"], report["loss"])
            if self._sampling is not None and self._follow(self._sampling):
                ticks = self._new_ticks()
            self._apply_host_rules()
            if spec.checkpoints is not None:
                spec.checkpoints.note(self._snapshot, self._model_so_far, finished=False)
        if spec.checkpoints is not None:
            spec.checkpoints.note(self._snapshot, self._model_so_far, finished=True)
        validated, device = self._validation is not None, self._backend.name
        results = collect_results(
            self._reports, self._times, self._states(), validated, spec.solver.name, device
        )
        if bar is not None:
            bar.end_run(each.stop_reason for each in results)
        return results

    def final_weights(self) -> np.ndarray:
        """The weights to keep, whether or not the run has ended."""
        best = self._backend.download(self._best_weights)
        if self._validation is not None or not self._tracks_best:
            return best
        last = self._backend.download(self._weights)
        sound = (self._reports[-1]["stop_reason"] != DIVERGED) & np.isfinite(last).all(axis=1)
        return np.where(sound[:, None], last, best)

    def _start_run(self, objective: Objective, memories: dict[int, Memory]) -> None:
        self._run = self._spec.solver.start(
            objective, self._weights, self._progress, self._batching
        )
        for network, memory in memories.items():
            restore_memory(self._run, network, memory, self._backend)
        self._run.begin()
        self._replayable = self._run.replayable and all(
            each.replayable for each in (objective, self._validation) if each is not None
        )

    def _new_ticks(self) -> tuple[Callable[[], None], ...]:
        """One for each answer of `Run.choose_tick`."""
        replay = self._backend.replayable if self._replayable else lambda work: work
        return replay(self._tick), replay(self._tick)

    def _follow(self, sampling: Sampling) -> bool:
        """Carry the run over to a larger sample, if a review calls for one."""
        last, report = self._reports[-2:]
        if (going := sampling.review(self._run, self._progress, last, report)) is None:
            return False
        memories = save_memories(self._run, len(going))
        for network in np.flatnonzero(report["stuck"]).tolist():
            for name in self._run.step_control:
                del memories[network][name]
        for network in np.flatnonzero(going).tolist():
            self._report(network, running=1, moved=1, stuck=0, stop_reason=0)
            self._rules["n_stalls"][network] = self._rules["n_unimproved"][network] = 0
        del self._run  # The next needs its memory.
        self._start_run(Objective(sampling.problem, self._tape_bytes), dict(enumerate(memories)))
        return True

    def _earlier_attempt(self, objective: Objective, weights: np.ndarray) -> Snapshot | None:
        """This run's checkpoint. The loss at the starting weights stands for the data."""
        if (checkpoints := self._spec.checkpoints) is None:
            return None
        snapshot, settings, backend = checkpoints.earlier_run(), self._spec, self._backend
        job = [
            self._method, weights.shape, len(objective.problem.rows.inputs),
            self._validation is None, objective.problem.evidence, settings.solver.samples_rows,
            *(getattr(settings, name) for name in PATH_SETTINGS),
        ]  # fmt: skip
        if snapshot is not None and snapshot["job"] != repr(job):
            raise checkpoints.mismatch()
        start, losses = snapshot["start"] if snapshot else weights, backend.xp.empty(len(weights))
        objective.evaluate(backend.xp.asarray(start.astype(np.float64)), loss=losses)
        self._origin = {"job": repr(job), "start": start, "losses": backend.download(losses)}
        rounding = 100 * np.finfo(weights.dtype).eps
        if snapshot and not np.allclose(snapshot["losses"], self._origin["losses"], rounding, 0):
            raise checkpoints.mismatch()
        return snapshot

    def _snapshot(self) -> Snapshot:
        download = self._backend.download
        return self._origin | {
            "states": self._states(),
            "best_weights": download(self._best_weights),
            "rules": download(self._rules.table),
            "reports": np.array([list(report.values()) for report in self._reports]),
            "times": self._times.copy(),
            "n_iter": self._reports[-1]["n_iter"],
            "review": self._sampling and self._sampling.last_review(),
        }

    def _restore(self, snapshot: Snapshot) -> None:
        upload, names = self._backend.xp.asarray, list(self._reports[0])
        self._best_weights[...] = upload(snapshot["best_weights"])
        self._rules.table[...] = upload(snapshot["rules"])
        self._progress.table[...] = upload(snapshot["reports"][-1])
        self._progress["moved"][...] = self._progress["running"]  # Nothing is linearised yet.
        self._reports = [dict(zip(names, table, strict=True)) for table in snapshot["reports"]]
        self._times = snapshot["times"]
        if self._sampling is not None:
            self._sampling.restore_review(snapshot["review"])

    def _tick(self) -> None:
        backend, progress = self._backend, self._progress
        self._run.tick()
        if self._validation is not None:
            loss, moved = self._rules["validation_sum"], progress["moved"]
            if self._balance is not None:
                self._balance.evaluate(self._weights, loss=loss, where=moved)
            else:
                self._validation.evaluate(self._weights, loss=loss, where=moved)
        backend.apply(apply_rules, self._rules.table, progress.table)
        if self._tracks_best:
            backend.map(
                unchanged, self._weights, out=self._best_weights, where=self._rules["improved"]
            )

    def _apply_host_rules(self) -> None:
        """Stop networks for the reasons that the device cannot know."""
        callback, deadline = self._spec.callback, self._spec.deadline
        if callback is not None:
            stepped = self._reports[-1]["n_iter"] > self._reports[-2]["n_iter"]
            for network in np.flatnonzero(stepped).tolist():
                if callback(self._iteration(network)):
                    self._stop(network, CALLBACK)
        if deadline is not None and self._started + self._times[-1] >= deadline:
            for network in range(len(self._weights)):
                self._stop(network, MAX_TIME)

    def _stop(self, network: int, reason: int) -> None:
        if self._reports[-1]["running"][network]:
            self._report(network, running=0, moved=0, stop_reason=reason)

    def _report(self, network: int, **values: int) -> None:
        """Overrule the last tick."""
        for name, value in values.items():
            self._progress[name][network] = self._reports[-1][name][network] = value

    def _first_rules(self, dtype: np.dtype, n_batches: int) -> list[Rules]:
        settings, losses = self._spec, self._reports[0]["loss"]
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
            least_gain=settings.least_gain,
            n_iter_no_change=_or_default(
                settings.n_iter_no_change, self._spec.solver.default_patience(n_batches)
            ),
        )
        return [
            rules(validation_weight=weight, first_loss=loss, previous_loss=loss)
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
            get_model=partial(self._model_so_far, network),
        )

    def _model_so_far(self, network: int | None = None) -> object:
        """What the spec presents; or else a copy of that network, or of the best."""
        copies = list(map(copy, self._networks))
        for each, weights in zip(copies, self.final_weights(), strict=True):
            each.weights = weights
        losses = self._reports[-1]["loss" if self._validation is None else "validation_loss"]
        ranked = [copies[k] for k in np.argsort(losses)]
        if self._spec.present is not None:
            return self._spec.present(ranked)
        return ranked[0] if network is None else copies[network]

    def _states(self) -> list[SolverState]:
        weights, settings = self._backend.download(self._weights), self._method
        memories = save_memories(self._run, len(weights))
        reasons = self._reports[-1]["stop_reason"].tolist()
        unfinished = [each in (MAX_ITER, MAX_TIME, CALLBACK) for each in reasons]
        samples = [None] * len(weights) if self._sampling is None else self._sampling.memories()
        return [
            SolverState(
                settings, weights[k], self._masks[k], memories[k], not unfinished[k], samples[k]
            )
            for k in range(len(weights))
        ]


def _or_default[Number: float](setting: Number | str, default: Number) -> Number:
    return default if isinstance(setting, str) else setting  # "auto"
