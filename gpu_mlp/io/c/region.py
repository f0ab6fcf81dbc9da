"""`is_extrapolating` in C: the twin of `Region.excludes`, on the same numbers."""

import numpy as np

from gpu_mlp.io.c.encoding import Encoder
from gpu_mlp.io.c.interface import Public, public_function
from gpu_mlp.io.c.syntax import C_TYPES, float_suffix, loop, number, table
from gpu_mlp.io.chain import narrowed
from gpu_mlp.model.correlations import Correlations
from gpu_mlp.model.domain import Region
from gpu_mlp.model.transforms import Logarithm


def extrapolation_function(
    name: str, region: Region, dtype: np.dtype, encoder: Encoder | None
) -> Public:
    """Its tables are its own, so a linker that drops it drops them too."""
    largest, n_inputs = np.finfo(dtype).max, region.bounds.shape[1]
    low, high = region.bounds.clip(-largest, largest)
    statements = [
        *([] if encoder is None else encoder.refusing_rare_cells()),
        *_tables(dtype, low=low, high=high),
        loop(n_inputs, "if (!(x[i] >= low[i] && x[i] <= high[i])) return 1;"),
    ]
    if region.correlations is None:
        statements.append("return 0;")
    else:
        statements += _squared_distance(region.correlations, region.logarithm, dtype)
        statements.append(f"return square > {_literal(min(region.reach**2, largest), dtype)};")
    return public_function(
        [
            "1 if x is outside the training ranges, is off the span of correlated inputs, or has a",
            "category or a gap that was rare or unseen in training; else 0.",
        ],
        f"int {name}_is_extrapolating(const {C_TYPES[dtype.name]} *x)",
        statements,
    )


def _squared_distance(
    correlations: Correlations, logarithm: Logarithm | None, dtype: np.dtype
) -> list[str]:
    """Statements that read `x` and write `square`."""
    real, f, (n_inputs, n_axes) = C_TYPES[dtype.name], float_suffix(dtype), correlations.axes.shape
    statements = [
        "",
        *_tables(dtype, centre=correlations.centre, gains=correlations.gains),
        f"{real} z[{n_inputs}], square = 0;",
        loop(n_inputs, "z[i] = x[i];"),
    ]
    if logarithm is not None:
        for i in np.flatnonzero(logarithm.columns):
            floor = _literal(0 if logarithm.floors is None else logarithm.floors[i], dtype)
            statements.append(f"z[{i}] = log{f}(fmax{f}(z[{i}], {floor}));")
    statements.append(loop(n_inputs, "z[i] = (z[i] - centre[i]) * gains[i];"))
    if correlations.rest_weight:
        weight = _literal(correlations.rest_weight, dtype)
        statements.append(loop(n_inputs, f"square += {weight} * z[i] * z[i];"))
    if n_axes:
        along_axis = [
            f"{real} along = 0;",
            loop(n_inputs, f"along += axes[k * {n_inputs} + i] * z[i];"),
            "square += weights[k] * along * along;",
        ]
        statements += _tables(dtype, axes=correlations.axes.T, weights=correlations.weights)
        statements.append(loop(n_axes, *along_axis, index="k"))
    return statements


def _tables(dtype: np.dtype, **arrays: np.ndarray) -> list[str]:
    return [f"static {table(name, narrowed(values, dtype))}" for name, values in arrays.items()]


def _literal(value: float, dtype: np.dtype) -> str:
    return number(narrowed(value, dtype).flat[0])
