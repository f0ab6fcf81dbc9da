"""`to_c`."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.dynamic.base import DynamicRegressor
from gpu_mlp.estimators.holder import ModelHolder
from gpu_mlp.estimators.inputs import read_raw_rows
from gpu_mlp.files import write_files
from gpu_mlp.io.c.dynamics import Dynamics
from gpu_mlp.io.c.interface import (
    Public,
    c_files,
    classify_function,
    public_function,
    public_tables,
)
from gpu_mlp.io.c.program import Program
from gpu_mlp.io.c.region import extrapolation_function
from gpu_mlp.io.c.rounding import probe_rows, rounding_error
from gpu_mlp.io.chain import Exportable, Interface, describe
from gpu_mlp.network.network import check_dtype

# On the include path, a header with one of these names would hide the C library's.
LIBRARY_HEADERS = frozenset({
    "assert", "complex", "ctype", "errno", "features", "fenv", "float", "inttypes", "iso646",
    "limits", "locale", "math", "setjmp", "signal", "stdarg", "stdbool", "stddef", "stdint",
    "stdio", "stdlib", "string", "tgmath", "time", "wchar", "wctype",
})  # fmt: skip


@dataclass(frozen=True)
class CExport:
    """What `to_c` wrote.

    Attributes
    ----------
    header, source : Path
    table_bytes : int
        The constant tables of weights, biases and scalings, which can stay in flash.
    stack_bytes, jacobian_stack_bytes, hessian_stack_bytes : int
        The local arrays of the prediction, of the Jacobian, and of the Hessian.
    rounding_error : ndarray of shape (n_outputs,)
        An estimate of each output's largest rounding error, in its own units.
    """

    header: Path
    source: Path
    table_bytes: int
    stack_bytes: int
    jacobian_stack_bytes: int
    rounding_error: np.ndarray
    hessian_stack_bytes: int


def to_c(
    model: Exportable | DynamicRegressor,
    folder: str | PathLike[str],
    name: str = "model",
    *,
    dtype: DTypeLike = "float64",
    X: UserData = None,
) -> CExport:
    """Write a fitted model, scaling included, as C99 that needs only libm.

    ``name_predict(x, y)`` computes one row of `predict`, or of a classifier's `predict_proba`.
    ``name_jacobian(x, jacobian)`` and ``name_hessian(x, hessian)`` give its derivatives by the
    inputs. Weights of zero are left out.
    ``name_is_extrapolating(x)`` is the estimator's method, where the training range is known.
    In ``x``, a gap is NaN, and a category is its index in ``name_categories_<column>``, or -1.
    A dynamic model also gets ``name_step``, ``name_step_jacobian`` and ``name_observe``.

    Parameters
    ----------
    model : MLPRegressor, MLPClassifier, NARXRegressor, StateSpaceRegressor or Network
    folder : path
        Where ``name.h`` and ``name.c`` go. It is made if need be.
    name : str, default="model"
        It begins every name in the C code.
    dtype : {"float64", "float32"}, default="float64"
        `double` or `float`, for the arguments and all the arithmetic.
    X : array or DataFrame of shape (n_rows, n_features), optional
        Typical rows, on which to estimate the rounding error. The default is random rows from the
        training range.
    """
    _check_name(name)
    dtype, folder = check_dtype(dtype), Path(folder)
    dynamics = None
    if isinstance(model, DynamicRegressor):
        model, dynamics = model.estimator_, Dynamics(model.system_, name, dtype)
    chain, interface = describe(model)
    program = Program(chain, name, dtype)
    tables = public_tables(name, interface, dtype)
    errors = rounding_error(chain, probe_rows(chain, *_span_and_rows(model, X), dtype), dtype)
    sizes = {"N_INPUTS": chain.n_inputs, "N_OUTPUTS": chain.sizes[-1]}
    publics = [*_functions(program, interface, errors), *tables]
    privates = program.definitions()
    if dynamics is not None:
        sizes |= dynamics.sizes
        privates += dynamics.definitions()
        publics += dynamics.functions()
    sources = c_files(name, sizes, privates, publics)
    write_files({folder / file: content for file, content in sources.items()})
    return CExport(
        folder / f"{name}.h",
        folder / f"{name}.c",
        program.table_bytes,
        program.predict_stack_bytes,
        program.jacobian_stack_bytes,
        errors,
        program.hessian_stack_bytes,
    )


def _span_and_rows(model: Exportable, X: UserData) -> tuple[np.ndarray | None, UserData]:
    """The training range and any rows, both as features."""
    if not isinstance(model, ModelHolder):
        return None, X
    columns = model.model_.columns
    if X is not None and not columns.is_plain:
        X = columns.features(read_raw_rows(type(model).__name__, X, columns))
    return model.model_.input_range, X


def _functions(program: Program, interface: Interface, errors: np.ndarray) -> list[Public]:
    name, real = program.prefix, program.real
    n_inputs, n_outputs = program.n_inputs, program.sizes[-1]
    results = "outputs, in their own units" if interface.classes is None else "probabilities"
    predict = public_function(
        [
            f"From x[{n_inputs}], the raw inputs, to y[{n_outputs}], the {results}.",
            *(["NAN in x is a gap."] if program.encoder else []),
            f"Tables: {program.table_bytes} bytes. Local arrays: {program.predict_stack_bytes} "
            f"bytes. Rounding error: up to about {errors.max():.1e}.",
        ],
        f"void {name}_predict(const {real} *x, {real} *y)",
        program.predict_body(),
    )
    jacobian = public_function(
        [
            f"jacobian[k * {n_inputs} + i] becomes the derivative of y[k] by x[i].",
            f"Local arrays: {program.jacobian_stack_bytes} bytes.",
        ],
        f"void {name}_jacobian(const {real} *x, {real} *jacobian)",
        program.jacobian_body(),
    )
    hessian = public_function(
        [
            f"hessian[(k * {n_inputs} + j) * {n_inputs} + i] becomes that by x[j] and x[i].",
            f"Local arrays: {program.hessian_stack_bytes} bytes.",
        ],
        f"void {name}_hessian(const {real} *x, {real} *hessian)",
        program.hessian_body(),
    )
    functions = [predict, jacobian, hessian]
    if interface.classes is not None and not interface.classes.multilabel:
        functions.append(classify_function(name, n_outputs, program.dtype))
    if interface.region is not None:
        functions.append(
            extrapolation_function(name, interface.region, program.dtype, program.encoder)
        )
    return functions


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(
            f"The name {name!r} cannot begin a C identifier. Use an ASCII letter, followed by "
            "letters, digits and underscores."
        )
    if name.lower() in LIBRARY_HEADERS:
        raise ValueError(f"{name}.h would hide the C library's header. Use name='{name}_model'.")
