"""Following a plant's state as its samples come: a Kalman predictor with a fixed gain."""

import numpy as np
from scipy.linalg import solve_discrete_are

from gpu_mlp.estimators.dynamic.record import Record
from gpu_mlp.model.function import ModelFunction
from gpu_mlp.model.model import Model

DISTURBANCES = 10.0 ** np.arange(-6, 5, 2)  # The states' noise in one step, over the outputs'.
TUNING_SAMPLES, CLOSE_TO_BEST = 500, 1.05
FORGETTING = 1 - 1e-6  # It gives an integrator that no output shows a solution.


def observe(
    model: Model, gain: np.ndarray, state: np.ndarray, inputs: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """For each sample, the next state once its y is known, and the y that was expected."""
    function, size, outputs = ModelFunction(model), len(state), np.empty((len(y), sum(gain.shape)))
    known, row = ~np.isnan(y), np.append(state, inputs[:1])
    for t, output in enumerate(outputs):
        row[size:] = inputs[t]
        output[:] = function(row)
        output[:size] += gain @ np.where(known[t], y[t] - output[size:], 0)
        if not abs(output).max() < np.inf:
            outputs[t:] = np.nan
            break
        row[:size] = output[:size]
    return outputs


def settle(model: Model, gain: np.ndarray, run: Record) -> np.ndarray:
    """`observe` over a scaled run that has its first state; uncorrected, if that does as well."""
    return _first_good(model, [0 * gain, gain] if gain.any() else [gain], run)[1]


def tune_gain(model: Model, run: Record, states: np.ndarray) -> np.ndarray:
    """The gain that best predicts a scaled run, along which the model has these `states`."""
    size, X = states.shape[1], np.hstack([states, run.X[:, states.shape[1] :]])
    scale = model.outputs.scale[size:]
    gains = [np.zeros((size, len(scale)))]
    if not np.isfinite(X).all():
        return gains[0]
    slopes = model.network.input_jacobian(X).mean(axis=0, dtype=np.float64)[:, :size]
    A, C = FORGETTING * slopes[:size], slopes[size:]
    for disturbance in DISTURBANCES:
        try:
            P = solve_discrete_are(A.T, C.T, disturbance * np.eye(size), np.eye(len(C)))
            gains.append(np.linalg.solve(C @ P @ C.T + np.eye(len(C)), C @ P @ A.T).T / scale)
        except (np.linalg.LinAlgError, ValueError):
            continue
    return _first_good(model, gains, run)[0]


def _first_good(model: Model, gains: list[np.ndarray], run: Record) -> tuple[np.ndarray, ...]:
    """The first gain that predicts about as well as any, and what it observes."""
    size, raw = len(gains[0]), model.inputs.invert(run.X.astype(np.float64))
    scale, offset = model.outputs.scale[size:], model.outputs.offset[size:]
    y = run.Y * scale + offset
    with np.errstate(all="ignore"):
        seen = [observe(model, gain, raw[0, :size], raw[:, size:], y) for gain in gains]
        errors = np.array([run.rms(run.errors((each[:, size:] - offset) / scale)) for each in seen])
    first = int(np.argmax(errors <= CLOSE_TO_BEST * errors.min()))
    return gains[first], seen[first]
