"""One step of recursive least squares: the twin of kernels/least_squares.cuh."""

from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.cpu.jit import subroutine
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED, matrix_at, multiply
from gpu_mlp.backends.cpu.passes import DELTA, SENSITIVITY, output_units
from gpu_mlp.backends.tape import TapeLayout


class BoundLeastSquares(NamedTuple):
    """A `LeastSquares` and its scratch. If there is none, `members` is empty."""

    members: np.ndarray
    covariances: np.ndarray
    numbers: np.ndarray
    residuals: np.ndarray  # (most residuals,)
    jacobian: np.ndarray  # (most residuals, n_members)
    gain: np.ndarray  # The same.
    innovation: np.ndarray  # (most residuals, most residuals)


@subroutine
def read_residuals(
    tape: np.ndarray, layout: TapeLayout, n_rows: int, squares: BoundLeastSquares
) -> None:
    residuals = output_units(tape, layout, DELTA)
    for r in range(n_rows * layout.n_outputs):
        squares.residuals[r] = residuals[r % layout.n_outputs, r // layout.n_outputs]


@subroutine
def update_least_squares(
    tape: np.ndarray,
    layout: TapeLayout,
    n_rows: int,
    squares: BoundLeastSquares,
    weights: np.ndarray,
) -> None:
    n, members, residuals = n_rows * layout.n_outputs, squares.members, squares.residuals
    jacobian, gain, innovation = squares.jacobian[:n], squares.gain[:n], squares.innovation[:n, :n]
    variance, forgetting, noise = squares.numbers[0], squares.numbers[1], squares.numbers[2]
    for r in range(n):
        row, plane = r // layout.n_outputs, SENSITIVITY + r % layout.n_outputs
        for i, member in enumerate(members):
            jacobian[r, i] = (
                tape[member.unit + plane * layout.n_units, row] * tape[member.input, row]
            )
    for i, member in enumerate(members):
        if i == member.first:
            covariance = matrix_at(squares.covariances, member.row, member.size, member.size)
            block = slice(i, i + member.size)
            multiply(jacobian[:, block], PLAIN, covariance, PLAIN, gain[:, block], 1.0, 0.0)
    multiply(jacobian, PLAIN, gain, TRANSPOSED, innovation, 1.0, 0.0)
    sound = eliminate(innovation, forgetting, gain, residuals)

    for i, member in enumerate(members):
        for r in range(n if sound else 0):
            weights[member.weight] -= gain[r, i] * residuals[r]
        if i != member.first:
            continue
        covariance = matrix_at(squares.covariances, member.row, member.size, member.size)
        own_gain, trace = gain[:, i : i + member.size], 0.0
        # Forgetting must not blow P up where the data says nothing.
        for k in range(member.size):
            trace += covariance[k, k]
            for r in range(n):
                trace -= own_gain[r, k] ** 2
        growth = 1.0 if trace > forgetting * variance * member.size else 1 / forgetting
        multiply(own_gain, TRANSPOSED, own_gain, PLAIN, covariance, -growth, growth)
        for k in range(member.size):
            for other in range(0 if sound else member.size):
                covariance[k, other] = 0
            covariance[k, k] += noise if sound else variance


@subroutine
def eliminate(
    innovation: np.ndarray, forgetting: float, gain: np.ndarray, residuals: np.ndarray
) -> bool:
    """Multiply `gain` and `residuals` by L^-1, and return whether L exists."""
    n = len(innovation)
    for r in range(n):
        pivot = innovation[r, r] + forgetting
        if not 0 < pivot < 1e300:
            return False
        for s in range(r + 1, n):
            factor = innovation[s, r] / pivot
            residuals[s] -= factor * residuals[r]
            for column in range(r + 1, n):
                innovation[s, column] -= factor * innovation[r, column]
            for i in range(gain.shape[1]):
                gain[s, i] -= factor * gain[r, i]
        scale = 1 / np.sqrt(pivot)
        residuals[r] *= scale
        for i in range(gain.shape[1]):
            gain[r, i] *= scale
    return True
