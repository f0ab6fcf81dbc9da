"""A network that is fed its own earlier outputs: its free run, and the objective on its errors.

Rows are steps in time, and hold the measured outputs where `Feedback` will put the network's own.
The outputs must be linear. device="auto" means the CPU here, which is faster at a chain of steps.
"""

from dataclasses import dataclass, fields
from typing import ClassVar, cast

import numpy as np

from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.protocol import Rows, Sweep, Sweeper, SweepSetup
from gpu_mlp.formulas.losses import find_loss
from gpu_mlp.model.arrays import place
from gpu_mlp.model.memory import MOST_TAPE_BYTES
from gpu_mlp.model.network import Network
from gpu_mlp.model.problem import Problem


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


def run_freely(network: Network, inputs: np.ndarray, feedback: Feedback) -> np.ndarray:
    """The outputs, (n_rows, n_outputs). Those of a run that diverges overflow silently."""
    architecture, backend = network.architecture, select_backend(network.device)
    with backend.activate():
        rows = Rows(place("inputs", inputs, backend, architecture.dtype))
        loss = find_loss("auto", architecture.output_activation)
        setup = SweepSetup(architecture, rows, loss, 1, MOST_TAPE_BYTES)
        outputs = backend.xp.empty((1, len(inputs), architecture.n_outputs), architecture.dtype)
        weights = backend.xp.asarray(network.weights[None])
        backend.recurrence(setup, feedback).run(Sweep(weights, outputs=outputs))
        return backend.download(outputs)[0]


def total_derivatives(
    direct: np.ndarray, slopes: np.ndarray, feedback: Feedback, device: str
) -> np.ndarray:
    """A free run's derivatives by anything, from each row's `direct` ones, which it may overwrite.

    `direct` is (n_rows, n_outputs, any), and `slopes` is the input Jacobian along the run.
    """
    backend = select_backend(device)
    with backend.activate():
        arrays = (np.ascontiguousarray(each, direct.dtype) for each in (slopes, direct))
        placed_slopes, derivatives = map(backend.xp.asarray, arrays)
        backend.carry(feedback, placed_slopes, derivatives)
        return backend.download(derivatives)
