"""Gradient descent with momentum, in its several forms, and Adam.

Where a method has them, `rate_halving` = T gives update t the rate learning_rate / (1 + (t - 1) /
T), and `momentum_halfway` = T gives it the momentum momentum * t / (t + T).
"""

from dataclasses import dataclass
from math import exp, inf, log, sqrt
from typing import Any

from gpu_mlp.checks import check_number
from gpu_mlp.formulas.arithmetic import clip, signum
from gpu_mlp.solvers.base import FULL_BATCH
from gpu_mlp.solvers.per_weight import PerWeightSolver


def scheduled(rate: float, t: float, halving: float) -> float:
    return rate / (1 + (t - 1) / halving)


def ramped(momentum: float, t: float, halfway: float) -> float:
    return momentum * (t / (t + halfway))


def complement_of_power(base: float, t: float) -> float:
    return 1 - exp(t * log(base))  # A base of 0 gives exp(-inf) = 0.


@dataclass(eq=False, repr=False)
class ScheduledSolver(PerWeightSolver):
    learning_rate: Any = "auto"
    rate_halving: float = inf

    def check(self) -> None:
        super().check()
        if self.rate_halving != inf:
            check_number("rate_halving", self.rate_halving, positive=True)
        check_number("momentum_halfway", getattr(self, "momentum_halfway", 0))


@dataclass(eq=False, repr=False, kw_only=True)
class SGD(ScheduledSolver):
    """Backpropagation with momentum: dw = momentum dw_prev - rate g.

    The "auto" rate is 0.05, or 0.01 online.
    """

    momentum: float = 0.9
    momentum_halfway: float = 0.0
    name, rates, fractions = "sgd", (0.01, 0.05), ("momentum",)

    def update(self, w: float, g: float, step: float) -> tuple[float, float]:
        rate = scheduled(self.learning_rate, self.t, self.rate_halving)
        step = ramped(self.momentum, self.t, self.momentum_halfway) * step - rate * g
        return w + step, step


@dataclass(eq=False, repr=False, kw_only=True)
class Nagata(ScheduledSolver):
    """Momentum that reaches one step further back. This is the project's definition::

        dw(t) = -rate g + momentum dw(t - 1) + second_momentum dw(t - 2)

    The "auto" rate is 0.05, or 0.01 online.
    """

    momentum: float = 0.8
    second_momentum: float = 0.1
    name, rates = "nagata", (0.01, 0.05)

    def check(self) -> None:
        super().check()
        if not abs(self.momentum) + abs(self.second_momentum) < 1:
            raise ValueError(
                "|momentum| + |second_momentum| must be under 1, or the steps never die away."
            )

    def update(self, w: float, g: float, last: float, before: float) -> tuple[float, float, float]:
        rate = scheduled(self.learning_rate, self.t, self.rate_halving)
        step = self.momentum * last + self.second_momentum * before - rate * g
        return w + step, step, last


@dataclass(eq=False, repr=False, kw_only=True)
class DecoupledMomentum(ScheduledSolver):
    """Momentum that smooths the direction without lengthening it.

    This is the project's definition::

        mean <- momentum mean + (1 - momentum) g;    dw = -rate mean

    The "auto" rate is 0.5, or 0.1 online.
    """

    momentum: float = 0.9
    momentum_halfway: float = 0.0
    name, rates, fractions = "decoupled_momentum", (0.1, 0.5), ("momentum",)

    def update(self, w: float, g: float, mean: float) -> tuple[float, float]:
        momentum = ramped(self.momentum, self.t, self.momentum_halfway)
        mean = momentum * mean + (1 - momentum) * g
        return w - scheduled(self.learning_rate, self.t, self.rate_halving) * mean, mean


@dataclass(eq=False, repr=False, kw_only=True)
class Trinary(ScheduledSolver):
    """Every update is +quantum, -quantum or 0, as in analogue hardware.

    This is the project's definition::

        r <- r - rate g;    dw = quantum sign(r) where |r| >= quantum / 2

    With `carry`, what is left of r, up to one quantum, waits for the next update; without it the
    method is full-batch only, and wants about ``quantum=0.002, learning_rate=1``. The "auto" rate
    is 0.1, or 0.05 online. The quantum limits the accuracy.
    """

    quantum: float = 0.01
    carry: bool = True
    name, rates = "trinary", (0.05, 0.1)

    @property
    def modes(self) -> tuple[str, ...]:
        return super().modes if self.carry else (FULL_BATCH,)

    def check(self) -> None:
        super().check()
        check_number("quantum", self.quantum, positive=True)

    def update(self, w: float, g: float, owed: float) -> tuple[float, float]:
        owed -= scheduled(self.learning_rate, self.t, self.rate_halving) * g
        step = self.quantum * signum(owed) if abs(owed) >= self.quantum / 2 else 0.0
        return w + step, self.carry * clip(owed - step, -self.quantum, self.quantum)


@dataclass(eq=False, repr=False, kw_only=True)
class Adam(ScheduledSolver):
    """Kingma and Ba's Adam, with PyTorch's defaults::

        m <- beta_1 m + (1 - beta_1) g;    v <- beta_2 v + (1 - beta_2) g^2
        dw = -rate (m / (1 - beta_1^t)) / (sqrt(v / (1 - beta_2^t)) + eps)

    The "auto" rate is 0.001.
    """

    beta_1: float = 0.9
    beta_2: float = 0.999
    eps: float = 1e-8
    name, rates, fractions = "adam", (1e-3, 1e-3), ("beta_1", "beta_2")

    def check(self) -> None:
        super().check()
        check_number("eps", self.eps, positive=True)

    def update(self, w: float, g: float, m: float, v: float) -> tuple[float, float, float]:
        m = self.beta_1 * m + (1 - self.beta_1) * g
        v = self.beta_2 * v + (1 - self.beta_2) * g * g
        # Both corrections are the same for every weight, so they are kept apart from m and v.
        spread = sqrt(complement_of_power(self.beta_2, self.t))
        rate = scheduled(self.learning_rate, self.t, self.rate_halving)
        rate *= spread / complement_of_power(self.beta_1, self.t)
        return w - rate * m / (sqrt(v) + self.eps * spread), m, v
