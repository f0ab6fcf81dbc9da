"""The course of a fit to equations: find the unknowns' sizes, race a few networks, widen the best.

Budgets are in multiply-adds, and never in seconds, so a seed gives the same course on any machine.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from gpu_mlp.fitting.equations.attempt import LEG_STEPS, Attempt
from gpu_mlp.fitting.equations.system import System
from gpu_mlp.formulas.activations import HiddenActivations, require_thirds
from gpu_mlp.model.fitted import Layers
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import layers_of
from gpu_mlp.training.history import Iteration
from gpu_mlp.training.spec import RunSpec


class Shape(NamedTuple):
    layers: Layers
    activation: HiddenActivations
    spread: float  # Of the first hidden weights, beside a network's usual ones.


# Sines suit a smooth solution, and depth suits one with fronts.
SHAPES = Shape((32,), "sine", 1.0), Shape((32,), "tanh", 0.5), Shape((12, 12, 12), "tanh", 0.8)
FIRST_OUTPUT = 0.1  # The size of a new network's outputs.

PILOT_LAYERS, PILOT_STEPS, MOST_PILOTS, N_PROBES = (48,), 10, 8, 1000
SETTLED = 3  # A pilot that changes no unknown's size by more than this factor is the last.
LEAST_SHARE = 1e-3  # An unknown that counts less in every equation is larger than it seems.
LEAST_SPREAD = 1e-4  # Of an unknown's mean.
MISJUDGED = 10  # An unknown whose size proves to be off by this factor gets new units.

# Each attempt works so long; then so many go on, if within so many times the leader's residual.
ROUNDS = (1.5e10, 2, 1000.0), (6e10, 1, 1.0)
MOST_HANDICAP = 10  # On the work of an attempt that trails the leader, and is not catching up.
PATIENCE, LEAST_FALL = 5, 0.6  # In so many legs the residual must fall to that share, or it widens.
GROWTH, MOST_WEIGHTS, MOST_WIDTH = 1.8, 2400, 320  # Of the weights; and the limits of widening.
HOPELESS = 0.8  # It stops once two widenings have left that share of the residual.
SOLVED = 1e-4  # The most that an equation's residual may be.
KEEPING_UP = 3e-4  # The residual at which a network that marches through time takes on more of it.
SPANS, MOST_MARCHING = np.geomspace(1 / 32, 1, 24).tolist(), 1.5e12
MOST_WORK = 1.2e13
NOISE_SHARE = 1e-3  # Of the readings' misfit. Equations that held better would change nothing.


@dataclass(frozen=True)
class SolveSpec:
    layers: Layers | None  # None leaves it to the fit, here and in the next two.
    activation: HiddenActivations | None
    max_iter: int | None
    tol: float
    device: str
    seed: int
    run: RunSpec  # With the deadline, the callback and the progress bar.
    present: Callable[[Attempt], object]  # The model so far, for a callback.


@dataclass
class Entrant:
    attempt: Attempt
    since_widening: list[float]  # The residual after each leg.
    at_widenings: list[float]  # The least that each earlier width reached.
    work: float = 0.0
    ending: str | None = None  # Why it can go no further.

    @property
    def score(self) -> float:
        return self.attempt.residual + self.attempt.misfit

    @property
    def is_stuck(self) -> bool:
        """Whether it has not solved the equations, and its last widening did not help."""
        reached = self.at_widenings
        return self.score > SOLVED and len(reached) > 1 and reached[-1] > LEAST_FALL * reached[-2]

    @property
    def has_stalled(self) -> bool:
        earlier, latest = self.since_widening[:-PATIENCE], self.since_widening[-PATIENCE:]
        return bool(earlier) and not min(latest) < LEAST_FALL * min(earlier)

    def charge(self, leading: float) -> float:
        """Its work, as the race counts it while the best score is `leading`.

        Once that is a solution all count alike, since a second one shows whether it is unique.
        """
        recent = self.since_widening[-2:]
        is_slow = recent[1] > LEAST_FALL * recent[0] if len(recent) > 1 else bool(self.at_widenings)
        if not (is_slow and self.score > leading > SOLVED):
            return self.work
        return self.work * min(self.score / leading, MOST_HANDICAP**0.5) ** 2


class SolutionSearch:
    """`best` is there from the start, so an interrupted search has a result too."""

    def __init__(self, system: System, spec: SolveSpec) -> None:
        self._spec, self._rng = spec, np.random.default_rng(spec.seed)
        constraints = tuple(each.with_held_rows(self._rng) for each in system.constraints)
        self._system = replace(system, constraints=constraints)
        self.probes = system.spread_points(N_PROBES, self._rng)
        self.losses: list[float] = []
        self.stop_reason: str | None = None
        self.rival: Attempt | None = None  # The best from another start.
        self._shapes = list(dict.fromkeys(map(self._as_asked, SHAPES)))
        self._pilot_shape = Shape(PILOT_LAYERS, "tanh", 1.0)
        self.best = self._first_attempt()
        self._attempt(self._shapes[0], *self.best.output_units)  # It refuses bad layers at once.

    def run(self) -> None:
        units = self._find_units()
        attempts = [self._attempt(shape, *units) for shape in self._shapes]
        entrants = everyone = [Entrant(each, [], []) for each in attempts]
        self.best = attempts[0].snapshot()
        for work, count, factor in ROUNDS:
            while self.stop_reason is None and (entrant := _next_turn(entrants, work)):
                self._advance(entrant)
            entrants = sorted(entrants, key=lambda each: each.score)[:count]
            entrants = [each for each in entrants if not each.score > factor * entrants[0].score]
        winner = entrants[0]
        others = [each for each in everyone if each is not winner and each.work]
        self.rival = min(others, key=lambda each: each.score).attempt if others else None
        if self._revise_units(winner) or winner.attempt.misfit > 0:
            self.best = winner.attempt.snapshot()
        while self.stop_reason is None and not (winner.ending or winner.is_stuck):
            self._advance(winner)
        if winner.score > SOLVED and (marcher := self._march(units)) is not None:
            winner = min(winner, marcher, key=lambda each: each.score)
        while self.stop_reason is None and not winner.ending:
            self._advance(winner)
        self.stop_reason = self.stop_reason or winner.ending

    def _march(self, units: tuple[np.ndarray, np.ndarray]) -> Entrant | None:
        """Solve an initial-value problem over a growing span of time. None, if that fails.

        Over a long span at once, a network can settle on a wrong path, and jump to it early on.
        """
        if (axis := self._system.time_axis) is None:
            return None
        entrant = Entrant(self._attempt(self._shapes[-1], *units), [], [])
        for share in SPANS:
            entrant.attempt.extend(self._system.until(axis, share))
            entrant.since_widening = []
            while not entrant.attempt.residual < KEEPING_UP:
                if self.stop_reason or entrant.ending or entrant.work > MOST_MARCHING:
                    return None
                self._advance(entrant)
        entrant.attempt.extend(self._system)
        for _ in range(PATIENCE):
            if not (self.stop_reason or entrant.ending):
                self._advance(entrant)
        return entrant

    def _advance(self, entrant: Entrant) -> None:
        """Train for a leg; then stop, widen, or neither."""
        spec, attempt, n_done = self._spec, entrant.attempt, len(self.losses)
        steps = LEG_STEPS if spec.max_iter is None else min(LEG_STEPS, spec.max_iter - n_done)
        run = replace(spec.run, max_iter=steps, present=partial(self._present, attempt))
        if (callback := spec.run.callback) is not None:
            run = replace(run, callback=lambda step: callback(_counted_on(step, n_done)))
        result = attempt.train(run)
        entrant.work += result.n_trials * attempt.step_cost
        entrant.since_widening.append(attempt.residual)
        self.losses += result.loss_curve.tolist()
        is_whole, goal = attempt.system is self._system, max(spec.tol, NOISE_SHARE * attempt.misfit)
        if is_whole and (attempt.misfit > 0 or attempt.residual <= self.best.residual):
            self.best = attempt.snapshot()

        if result.stop_reason in ("max_time", "callback"):
            self.stop_reason = result.stop_reason
        elif is_whole and attempt.residual <= goal and attempt.is_settled:
            entrant.ending = "tol"
            if not attempt.misfit:  # Or else another may yet explain the readings better.
                self.stop_reason = "tol"
        elif (
            entrant.work > MOST_WORK if spec.max_iter is None else len(self.losses) >= spec.max_iter
        ):
            self.stop_reason = "max_iter"
        elif entrant.has_stalled:
            self._widen(entrant)

    def _widen(self, entrant: Entrant) -> None:
        network, reached = entrant.attempt.network, entrant.at_widenings
        reached.append(min(entrant.since_widening))
        width, *deeper = network.layer_sizes[1:-1] or (MOST_WIDTH,)
        room = min(GROWTH, MOST_WEIGHTS / network.n_weights)
        wider = min(ceil(width * room ** (0.5 if deeper else 1)), MOST_WIDTH)
        is_hopeless = len(reached) > 2 and not reached[-1] < HOPELESS * reached[-3]
        if self._spec.layers is not None or wider < 1.1 * width or is_hopeless:
            entrant.ending = "stalled"
        else:
            entrant.attempt.widen(wider)
            entrant.since_widening = [reached[-1]]

    def _find_units(self) -> tuple[np.ndarray, np.ndarray]:
        """Each unknown's mean and spread, from fits of an output layer alone.

        Those are linear wherever the equations are, and so reach sizes far from their start's.
        """
        attempt, architecture = self.best.snapshot(), self.best.network.architecture
        offset, scale = attempt.output_units
        mask = np.zeros(architecture.n_weights, bool)
        mask[architecture.layers[-1].weights : architecture.n_link_weights] = True
        run = replace(self._spec.run, max_iter=PILOT_STEPS, callback=None)
        for _ in range(MOST_PILOTS):
            attempt.train(run, mask)
            mean, spread = self._sizes(attempt)
            attempt = self._attempt(self._pilot_shape, mean, spread)
            if not np.isfinite(attempt.residual):
                return offset, scale
            if (is_lost := (attempt.shares > 0) & (attempt.shares < LEAST_SHARE)).any():
                spread = spread / np.where(is_lost, attempt.shares, 1)
                attempt = self._attempt(self._pilot_shape, mean, spread)
            offset, scale, change = mean, spread, spread / scale
            if (abs(np.log(change)) < np.log(SETTLED)).all():
                return offset, scale
        return offset, np.where(change < 1 / SETTLED, 1, scale)  # It is zero, and has no size.

    def _revise_units(self, entrant: Entrant) -> bool:
        """Correct any sizes that the pilots misjudged, and say whether there were any."""
        attempt, scale = entrant.attempt, entrant.attempt.output_units[1]
        mean, spread = self._sizes(attempt)
        is_off = abs(np.log(spread / scale)) > np.log(MISJUDGED)
        if self.stop_reason is not None or not is_off.any():
            return False
        attempt.rescale(mean, np.where(is_off, np.maximum(spread, scale / MISJUDGED**2), scale))
        entrant.since_widening, entrant.at_widenings, entrant.ending = [], [], None
        return True

    def _sizes(self, attempt: Attempt) -> tuple[np.ndarray, np.ndarray]:
        outputs = attempt.predict(self.probes)
        mean = outputs.mean(axis=0)
        spread = np.maximum(outputs.std(axis=0), LEAST_SPREAD * abs(mean))
        return mean, np.where(spread > 0, spread, attempt.output_units[1])

    def _first_attempt(self) -> Attempt:
        """From unknowns near 0; or near 1, for equations that divide by them or take roots."""
        ones = np.ones(len(self._system.unknowns))
        for offset in (0 * ones, ones):
            attempt = self._attempt(self._pilot_shape, offset, ones)
            if np.isfinite(attempt.residual + attempt.misfit):
                return attempt
        worst = np.argmax([each.residual for each in attempt.verdicts])
        raise ValueError(
            f"{self._system.constraints[worst].name} has no finite value where the unknowns are "
            "near 0 or near 1. Multiply it through, or solve for shifted unknowns."
        )

    def _as_asked(self, shape: Shape) -> Shape:
        layers, activation = self._spec.layers, self._spec.activation
        if layers is None and activation is None:
            return shape
        if isinstance(activation, list):
            activation = tuple(activation)
        return Shape(shape.layers if layers is None else layers, activation or "tanh", 0.5)

    def _attempt(self, shape: Shape, offset: np.ndarray, scale: np.ndarray) -> Attempt:
        system, rng = self._system, self._rng
        sizes = system.box.shape[1], *shape.layers, len(system.unknowns)
        network = Network(sizes, shape.activation, device=self._spec.device, random_state=rng)
        for constraint in system.constraints:
            if constraint.formula.channels.bends:
                require_thirds(network.activations, f"The equation {constraint.name}")
        *hidden, (output_matrix, _) = layers_of(network)
        output_matrix *= FIRST_OUTPUT
        for matrix, biases in hidden:
            matrix *= shape.spread
            biases[:] = rng.uniform(-1, 1, len(biases))
        weights = np.append(network.weights, np.zeros(len(system.guesses)))
        network.architecture = replace(network.architecture, n_extra=len(system.guesses))
        network.weights = weights
        return Attempt(system, network, system.units(offset, scale), rng)

    def _present(self, attempt: Attempt, networks: list[Network]) -> object:
        return self._spec.present(attempt.snapshot(networks[0]))


def _next_turn(entrants: list[Entrant], most_work: float) -> Entrant | None:
    leading = min(each.score for each in entrants)
    waiting = [each for each in entrants if each.charge(leading) < most_work and not each.ending]
    return min(waiting, key=lambda each: each.charge(leading), default=None)


def _counted_on(step: Iteration, n_done: int) -> Iteration:
    return replace(step, n_iter=n_done + step.n_iter)
