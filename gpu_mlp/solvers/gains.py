"""Backpropagation in which each hidden unit also learns a gain c, computing f(c v)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gpu_mlp.backends.optimiser import Optimiser
from gpu_mlp.checks import check_fraction, check_number
from gpu_mlp.formulas.arithmetic import clip
from gpu_mlp.objective.objective import Objective
from gpu_mlp.solvers.base import Memory
from gpu_mlp.solvers.momentum import SGD, scheduled

MOST_GAIN = 20
IDLE_GAIN = 1e-3


@dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveGain(SGD):
    """Kruschke and Movellan's adaptive gain. The weights follow `SGD`, and each gain, from 1::

        c <- clip(c + gain_momentum dc_prev - gain_rate (dE/dc + gain_decay), least_gain, 20)

    The gains are folded into the weights, so the result is a plain network. The bounds are this
    project's.

    Parameters
    ----------
    relative_gain_rate : float, default=1
        The gains' rate, as a multiple of the weights'.
    """

    relative_gain_rate: float = 1.0
    gain_momentum: float = 0.0
    gain_decay: float = 0.0
    name = "adaptive_gain"
    least_gain: ClassVar[float] = 0.05

    def check(self) -> None:
        super().check()
        check_number("relative_gain_rate", self.relative_gain_rate)
        check_number("gain_decay", self.gain_decay)
        check_fraction("gain_momentum", self.gain_momentum)

    def update_gain(self, gain: float, g: float, change: float) -> tuple[float, float]:
        rate = self.relative_gain_rate * scheduled(self.learning_rate, self.t, self.rate_halving)
        change = self.gain_momentum * change - rate * (g + self.gain_decay)
        new_gain = clip(gain + change, self.least_gain, MOST_GAIN)
        return new_gain, new_gain - gain

    def equip(self, optimiser: Optimiser, objective: Objective) -> Optimiser:
        problem, weights = objective.problem, optimiser.weights
        n_hidden = problem.architecture.n_units - problem.architecture.n_outputs
        gains = objective.backend.xp.ones((len(weights), n_hidden), weights.dtype)
        if n_hidden == 0:
            return super().equip(optimiser, objective)
        return replace(
            optimiser,
            rule=self.new_rule(SGD.update, weights.copy(), objective),
            gains=self.new_rule(AdaptiveGain.update_gain, gains, objective),
        )


@dataclass(eq=False, repr=False, kw_only=True)
class ExtendedBP(AdaptiveGain):
    """Adaptive gain that pushes gains towards 0, and at the end removes the units that got there.

    This is the project's definition of the method. ``gain_decay=1e-3`` prunes harder. Networks
    that train together, or under a mask, keep their shape.
    """

    gain_momentum: float = 0.9
    gain_decay: float = 1e-4
    name = "extended_bp"
    least_gain = 0.0

    def spare_units(self, memory: Memory) -> list[int]:
        return np.flatnonzero(memory.get("gains", np.ones(0)) < IDLE_GAIN).tolist()
