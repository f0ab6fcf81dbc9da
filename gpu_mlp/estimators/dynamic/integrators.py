"""Plants that integrate: shift the state some way, and the whole run shifts with it.

A free network only nearly does so, and only within the training range, which such a plant soon
leaves. So its hidden units are made blind to the shift, and its shortcut passes it on exactly.
"""

from copy import copy

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.linearisation import outer_poles
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import layers_of

LEAST_MEMORY = 300  # Samples. A mode that lasts so long may be an integrator.


def count_slow_modes(linear: Network, lags: Lags) -> int:
    poles = outer_poles(linear, lags)
    return min(int(np.sum(abs(poles - 1) < 1 / LEAST_MEMORY)), len(_fed_back(lags)))


def made_to_integrate(linear: Network, lags: Lags, count: int) -> tuple[Network, np.ndarray]:
    """The nearest linear model with so many integrators, and their shifts of its inputs."""
    linear, fed = copy(linear), _fed_back(lags)
    matrix = layers_of(linear)[0][0]
    reads = np.zeros((matrix.shape[1], len(fed)))
    reads[: len(lags.outputs)] = lags.outputs[:, :1] == fed
    directions = np.linalg.svd(matrix[fed] @ reads - np.eye(len(fed)))[2][-count:].T
    shifts = reads @ directions
    matrix[fed] -= (matrix[fed] @ shifts - directions) @ np.linalg.pinv(shifts)
    return linear, shifts


def shifts_first(whitening: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """A whitening whose first columns alone see the shifts."""
    return whitening @ np.linalg.qr(whitening.T @ shifts, mode="complete")[0]


def free_weights(architecture: Architecture, lags: Lags, count: int) -> np.ndarray:
    """The mask that keeps the integrators, for weights on the columns of `shifts_first`."""
    mask = np.ones(architecture.n_weights, bool)
    first, shortcut = architecture.links[0], architecture.links[-1]
    mask[first.matrix_slice].reshape(first.n_out, -1)[:, :count] = False
    mask[shortcut.matrix_slice].reshape(shortcut.n_out, -1)[_fed_back(lags), :count] = False
    return mask


def _fed_back(lags: Lags) -> np.ndarray:
    return np.unique(lags.outputs[:, 0])
