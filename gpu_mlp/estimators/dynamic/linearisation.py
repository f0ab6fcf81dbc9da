"""A dynamic model's matrices at an operating point."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.memory import require_memory
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.system import DynamicSystem
from gpu_mlp.network.network import Network

MOST_DRIFT = 1e-8  # Of a steady state in one step, in scaled units.
FARTHEST = 100  # From the training data's mean, likewise.
MOST_POLES = 400  # The time to find them grows with the cube, and a fit asks for every candidate.


class Linearisation(NamedTuple):
    """x[t + 1] = A x[t] + B u[t] and y[t] = C x[t] + D u[t], for departures from the point."""

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray


def linearise(system: DynamicSystem, u: np.ndarray, y: np.ndarray | None) -> Linearisation:
    point = system.lags.per_regressor(u, _steady_outputs(system, u, y))
    slopes = system.model.input_jacobian(point[None])[0]
    return _matrices(slopes, system.lags, len(u), system.n_hidden)


def _matrices(slopes: np.ndarray, lags: Lags, n_inputs: int, n_hidden: int) -> Linearisation:
    """The state has, for each fed-back channel and then each input, its past from the newest on."""
    n_outputs = len(slopes)
    channels, delays = np.vstack([lags.outputs, lags.inputs + np.array([n_outputs, 0])]).T
    depths = np.zeros(n_outputs + n_inputs, int)
    np.maximum.at(depths, channels, delays)
    firsts, size = depths.cumsum() - depths, int(depths.sum())
    what, way_out = f"A state of {size:,} numbers", "Use simulate_with_jacobian, or shorter lags."
    require_memory(8 * size**2, CPU.free_bytes(), CPU, what, way_out)

    # Each channel's present value, by the state and then by the present inputs.
    present = np.zeros((len(depths), size + n_inputs))
    columns = np.where(delays > 0, firsts[channels] + delays - 1, size + channels - n_outputs)
    present[:n_outputs, columns], present[n_outputs:, size:] = slopes, np.eye(n_inputs)
    following = np.eye(size, size + n_inputs, -1)
    following[firsts[depths > 0]] = present[depths > 0]
    measured = present[n_hidden:n_outputs]
    return Linearisation(*np.hsplit(following, [size]), *np.hsplit(measured, [size]))


def outer_poles(network: Network, lags: Lags) -> np.ndarray:
    """Those of a linear network; or of a shortcut, which rules once the hidden units saturate.

    None are given where the lags reach back too far, as a year does in hourly samples.
    """
    channels, delays = lags.outputs.T
    if sum(delays[channels == each].max() for each in np.unique(channels)) > MOST_POLES:
        return np.zeros(0)
    link, undriven = network.architecture.links[-1], Lags(lags.outputs, lags.inputs[:0])
    slopes = network.weights[link.matrix_slice].reshape(link.n_out, -1)[:, : len(lags.outputs)]
    return np.linalg.eigvals(_matrices(slopes, undriven, 0, 0).A)


def _steady_outputs(system: DynamicSystem, u: np.ndarray, y: np.ndarray | None) -> np.ndarray:
    """The static model's outputs that come nearest to repeating themselves, with any given y."""
    model, lags, scaling = system.model, system.lags, system.model.outputs
    given = np.empty(0) if y is None else y
    n_free = model.columns.n_outputs - len(given)

    def outputs(free: np.ndarray) -> np.ndarray:
        return np.append(scaling.offset[:n_free] + scaling.scale[:n_free] * free, given)

    def drift(free: np.ndarray) -> np.ndarray:
        now = outputs(free)
        return (model.predict(lags.per_regressor(u, now)[None])[0] - now) / scaling.scale

    if n_free == 0:
        return given
    found = least_squares(drift, np.zeros(n_free), "3-point", method="lm", xtol=1e-14, gtol=1e-14)
    if y is None and (abs(found.fun).max() > MOST_DRIFT or abs(found.x).max() > FARTHEST):
        raise ValueError(
            f"The model has no steady state near its training data at u={u.tolist()}, as when its "
            "output integrates its input. Pass y too."
        )
    return outputs(found.x)
