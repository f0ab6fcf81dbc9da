"""The row block of a network that is fed its own earlier outputs.

Rows are steps in time, and hold the measured outputs where `Feedback` will put the network's own.
"""

from dataclasses import dataclass
from typing import cast

from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.protocol import Sweeper, SweepSetup
from gpu_mlp.objective.row_block import RowBlock


@dataclass(frozen=True)
class ClosedLoopBlock(RowBlock):
    """The residuals are those of a free run over each window: multiple shooting."""

    feedback: Feedback

    kind = "a closed loop"
    has_dual_form = has_batches = has_products = False

    def sweeper(self, setup: SweepSetup) -> Sweeper:
        return cast(Sweeper, self.backend.recurrence(setup, self.feedback))
