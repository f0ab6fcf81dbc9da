"""A `SweepSetup` in the form that the kernels take. An empty array stands for None."""

from functools import cache, lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import Architecture, Link
from gpu_mlp.backends.cpu.jit import view
from gpu_mlp.backends.cpu.loops import (
    activation_loop,
    compile_loop,
    loss_loop,
    slope_loop,
    value_loop,
)
from gpu_mlp.backends.cpu.tiles import link_tiles
from gpu_mlp.backends.protocol import SweepSetup
from gpu_mlp.backends.unscaled import Unscaled

unsigned = np.uintp  # An index of this type needs no test for counting from the end.
FLOAT64 = np.dtype(np.float64)
# A `Link`, and for a hidden layer the addresses of its activation's compiled loops.
LINK = np.dtype([(name, np.intp) for name in (*Link._fields, "value_loop", "derivative_loop")])

# Arguments in a plain tuple, which its one reader unpacks. Numba is slow to recognise named ones.
type Bundle = tuple[Any, ...]


class Loops(NamedTuple):
    """Addresses of the output layer's compiled formulas."""

    output: int
    loss: int


class Data(NamedTuple):
    """`Rows`; or one network's, whose weights then lack the axis of networks."""

    inputs: np.ndarray
    targets: np.ndarray
    row_weights: np.ndarray
    output_weights: np.ndarray


@lru_cache(maxsize=32)
def bind_links(architecture: Architecture, *, bends: bool = True) -> np.ndarray:
    """The `LINK`s. Without `bends`, hidden units give no second derivatives."""
    link_tiles(dtype := architecture.dtype)
    kinds = value_loop, activation_loop if bends else slope_loop
    loops = [
        [compile_loop(kind, activation.formula, dtype).address for kind in kinds]
        for activation in architecture.activations
    ]
    rows = zip_longest(architecture.links, loops, fillvalue=(0, 0))
    return np.array([(*link, *addresses) for link, addresses in rows], LINK)


def bind_output(architecture: Architecture) -> int:
    formula = architecture.output_activation.formula
    return compile_loop(activation_loop, formula, architecture.dtype).address


def bind_loops(setup: SweepSetup) -> Loops:
    loss = compile_loop(loss_loop, setup.loss_formula, setup.architecture.dtype)
    return Loops(bind_output(setup.architecture), loss.address)


def bind_rows(setup: SweepSetup) -> Data:
    rows, dtype = setup.rows, setup.architecture.dtype
    arrays = (
        rows.inputs.table if isinstance(rows.inputs, Unscaled) else rows.inputs,
        nothing(dtype, 2) if rows.targets is None else rows.targets,
        or_nothing(rows.row_weights, dtype, 2),
        or_nothing(rows.output_weights, dtype, 3),
    )
    return Data(*map(read_only, arrays))


def bind_picking(inputs: np.ndarray | Unscaled) -> Bundle:
    """The rows to take, with their offsets and scales; or none, for all as they are."""
    if isinstance(inputs, Unscaled):
        return tuple(map(read_only, (inputs.kept, inputs.offset, inputs.scale)))
    return tuple(read_only(nothing(np.dtype(kind), 1)) for kind in (np.intp, float, float))


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba would compile a kernel again for each mix of writable and read-only arrays."""
    view = array.view()
    view.flags.writeable = False
    return view


@view
def own(array: np.ndarray, network: int) -> np.ndarray:
    """One network's share of an array, whose first axis is the networks or has length 1."""
    return array[network % len(array)]


@view
def own_data(rows: Data, network: int) -> Data:
    weights = own(rows.row_weights, network), own(rows.output_weights, network)
    return Data(rows.inputs, rows.targets, weights[0], weights[1])


@cache
def nothing(dtype: np.dtype, ndim: int) -> np.ndarray:
    return np.empty((0,) * ndim, dtype)


def or_nothing(array: np.ndarray | None, dtype: np.dtype, ndim: int) -> np.ndarray:
    """For None, an array of which every network's share is empty."""
    return _empty_shares(dtype, ndim) if array is None else array


@cache
def _empty_shares(dtype: np.dtype, ndim: int) -> np.ndarray:
    return nothing(dtype, ndim - 1)[None] if ndim > 1 else nothing(dtype, 1)
