"""Calls from kernels to native code: BLAS and LAPACK, and compiled formulas.

`np.dot` in Numba can neither accumulate nor take a part of a matrix, so kernels call SciPy's
routines directly. They are linked by name, which keeps the kernels cacheable.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import get_cython_function_address, intrinsic

from gpu_mlp.backends.cpu.jit import subroutine

PLAIN, TRANSPOSED = ord("N"), ord("T")
UPPER, LEFT = ord("U"), ord("L")

_POINTER = ir.IntType(8).as_pointer()


def _fortran(library: str, name: str, kinds: str, prefixes: str = "d") -> Any:
    """Bind a routine. Its arguments' `kinds` are c(haracter), i(nteger), r(eal) and a(rray)."""
    for prefix in prefixes:
        address = get_cython_function_address(f"scipy.linalg.cython_{library}", prefix + name)
        binding.add_symbol(f"gpu_mlp_{prefix}{name}", address)

    @intrinsic
    def routine(typing_context: Context, arguments: types.Type) -> Any:
        real = arguments[kinds.index("a")].dtype
        scalars = {"c": types.int8, "i": types.int32, "r": real}

        def generate(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            values: Sequence[ir.Value],
        ) -> ir.Value:
            def by_reference(kind: str, given: types.Type, value: ir.Value) -> ir.Value:
                if kind == "a":
                    return context.make_array(given)(context, builder, value).data
                value = context.cast(builder, value, given, scalars[kind])
                return cgutils.alloca_once_value(builder, value)

            given = zip(kinds, arguments, cgutils.unpack_tuple(builder, values[0]), strict=True)
            pointers = [by_reference(*each) for each in given]
            function = cgutils.get_or_insert_function(
                builder.module,
                ir.FunctionType(ir.VoidType(), [_POINTER] * len(kinds)),
                f"gpu_mlp_{'s' if real == types.float32 else 'd'}{name}",
            )
            builder.call(function, [builder.bitcast(pointer, _POINTER) for pointer in pointers])
            return builder.load(pointers[-1])  # LAPACK's status.

        return types.int32(arguments), generate

    return routine


# These take one tuple of arguments, in Fortran's order and for column-major matrices.
gemm = _fortran("blas", "gemm", "cciiiraiairai", "sd")
gemv = _fortran("blas", "gemv", "ciiraiairai", "sd")
syrk = _fortran("blas", "syrk", "cciirairai")
trsm = _fortran("blas", "trsm", "cccciiraiai")
trsv = _fortran("blas", "trsv", "ccciaiai")
potrf = _fortran("lapack", "potrf", "ciaii")


@subroutine
def multiply(
    a: np.ndarray,
    a_form: int,
    b: np.ndarray,
    b_form: int,
    out: np.ndarray,
    alpha: float,
    beta: float,
) -> None:
    """out = alpha a b + beta out, for matrices whose rows are contiguous.

    A form is PLAIN or TRANSPOSED. Every argument must have the same dtype.
    """
    size = out.itemsize
    a_step, b_step, out_step = a.strides[0] // size, b.strides[0] // size, out.strides[0] // size
    if out.shape[0] == 1:  # gemm is several times slower than gemv on a single row or column.
        step = 1 if a_form == PLAIN else a_step
        gemv((b_form, b.shape[1], b.shape[0], alpha, b, b_step, a, step, beta, out, 1))
    elif out.shape[1] == 1:
        form, step = TRANSPOSED if a_form == PLAIN else PLAIN, b_step if b_form == PLAIN else 1
        gemv((form, a.shape[1], a.shape[0], alpha, a, a_step, b, step, beta, out, out_step))
    else:
        depth = a.shape[1] if a_form == PLAIN else a.shape[0]
        n, m = out.shape
        gemm((b_form, a_form, m, n, depth, alpha, b, b_step, a, a_step, beta, out, out_step))


@intrinsic
def matrix_at(
    typing_context: Context,
    array: types.Type,
    offset: types.Type,
    n_rows: types.Type,
    n_columns: types.Type,
) -> Any:
    """A matrix that starts `offset` entries into a contiguous array. It checks no bounds."""
    return array.copy(ndim=2, layout="C")(array, *[types.intp] * 3), _write_view


@intrinsic
def part_of(
    typing_context: Context,
    array: types.Type,
    offset: types.Type,
    n_rows: types.Type,
    n_columns: types.Type,
    step: types.Type,
) -> Any:
    """Like `matrix_at`, with rows that start `step` entries apart."""
    return array.copy(ndim=2, layout="A")(array, *[types.intp] * 4), _write_view


def _write_view(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    source = context.make_array(signature.args[0])(context, builder, values[0])
    view, size = context.make_array(signature.return_type)(context, builder), source.itemsize
    context.populate_array(
        view,
        data=builder.gep(source.data, [values[1]]),
        shape=values[2:4],
        strides=[builder.mul(values[-1], size), size],
        itemsize=size,
        meminfo=None,
    )
    return view._getvalue()


@intrinsic
def call_loop(
    typing_context: Context, address: types.Type, length: types.Type, arrays: types.Type
) -> Any:
    """Call the C function `void loop(intp length, T* array, ...)` at `address`."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        unpacked = zip(arrays, cgutils.unpack_tuple(builder, values[2]), strict=True)
        pointers = [
            context.make_array(kind)(context, builder, array).data for kind, array in unpacked
        ]
        arguments = [values[1], *pointers]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.void(types.intp, types.intp, arrays), generate
