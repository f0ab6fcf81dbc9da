"""What the kernels built on kernels/row_block.cuh need from the host."""

from functools import lru_cache

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.cuda.device import Device
from gpu_mlp.backends.protocol import Array, SweepSetup
from gpu_mlp.backends.tape import TapeLayout
from gpu_mlp.formulas.parsing import Formula

UNITS_PER_WARP = 16


def pass_formulas(setup: SweepSetup) -> tuple[tuple[str, Formula], ...]:
    return (
        ("hidden_formula", setup.architecture.activation.formula),
        ("output_formula", setup.architecture.output_activation.formula),
        ("loss_formula", setup.loss.formula),
    )


def stride_of(matrix: Array | None) -> int:
    """The step between a matrix's rows, which is 0 if its one row is shared."""
    return 0 if matrix is None or len(matrix) == 1 else matrix.shape[1]


@lru_cache(maxsize=32)
def upload_table(device: Device, architecture: Architecture, layout: TapeLayout) -> Array:
    return device.cupy.asarray(np.concatenate([layout, *architecture.links], dtype=np.int32))
