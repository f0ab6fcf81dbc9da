"""The kernel that takes one network through a run of blocks of rows."""

from typing import Any, NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import NO_BIASES
from gpu_mlp.backends.cpu.binding import Data, Loops
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED, call_loop, multiply
from gpu_mlp.backends.cpu.pairs import multiply_pairs
from gpu_mlp.backends.cpu.passes import (
    BEND,
    DELTA,
    SENSITIVITY,
    SLOPE,
    VALUE,
    forward,
    link_matrix,
    output_units,
    propagate_back,
    propagate_hessian,
    push_forward,
    sensitivities,
    units,
)
from gpu_mlp.backends.protocol import Stage

FORWARD, SLOPES, LOSS, VELOCITY, ACCELERATION, READ, SENSITIVITIES, DELTAS, HESSIAN = map(
    int, Stage
)


class Results(NamedTuple):
    """One network's results, as in `Sweep`."""

    outputs: np.ndarray  # (N, M)
    jacobian: np.ndarray  # (N M, W)
    input_jacobian: np.ndarray  # (N M, n_inputs)
    residuals: np.ndarray  # (blocks, M, block_rows), flat.
    partials: np.ndarray  # This run's sums for the plan's tiles.


class Scratch(NamedTuple):
    """One thread's working memory."""

    tapes: np.ndarray  # One for all blocks, or one for each.
    sides: np.ndarray  # (2, pairs, block_rows)


@kernel
def sweep_blocks(
    layout: Any, links: Any, loops: Loops, data: Data, weights: Any, direction: Any,
    pairs: Any, tiles: Any, results: Results, scratch: Scratch, begin: int, end: int, stages: int,
) -> float:  # fmt: skip
    """Run the stages on blocks `begin` to `end`, and return their loss."""
    loss = 0.0
    for block in range(begin, end):
        tape = scratch.tapes[block % len(scratch.tapes)]
        first_row = block * tape.shape[1]
        n_rows = min(tape.shape[1], len(data.inputs) - first_row)
        if stages & FORWARD:
            transpose_in(data.inputs[first_row:], n_rows, tape[: layout.n_inputs])
            for row in range(tape.shape[1]):
                tape[layout.n_features - 1, row] = 1
            forward(tape, layout, links, weights, loops, stages & SLOPES != 0)
        reported = output_units(tape, layout, VALUE)
        if stages & LOSS:
            loss += apply_loss(tape, layout, loops.loss, data, first_row, n_rows, scratch.sides)
            reported = scratch.sides[0]
        for m in range(layout.n_outputs if len(results.outputs) else 0):
            for row in range(n_rows):
                results.outputs[first_row + row, m] = reported[m, row]
        if stages & HESSIAN:
            propagate_hessian(tape, layout, links, weights, direction)
        if stages & VELOCITY:
            push_forward(tape, layout, links, weights, direction, stages & ACCELERATION != 0, DELTA)
        if len(results.residuals):
            exchange(
                output_units(tape, layout, DELTA), results.residuals, block, stages & READ != 0
            )
        if stages & SENSITIVITIES:
            sensitivities(tape, layout, links, weights)
        if stages & DELTAS:
            propagate_back(tape, layout, links, weights, DELTA)
        if len(results.jacobian):
            write_jacobian(
                tape, layout, links, n_rows, results.jacobian[first_row * layout.n_outputs :]
            )
        if len(results.input_jacobian):
            out = results.input_jacobian[first_row * layout.n_outputs :]
            write_input_jacobian(tape, layout, links, weights, n_rows, scratch.sides[0], out)
        multiply_pairs(
            tape, layout.n_units, pairs, tiles, scratch.sides, results.partials, block > begin
        )
    return loss


@subroutine
def transpose_in(rows: Any, n_rows: int, features: Any) -> None:
    for i in range(features.shape[0]):
        for row in range(features.shape[1]):
            features[i, row] = rows[row, i] if row < n_rows else features.dtype.type(0)


@subroutine
def apply_loss(
    tape: Any, layout: Any, loop: int, data: Data, first_row: int, n_rows: int, sides: Any
) -> float:
    """Leave the residuals in the delta plane and the losses in `sides[0]`; return their sum."""
    targets, weights = sides[0][: layout.n_outputs], sides[1][: layout.n_outputs]
    transpose_in(data.targets[first_row:], n_rows, targets)
    row_weights, output_weights = data.row_weights[first_row:], data.output_weights
    for m in range(layout.n_outputs):
        for row in range(weights.shape[1]):
            weights[m, row] = row < n_rows  # A padding row drops out of every sum.
        for row in range(n_rows if len(row_weights) else 0):
            weights[m, row] = row_weights[row]
        for row in range(n_rows if len(output_weights) else 0):
            weights[m, row] *= output_weights[min(first_row + row, len(output_weights) - 1), m]
    v, y = output_units(tape, layout, DELTA), output_units(tape, layout, VALUE)
    slope, bend = output_units(tape, layout, SLOPE), output_units(tape, layout, BEND)
    call_loop(loop, v.size, (v, y, slope, bend, targets, weights))
    total = 0.0
    for m in range(layout.n_outputs):
        for row in range(n_rows):
            total += targets[m, row]
    return total


@subroutine
def exchange(u: Any, residuals: Any, block: int, read: bool) -> None:
    for m in range(u.shape[0]):
        theirs = residuals[(block * u.shape[0] + m) * u.shape[1] :]
        for row in range(u.shape[1]):
            if read:
                u[m, row] = theirs[row]
            else:
                theirs[row] = u[m, row]


@subroutine
def write_jacobian(tape: Any, layout: Any, links: Any, n_rows: int, jacobian: Any) -> None:
    for index in range(n_rows * layout.n_outputs):
        row, output = divmod(index, layout.n_outputs)
        for link in links:
            z = units(tape, layout, SENSITIVITY + output, link.target, link.n_out)
            a = units(tape, layout, VALUE, link.source, link.n_in)
            for j in range(link.n_out):
                out = jacobian[index][link.weights + j * link.n_in :]
                for i in range(link.n_in):
                    out[i] = z[j, row] * a[i, row]
                if link.biases != NO_BIASES:
                    jacobian[index, link.biases + j] = z[j, row]


@subroutine
def write_input_jacobian(
    tape: Any, layout: Any, links: Any, weights: Any, n_rows: int, scratch: Any, jacobian: Any
) -> None:
    """Take the sensitivities one step further back, through the links that read the inputs."""
    slopes = scratch[: layout.n_inputs]
    for output in range(layout.n_outputs):
        for index in range(0, layout.n_links, layout.n_layers):
            link = links[index]
            z = units(tape, layout, SENSITIVITY + output, link.target, link.n_out)
            multiply(link_matrix(weights, link), TRANSPOSED, z, PLAIN, slopes, 1.0, min(index, 1.0))
        for row in range(n_rows):
            for i in range(layout.n_inputs):
                jacobian[row * layout.n_outputs + output, i] = slopes[i, row]
