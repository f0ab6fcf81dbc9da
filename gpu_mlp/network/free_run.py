"""A network that is fed its own earlier outputs: its free run, and that run's derivatives.

device="auto" means the CPU here, which is faster at a chain of steps.
"""

import numpy as np

from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.protocol import Rows, Sweep, SweepSetup
from gpu_mlp.data.arrays import place
from gpu_mlp.data.memory import MOST_TAPE_BYTES
from gpu_mlp.formulas.losses import find_loss
from gpu_mlp.network.network import Network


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
