"""Methods that give each weight a step size of its own. They compare signs, never tiny products."""

from dataclasses import dataclass

from gpu_mlp.checks import check_choice, check_number
from gpu_mlp.formulas.arithmetic import clip, signum
from gpu_mlp.objective.problem import Problem
from gpu_mlp.solvers.base import FULL_BATCH
from gpu_mlp.solvers.per_weight import PerWeightSolver

LEAST_STEADY_BATCH = 100


class FullBatchRule(PerWeightSolver):
    """A rule that a batch's noise would mislead."""

    @property
    def modes(self) -> tuple[str, ...]:
        return (FULL_BATCH,)

    def check(self) -> None:
        super().check()
        for name, value in vars(self).items():
            if not isinstance(value, str):
                check_number(name, value)


@dataclass(eq=False, repr=False)
class DeltaBarDelta(FullBatchRule):
    """Jacobs's delta-bar-delta: dw = -rate g, with a rate for each weight.

    While g agrees in sign with its recent mean, the rate gains `increase`, up to 1; when it
    disagrees, the rate loses the share `decrease`. The mean forgets by `smoothing`. The cap and the
    defaults are this project's. It also takes mini-batches of 100 rows or more.
    """

    learning_rate: float = 0.05
    increase: float = 0.01
    decrease: float = 0.2
    smoothing: float = 0.7
    name, fractions = "delta_bar_delta", ("decrease", "smoothing")

    def objection(self, problem: Problem, batch_size: int) -> str | None:
        is_steady = batch_size >= LEAST_STEADY_BATCH  # It then counts as a full batch.
        return super().objection(problem, len(problem.rows.inputs) if is_steady else batch_size)

    def update(self, w: float, g: float, mean: float, rate: float) -> tuple[float, float, float]:
        rate = self.learning_rate if self.t == 1 else rate
        agreement = signum(mean) * signum(g)
        if agreement > 0:
            rate = clip(rate + self.increase, 0, 1)
        elif agreement < 0:
            rate *= 1 - self.decrease
        return w - rate * g, self.smoothing * mean + (1 - self.smoothing) * g, rate


@dataclass(eq=False, repr=False)
class Rprop(FullBatchRule):
    """Riedmiller and Braun's resilient propagation: each weight steps against its gradient's sign.

    A step starts at `learning_rate`, grows while the sign holds, and shrinks when it flips.

    Parameters
    ----------
    variant : {"irprop+", "irprop-", "rprop+", "rprop-"}, default="irprop+"
        After a flip, "rprop-" steps on; "irprop-" waits, as PyTorch's does; "rprop+" undoes the
        last step; and "irprop+" undoes it only if the loss rose.
    """

    variant: str = "irprop+"
    learning_rate: float = 0.1
    growth: float = 1.2
    shrink: float = 0.5
    least_step: float = 1e-6
    most_step: float = 50.0
    name, fractions = "rprop", ("shrink",)

    def check(self) -> None:
        super().check()
        check_choice("variant", self.variant, ("irprop+", "irprop-", "rprop+", "rprop-"))

    @property
    def pauses(self) -> bool:
        return self.variant != "rprop-"

    @property
    def always_undoes(self) -> bool:
        return self.variant == "rprop+"

    @property
    def undoes_a_rise(self) -> bool:
        return self.variant == "irprop+"

    def update(self, w: float, g: float, sign: float, size: float) -> tuple[float, float, float]:
        size = self.learning_rate if self.t == 1 else size
        agreement, last_step = sign * signum(g), -sign * size
        if agreement != 0:
            size = clip(
                size * (self.growth if agreement > 0 else self.shrink),
                self.least_step,
                self.most_step,
            )
        if agreement < 0 and self.pauses:
            undo = self.always_undoes + self.undoes_a_rise * self.loss_rose
            return w - undo * last_step, 0.0, size
        return w - signum(g) * size, signum(g), size


@dataclass(eq=False, repr=False)
class Quickprop(FullBatchRule):
    """Fahlman's Quickprop: jump to the minimum of the parabola through the last two gradients.

    A step is at most `most_growth` times the last one, and gains -learning_rate g while the slope
    still falls along it. Capping steps at 1, and backward jumps at `most_growth`, is this project's
    addition.
    """

    learning_rate: float = 0.1
    most_growth: float = 1.75
    name = "quickprop"

    def update(self, w: float, g: float, last_g: float, last: float) -> tuple[float, float, float]:
        heading, most = signum(last), self.most_growth
        if heading * g < heading * last_g * most / (1 + most):
            growth = most
        else:
            growth = 0.0 if g == last_g else clip(g / (last_g - g), -most, most)
        push = -self.learning_rate * g if heading == 0 or heading * g < 0 else 0.0
        step = clip(growth * last + push, -1, 1)
        return w + step, g, step
