"""Matrices in C, without their zeros.

A matrix is its nonzero weights, row by row, and the (row, first column, length) of each unbroken
run of them. That one form is compact for dense layers, committees' blocks and pruned layers alike.
"""

import numpy as np

PRODUCTS = """\
/* out += matrix * in. Each run of weights is a row, a first column and a length. */
static void {prefix}_multiply(size_t n_runs, const {index} *run, const {real} *weight,
    const {real} *in, {real} *out)
{{
    for (; n_runs > 0; n_runs--, run += 3) {{
        {real} sum = 0;
        for (size_t j = 0; j < run[2]; j++) sum += *weight++ * in[run[1] + j];
        out[run[0]] += sum;
    }}
}}

/* out += transpose(matrix) * in. */
static void {prefix}_multiply_transposed(size_t n_runs, const {index} *run, const {real} *weight,
    const {real} *in, {real} *out)
{{
    for (; n_runs > 0; n_runs--, run += 3) {{
        const {real} factor = in[run[0]];
        for (size_t j = 0; j < run[2]; j++) out[run[1] + j] += *weight++ * factor;
    }}
}}"""


def pack(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The runs, of shape (n_runs, 3), and the weights."""
    kept = matrix != 0
    kept[0, 0] |= not kept.any()  # C has no empty arrays.
    edges = np.diff(kept.astype(np.int8), axis=1, prepend=0, append=0)
    (rows, starts), (_, stops) = np.nonzero(edges > 0), np.nonzero(edges < 0)
    return np.column_stack([rows, starts, stops - starts]), matrix[kept]
