"""What the kernels built on kernels/row_block.cuh need from the host."""

from functools import lru_cache
from math import prod

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.programs import WARP, NamedFormulas
from gpu_mlp.backends.protocol import Array, Rows, SweepSetup
from gpu_mlp.backends.tape import TapeLayout
from gpu_mlp.formulas.activations import identity

UNITS_PER_WARP = 16
MOST_WARPS = 16
UNIT_WORK = 60  # Of an activation, in multiply-adds.


def team_threads(architecture: Architecture) -> int:
    """For a block that is one team."""
    return WARP * min(blocks_for(max(architecture.sizes[1:]), UNITS_PER_WARP), MOST_WARPS)


@lru_cache(maxsize=32)
def pass_work(architecture: Architecture) -> int:
    """The multiply-adds of one row in one pass through the layers, in whole tiles."""
    return sum(
        blocks_for(link.n_out, UNITS_PER_WARP) * UNITS_PER_WARP * (link.n_in + UNIT_WORK)
        for link in architecture.links
    )


def pass_formulas(setup: SweepSetup) -> NamedFormulas:
    """Networks whose hidden layers are all alike share their kernels, whatever their depth."""
    hidden = tuple(each.formula for each in setup.architecture.activations) or (identity,)
    return (
        ("hidden_formula", hidden[:1] if len(set(hidden)) == 1 else hidden),
        ("output_formula", setup.architecture.output_activation.formula),
        ("loss_formula", setup.loss_formula),
    )


def weight_strides(rows: Rows) -> tuple[int, int, int]:
    """The row weights' step by network; the output weights' steps by network and by row."""

    def step(array: Array | None, axis: int) -> int:
        return 0 if array is None or array.shape[axis] == 1 else prod(array.shape[axis + 1 :])

    return step(rows.row_weights, 0), step(rows.output_weights, 0), step(rows.output_weights, 1)


@lru_cache(maxsize=32)
def upload_table(device: Device, architecture: Architecture, layout: TapeLayout) -> Array:
    return device.upload_shared(np.concatenate([layout, *architecture.links], dtype=np.int32))
