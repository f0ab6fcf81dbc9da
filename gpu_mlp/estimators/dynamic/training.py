"""One run of a solver on a dynamic model, and the judging of what it gives."""

import math
import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import Placement
from gpu_mlp.estimators.dynamic.basis import basis_for, is_ill_scaled, takes_basis
from gpu_mlp.estimators.dynamic.integrators import free_weights, shifts_first
from gpu_mlp.estimators.dynamic.linearisation import outer_poles
from gpu_mlp.estimators.dynamic.problem import Measurements, Structure
from gpu_mlp.estimators.dynamic.record import OPEN_LOOP, Record
from gpu_mlp.estimators.dynamic.system import DynamicSystem
from gpu_mlp.fitting.spec import is_auto
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import layers_of, merge
from gpu_mlp.objective.prior import GaussianPrior
from gpu_mlp.solvers import LM, Solver
from gpu_mlp.training.checkpoints import Checkpoints
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.optimise import choose_device, optimise
from gpu_mlp.training.progress_bar import ProgressBar
from gpu_mlp.training.resuming import SolverState

MOST_JUDGED_ROWS = 20_000
UNSTABLE_HANDICAP, LARGEST_POLE = 2, 1 + 1e-6  # The second lets an integrator pass.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A committee after training with this window and alpha. Errors are in scaled units."""

    structure: Structure
    networks: list[Network]
    window: int | None = OPEN_LOOP
    alpha: float = 0.0
    error: float = np.inf  # The RMSE of free runs over the held-out rows.
    training_error: float = np.inf
    states: Sequence[SolverState] | None = None
    score: float = np.inf  # Ranks candidates. It is `error`, unless the record is short.
    anchor: Network | None = None  # A linear model, towards which the shortcut decays.
    shifts: np.ndarray | None = None  # (n_inputs, n_integrators): see `integrators`.

    @property
    def n_integrators(self) -> int:
        return 0 if self.shifts is None else self.shifts.shape[1]

    def conditioning(self) -> tuple[np.ndarray, np.ndarray]:
        whitening, changes = self.structure.conditioning()
        return whitening if self.shifts is None else shifts_first(whitening, self.shifts), changes

    @property
    def can_rebase(self) -> bool:
        is_hinted = bool(self.structure.objective.penalties)  # Hints read the plain weights.
        return takes_basis(self.networks[0].architecture) and not is_hinted

    def basis(self) -> np.ndarray | None:
        """That of its conditioning, where one is possible and of use."""
        units = self.conditioning()
        if self.can_rebase and (self.n_integrators or is_ill_scaled(*units)):
            return basis_for(self.networks[0].architecture, *units)
        return None

    @property
    def network(self) -> Network:
        return merge(self.networks)

    @property
    def handicap(self) -> float:
        """On its score, if it may run away outside its data."""
        network, lags = self.network, self.structure.lags
        if not network.architecture.shortcut or not np.isfinite(network.weights).all():
            return 1
        return UNSTABLE_HANDICAP if (abs(outer_poles(network, lags)) > LARGEST_POLE).any() else 1

    @property
    def is_linear(self) -> bool:
        return len(self.networks[0].layer_sizes) == 2


@dataclass(frozen=True)
class Leg:
    """How to train."""

    window: int | None
    alpha: float
    steps: int  # Of LM, unless the user has set `max_iter`.
    most_rows: float = np.inf
    on_all_rows: bool = False  # The held-out ones too.
    is_conditioned: bool = False  # The solver works in the units of `Structure.conditioning`.
    accelerates: bool = False
    pull: float = 1.0  # Times alpha, it draws the shortcut to the anchor.
    least_gain: float = 0.0  # A share of the loss. Steps that gain less end it before `steps`.
    is_trial: bool = False  # The user's callback and checkpoints do not see it.


class Trainer:
    """Runs the legs of one fit. Free runs over the last of the `windows` judge them all."""

    def __init__(
        self,
        measurements: Measurements,
        publish: Callable[[DynamicSystem], object],
        checkpoints: Checkpoints | None,
        bar: ProgressBar,
    ) -> None:
        self._spec, self._seed, self._publish = measurements.spec, measurements.seed, publish
        self.checkpoints, self._bar = checkpoints, bar
        self.windows: Sequence[int | None] = [OPEN_LOOP]
        self.n_iter = 0
        self.best: Candidate | None = None  # So far, on the held-out rows.
        self.errors: dict[int | None, float] = {}  # For `validation_errors_`.

    def train(self, start: Candidate, leg: Leg) -> Candidate:
        """Copies of the networks, trained. After Ctrl-C they are judged as they stand."""
        structure, networks = start.structure, list(map(copy, start.networks))
        rows = structure.rows.whole if leg.on_all_rows else structure.rows.training
        runs = rows.cut(leg.window, structure.lead(leg.window), leg.most_rows)
        runs = structure.started(start.network, runs, to_train=True)
        trained = replace(start, networks=networks, window=leg.window, alpha=leg.alpha)
        try:
            states = self._optimise(trained, runs, leg, start.states)
        except KeyboardInterrupt:
            if not leg.on_all_rows:
                self.judged(trained)
            raise
        outputs = structure.run(trained.network, runs)
        trained = replace(
            trained,
            structure=structure.following(outputs),
            training_error=runs.rms(runs.errors(outputs)),
            states=states,
        )
        return trained if leg.on_all_rows else self.judged(trained)

    def judged(self, candidate: Candidate) -> Candidate:
        structure = candidate.structure
        score = error = self.error(candidate, structure.rows.held)
        if structure.measurements.is_short:  # One of many poor models may suit so few rows.
            score = math.hypot(error, self.error(candidate, structure.rows.training)) / 2**0.5
            score *= candidate.handicap
        judged = replace(candidate, error=error, score=score)
        if self.best is None or judged.error < self.best.error:
            self.best = judged
        return judged

    def error(self, candidate: Candidate, record: Record) -> float:
        runs = self.judging_runs(record)
        return runs.rms(candidate.structure.errors(candidate.network, runs))

    def judging_runs(self, record: Record) -> Record:
        return record.cut(self.windows[-1], record.lead, MOST_JUDGED_ROWS)

    def has_time(self) -> bool:
        spec = self._spec
        return spec.max_time is None or time.perf_counter() < spec.started + spec.max_time

    def _optimise(
        self, trained: Candidate, runs: Record, leg: Leg, states: Sequence[SolverState] | None
    ) -> list[SolverState]:
        spec, structure, networks = self._spec, trained.structure, trained.networks
        architecture = networks[0].architecture
        basis = trained.basis() if leg.is_conditioned else None
        is_closed = leg.window != OPEN_LOOP or basis is not None or runs.lead > 0
        solver = self._solver(trained, len(runs), leg, is_closed, has_basis=basis is not None)

        def as_run(network: Network) -> Network:
            if basis is not None:
                network.weights = basis @ network.weights
            return network

        def present(ranked: Sequence[Network]) -> object:
            return self._publish(structure.system(list(map(as_run, ranked)), leg.alpha))

        run = replace(spec.run_spec(solver, self._seed, present), progress_bar=self._bar)
        run = replace(run, callback=None) if leg.is_trial else run
        run = run if leg.is_trial else replace(run, checkpoints=self.checkpoints)
        if isinstance(solver, LM) and (is_auto(spec.max_iter) or leg.is_trial):
            most = leg.steps if isinstance(spec.max_iter, str) else spec.max_iter
            run = replace(run, max_iter=min(leg.steps, most), tol=max(run.tol, leg.least_gain))
        objective = replace(
            structure.objective,
            alpha=leg.alpha if solver.takes_weight_decay or not is_auto(spec.alpha) else 0.0,
            feedback=structure.lags.feedback(runs.lengths) if is_closed else None,
            basis=basis,
        )
        # device="auto" means the CPU if the loop is ever closed: it is faster at a chain of steps.
        placement = Placement(select_backend(spec.device), spec.device)
        if list(self.windows) == [OPEN_LOOP]:
            placement = choose_device(networks, runs.X, run)
        data = _as_data(runs, architecture.n_outputs).to(
            replace(placement, full_batch=False), np.inf
        )
        seen = list(map(copy, networks))
        if basis is not None:
            for network in seen:
                network.weights = np.linalg.solve(basis, network.weights)
        if trained.n_integrators and basis is not None:
            mask = free_weights(architecture, structure.lags, trained.n_integrators)
            objective = replace(objective, mask=mask)
        if trained.anchor is not None and leg.alpha:
            pull = _pull(trained.anchor, architecture, basis, leg.pull * leg.alpha)
            objective = replace(objective, penalties=(*objective.penalties, pull))
        resume = states and [
            replace(state, weights=network.weights)
            for state, network in zip(states, seen, strict=True)
        ]
        try:
            results = optimise(seen, data, objective, run, resume=resume or None)
        finally:
            networks[:] = map(as_run, seen)
        if not is_closed and any(each.stop_reason == "non_finite" for each in results):
            raise ValueError("The loss overflows. Use scaling=True in the estimator.")
        self.n_iter += max(result.n_iter for result in results)
        return [result.state for result in results]

    def _solver(
        self, trained: Candidate, n_rows: int, leg: Leg, is_closed: bool, *, has_basis: bool
    ) -> Solver:
        given = self._spec.solver
        if not (is_closed or leg.is_trial):
            return find_solver(given, trained.networks[0].architecture, n_rows, "auto")
        solver = given if type(given) is LM else LM(geodesic=leg.accelerates)
        # A basis would magnify the rounding of a float32 matrix.
        return replace(solver, precision="full") if has_basis else solver


def _pull(
    anchor: Network, architecture: Architecture, basis: np.ndarray | None, strength: float
) -> GaussianPrior:
    """Hidden units saturate, so away from the data the shortcut decides whether a run is stable.

    Left free, it can turn unstable while the units make up for that on the training rows.
    """
    shortcut, (centre, shares) = architecture.links[-1], np.zeros((2, architecture.n_weights))
    centre[shortcut.matrix_slice], shares[shortcut.matrix_slice] = (
        layers_of(anchor)[0][0].ravel(),
        1,
    )
    centre = centre if basis is None else np.linalg.solve(basis, centre)
    return GaussianPrior(centre, np.diag(shares), strength=strength)


def _as_data(runs: Record, n_outputs: int) -> Data:
    """Hidden states are outputs whose targets, like gaps, have no weight."""
    hidden, counted = ((0, 0), (n_outputs - runs.Y.shape[1], 0)), runs.counted
    weights = np.pad(counted, hidden)
    targets = np.pad(np.where(counted, runs.Y, 0), hidden)
    return Data(runs.X, targets, target_weights=None if weights.all() else weights)
