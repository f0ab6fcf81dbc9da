"""The dual matrix J S J^T without J: the twin of kernels/dual.cu."""

import numpy as np

from gpu_mlp.backends.architecture import NO_BIASES
from gpu_mlp.backends.cpu.binding import Bundle
from gpu_mlp.backends.cpu.instructions import VECTOR_BYTES
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.native import TRANSPOSED, part_of
from gpu_mlp.backends.cpu.passes import SENSITIVITY
from gpu_mlp.backends.cpu.products import combine
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.tiles import TALL
from gpu_mlp.backends.tape import TapeLayout

STRIP = 8 * TALL  # Rows of a block that are finished at a time, within the cache.


@kernel
def dual_blocks(
    board: np.ndarray, tapes: np.ndarray, layout: TapeLayout, links: np.ndarray, shrink: np.ndarray,
    scratch: Bundle, matrices: np.ndarray, networks: np.ndarray, blocks: np.ndarray,
    n_threads: int,
) -> None:  # fmt: skip
    """Write the matrices' entries for each pair of `blocks`.

    `scratch` has, for each thread, two strips and room for a strip's shrunk inputs.
    """
    job = tapes, layout, links, shrink, scratch, matrices, networks, blocks
    share(board, dual_block, job, len(networks) * len(blocks), n_threads)


@subroutine
def dual_block(job: Bundle, task: int, worker: int) -> None:
    all_tapes, layout, links, shrinks, (strips, shrunk), matrices, networks, blocks = job
    k, pair = networks[task % len(networks)], blocks[task // len(networks)]
    tape, other_tape, matrix = all_tapes[k, pair[0]], all_tapes[k, pair[1]], matrices[k]
    n_outputs, n_rows, lanes = layout.n_outputs, tape.shape[1], VECTOR_BYTES // tape.itemsize
    is_triangle = pair[0] == pair[1] and n_outputs == 1
    for index in range(layout.n_links):
        link, biases = links[index], layout.n_inputs + 2 * index
        scale = shrinks[k, biases - 1] if index else 1.0
        bias_term = 0.0 if link.biases == NO_BIASES else shrinks[k, biases]
        for first in range(0, n_rows, STRIP):
            height = min(STRIP, n_rows - first)
            width = (
                min(first + height + -(first + height) % lanes, n_rows) if is_triangle else n_rows
            )
            inputs = part_of(strips[worker, 0], 0, height, width, n_rows)
            outputs = part_of(strips[worker, 1], 0, height, width, n_rows)
            if index:
                overlap(tape, link.source, other_tape, link.source, link.n_in, first, inputs)
            else:  # Each input has a shrinkage of its own.
                for i in range(link.n_in):
                    for row in range(height):
                        shrunk[worker, i, row] = shrinks[k, i] * tape[i, first + row]
                overlap(shrunk[worker], 0, other_tape, 0, link.n_in, 0, inputs)
            for seeds in range(n_outputs * n_outputs):
                m, other_m = divmod(seeds, n_outputs)
                z = link.target + (SENSITIVITY + m) * layout.n_units
                other_z = link.target + (SENSITIVITY + other_m) * layout.n_units
                overlap(tape, z, other_tape, other_z, link.n_out, first, outputs)
                top, start = (pair[0] * n_outputs + m) * n_rows, (pair[1] * n_outputs + other_m)
                for i in range(height):
                    out = matrix[top + first + i][start * n_rows :]
                    by_inputs, by_outputs = strips[worker, 0, i], strips[worker, 1, i]
                    for j in range(width):
                        entry = by_outputs[j] * (scale * by_inputs[j] + bias_term)
                        out[j] = out[j] + entry if index else entry


@subroutine
def overlap(
    tape: np.ndarray,
    feature: int,
    other_tape: np.ndarray,
    other_feature: int,
    count: int,
    first: int,
    out: np.ndarray,
) -> None:
    """Write the inner products, over `count` features, of rows from `first` on with the other's."""
    length, n_rows = tape.shape[1], other_tape.shape[1]
    rows = part_of(tape, feature * length + first, count, out.shape[0], length)
    others = part_of(other_tape, other_feature * n_rows, count, out.shape[1], n_rows)
    combine(rows, TRANSPOSED, others, out, tape[0, :0], False)
