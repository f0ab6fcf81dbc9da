"""A network that is fed its own earlier outputs: the objective on its free run's errors.

Rows are steps in time, and hold the measured outputs where `Feedback` will put the network's own.
The outputs must be linear.
"""

from dataclasses import dataclass, fields
from typing import ClassVar, cast

from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.protocol import Sweeper, SweepSetup
from gpu_mlp.objective.problem import Problem


@dataclass(frozen=True, kw_only=True)
class ClosedLoopProblem(Problem):
    """The residuals are those of a free run over each window: multiple shooting."""

    feedback: Feedback
    sums_only: ClassVar[bool] = True

    @classmethod
    def closing(cls, problem: Problem, feedback: Feedback) -> "ClosedLoopProblem":
        """The same rows, loss, decay and masks, with the loop closed."""
        parts = {field.name: getattr(problem, field.name) for field in fields(Problem)}
        return cls(**parts, feedback=feedback)

    def new_sweeper(self, setup: SweepSetup) -> Sweeper:
        # Under `sums_only`, nothing asks for the rest of a sweeper.
        return cast(Sweeper, self.backend.recurrence(setup, self.feedback))
