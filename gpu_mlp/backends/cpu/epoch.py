"""Batches of an epoch in one compiled call: the twin of kernels/epoch.cu."""

from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import NO_BIASES
from gpu_mlp.backends.cpu.binding import Bundle, Data, Loops, own, own_data, unsigned
from gpu_mlp.backends.cpu.counters import fetch_and_add, wait_until
from gpu_mlp.backends.cpu.instructions import AHEAD, VECTOR_BYTES, copy_row, prefetch
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.least_squares import (
    BoundLeastSquares,
    read_residuals,
    update_least_squares,
)
from gpu_mlp.backends.cpu.native import PLAIN, matrix_at
from gpu_mlp.backends.cpu.passes import (
    DELTA,
    VALUE,
    forward,
    link_matrix,
    propagate_back,
    sensitivities,
    units,
)
from gpu_mlp.backends.cpu.products import combine, dot_rows, transpose
from gpu_mlp.backends.cpu.sweep import apply_loss, transpose_in
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.updates import Updater, own_updater, update
from gpu_mlp.backends.tape import TapeLayout

DRAWN, SUMMED, UPDATED = 0, 16, 32  # Counters, a cache line or more apart.
MOST_FETCHED = 256  # Bytes of a row.
# Adding up the lanes of one sum takes as long as transposing this many rows of an input.
ROWS_PER_SUM, LEAST_TURNED = 6, 8


class Workspace(NamedTuple):
    """Each thread's working memory, or one's."""

    tape: np.ndarray
    sides: np.ndarray  # (2, n_outputs, block_rows)
    turned: np.ndarray  # (block_rows, the widest layer): scratch.
    block: Data  # A block's rows.


class Sums(NamedTuple):
    """What a network's threads share, for each or for one. Losses and counters start at zero."""

    gradients: np.ndarray  # (parts, n_weights)
    losses: np.ndarray  # (parts,)
    counters: np.ndarray


@kernel
def run_epochs(
    board: np.ndarray, network: Bundle, rows: Data, order: np.ndarray, factors: np.ndarray,
    updaters: Updater, squares: BoundLeastSquares | None, workspaces: Workspace, sums: Sums,
    batch_size: int, mean_weights: np.ndarray, counts: np.ndarray, networks: np.ndarray,
    n_threads: int,
) -> None:  # fmt: skip
    """Update the `networks` after each batch of `order`. `counts` updates came before."""
    schedule = order, factors, batch_size, mean_weights, counts, networks
    job = network, rows, schedule, updaters, squares, workspaces, sums
    share(board, run_epoch, job, len(networks) * sums.losses.shape[1], n_threads)


@subroutine
def run_epoch(job: Bundle, task: int, worker: int) -> None:
    network, rows, schedule, updaters, squares, spaces, sums = job
    order, factors, batch_size, mean_weights, counts, networks = schedule
    k, blocks = networks[task // sums.losses.shape[1]], spaces.block
    block = Data(
        blocks.inputs[worker], blocks.targets[worker], blocks.row_weights[worker],
        blocks.output_weights[worker],
    )  # fmt: skip
    run_batches(
        network[0], network[1], network[2], own_data(rows, k), order, factors,
        own_updater(updaters, k), squares,
        Workspace(spaces.tape[worker], spaces.sides[worker], spaces.turned[worker], block),
        Sums(sums.gradients[k], sums.losses[k], sums.counters[k]), batch_size, mean_weights[k],
        counts[k],
    )  # fmt: skip


@subroutine
def run_batches(
    layout: TapeLayout, links: np.ndarray, loops: Loops, data: Data, order: np.ndarray,
    factors: np.ndarray, updater: Updater, squares: BoundLeastSquares | None, work: Workspace,
    sums: Sums, batch_size: int, mean_weight: float, count: float,
) -> None:  # fmt: skip
    """One network's epoch, which any number of threads may run at once.

    They draw the batches' parts in order, and whoever finishes a batch's last part updates the
    weights. So the result depends on the parts alone.
    """
    tape, weights, n_parts = work.tape, updater.weights, len(sums.losses)
    for row in range(tape.shape[1]):
        tape[layout.n_features - 1, row] = 1
    while True:
        batch, part = divmod(fetch_and_add(sums.counters, DRAWN, 1), n_parts)
        batch_rows = min(batch_size, len(order) - batch * batch_size)
        if batch_rows <= 0:
            return
        wait_until(sums.counters, UPDATED, batch)
        begin = batch * batch_size + part * batch_rows // n_parts
        end = batch * batch_size + (part + 1) * batch_rows // n_parts
        # Even an empty part takes one block, of padding, which zeroes its gradient.
        for start in range(begin, max(end, begin + 1), tape.shape[1]):
            n_rows = min(tape.shape[1], end - start)
            gather(data, order, factors, start, n_rows, tape, work.block)
            forward(tape, layout, links, weights, loops, True)
            sums.losses[part] += apply_loss(
                tape, layout, loops.loss, work.block, 0, n_rows, work.sides
            )
            if squares is not None:  # Numba compiles this only where it is used.
                read_residuals(tape, layout, n_rows, squares)
                sensitivities(tape, layout, links, weights)
            propagate_back(tape, layout, links, weights, DELTA)
            sum_gradient(tape, layout, links, work.turned, sums.gradients[part], start > begin)
            if squares is not None:
                update_least_squares(tape, layout, n_rows, squares, weights)
        if (fetch_and_add(sums.counters, SUMMED, 1) + 1) % n_parts == 0:
            gradient = sums.gradients[0]
            for other in range(1, n_parts):
                for i in range(len(gradient)):
                    gradient[i] += sums.gradients[other, i]
            if len(updater.rule.values):
                scale, t = 1 / (mean_weight * batch_rows), count + batch + 1
                update(layout, links, updater, gradient, scale, t, 0.0)
            fetch_and_add(sums.counters, UPDATED, 1)


@subroutine
def gather(
    data: Data,
    order: np.ndarray,
    factors: np.ndarray,
    start: int,
    n_rows: int,
    tape: np.ndarray,
    block: Data,
) -> None:
    """The rows lie all over memory, so those a little further on are sent for meanwhile."""
    stride = data.inputs.strides[0]
    for row in range(n_rows):
        n, later = unsigned(order[start + row]), order[min(start + row + AHEAD, len(order) - 1)]
        address, n_bytes = data.inputs.ctypes.data + later * stride, min(stride, MOST_FETCHED)
        for byte in range(n_bytes - 1, 0, -64):
            prefetch(address + byte)
        prefetch(address)
        prefetch(data.targets.ctypes.data + later * data.targets.strides[0])
        if len(data.row_weights):
            prefetch(data.row_weights.ctypes.data + later * data.row_weights.itemsize)
        copy_row(data.inputs[n], block.inputs[row])
        for m in range(data.targets.shape[1]):
            block.targets[row, m] = data.targets[n, m]
        weight = data.row_weights[n] if len(data.row_weights) else 1.0
        block.row_weights[row] = weight * factors[start + row] if len(factors) else weight
        for m in range(data.output_weights.shape[1]):
            block.output_weights[row, m] = own(data.output_weights, order[start + row])[m]
    transpose_in(block.inputs, n_rows, tape[: data.inputs.shape[1]])


@subroutine
def sum_gradient(
    tape: np.ndarray,
    layout: TapeLayout,
    links: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
    add: bool,
) -> None:
    """Write or `add` the gradient over a block's rows: for each link, deltas times inputs."""
    for link in links:
        deltas = units(tape, layout, DELTA, link.target, link.n_out)
        inputs = units(tape, layout, VALUE, link.source, link.n_in)
        n_rows, out = tape.shape[1], link_matrix(gradient, link)
        if (
            LEAST_TURNED <= n_rows <= ROWS_PER_SUM * link.n_out
            and out.strides[0] % VECTOR_BYTES == 0
        ):
            turned = matrix_at(scratch, 0, n_rows, link.n_in)
            transpose(inputs, turned, n_rows, link.n_in)
            combine(deltas, PLAIN, turned, out, gradient[:0], add)
        else:
            dot_rows(deltas, inputs, out, add)
        if link.biases != NO_BIASES:
            biases = matrix_at(gradient, link.biases, 1, link.n_out)
            sum_rows(deltas, tape[layout.n_features - 1 :], biases, add)


@subroutine
def sum_rows(features: np.ndarray, ones: np.ndarray, out: np.ndarray, add: bool) -> None:
    if features.shape[1] > 1:
        dot_rows(ones, features, out, add)
        return
    for j in range(len(features)):
        out[0, j] = out[0, j] + features[j, 0] if add else features[j, 0]
