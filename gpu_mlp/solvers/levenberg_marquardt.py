"""Levenberg-Marquardt, with geodesic acceleration."""

from dataclasses import dataclass, replace
from functools import partial
from math import sqrt

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.records import Records
from gpu_mlp.checks import check_choice, check_number, warn
from gpu_mlp.formulas.arithmetic import clip, unchanged
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.solvers.base import Progress, Run, Solver
from gpu_mlp.steps.batching import Batching
from gpu_mlp.steps.damped_step import DampedStep, damped_step, step_bytes
from gpu_mlp.steps.evidence import Evidence
from gpu_mlp.steps.mixed_step import MixedStep, can_mix

FIRST_DAMPING = 1e-3
GENTLE_DAMPING = 10  # Per unit of row weight.
LEAST_DAMPING = 1e-20
MOST_DAMPING = 1e10  # Times the starting curvature or damping, where either is over 1.
MOST_ACCELERATION = 0.75  # Relative to the velocity.
LEAST_LENGTH = 0.25
STEP_CONTROL = "damping", "growth", "most_damping", "length"


@dataclass(eq=False, repr=False)
class LM(Solver):
    """Levenberg-Marquardt. Each trial step solves the damped normal equations::

        p = -(A + mu I)^-1 r,    a = -(A + mu I)^-1 J^T e'',    dw = p + a / 2

    and is kept if the loss falls. A = J^T J and r = J^T e are sums over rows; under cross-entropy,
    A is the generalised Gauss-Newton matrix. e'' is the residuals' second derivative along p.

    Parameters
    ----------
    schedule : {"nielsen", "classic"}, default="nielsen"
        How mu changes. "classic" divides or multiplies it by 10, as MATLAB's `trainlm` does.
        Nielsen's follows the ratio of the actual to the predicted fall, and wastes fewer trials.
    geodesic : bool, default=True
        Add Transtrum and Sethna's acceleration a, unless it is longer than 0.75 p. It applies to
        squared error without softmax; other losses take plain steps. Under "nielsen", a failed
        trial then backs along its path t p + t^2 a / 2, to t = 1/2 and 1/4, before mu rises: that
        costs a forward pass, and no factorisation. Evidence, which keeps moving the path, does not.
    damping : float, optional
        The first mu. By default 1e-3, times the largest diagonal entry of J^T J for "nielsen".
    precision : {"auto", "full", "mixed"}, default="auto"
        "mixed" builds a float64 network's A in float32, until mu nears its rounding error. The
        minima are the same, but not the path. "auto" does so only on a GPU with slow float64.
    sample : bool, default=False
        Where the rows are many, start on a seeded sample of them, and grow it as they prove to be
        needed. The last steps take r and the loss from all the rows, and A from a sample, so the
        minima are the same. Until then, the reported loss is the sample's estimate.
    """

    schedule: str = "nielsen"
    geodesic: bool = True
    damping: float | None = None
    precision: str = "auto"
    sample: bool = False

    name = "lm"
    side_by_side = True
    takes_evidence = True

    @property
    def samples_rows(self) -> bool:
        return self.sample

    def check(self) -> None:
        check_choice("schedule", self.schedule, SCHEDULES)
        check_choice("precision", self.precision, ("auto", "full", "mixed"))
        check_choice("geodesic", self.geodesic, (True, False))
        check_choice("sample", self.sample, (True, False))
        if self.damping is not None:
            check_number("damping", self.damping, positive=True)

    def default_patience(self, n_batches: int) -> int:
        return 6

    def for_early_stopping(self, total_weight: float) -> "LM":
        # From the usual damping, the very first step can overfit. This one is above nearly all the
        # curvature, so the steps bring in the strongest directions first, as a falling decay would.
        return (
            replace(self, damping=GENTLE_DAMPING * total_weight) if self.damping is None else self
        )

    def iteration_cost(self, architecture: Architecture, n_rows: int) -> float:
        n_weights, n_residuals = architecture.n_weights, n_rows * architecture.n_outputs
        if n_residuals < n_weights:
            return (
                n_residuals**2 * (architecture.n_units + n_residuals / 6) + 12 * n_rows * n_weights
            )
        return n_weights**2 * (n_rows / 4 + n_weights / 6)

    def bytes_needed(self, problem: Problem) -> int:
        return step_bytes(problem)

    def new_step(self, objective: Objective) -> DampedStep:
        is_slow = self.precision == "auto" and not objective.backend.fast_float64
        if (is_slow or self.precision == "mixed") and can_mix(objective.problem):
            return MixedStep(objective)
        return damped_step(objective)

    def start(
        self, objective: Objective, weights: Array, progress: Records, batching: Batching
    ) -> Run:
        backend, problem = objective.backend, objective.problem
        step = self.new_step(objective)
        narrow = isinstance(step, MixedStep) or problem.architecture.dtype == np.float32
        if self.precision == "mixed" and not narrow:
            warn(
                "precision='mixed' is for the matrix by weights, and this run builds none: it has "
                "fewer residuals than weights, or is 'hessian_free'. It runs in float64; use "
                "precision='auto' to be spared this warning.",
            )
        curvatures = step.largest_curvatures(weights).tolist()
        softmax = problem.architecture.output_activation.normalised
        plain_squares = problem.loss.is_squares and not softmax
        geodesic = self.geodesic and plain_squares
        backtracks = geodesic and self.schedule == "nielsen" and problem.evidence is None
        first_state = partial(self._first_state, LEAST_LENGTH if backtracks else 1)
        state = Records(backend, list(map(first_state, problem.total_weights, curvatures)))

        def report(where: Array | None) -> None:
            objective.evaluate(weights, loss=state["loss_sum"], where=where)
            backend.apply(report_loss, state.table, progress.table)

        report(None)

        velocity, acceleration, trial = (objective.new_vectors() for _ in range(3))
        running, moved, damping = progress["running"], progress["moved"], state["damping"]
        stale = moved if problem.evidence is None else moved.copy()  # To be linearised again.
        solving = state["solving"] if backtracks else running
        measures = state.span("velocity_square", "descent")
        lengths = state["length"], state["velocity_square"], state["acceleration_square"]
        trial_sum, judge = state["trial_sum"], SCHEDULES[self.schedule]

        def tick() -> None:
            step.solve(weights, damping, stale, solving, out=velocity)
            if geodesic:
                step.accelerate(weights, velocity, solving, out=acceleration)
            backend.sum(measure, velocity, acceleration, step.gradient, out=measures, where=solving)
            backend.map(
                take_step, weights, velocity, acceleration, *lengths, out=trial, where=running
            )
            objective.evaluate(trial, loss=trial_sum, where=running)
            backend.apply(judge, state.table, progress.table)
            backend.map(unchanged, trial, out=weights, where=moved)

        def measure_missed_curvature(linearised: Array) -> None:
            missed = progress["missed_curvature"]
            step.missed_curvature(linearised, velocity, out=missed)
            backend.map(share, missed, state["descent"], out=missed[:, None], where=None)

        run = Run(
            tick,
            {name: state[name] for name in STEP_CONTROL},
            replayable=step.replayable,
            measure_missed_curvature=measure_missed_curvature,
            last_step=velocity,
            step_control=STEP_CONTROL,
        )
        if problem.evidence is None:
            return run
        evidence = Evidence(objective, step, problem.evidence, progress)

        def begin() -> None:
            evidence.begin(weights)
            report(None)

        def tick_with_evidence() -> None:
            evidence.before_step(weights)
            tick()
            if (changed := evidence.update(weights)) is None:
                backend.map(unchanged, moved, out=stale[:, None], where=None)
            else:
                report(changed)
                backend.xp.maximum(moved, changed, out=stale)

        return replace(
            run,
            tick=tick_with_evidence,
            memory=run.memory | evidence.memory,
            begin=begin,
            choose_tick=evidence.look_ahead,
        )

    def _first_state(self, least_length: float, total_weight: float, curvature: float) -> "State":
        damping = self.damping or FIRST_DAMPING * (curvature if self.schedule == "nielsen" else 1)
        most_damping = MOST_DAMPING * max(1, curvature, damping)
        return State(total_weight, max(LEAST_DAMPING, damping), most_damping, least_length)


@dataclass
class State:
    """One network's scalars."""

    total_weight: float  # N
    damping: float  # mu
    most_damping: float
    least_length: float
    length: float = 1.0  # t, for the next trial.
    solving: float = 1.0  # The next trial needs a new path.
    growth: float = 2.0  # Nielsen's nu.
    loss_sum: float = 0.0  # S = 2 N E
    trial_sum: float = 0.0
    velocity_square: float = 0.0  # These four are `measure`, summed.
    acceleration_square: float = 0.0
    gradient_square: float = 0.0
    descent: float = 0.0


def measure(velocity: float, acceleration: float, gradient: float) -> tuple[float, ...]:
    return (
        velocity * velocity,
        acceleration * acceleration,
        gradient * gradient,
        velocity * gradient,
    )


def share(part: float, whole: float) -> float:
    return part / (whole + 1e-300)


def take_step(
    weight: float,
    velocity: float,
    acceleration: float,
    length: float,
    velocity_square: float,
    acceleration_square: float,
) -> float:
    bend = length * length
    modest = bend * acceleration_square <= MOST_ACCELERATION * MOST_ACCELERATION * velocity_square
    return weight - length * velocity - 0.5 * bend * modest * acceleration


def report_loss(state: State, progress: Progress) -> None:
    progress.loss = state.loss_sum / (2 * state.total_weight)


def settle(state: State, progress: Progress) -> None:
    """Close a tick whose step has been judged."""
    if progress.moved:
        state.loss_sum = state.trial_sum
    if state.damping < LEAST_DAMPING:
        state.damping = LEAST_DAMPING
    progress.stuck = not state.damping < state.most_damping
    progress.gradient_norm = sqrt(state.gradient_square) / state.total_weight
    report_loss(state, progress)


# A failed factorisation or an overflow makes the trial's loss NaN, which these reject.


def judge_classic(state: State, progress: Progress) -> None:
    if progress.running:
        progress.moved = state.trial_sum < state.loss_sum
        state.damping *= 0.1 if progress.moved else 10
        settle(state, progress)


def judge_nielsen(state: State, progress: Progress) -> None:
    state.solving = progress.running
    if progress.running:
        t = state.length
        predicted_fall = t * (t * state.damping * state.velocity_square + (2 - t) * state.descent)
        progress.moved = state.trial_sum < state.loss_sum and predicted_fall > 0
        state.length = 1
        if progress.moved:
            agreement = 2 * (state.loss_sum - state.trial_sum) / predicted_fall - 1
            factor = 1 - agreement * agreement * agreement
            state.damping *= clip(factor, 1 / 3 if t == 1 else 1, 2) / sqrt(t)
            state.growth = 2
        elif t > state.least_length and predicted_fall > 0:
            state.length = t / 2
            state.solving = 0
        else:
            state.damping *= state.growth / sqrt(t)
            state.growth *= 2
        settle(state, progress)


SCHEDULES = {"nielsen": judge_nielsen, "classic": judge_classic}
