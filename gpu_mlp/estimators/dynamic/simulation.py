"""A fitted model's free run, and its derivatives by the inputs, in the user's units."""

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.memory import require_memory
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.series import Experiment
from gpu_mlp.model.model import Model
from gpu_mlp.network.free_run import run_freely, total_derivatives

PIECE_ENTRIES = 2**18  # Regressors built at a time.
RUNAWAY = 1000  # An output this many times its range outside that range has diverged.


class DivergenceError(ArithmeticError):
    """A free run left all bounds at sample `step`. `outputs` holds the samples before it."""

    def __init__(self, step: int, outputs: np.ndarray) -> None:
        super().__init__(step, outputs)
        self.step, self.outputs = step, outputs

    def __str__(self) -> str:
        return (
            f"The free run diverges at step {self.step}: an output is over {RUNAWAY} times its "
            "training range away. Keep the inputs and the initial state within the training "
            "data, or fit with a larger alpha, a committee, or longer windows."
        )


def free_run(
    model: Model, lags: Lags, u: np.ndarray, y_init: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """`y_init`, and then the model's own outputs to the end of `u`.

    `bounds` is the range of the measured outputs, which come after any hidden ones.
    """
    network, (low, high) = model.network, bounds
    margin = RUNAWAY * np.where(high > low, high - low, np.maximum(abs(high), 1))
    run = Experiment(u, np.zeros((len(u), y_init.shape[1])))
    run.y[: len(y_init)] = y_init
    piece_rows = max(PIECE_ENTRIES // network.architecture.n_inputs, 1)
    for begin in range(len(y_init), len(u), piece_rows):
        X = lags.regressors(run[begin - lags.longest : begin + piece_rows])
        X = model.inputs.apply(X, network.architecture.dtype)
        with np.errstate(all="ignore"):
            y = model.outputs.invert(run_freely(network, X, lags.feedback([len(X)])))
        run.y[begin : begin + len(y)] = y
        measured = y[:, -len(low) :]
        sound = ((low - margin <= measured) & (measured <= high + margin)).all(axis=1)
        if not sound.all():
            step = begin + int(sound.argmin())
            raise DivergenceError(step, run.y[:step])
    return run.y


def run_jacobian(model: Model, lags: Lags, run: Experiment, n_given: int) -> np.ndarray:
    """d y[t, m] / d u[s, i], as (t, m, s, i), along a free run from `n_given` samples."""
    network, (n_samples, n_inputs) = model.network, run.u.shape
    shape = n_samples, run.y.shape[1], n_samples, n_inputs
    what, way_out = f"The Jacobian over {n_samples:,} samples", "Use a shorter horizon."
    require_memory(16 * run.u.size * run.y.size, CPU.free_bytes(), CPU, what, way_out)

    X = lags.regressors(run[n_given - lags.longest :])
    slopes = network.input_jacobian(model.inputs.apply(X, network.architecture.dtype))
    slopes = slopes * model.outputs.scale[:, None] / model.inputs.scale
    jacobian, times = np.zeros(shape), np.arange(n_given, n_samples)
    for column, (channel, lag) in enumerate(lags.inputs.tolist(), len(lags.outputs)):
        jacobian[times, :, times - lag, channel] = slopes[:, :, column]
    direct = jacobian[n_given:].reshape(*slopes.shape[:2], -1)
    direct[...] = total_derivatives(direct, slopes, lags.feedback([len(X)]), network.device)
    return jacobian
