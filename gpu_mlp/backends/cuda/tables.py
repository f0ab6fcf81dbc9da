"""Launchers for kernels/tables.cu."""

from gpu_mlp.backends.cuda.device import Device, blocks_for
from gpu_mlp.backends.cuda.programs import C_TYPES, WARP, Program
from gpu_mlp.backends.protocol import Array

GRAM_TILE = 16
GRAM_WARPS = 8


def find_largest(device: Device, vectors: Array, out: Array) -> None:
    n_networks, length = vectors.shape
    device.launch(_program("find_largest"), (n_networks,), WARP, vectors, out, length)


def sum_columns(device: Device, tables: Array, out: Array, where: Array) -> None:
    n_networks, n_rows, n_columns = tables.shape
    program = _program(f"sum_columns<{C_TYPES[tables.dtype]}>")
    threads = WARP * min(blocks_for(n_rows, WARP), 32)
    device.launch(program, (n_columns, n_networks), threads, tables, where, out, n_rows)


def sum_groups(device: Device, vectors: Array, groups: Array, out: Array) -> None:
    n_networks, n_groups = out.shape
    threads = WARP * min(blocks_for(len(groups), WARP), 8)
    program = _program("sum_groups")
    device.launch(program, (n_groups, n_networks), threads, vectors, groups, out, len(groups))


def spread_groups(device: Device, values: Array, groups: Array, out: Array) -> None:
    n_networks, length = out.shape
    grid, program = (blocks_for(length, 8 * WARP), n_networks), _program("spread_groups")
    device.launch(program, grid, 8 * WARP, values, groups, out, length, values.shape[1])


def add_gram(device: Device, tables: Array, factors: Array, matrix: Array) -> None:
    n_networks, n_rows, size = tables.shape
    n_tiles = blocks_for(size, GRAM_TILE)
    device.launch_in_slices(
        _program("add_gram"), (n_tiles, n_tiles, n_networks), GRAM_WARPS * WARP,
        tables, factors, matrix, n_rows, size, block_work=GRAM_TILE**2 * n_rows,
    )  # fmt: skip


def _program(kernel: str) -> Program:
    return Program("tables.cu", kernel, constants=(("GRAM_WARPS", GRAM_WARPS),))
