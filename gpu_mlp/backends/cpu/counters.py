"""Counters by which kernels on different threads wait for one another: the twin of counters.cuh."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from gpu_mlp.backends.cpu.jit import subroutine

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("gpu_mlp_yield", ctypes.cast(_yield, ctypes.c_void_p).value)
yield_core = types.ExternalFunction("gpu_mlp_yield", types.int32())


@intrinsic
def fetch_and_add(
    typing_context: Context, counters: types.Type, index: types.Type, amount: types.Type
) -> Any:
    """Add atomically to an int64, and return what it was. All earlier stores become visible."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        place = _place(context, builder, counters, values)
        return builder.atomic_rmw("add", place, values[2], "seq_cst")

    return types.int64(counters, types.intp, types.int64), generate


@intrinsic
def read(typing_context: Context, counters: types.Type, index: types.Type) -> Any:
    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.load_atomic(_place(context, builder, counters, values), "seq_cst", 8)

    return types.int64(counters, types.intp), generate


@intrinsic
def write(
    typing_context: Context, counters: types.Type, index: types.Type, value: types.Type
) -> Any:
    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        builder.store_atomic(values[2], _place(context, builder, counters, values), "seq_cst", 8)

    return types.void(counters, types.intp, types.int64), generate


def _place(
    context: BaseContext, builder: ir.IRBuilder, counters: types.Array, values: Sequence[ir.Value]
) -> ir.Value:
    return builder.gep(context.make_array(counters)(context, builder, values[0]).data, [values[1]])


@subroutine
def wait_until(counters: np.ndarray, index: int, count: int) -> None:
    while read(counters, index) < count:
        yield_core()  # If there are more threads than cores, the awaited one needs this core.
