"""Small matrix products, held in vector registers.

BLAS copies both operands into a layout of its own first, which on a network's small matrices costs
as much as the arithmetic. A tape needs no copying, since each of its features is contiguous.
Kernels link to the two products by name, as to BLAS, so that they are compiled only once.
"""

import math
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import binding
from numba import cfunc, types
from numba.core import cgutils
from numba.extending import intrinsic

from gpu_mlp.backends.cpu.instructions import VECTOR_BYTES, Emitter, Matrix
from gpu_mlp.backends.cpu.jit import CACHE, OPTIONS, SOURCE_DIGEST, subroutine
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED, multiply

TALL, WIDE = 3, 4  # A tile of 12 sums and its operands just fit 16 registers.
# Entries of the small matrix. Past these, BLAS's copies repay themselves.
LARGEST_COMBINED, LARGEST_DOT = 320 * 320, 128 * 128

SIGNATURE = types.void(*[types.intp] * 14)
tiled_product = types.ExternalFunction("gpu_mlp_tiled_product", SIGNATURE)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line, so that no vector of it straddles two."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@subroutine
def combine(a: Any, form: int, b: Any, out: Any, starts: Any, add: bool) -> None:
    """Write or `add` a b to `out`, and to each row its entry in `starts` unless that is empty.

    `a` is small, and PLAIN or TRANSPOSED. The rows of `b` and `out` are a tape's features.
    """
    size = out.itemsize
    if a.size <= LARGEST_COMBINED and out.shape[1] * size % VECTOR_BYTES == 0:
        steps = (a.strides[0], size) if form == PLAIN else (size, a.strides[0])
        tiled_product(
            False, size, a.ctypes.data, steps[0], steps[1], b.ctypes.data, b.strides[0],
            out.ctypes.data, out.strides[0], out.shape[0], out.shape[1], b.shape[0],
            starts.ctypes.data * (len(starts) > 0), add,
        )  # fmt: skip
        return
    for j in range(len(starts)):
        for row in range(out.shape[1]):
            out[j, row] = out[j, row] + starts[j] if add else starts[j]
    multiply(a, form, b, PLAIN, out, 1.0, 1.0 if add or len(starts) else 0.0)


@subroutine
def dot_rows(a: Any, b: Any, out: Any, add: bool) -> None:
    """Write or `add` a b^T to `out`. The rows of `a` and `b` are a tape's features."""
    size = out.itemsize
    if out.size <= LARGEST_DOT and a.shape[1] * size % VECTOR_BYTES == 0:
        tiled_product(
            True, size, a.ctypes.data, a.strides[0], size, b.ctypes.data, b.strides[0],
            out.ctypes.data, out.strides[0], out.shape[0], out.shape[1], a.shape[1], 0, add,
        )  # fmt: skip
    else:
        multiply(a, PLAIN, b, TRANSPOSED, out, 1.0, 1.0 if add else 0.0)


@cache
def link_products() -> Any:
    """Call this before any kernel that multiplies."""

    def product(
        dot: int, size: int, a: int, a_down: int, a_along: int, b: int, b_down: int, out: int,
        out_down: int, n_rows: int, n_columns: int, depth: int, starts: int, add: int,
    ) -> None:  # fmt: skip
        matrices = a, a_down, a_along, b, b_down, out, out_down
        _dispatch(dot, size, (*matrices, n_rows, n_columns, depth, starts, add))

    product.__qualname__ += f"_{SOURCE_DIGEST}"
    compiled = cfunc(SIGNATURE, cache=CACHE, **OPTIONS)(product)
    binding.add_symbol(tiled_product.symbol, compiled.address)
    return compiled


@intrinsic
def _dispatch(typing_context: Any, dot: Any, size: Any, operands: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, a_down, a_along, b, b_down, out, out_down, *rest = cgutils.unpack_tuple(
            builder, values[2]
        )
        for is_dot, write_loops in enumerate((_write_combine, _write_dot)):
            for dtype in (types.float32, types.float64):
                wanted = cgutils.intp_t(is_dot), cgutils.intp_t(dtype.bitwidth // 8)
                tests = map(partial(builder.icmp_signed, "=="), values[:2], wanted)
                with builder.if_then(builder.and_(*tests)):
                    write_loops(
                        Emitter(builder, dtype),
                        Matrix(builder, a, a_down, wanted[1] if is_dot else a_along),
                        Matrix(builder, b, b_down, wanted[1]),
                        Matrix(builder, out, out_down, wanted[1]),
                        *rest,
                    )

    return types.void(dot, size, operands), generate


def _write_combine(
    emit: Emitter, a: Matrix, b: Matrix, out: Matrix, n_rows: Any, n_columns: Any, depth: Any,
    starts: Any, add: Any,
) -> None:  # fmt: skip
    builder, zero = emit.builder, cgutils.intp_t(0)
    has_starts = builder.icmp_signed("!=", starts, zero)
    nothing = builder.ptrtoint(cgutils.alloca_once_value(builder, emit.scalar(0)), cgutils.intp_t)
    step = builder.select(has_starts, out.column_step, zero)
    firsts = Matrix(builder, builder.select(has_starts, starts, nothing), step, zero)

    def tile(column: Any, width: int, row: Any, height: int) -> None:
        rows = [emit.at(row, j) for j in range(height)]
        columns = [emit.at(column, v * emit.lanes) for v in range(width)]
        sums = [[emit.splat(firsts.load(j, zero, emit.scalar))] * width for j in rows]
        with emit.summing(sums, depth, 1) as (k, totals):
            factors = [emit.splat(a.load(j, k, emit.scalar)) for j in rows]
            for v, place in enumerate(columns):
                vector = b.load(k, place, emit.vector)
                for factor, own in zip(factors, totals, strict=True):
                    emit.accumulate(own[v], factor, vector)
        out.put(
            [(sums[j][v], rows[j], columns[v]) for j in range(height) for v in range(width)], add
        )

    def strip(column: Any, width: int) -> None:
        emit.tiles(n_rows, (TALL, 2, 1), 1, partial(tile, column, width))

    emit.tiles(n_columns, (WIDE, 1), emit.lanes, strip)


def _write_dot(
    emit: Emitter, a: Matrix, b: Matrix, out: Matrix, n_rows: Any, n_columns: Any, depth: Any,
    _starts: Any, add: Any,
) -> None:  # fmt: skip
    def tile(column: Any, width: int, row: Any, height: int) -> None:
        rows, sums = [emit.at(row, i) for i in range(height)], [[emit.zero] * width] * height
        with emit.summing(sums, depth, emit.lanes) as (k, totals):
            factors = [a.load(i, k, emit.vector) for i in rows]
            for j in range(width):
                vector = b.load(emit.at(column, j), k, emit.vector)
                for factor, own in zip(factors, totals, strict=True):
                    emit.accumulate(own[j], factor, vector)
        out.put(
            [(emit.sum_lanes(each), i, column) for each, i in zip(sums, rows, strict=True)], add
        )

    def strip(column: Any, width: int) -> None:
        heights = (TALL, 1) if width > 1 else (8, 1)  # Few sums would each wait for the last.
        emit.tiles(n_rows, heights, 1, partial(tile, column, width))

    emit.tiles(n_columns, (WIDE, 3, 1), 1, strip)
