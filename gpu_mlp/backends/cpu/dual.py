"""The dual matrix J S J^T without J: the twin of kernels/dual.cu."""

from typing import Any

from gpu_mlp.backends.architecture import NO_BIASES
from gpu_mlp.backends.cpu.jit import kernel
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED, multiply
from gpu_mlp.backends.cpu.passes import SENSITIVITY, VALUE, units


@kernel
def dual_strip(
    tapes: Any, layout: Any, links: Any, shrink: Any, block: int, scratch: Any, matrix: Any
) -> None:
    """Write one block's rows of the matrix, up to the diagonal. `scratch` is two square blocks."""
    n_outputs, n_rows = layout.n_outputs, tapes.shape[2]
    inputs, outputs = scratch[0], scratch[1]
    for other in range(block + 1):
        for index in range(layout.n_links):
            link = links[index]
            bias_term = 0.0 if link.biases == NO_BIASES else shrink[2 * index + 1]
            a = units(tapes[block], layout, VALUE, link.source, link.n_in)
            other_a = units(tapes[other], layout, VALUE, link.source, link.n_in)
            multiply(a, TRANSPOSED, other_a, PLAIN, inputs, shrink[2 * index], 0.0)
            for seeds in range(n_outputs * n_outputs):
                m, other_m = divmod(seeds, n_outputs)
                z = units(tapes[block], layout, SENSITIVITY + m, link.target, link.n_out)
                other_z = units(
                    tapes[other], layout, SENSITIVITY + other_m, link.target, link.n_out
                )
                multiply(z, TRANSPOSED, other_z, PLAIN, outputs, 1.0, 0.0)
                top, start = (
                    (block * n_outputs + m) * n_rows,
                    (other * n_outputs + other_m) * n_rows,
                )
                for i in range(n_rows):
                    out = matrix[top + i][start:]
                    for j in range(n_rows):
                        entry = outputs[i, j] * (inputs[i, j] + bias_term)
                        out[j] = out[j] + entry if index else entry
