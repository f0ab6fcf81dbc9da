"""A `SweepSetup` in the form that the kernels take. An empty array stands for None."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import Link
from gpu_mlp.backends.cpu.loops import activation_loop, compile_loop, loss_loop, value_loop
from gpu_mlp.backends.protocol import SweepSetup

FLOAT64 = np.dtype(np.float64)
LINK = np.dtype([(name, np.intp) for name in Link._fields])


class Loops(NamedTuple):
    """Addresses of compiled formulas."""

    hidden_value: int
    hidden: int
    output: int
    loss: int


class Data(NamedTuple):
    """One network's `Rows`."""

    inputs: np.ndarray
    targets: np.ndarray
    row_weights: np.ndarray
    output_weights: np.ndarray


def bind_links(setup: SweepSetup) -> np.ndarray:
    return np.array(list(setup.architecture.links), LINK)


def bind_loops(setup: SweepSetup) -> Loops:
    architecture = setup.architecture
    loops = (
        (value_loop, architecture.activation.formula),
        (activation_loop, architecture.activation.formula),
        (activation_loop, architecture.output_activation.formula),
        (loss_loop, setup.loss.formula),
    )
    return Loops(*(compile_loop(*loop, architecture.dtype).address for loop in loops))


def bind_data(setup: SweepSetup, network: int) -> Data:
    rows, dtype = setup.rows, setup.architecture.dtype
    weights, by_output = rows.row_weights, rows.output_weights
    arrays = (
        rows.inputs,
        nothing(dtype, 2) if rows.targets is None else rows.targets,
        nothing(dtype, 1) if weights is None else weights[network % len(weights)],
        nothing(dtype, 2) if by_output is None else by_output[network % len(by_output)],
    )
    # Numba would compile a kernel again for each mix of writable and read-only arrays.
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    return Data(*views)


@cache
def nothing(dtype: np.dtype, ndim: int) -> np.ndarray:
    return np.empty((0,) * ndim, dtype)


def row_of(array: np.ndarray | None, network: int, dtype: np.dtype, ndim: int) -> np.ndarray:
    return nothing(dtype, ndim) if array is None else array[network]
