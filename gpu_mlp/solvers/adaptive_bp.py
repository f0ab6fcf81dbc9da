"""Backpropagation with one adaptive rate."""

from dataclasses import dataclass

from gpu_mlp.checks import check_fraction, check_number
from gpu_mlp.solvers.base import Memory
from gpu_mlp.solvers.stepwise import StepwiseSolver
from gpu_mlp.steps.objective_function import ObjectiveFunction, Point


@dataclass(eq=False, repr=False)
class AdaptiveBP(StepwiseSolver):
    """Try dw = momentum dw_prev - (1 - momentum) rate g, and adapt the rate to the outcome.

    A step that raises the loss by more than the factor `most_rise` is discarded: the rate is
    multiplied by `shrink`, and the next trial has no momentum. One that lowers it multiplies the
    rate by `growth`. This is the project's definition of the method; the defaults are those of
    MATLAB's `traingdx`.
    """

    learning_rate: float = 0.01
    momentum: float = 0.9
    growth: float = 1.05
    shrink: float = 0.7
    most_rise: float = 1.04
    name = "adaptive_bp"
    monotone = False

    def check(self) -> None:
        for name in ("learning_rate", "growth", "most_rise"):
            check_number(name, getattr(self, name), positive=True)
        for name in ("momentum", "shrink"):
            check_fraction(name, getattr(self, name))

    def default_max_iter(self, n_batches: int) -> int:
        return 3000

    def default_patience(self, n_batches: int) -> int:
        return 300

    def step(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Point | None:
        rate = memory.get("rate", self.learning_rate)
        momentum = memory.get("momentum", self.momentum)
        step = momentum * memory.get("step", 0.0) - (1 - momentum) * rate * point.gradient
        trial = function.at(point.weights + step)
        # A prior can take the loss below zero.
        if not trial.loss <= (self.most_rise if point.loss >= 0 else 1) * point.loss:
            memory.update(rate=self.shrink * rate, momentum=0.0)
            return point if rate > 1e-300 else None
        growth = self.growth if trial.loss < point.loss else 1
        memory.update(rate=growth * rate, momentum=self.momentum, step=step)
        return trial
