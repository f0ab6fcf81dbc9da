"""The dual matrix J S J^T without J: the twin of kernels/dual.cu."""

from typing import Any

from gpu_mlp.backends.architecture import NO_BIASES
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.native import TRANSPOSED
from gpu_mlp.backends.cpu.passes import SENSITIVITY, VALUE, units
from gpu_mlp.backends.cpu.products import combine
from gpu_mlp.backends.cpu.team import share


@kernel
def dual_strips(
    board: Any, tapes: Any, layout: Any, links: Any, shrink: Any, squares: Any, matrices: Any,
    networks: Any, blocks: Any, n_threads: int,
) -> None:  # fmt: skip
    """Write these blocks' rows of the matrices. `squares` is two square blocks for each thread."""
    job = tapes, layout, links, shrink, squares, matrices, networks, blocks
    share(board, dual_strip, job, len(networks) * len(blocks), n_threads)


@subroutine
def dual_strip(job: Any, task: int, worker: int) -> None:
    all_tapes, layout, links, shrinks, squares, matrices, networks, blocks = job
    k, block = networks[task % len(networks)], blocks[task // len(networks)]
    tapes, shrink, matrix = all_tapes[k], shrinks[k], matrices[k]
    n_outputs, n_rows = layout.n_outputs, tapes.shape[2]
    inputs, outputs = squares[worker, 0], squares[worker, 1]
    no_starts = inputs[0][:0]
    for other in range(block + 1):
        for index in range(layout.n_links):
            link = links[index]
            scale = shrink[2 * index]
            bias_term = 0.0 if link.biases == NO_BIASES else shrink[2 * index + 1]
            a = units(tapes[block], layout, VALUE, link.source, link.n_in)
            other_a = units(tapes[other], layout, VALUE, link.source, link.n_in)
            combine(a, TRANSPOSED, other_a, inputs, no_starts, False)
            for seeds in range(n_outputs * n_outputs):
                m, other_m = divmod(seeds, n_outputs)
                z = units(tapes[block], layout, SENSITIVITY + m, link.target, link.n_out)
                other_z = units(
                    tapes[other], layout, SENSITIVITY + other_m, link.target, link.n_out
                )
                combine(z, TRANSPOSED, other_z, outputs, no_starts, False)
                top, start = (
                    (block * n_outputs + m) * n_rows,
                    (other * n_outputs + other_m) * n_rows,
                )
                for i in range(n_rows):
                    out = matrix[top + i][start:]
                    for j in range(n_rows):
                        entry = outputs[i, j] * (scale * inputs[i, j] + bias_term)
                        out[j] = out[j] + entry if index else entry
