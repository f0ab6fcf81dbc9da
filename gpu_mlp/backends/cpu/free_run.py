"""The kernels of the closed loop: the twins of those in kernels/recurrence.cu.

Only the outputs must be worked out one row after another. Once a block's are known, so are its
inputs, and the static passes linearise the whole block at once.
"""

from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import Link
from gpu_mlp.backends.cpu.binding import Bundle, Data, Loops, own, own_data
from gpu_mlp.backends.cpu.jit import kernel, subroutine, view
from gpu_mlp.backends.cpu.native import PLAIN, UPPER, call_loop, gemm, matrix_at, syrk
from gpu_mlp.backends.cpu.passes import (
    BEND,
    DELTA,
    SLOPE,
    VALUE,
    forward,
    link_matrix,
    output_units,
    sensitivities,
)
from gpu_mlp.backends.cpu.sweep import (
    apply_loss,
    transpose_in,
    write_input_jacobian,
    write_jacobian,
)
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.tape import TapeLayout

LEAST_VECTOR_UNITS = 16


class Scratch(NamedTuple):
    """Each thread's working memory, or one's. A ring keeps the last rows for the taps."""

    values: np.ndarray  # One row's inputs and units.
    transposes: np.ndarray  # The weights, with each matrix transposed.
    history: np.ndarray  # (ring, M): the outputs.
    tape: np.ndarray  # (n_features, block_rows)
    sides: np.ndarray  # (2, inputs or outputs, block_rows)
    slopes: np.ndarray  # (block_rows M, n_inputs)
    derivatives: np.ndarray  # (ring M, W): the outputs' total derivatives by the weights.
    augmented: np.ndarray  # (block_rows M, W + 1), float64: J, and the residuals beside it.


@kernel
def run_loops(
    board: np.ndarray, network: Bundle, rows: Data, taps: np.ndarray, ages: np.ndarray,
    weights: np.ndarray, outputs: np.ndarray, grams: np.ndarray, losses: np.ndarray,
    scratch: Scratch, edges: np.ndarray, networks: np.ndarray, piece: tuple[int, int],
    n_threads: int,
) -> None:  # fmt: skip
    """Each of the `networks` has a task, a gram and a loss for each run of rows between `edges`.

    This call does the `piece` of each run, in whole blocks from its start, and adds to its loss.
    """
    runs = edges, networks, piece
    job = network, rows, taps, ages, weights, (outputs, grams, losses), scratch, runs
    share(board, run_share, job, len(networks) * losses.shape[1], n_threads)


@subroutine
def run_share(job: Bundle, task: int, worker: int) -> None:
    network, rows, taps, ages, weights, (outputs, grams, losses), each, runs = job
    edges, networks, piece = runs
    k, run = networks[task // losses.shape[1]], task % losses.shape[1]
    # Where each task can have its own, the rings last from one piece to the next.
    seat = task if len(networks) * losses.shape[1] <= len(each.tape) else worker
    scratch = Scratch(
        each.values[seat], each.transposes[seat], each.history[seat], each.tape[seat],
        each.sides[seat], each.slopes[seat], each.derivatives[seat], each.augmented[seat],
    )  # fmt: skip
    losses[k, run] = run_windows(
        network[0], network[1], network[2], own_data(rows, k), taps, ages, weights[k],
        own(outputs, k), own(own(grams, k), run), scratch, edges[run], edges[run] + piece[0],
        min(edges[run] + piece[1], edges[run + 1]), losses[k, run],
    )  # fmt: skip


@subroutine
def run_windows(
    layout: TapeLayout, links: np.ndarray, loops: Loops, data: Data, taps: np.ndarray,
    ages: np.ndarray, weights: np.ndarray, outputs: np.ndarray, gram: np.ndarray, scratch: Scratch,
    begin: int, resume: int, end: int, loss: float,
) -> float:  # fmt: skip
    """Run freely over rows `resume` to `end` of a run that starts at `begin`; add to its `loss`.

    Unless they are empty, fill `outputs`, and the lower triangle of `gram` with [J e]^T [J e].
    """
    tape, n_outputs = scratch.tape, layout.n_outputs
    for link in links:
        transpose_in(
            link_matrix(weights, link), link.n_out, transposed_matrix(scratch.transposes, link)
        )
    for first in range(resume, end, tape.shape[1]):
        n_rows, slot = min(tape.shape[1], end - first), (first - begin) % len(scratch.history)
        block_ages = ages[first : first + n_rows]
        run_block(layout, links, data.inputs[first:], taps, block_ages, weights, scratch, slot)
        y = scratch.history[slot:]
        for row in range(n_rows if len(outputs) else 0):
            for m in range(n_outputs):
                outputs[first + row, m] = y[row, m]
        if len(gram):
            forward(tape, layout, links, weights, loops, True)
            sensitivities(tape, layout, links, weights)
            write_jacobian(tape, layout, links, n_rows, scratch.derivatives[slot * n_outputs :])
            write_input_jacobian(
                tape, layout, links, weights, n_rows, scratch.sides[0], scratch.slopes
            )
            carry_derivatives(
                taps, block_ages, scratch.slopes, scratch.derivatives, n_outputs, slot
            )
        if len(data.targets):
            place_outputs(tape, layout, loops, y, n_rows)
            loss += apply_loss(tape, layout, loops.loss, data, first, n_rows, scratch.sides)
        if len(gram):
            multiply_derivatives(layout, scratch, slot, n_rows, gram, first > begin)
    return loss


@subroutine
def run_block(
    layout: TapeLayout, links: np.ndarray, inputs: np.ndarray, taps: np.ndarray, ages: np.ndarray,
    weights: np.ndarray, scratch: Scratch, slot: int,
) -> None:  # fmt: skip
    """Write the block's outputs to the history from `slot` on, and its true inputs to the tape."""
    values, history, tape = scratch.values, scratch.history, scratch.tape
    y = matrix_at(values, len(values) - layout.n_outputs, 1, layout.n_outputs)
    for row in range(len(ages)):
        for i in range(layout.n_inputs):
            values[i] = inputs[row, i]
        for index in range(len(taps)):
            tap = taps[index]
            if tap.lag <= ages[row]:  # A negative index wraps round the ring.
                values[tap.input] = history[slot + row - tap.lag, tap.output]
        for i in range(layout.n_inputs):
            tape[i, row] = values[i]
        for index in range(layout.n_links):
            link = links[index]
            x = matrix_at(values, link.source, 1, link.n_in)
            v = matrix_at(values, link.target, 1, link.n_out)
            shortcut = index == layout.n_layers
            start = v if shortcut else matrix_at(weights, link.biases, 1, link.n_out)
            if link.n_out < LEAST_VECTOR_UNITS:
                add_by_rows(link_matrix(weights, link), x, start, v)
            else:
                add_by_columns(transposed_matrix(scratch.transposes, link), x, start, v)
            if index < layout.n_layers - 1:
                call_loop(link.value_loop, link.n_out, (v,))
        for m in range(layout.n_outputs):
            history[slot + row, m] = y[0, m]


@subroutine
def add_by_rows(matrix: np.ndarray, x: np.ndarray, start: np.ndarray, v: np.ndarray) -> None:
    for j in range(matrix.shape[0]):
        total = start[0, j]
        for i in range(matrix.shape[1]):
            total += matrix[j, i] * x[0, i]
        v[0, j] = total


@subroutine
def add_by_columns(transposed: np.ndarray, x: np.ndarray, start: np.ndarray, v: np.ndarray) -> None:
    """The same sums in the same order, but vectorised along the units."""
    for j in range(transposed.shape[1]):
        v[0, j] = start[0, j]
    for i in range(transposed.shape[0]):
        value = x[0, i]
        for j in range(transposed.shape[1]):
            v[0, j] += transposed[i, j] * value


@view
def transposed_matrix(transposes: np.ndarray, link: Link) -> np.ndarray:
    return matrix_at(transposes, link.weights, link.n_in, link.n_out)


@subroutine
def place_outputs(
    tape: np.ndarray, layout: TapeLayout, loops: Loops, outputs: np.ndarray, n_rows: int
) -> None:
    """Put the outputs on the tape as a forward pass would."""
    v, y = output_units(tape, layout, DELTA), output_units(tape, layout, VALUE)
    slope, bend = output_units(tape, layout, SLOPE), output_units(tape, layout, BEND)
    for m in range(layout.n_outputs):
        for row in range(n_rows):
            v[m, row] = outputs[row, m]
    call_loop(loops.output, v.size, (v, y, slope, bend))


@kernel
def carry_derivatives(
    taps: np.ndarray,
    ages: np.ndarray,
    slopes: np.ndarray,
    derivatives: np.ndarray,
    n_outputs: int,
    slot: int,
) -> None:
    """`Backend.carry` for the rows that lie from `slot` on in the ring `derivatives`."""
    n_columns, n_taps = derivatives.shape[1], len(taps)
    is_state = n_taps > 1  # The first outputs are the next row's first inputs: one product a row.
    for index in range(n_taps):
        is_state &= taps[index].input == taps[index].output == index and taps[index].lag == 1
    for row in range(len(ages)):
        here = (slot + row) * n_outputs
        if is_state and ages[row] > 0:
            before = derivatives[(here if here else len(derivatives)) - n_outputs :]
            gemm((
                PLAIN, PLAIN, n_columns, n_outputs, n_taps, 1.0, before, n_columns,
                slopes[row * n_outputs :], slopes.shape[1], 1.0, derivatives[here:], n_columns,
            ))  # fmt: skip
            continue
        for m in range(n_outputs):
            total = matrix_at(derivatives, (here + m) * n_columns, 1, n_columns)
            for index in range(n_taps):
                tap = taps[index]
                if tap.lag > ages[row]:
                    continue
                source = here - tap.lag * n_outputs + tap.output
                source += len(derivatives) if source < 0 else 0
                earlier = matrix_at(derivatives, source * n_columns, 1, n_columns)
                slope = slopes[row * n_outputs + m, tap.input]
                for column in range(n_columns):
                    total[0, column] += slope * earlier[0, column]


@subroutine
def multiply_derivatives(
    layout: TapeLayout, scratch: Scratch, slot: int, n_rows: int, gram: np.ndarray, add: bool
) -> None:
    """Write or `add` the block's [J e]^T [J e], with the gains and residuals on the tape.

    A `gram` of one row takes only the last, which is the gradient.
    """
    n_outputs, size, augmented = layout.n_outputs, gram.shape[1], scratch.augmented
    gains = output_units(scratch.tape, layout, SLOPE)
    residuals = output_units(scratch.tape, layout, DELTA)
    derivatives = scratch.derivatives[slot * n_outputs :]
    depth = 0
    for index in range(n_rows * n_outputs):
        row, m = divmod(index, n_outputs)
        gain = gains[m, row]
        if gain == 0 and residuals[m, row] == 0:  # A hidden state, or a gap, adds nothing.
            continue
        for column in range(size - 1):
            augmented[depth, column] = gain * derivatives[index, column]
        augmented[depth, size - 1] = residuals[m, row]
        depth += 1
    if len(gram) > 1:
        syrk((UPPER, PLAIN, size, depth, 1.0, augmented, size, 1.0 if add else 0.0, gram, size))
        return
    for column in range(0 if add else size):
        gram[0, column] = 0.0
    for index in range(depth):
        residual = augmented[index, size - 1]
        for column in range(size):
            gram[0, column] += residual * augmented[index, column]
