"""Units in which a finely sampled model's weights are all of one size.

Neighbouring lags are then nearly equal, and an output hardly changes in a step. A hidden unit would
need huge weights to see a speed, and tiny ones to act on it.
"""

import numpy as np

from gpu_mlp.backends.architecture import Architecture

NEAR_ONE = 4  # Scales within this factor of 1 do not repay a change of basis.
MOST_WEIGHTS = 1500  # With more, the basis would cost several times the rest of a step.


def takes_basis(architecture: Architecture) -> bool:
    return architecture.dtype == np.float64 and architecture.n_weights <= MOST_WEIGHTS


def basis_for(architecture: Architecture, whitening: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """From the weights of a network on whitened inputs, and outputs in units of `changes`."""
    basis, last = np.zeros((architecture.n_weights,) * 2), architecture.layers[-1]
    for link in architecture.links:
        by_unit = np.diag(changes) if link.target == last.target else np.eye(link.n_out)
        by_input = whitening if link.source == 0 else np.eye(link.n_in)
        basis[link.matrix_slice, link.matrix_slice] = np.kron(by_unit, by_input)
        if link.fan_in > link.n_in:
            basis[link.bias_slice, link.bias_slice] = by_unit
    return basis


def is_ill_scaled(whitening: np.ndarray, changes: np.ndarray) -> bool:
    scales = np.append(np.linalg.svdvals(whitening), changes)
    return bool(abs(np.log(scales)).max() >= np.log(NEAR_ONE))


def whitening_of(table: np.ndarray, least_deviation: float) -> np.ndarray:
    """Symmetric. No direction is magnified as if it varied by under `least_deviation`."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(table.T, bias=True)))
    return axes / np.sqrt(np.maximum(variances, 0) + least_deviation**2) @ axes.T
