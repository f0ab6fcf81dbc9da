"""Matrices in C, without their zeros.

A matrix is its nonzero weights, row by row, and the (row, first column, length) of each unbroken
run of them. That one form is compact for dense layers, committees' blocks and pruned layers alike.
"""

import numpy as np
from scipy.sparse import csr_array

from gpu_mlp.io.chain import narrowed
from gpu_mlp.model.layers import Matrix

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


def pack(matrix: Matrix, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The runs, of shape (n_runs, 3), and the weights in that dtype."""
    entries = csr_array(matrix).sorted_indices().tocoo()
    weights = narrowed(entries.data, dtype)
    if not (kept := weights != 0).any():  # C has no empty arrays.
        return np.array([[0, 0, 1]]), np.zeros(1, dtype)
    rows, columns = entries.row[kept], entries.col[kept]
    firsts = np.flatnonzero(np.append(True, (np.diff(rows) != 0) | (np.diff(columns) != 1)))
    lengths = np.diff(firsts, append=len(rows))
    return np.column_stack([rows[firsts], columns[firsts], lengths]), weights[kept]
