"""Launchers for kernels/vectors.cu."""

from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.programs import C_TYPES, WARP, Program
from gpu_mlp.backends.protocol import Array
from gpu_mlp.formulas.parsing import Formula

THREADS = 256


def map_vectors(
    device: Device, formula: Formula, *operands: Array, out: Array, where: Array | None
) -> None:
    n_networks, length = out.shape
    program = _program(f"map_vectors<{C_TYPES[out.dtype]}, {_kinds(operands)}>", formula)
    grid = blocks_for(length, THREADS), n_networks
    device.launch(program, grid, THREADS, length, where, out, *operands)


def sum_vectors(
    device: Device,
    formula: Formula,
    *operands: Array,
    out: Array,
    where: Array | None,
    add: bool = False,
) -> None:
    n_results, n_networks = out.shape
    length = max(operand.size for operand in operands) // n_networks
    program = _program(f"sum_vectors<{n_results}, {_kinds(operands)}>", formula)
    threads = WARP * min(blocks_for(length, WARP), 32)
    device.launch(program, (n_networks,), threads, length, add, where, out, *operands)


def apply_to_records(device: Device, formula: Formula, *tables: Array) -> None:
    n_networks = tables[0].shape[1]
    sizes = ", ".join(str(len(table)) for table in tables)
    program = _program(f"apply_to_records<{sizes}>", formula)
    device.launch(program, (blocks_for(n_networks, WARP),), WARP, n_networks, *tables)


def _program(kernel: str, formula: Formula) -> Program:
    return Program("vectors.cu", kernel, formulas=(("formula", formula),))


def _kinds(operands: tuple[Array, ...]) -> str:
    return ", ".join(
        f"{'Vectors' if operand.ndim == 2 else 'Scalars'}<{C_TYPES[operand.dtype]}>"
        for operand in operands
    )
