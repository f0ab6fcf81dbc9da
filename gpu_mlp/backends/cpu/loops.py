"""Formulas compiled into vectorised loops, which kernels call by address.

A kernel is thus compiled once for all activations and losses, users' own included.
"""

import ast
import inspect
from dataclasses import fields
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import carray, from_dtype, types
from numba.np.unsafe.ndarray import to_fixed_tuple

from gpu_mlp.backends.cpu.caching import cached_cfunc
from gpu_mlp.backends.cpu.instructions import interleave
from gpu_mlp.backends.cpu.jit import OPTIONS, SOURCE_DIGEST, digest
from gpu_mlp.backends.cpu.vector_math import inlined, vector_math
from gpu_mlp.formulas.parsing import Formula, parse
from gpu_mlp.formulas.rules import MOST_NUMBERS, is_rule, n_memories, number_names

type Pointer = Any  # To numbers in C, which Numba indexes like an array.

# Each compiled copy of a loop has its own.
formula: Any = None
N_MEMORIES = 0
FIRST_RECORD: Any = None
SECOND_RECORD: Any = None


def value_loop(length: int, value: Pointer) -> None:
    """Replace v by f(v)."""
    interleave(write_value, length, (value,))


def activation_loop(length: int, v: Pointer, value: Pointer, slope: Pointer, bend: Pointer) -> None:
    """Write f(v) and its derivatives."""
    interleave(write_derivatives, length, (v, value, slope, bend))


def slope_loop(length: int, v: Pointer, value: Pointer, slope: Pointer, bend: Pointer) -> None:
    """Like `activation_loop`, for passes that never read the second derivative."""
    interleave(write_slope, length, (v, value, slope))


def third_loop(length: int, v: Pointer, third: Pointer) -> None:
    interleave(write_third, length, (v, third))


def write_third(i: int, v: Pointer, third: Pointer) -> None:
    third[i] = formula(v[i])


def write_value(i: int, value: Pointer) -> None:
    value[i] = formula(value[i])[0]


def write_slope(i: int, v: Pointer, value: Pointer, slope: Pointer) -> None:
    value[i], slope[i], _ = formula(v[i])


def write_derivatives(i: int, v: Pointer, value: Pointer, slope: Pointer, bend: Pointer) -> None:
    value[i], slope[i], bend[i] = formula(v[i])


def loss_loop(
    length: int,
    v: Pointer,
    y: Pointer,
    slope: Pointer,
    bend: Pointer,
    target: Pointer,
    weight: Pointer,
) -> None:
    """Replace the target by the loss, v by the residual, and the derivatives by the residual's."""
    for i in range(length):
        target[i], v[i], slope[i], bend[i] = formula(
            v[i], y[i], slope[i], bend[i], target[i], weight[i]
        )


def rule_loop(length: int, numbers: Pointer, w: Pointer, g: Pointer, memory: Pointer) -> None:
    """Update every weight. Numba keeps only the branch for this rule's number of memories."""
    settings = to_fixed_tuple(carray(numbers, MOST_NUMBERS), MOST_NUMBERS)
    m = carray(memory, (N_MEMORIES, length))
    for i in range(length):
        if N_MEMORIES == 0:
            w[i] = formula(settings, w[i], g[i])
        elif N_MEMORIES == 1:
            w[i], m[0, i] = formula(settings, w[i], g[i], m[0, i])
        elif N_MEMORIES == 2:
            w[i], m[0, i], m[1, i] = formula(settings, w[i], g[i], m[0, i], m[1, i])
        else:
            w[i], m[0, i], m[1, i], m[2, i] = formula(
                settings, w[i], g[i], m[0, i], m[1, i], m[2, i]
            )


def record_loop(length: int, first: Pointer, second: Pointer) -> None:
    firsts, seconds = carray(first, length, FIRST_RECORD), carray(second, length, SECOND_RECORD)
    for i in range(length):
        formula(firsts[i], seconds[i])


@cache
def compile_record_loop(record_formula: Formula, *kinds: type) -> Any:
    """Compile a formula of two records, for arrays that have a row of floats for each."""
    compiled, source = _specialise(record_formula, np.dtype(np.float64))
    records = tuple(np.dtype([(each.name, np.float64) for each in fields(kind)]) for kind in kinds)
    scope = globals() | {
        "formula": compiled,
        "FIRST_RECORD": records[0],
        "SECOND_RECORD": records[1],
    }
    copy = FunctionType(record_loop.__code__, scope)
    copy.__qualname__ += f"_{digest(SOURCE_DIGEST, source, repr(records))}"
    return cached_cfunc(copy, types.void(types.intp, types.voidptr, types.voidptr), **OPTIONS)


@cache
def compile_loop(loop: Any, scalar_formula: Formula, dtype: np.dtype) -> Any:
    """Compile `loop` around a formula. The result's `address` is for `native.call_loop`."""
    compiled, source = _specialise(scalar_formula, dtype)
    scope = {**globals(), "formula": compiled, "N_MEMORIES": n_memories(scalar_formula)}
    for body in (write_value, write_slope, write_derivatives, write_third):
        scope[body.__name__] = inlined(FunctionType(body.__code__, scope))
    copy = FunctionType(loop.__code__, scope)
    copy.__qualname__ += f"_{digest(SOURCE_DIGEST, source, dtype.name)}"
    arrays = [types.CPointer(from_dtype(dtype))] * (loop.__code__.co_argcount - 1)
    return cached_cfunc(copy, types.void(types.intp, *arrays), **OPTIONS)


def _specialise(scalar_formula: Formula, dtype: np.dtype) -> tuple[Any, str]:
    """The formula in `dtype` throughout, with vectorisable mathematics; and all of its source."""

    class Specialise(ast.NodeTransformer):
        def visit_Constant(self, node: ast.Constant) -> ast.expr:
            # A bare literal would widen float32 to float64.
            return ast.Call(ast.Name("_real", ast.Load()), [node], [])

        def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
            if not is_rule(scalar_formula):
                return node
            index = number_names(scalar_formula).index(node.attr)
            return ast.Subscript(node.value, ast.Constant(index), ast.Load())

    tree, callees = parse(scalar_formula)
    tree.returns, tree.decorator_list = None, []
    for argument in tree.args.args:
        argument.annotation = None
    source = all_source = ast.unparse(Specialise().visit(tree))
    scope: dict[str, Any] = {"_real": dtype.type, "__name__": __name__}
    for name, callee in callees.items():
        if inspect.isfunction(callee):
            scope[name], callee_source = _specialise(callee, dtype)
        else:
            scope[name], callee_source = vector_math(callee, dtype), callee.__name__
        all_source += callee_source
    exec(source, scope)
    return inlined(scope[tree.name]), all_source
