"""Loops over matrices in tiles that fill the vector registers, written as instructions.

Kernels link to them by name, as to BLAS, so that they are compiled only once for each dtype.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from gpu_mlp.backends.cpu.caching import cached_cfunc
from gpu_mlp.backends.cpu.instructions import VECTOR_BYTES, Emitter, Matrix
from gpu_mlp.backends.cpu.jit import SOURCE_DIGEST, UNCOUNTED

COMBINE, DOT, TRANSPOSE = range(3)
TALL, WIDE = 3, 4  # A tile of 12 sums and its operands just fit 16 registers.
TALLER = (2 * TALL,) if VECTOR_BYTES == 64 else ()  # AVX-512 has 32 registers.
LONG = 8  # The height of a tile one vector wide, in which fewer sums would each wait for the last.
SQUARE_BYTES = 32  # A row of a tile that is transposed.


@intrinsic
def run_tiles(typing_context: Context, out: types.Type, operands: types.Type) -> Any:
    """Call the loops for the dtype of the array `out`. The `operands` are those of `_tiles`."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        _signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        given = zip(operands, cgutils.unpack_tuple(builder, values[1]), strict=True)
        arguments = [context.make_array(out)(context, builder, values[0]).data]
        arguments += [context.cast(builder, value, kind, types.intp) for kind, value in given]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, f"gpu_mlp_{out.dtype}")
        builder.call(function, arguments)

    return types.void(out, operands), generate


@cache
def link_tiles(dtype: np.dtype) -> Any:
    """Call this before any kernel that multiplies or transposes."""
    signature = types.void(types.CPointer(from_dtype(dtype)), *[types.intp] * 12)
    compiled = cached_cfunc(_tiles, signature, **UNCOUNTED)
    binding.add_symbol(f"gpu_mlp_{dtype.name}", compiled.address)
    return compiled


def _tiles(
    out: Any, job: int, out_down: int, n_rows: int, n_columns: int, a: int, a_down: int,
    a_along: int, b: int, b_down: int, depth: int, starts: int, add: int,
) -> None:  # fmt: skip
    """`a`, `b` and `starts` are addresses, and steps `down` and `along` are in bytes."""
    matrices = out_down, a, a_down, a_along, b, b_down
    _dispatch(out, job, (*matrices, n_rows, n_columns, depth, starts, add))


_tiles.__qualname__ += f"_{SOURCE_DIGEST}"


@intrinsic
def _dispatch(
    typing_context: Context, out: types.Type, job: types.Type, operands: types.Type
) -> Any:
    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        _signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        out_down, a, a_down, a_along, b, b_down, *rest = cgutils.unpack_tuple(builder, values[2])
        size = cgutils.intp_t(out.dtype.bitwidth // 8)
        writers: list[Any] = [_write_combine, _write_dot, _write_transpose]
        for index, write_loops in enumerate(writers):
            with builder.if_then(builder.icmp_signed("==", values[1], cgutils.intp_t(index))):
                write_loops(
                    Emitter(builder, out.dtype),
                    Matrix(builder, a, a_down, a_along if index == COMBINE else size),
                    Matrix(builder, b, b_down, size),
                    Matrix(builder, builder.ptrtoint(values[0], cgutils.intp_t), out_down, size),
                    *rest,
                )

    return types.void(out, job, operands), generate


def _write_combine(
    emit: Emitter, a: Matrix, b: Matrix, out: Matrix, n_rows: ir.Value, n_columns: ir.Value,
    depth: ir.Value, starts: ir.Value, add: ir.Value,
) -> None:  # fmt: skip
    builder, zero = emit.builder, cgutils.intp_t(0)
    has_starts = builder.icmp_signed("!=", starts, zero)
    nothing = builder.ptrtoint(cgutils.alloca_once_value(builder, emit.scalar(0)), cgutils.intp_t)
    step = builder.select(has_starts, out.column_step, zero)
    firsts = Matrix(builder, builder.select(has_starts, starts, nothing), step, zero)

    def tile(column: ir.Value, width: int, row: ir.Value, height: int) -> None:
        rows = [emit.at(row, j) for j in range(height)]
        columns = [emit.at(column, v * emit.lanes) for v in range(width)]
        sums = [[emit.splat(firsts.load(j, zero, emit.scalar))] * width for j in rows]
        for j, place in product(rows, columns[::2]):
            out.prefetch(j, place)
        with emit.summing(sums, depth, 1) as (k, totals):
            factors = [emit.splat(a.load(j, k, emit.scalar)) for j in rows]
            for v, place in enumerate(columns):
                vector = b.load(k, place, emit.vector)
                for factor, own in zip(factors, totals, strict=True):
                    emit.accumulate(own[v], factor, vector)
        out.put(
            [(sums[j][v], rows[j], columns[v]) for j in range(height) for v in range(width)], add
        )

    def strip(column: ir.Value, width: int) -> None:
        heights = (*TALLER, TALL, 2, 1) if width > 1 else (LONG, TALL, 1)
        emit.tiles(n_rows, heights, 1, partial(tile, column, width))

    emit.tiles(n_columns, (WIDE, 1), emit.lanes, strip)


def _write_dot(
    emit: Emitter, a: Matrix, b: Matrix, out: Matrix, n_rows: ir.Value, n_columns: ir.Value,
    depth: ir.Value, _starts: ir.Value, add: ir.Value,
) -> None:  # fmt: skip
    def tile(column: ir.Value, width: int, row: ir.Value, height: int) -> None:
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

    def strip(column: ir.Value, width: int) -> None:
        heights = (*TALLER, TALL, 1) if width > 1 else (LONG, TALL, 1)
        emit.tiles(n_rows, heights, 1, partial(tile, column, width))

    emit.tiles(n_columns, (WIDE, 3, 1), 1, strip)


def _write_transpose(
    emit: Emitter,
    a: Matrix,
    _b: Matrix,
    out: Matrix,
    n_rows: ir.Value,
    n_columns: ir.Value,
    *_: Any,
) -> None:
    builder, side = emit.builder, SQUARE_BYTES // out.column_step.constant
    step, line = cgutils.intp_t(side), ir.VectorType(emit.scalar, side)

    def within(first: ir.Value, length: ir.Value) -> ir.Value:
        """The last tile overlaps the one before."""
        last = builder.sub(length, step)
        return builder.select(builder.icmp_signed("<", first, last), first, last)

    fits = builder.and_(*(builder.icmp_signed(">=", each, step) for each in (n_rows, n_columns)))
    with builder.if_else(fits) as (in_tiles, one_by_one):
        with (
            in_tiles,
            cgutils.for_range_slice(builder, cgutils.intp_t(0), n_columns, step) as (across, _),
            cgutils.for_range_slice(builder, cgutils.intp_t(0), n_rows, step) as (down, _),
        ):
            row, column = within(down, n_rows), within(across, n_columns)
            lines = emit.transposed([a.load(emit.at(column, i), row, line) for i in range(side)])
            for i, each in enumerate(lines):
                out.store(each, emit.at(row, i), column)
        with one_by_one, builder.if_else(builder.icmp_signed("<", n_rows, n_columns)) as branches:
            for branch, turn in zip(branches, (1, -1), strict=True):
                shorter, longer = (n_rows, n_columns)[::turn]
                with (
                    branch,
                    cgutils.for_range(builder, shorter) as outer,
                    cgutils.for_range(builder, longer) as inner,
                ):
                    row, column = (outer.index, inner.index)[::turn]
                    out.store(a.load(column, row, emit.scalar), row, column)
