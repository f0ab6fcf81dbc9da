"""One network's way towards a system's solution, a leg at a time.

Each leg trains on a new draw of points. After it, fresh points judge the network, balance the
equations for the next leg, and are those from which that leg draws.
"""

from copy import copy, deepcopy
from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.protocol import Backend
from gpu_mlp.data.data import Data
from gpu_mlp.data.memory import tape_budget
from gpu_mlp.data.placement import Placement
from gpu_mlp.fitting.equations.system import Constraint, System
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import add_unit, layers_of
from gpu_mlp.objective.condition_block import ConditionSweeper
from gpu_mlp.objective.conditions import Condition, Units
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.solvers import LM
from gpu_mlp.training.history import TrainingResult
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.spec import RunSpec

LEG_STEPS = 25
POINTS_PER_WEIGHT, MOST_POINTS = 2.5, 8000  # Inside the box, over all the equations.
FACE_SHARE, LEAST_FACE_POINTS = 0.25, 40  # The faces together have that share of those.
FRESH_PER_POINT = 10
KEPT_SHARE = 0.7  # Of the last leg's points.
EVEN_CHANCE = 0.4  # That every fresh point has, beside the mean of those by the errors' sizes.
# The equations' sum of squares, in units of the readings' variance. With more, a parameter is drawn
# to values at which the network finds the equations easy.
EQUATIONS_SAY = 30
LEAST_READING_WEIGHT = 1e-3
# The first and the last. It halves in each leg that leaves that share of the readings' misfit.
MOST_READING_WEIGHTS, STEADY = (1.0, 0.01), 0.7
DERIVATIVE_WEIGHT = 0.6  # An error in a derivative is mostly rough, and so moves the solution less.
SETTLED = 0.01  # Of the readings' misfit.
PASS_COST, CALL_COST = 200, 5e6  # For each row and weight; and for each constraint.


@dataclass(frozen=True, eq=False)
class Verdict:
    """One constraint, judged on fresh points."""

    rows: np.ndarray
    errors: np.ndarray  # At each row, over the gain.
    gain: float  # The residual that an error of one output's size, or its derivatives', makes.
    shares: np.ndarray  # Each output's, of the gain.
    residual: float  # The root mean square of the errors; or of those at held rows, if larger.


class Attempt:
    """The network's extra weights stand for the system's parameters."""

    def __init__(
        self, system: System, network: Network, units: Units, rng: np.random.Generator
    ) -> None:
        self.system, self.network, self.units = system, network, units
        self._rng = rng
        self._damping: float | None = None
        self.weights = [1.0] * len(system.constraints)  # Only those of readings change.
        self._last_misfit, self._most_weight = np.inf, MOST_READING_WEIGHTS[0]
        self._judge()
        self._rows = [each.rows[:0] for each in self.verdicts]

    @property
    def residual(self) -> float:
        """The root of the sum of the exact equations' mean squares."""
        return self._total(noisy=False)

    @property
    def misfit(self) -> float:
        """The same of the readings."""
        return self._total(noisy=True)

    @property
    def is_settled(self) -> bool:
        """Whether any readings are fitted as well as they were a leg ago, and no better."""
        return abs(self.misfit - self._last_misfit) <= max(SETTLED * self.misfit, self.residual)

    @property
    def output_units(self) -> tuple[np.ndarray, np.ndarray]:
        return self.units.output_offset, self.units.output_scale

    @property
    def shares(self) -> np.ndarray:
        """How much each unknown counts in the equation, inside the box, where it counts most."""
        pairs = zip(self.system.constraints, self.verdicts, strict=True)
        n_inputs = len(self.system.variables)
        inside = [v.shares for each, v in pairs if each.n_dimensions == n_inputs and not each.noisy]
        return np.max([np.zeros(len(self.system.unknowns)), *inside], axis=0)

    @property
    def step_cost(self) -> float:
        """Roughly, in multiply-adds."""
        pairs = zip(self.system.constraints, self._counts(), strict=True)
        counts = [each.n_drawn(count) for each, count in pairs]
        fewer, more = sorted((self.network.n_weights, sum(counts)))
        return fewer * (fewer * (more + fewer) / 2 + PASS_COST * more) + CALL_COST * len(counts)

    @property
    def placement(self) -> Placement:
        return Placement.choose(self.network.device, None, LEG_STEPS * self.step_cost)

    @property
    def anchor(self) -> Data:
        """One row on the device for this size, since the engine takes its device from `Data`."""
        sizes = self.network.layer_sizes
        return Data(np.zeros((1, sizes[0])), np.zeros((1, sizes[-1]))).to(self.placement)

    def train(self, run: RunSpec, mask: np.ndarray | None = None) -> TrainingResult:
        objective = ObjectiveSpec(SquaredError(), mask=mask, conditions=self.conditions())
        run = replace(run, solver=LM(damping=self._damping, precision="full"))
        (result,) = optimise([self.network], self.anchor, objective, run)
        is_stuck = result.stop_reason == "no_descent"
        self._damping = None if is_stuck else float(result.state.memory["damping"])
        self._last_misfit = self.misfit
        self._judge()
        self._weigh_readings()
        return result

    def conditions(self) -> tuple[Condition, ...]:
        """On a new draw of points."""
        self._rows = list(
            map(self._redrawn, self.system.constraints, self.verdicts, self._rows, self._counts())
        )
        found = []
        for constraint, verdict, rows, weight in zip(
            self.system.constraints, self.verdicts, self._rows, self.weights, strict=True
        ):
            weight *= DERIVATIVE_WEIGHT if constraint.formula.axes else 1
            weight *= constraint.weight / (verdict.gain * np.sqrt(len(rows)))
            found.append(constraint.at(rows, self.units, weight))
        return tuple(found)

    def widen(self, width: int) -> None:
        """The function stays the same."""
        for layer in range(len(self.network.activations)):
            while self.network.layer_sizes[layer + 1] < width:
                add_unit(self.network, layer, self._rng)
                layers_of(self.network)[layer][1][-1] = self._rng.uniform(-1, 1)
        self._judge()

    def extend(self, system: System) -> None:
        """Go on to the same equations on more of the box."""
        self.system = system
        self._judge()

    def rescale(self, offset: np.ndarray, scale: np.ndarray) -> None:
        """Take these units for the outputs. The function stays the same."""
        old, (matrix, biases) = self.units, layers_of(self.network)[-1]
        matrix *= (old.output_scale / scale)[:, None]
        biases[:] = (old.output_scale * biases + old.output_offset - offset) / scale
        self.units, self._damping = self.system.units(offset, scale), None
        self._judge()

    def snapshot(self, network: Network | None = None) -> "Attempt":
        """As it is now; or with that network, and the last verdicts."""
        twin = copy(self)
        twin.network, twin.weights = network or deepcopy(self.network), list(self.weights)
        return twin

    def plain_network(self) -> Network:
        """A copy without the parameters."""
        network, architecture = deepcopy(self.network), self.network.architecture
        network.architecture = replace(architecture, n_extra=0)
        network.weights = network.weights[: architecture.n_link_weights]
        return network

    def predict(self, points: np.ndarray) -> np.ndarray:
        units = self.units
        outputs = self.plain_network().predict((points - units.input_offset) / units.input_scale)
        return units.output_offset + units.output_scale * outputs

    def _total(self, *, noisy: bool) -> float:
        pairs = zip(self.system.constraints, self.verdicts, strict=True)
        sizes = [verdict.residual for each, verdict in pairs if each.noisy == noisy]
        return float(np.nan_to_num(np.linalg.norm(sizes), nan=np.inf, posinf=np.inf))

    def _redrawn(
        self, constraint: Constraint, verdict: Verdict, last: np.ndarray, count: int
    ) -> np.ndarray:
        """Some of the last points stay, or a front would be forgotten as soon as it was fitted.

        The rest are fresh ones, drawn mostly by the size of their errors.
        """
        if len(verdict.rows) <= count or constraint.noisy:
            return verdict.rows
        kept = self._rng.permutation(last)[: int(KEPT_SHARE * len(last))]
        sizes = np.nan_to_num(abs(verdict.errors), posinf=0)
        chances = sizes + EVEN_CHANCE * (sizes.mean() or 1)
        new = self._rng.choice(verdict.rows, count - len(kept), False, chances / chances.sum())
        return np.vstack([kept, new])

    def _counts(self) -> list[int]:
        """How many points each constraint trains on."""
        constraints, n_inputs = self.system.constraints, self.system.box.shape[1]
        exact = [each.n_dimensions for each in constraints if not each.noisy]
        total = min(POINTS_PER_WEIGHT * self.network.n_weights, MOST_POINTS)
        n_inside = min(exact.count(n_inputs), len(self.system.unknowns))
        n_faces = sum(0 < each < n_inputs for each in exact)
        on_face = max(FACE_SHARE * total / max(n_faces, 1), LEAST_FACE_POINTS)
        return [
            int(total / max(n_inside, 1) if each.n_dimensions == n_inputs else on_face)
            for each in constraints
        ]

    def _judge(self) -> None:
        with (backend := self.placement.backend).activate():
            self.verdicts = [
                self._verdict(backend, each, each.draw(FRESH_PER_POINT * count, self._rng))
                for each, count in zip(self.system.constraints, self._counts(), strict=True)
            ]

    def _verdict(self, backend: Backend, constraint: Constraint, rows: np.ndarray) -> Verdict:
        held = [] if constraint.held is None else [constraint.held]
        conditions = [constraint.at(each, self.units) for each in (rows, *held)]
        architecture, tape_bytes = self.network.architecture, tape_budget(backend.free_bytes())
        sweeper = ConditionSweeper(backend, architecture, conditions, tape_bytes)
        weights = backend.xp.asarray(self.network.weights[None])
        residuals = backend.download(sweeper.linearise(weights))[0]
        gains = sweeper.parts[0].gains()
        gain = float(np.linalg.norm(gains)) or sweeper.parts[0].parameter_gain() or 1.0
        errors = [residuals[span] / gain for span in sweeper.spans]
        return Verdict(
            rows, errors[0], gain, gains / gain, np.max(list(map(_root_mean_square, errors)))
        )

    def _weigh_readings(self) -> None:
        """As the equations come to hold, the readings give way to them, so no noise is fitted."""
        if self.misfit > STEADY * self._last_misfit:
            self._most_weight = max(self._most_weight / 2, MOST_READING_WEIGHTS[1])
        for k, verdict in enumerate(self.verdicts):
            if self.system.constraints[k].noisy and verdict.residual > 0:
                wanted = (
                    np.sqrt(len(verdict.rows) / EQUATIONS_SAY) * self.residual / verdict.residual
                )
                least = max(self.weights[k] / 2, LEAST_READING_WEIGHT)
                self.weights[k] = float(np.clip(wanted, least, self._most_weight))


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
