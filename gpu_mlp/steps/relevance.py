"""Evidence for each group of weights, and so for each input: MacKay's relevance determination.

With gamma a group's share of the effective weights, the prior on its weights w has

    precision = gamma / |w|^2,    ridge = noise precision.

An input that explains nothing thus loses its weights. The bounds assume standardised data.
"""

from dataclasses import dataclass

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.records import Records
from gpu_mlp.formulas.arithmetic import clip, unchanged
from gpu_mlp.objective.objective import Objective, penalty
from gpu_mlp.steps.damped_step import DampedStep

FIRST_STEP = 9  # Earlier, a function that the network has yet to find would pass for noise.
MOST_CHANGE, MOST_NOISE_CHANGE = 2, 3  # In one estimate. A group that is shut out stays out.
LEAST_NOISE = 1e-10  # Of a row of unit weight. Below it the factorisations begin to fail.
FIRST_SPREAD = 1.2  # Of a first-layer unit's sum.
PRECISIONS = 1e-3, 1e6
LEAST_OUTPUT_PRECISION = 0.3  # Huge output weights that cancel fit noise for little.
MOST_BIAS_PRECISION = 1.0  # Or all the units would bend in one place.
OUTPUT_BIAS_PRECISION = 1e-2
TINY = 1e-100


@dataclass
class Level:
    """One network's scalars."""

    least_noise: float
    noise: float
    measured_noise: float = 0.0
    revising: float = 0.0
    steps: float = 0.0


def revise_noise(level: Level) -> None:
    """A failed factorisation gives NaN; the last estimates then stand."""
    level.revising *= level.steps >= FIRST_STEP and level.measured_noise >= 0
    if level.revising:
        old = level.noise
        noise = clip(level.measured_noise, old / MOST_NOISE_CHANGE, old * MOST_NOISE_CHANGE)
        level.noise = level.least_noise if noise < level.least_noise else noise


def precision_of(gamma: float, squares: float, factor: float) -> float:
    return factor * gamma / (squares + TINY)


def scaled(x: float, numerator: float, denominator: float) -> float:
    return x * numerator / denominator


class Relevance:
    """Spreads the decay that `Evidence` finds over the groups. `revise` never allocates."""

    def __init__(self, objective: Objective, step: DampedStep, counted: Array) -> None:
        """`counted` marks, for each network, the weights that decay and are free."""
        self._objective, self._step, self._counted = objective, step, counted
        problem, xp, self._backend = objective.problem, objective.backend.xp, objective.backend
        least_noises = LEAST_NOISE * problem.total_weights / len(problem.rows.inputs)
        self._levels = Records(self._backend, list(map(Level, least_noises, problem.alphas)))
        first, self._least, self._most = map(xp.asarray, _precisions(problem.architecture))
        self._precisions = objective.decay_shares * (first if problem.decay_shares is None else 1)
        self._gammas, self._squares, self._limit = xp.zeros((3, *self._precisions.shape))
        self._vectors = objective.new_vectors()
        self.linearised = objective.new_vectors()  # The weights at which the step last solved.
        self.memory = {
            "noise": self._levels["noise"],
            "group_precisions": self._precisions,
        }

    def revise(self, weights: Array, estimates: Records) -> None:
        """Call it after `DampedStep.effective_weights`."""
        backend, xp, levels = self._backend, self._backend.xp, self._levels
        groups, gammas, limit = self._objective.groups, self._gammas, self._limit
        for mine, theirs in ("measured_noise", "noise"), ("revising", "due"), ("steps", "steps"):
            levels[mine][...] = estimates[theirs]
        backend.apply(revise_noise, levels.table)
        self._step.effective_shares(self.linearised, estimates["due"], out=self._vectors)
        backend.sum_groups(self._vectors, groups, out=gammas)
        backend.map(penalty, weights, self._counted, out=self._vectors, where=None)
        backend.sum_groups(self._vectors, groups, out=self._squares)
        backend.map(
            precision_of, gammas, self._squares, estimates["factor"], out=gammas, where=None
        )
        xp.minimum(gammas, xp.multiply(self._precisions, MOST_CHANGE, out=limit), out=gammas)
        xp.maximum(gammas, xp.multiply(self._precisions, 1 / MOST_CHANGE, out=limit), out=gammas)
        gammas.clip(self._least, self._most, out=gammas)
        backend.map(unchanged, gammas, out=self._precisions, where=levels["revising"])

    def share_out(self, ridges: Array) -> None:
        """Make the objective's shares those that, times `ridges`, give each group its own."""
        shares, noise = self._objective.decay_shares, self._levels["noise"]
        self._backend.map(scaled, self._precisions, noise, ridges, out=shares, where=None)


def _precisions(architecture: Architecture) -> np.ndarray:
    """Each group's first precision, its least and its most."""
    n_inputs, n_layers = architecture.n_inputs, len(architecture.layers)
    table = np.outer([1, *PRECISIONS], np.ones(architecture.n_groups))
    output_biases = n_inputs + 2 * (n_layers - 1)
    if n_layers > 1:
        table[0, :n_inputs] = n_inputs / FIRST_SPREAD**2
        table[1, output_biases - 1] = LEAST_OUTPUT_PRECISION
    table[2, n_inputs:output_biases:2] = MOST_BIAS_PRECISION
    table[:, output_biases] = OUTPUT_BIAS_PRECISION
    return table * architecture.penalised_groups(biases=True)
