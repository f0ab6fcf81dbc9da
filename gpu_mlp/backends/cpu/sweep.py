"""The kernel that takes networks through blocks of rows: the twin of kernels/sweep.cu."""

from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import NO_BIASES
from gpu_mlp.backends.cpu.binding import Bundle, Data, Loops, own, own_data
from gpu_mlp.backends.cpu.jit import kernel, subroutine, summing_subroutine
from gpu_mlp.backends.cpu.native import call_loop, matrix_at
from gpu_mlp.backends.cpu.pairs import multiply_pairs, scatter_tiles
from gpu_mlp.backends.cpu.passes import (
    BEND,
    DELTA,
    SENSITIVITY,
    SLOPE,
    VALUE,
    blend_sensitivities,
    forward,
    input_slopes,
    output_units,
    propagate_back,
    propagate_hessian,
    push_forward,
    sensitivities,
    units,
)
from gpu_mlp.backends.cpu.products import transpose
from gpu_mlp.backends.cpu.tables import pick_rows
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.protocol import SweepStage
from gpu_mlp.backends.tape import TapeLayout

FORWARD, SLOPES, LOSS, VELOCITY, ACCELERATION, READ, SENSITIVITIES, DELTAS, HESSIAN = map(
    int, SweepStage
)
KEPT = 2 * HESSIAN  # A further flag: the tape still holds the sensitivities.
FEW_OUTPUTS = 3


class Results(NamedTuple):
    """Those of `Sweep`, and each run's own sums."""

    outputs: np.ndarray
    jacobian: np.ndarray
    input_jacobian: np.ndarray
    residuals: np.ndarray  # (K, blocks M block_rows)
    loss: np.ndarray
    vector: np.ndarray
    matrix: np.ndarray
    partials: np.ndarray  # (K, runs, sums for the plan's tiles)
    losses: np.ndarray  # (K, runs)


class Wave(NamedTuple):
    """One call's share of a sweep: for some networks, one piece of each run of blocks."""

    networks: np.ndarray
    piece: int
    n_pieces: int
    n_blocks: int
    n_threads: int
    n_adders: int  # Threads for adding up the runs.


@kernel
def sweep_wave(
    board: np.ndarray, bound: Bundle, outcome: Bundle, weights: np.ndarray, direction: np.ndarray,
    stages: int, hessian: bool | None, call: Bundle,
) -> None:  # fmt: skip
    """The tuples are plain, since Numba takes five times as long to recognise named ones.

    In `scratch`, the tapes are each network's if they are resident, and else each thread's.
    """
    (layout, links, loops, data, scratch, picking), (pairs, tiles, order, arrays) = bound, outcome
    network = TapeLayout(*layout), links, Loops(*loops), weights, direction
    rows, results, wave = Data(*data), Results(*arrays), Wave(*call)
    job = network, rows, pairs, tiles, results, scratch, stages, hessian, wave, picking
    share(board, sweep_run, job, len(wave.networks) * results.losses.shape[1], wave.n_threads)
    if wave.piece < wave.n_pieces - 1:
        return
    for k in wave.networks[: len(wave.networks) if len(results.loss) else 0]:
        results.loss[k] = 0
        for loss in results.losses[k]:
            results.loss[k] += loss
    if len(tiles):
        n_shares = -(-wave.n_adders // len(wave.networks))
        sums = results.partials, pairs, tiles, order, results.vector, results.matrix
        n_tasks = len(wave.networks) * n_shares
        share(board, scatter_tiles, (sums, wave.networks, n_shares), n_tasks, wave.n_adders)


@subroutine
def sweep_run(job: Bundle, task: int, worker: int) -> None:
    """Take one network through one run of blocks."""
    network, rows, pairs, tiles, results, scratch, stages, hessian, wave, picking = job
    (layout, links, loops, all_weights, directions), (kept, offset, scale) = network, picking
    n_runs = results.losses.shape[1]
    k, run = wave.networks[task // n_runs], task % n_runs
    data, weights, direction = own_data(rows, k), all_weights[k], directions[k]
    tapes, sides = scratch[0][k if scratch[2] else worker], scratch[1][worker]
    outputs, residuals = own(results.outputs, k), own(results.residuals, k)
    jacobian, input_jacobian = own(results.jacobian, k), own(results.input_jacobian, k)
    part, n_parts = run * wave.n_pieces + wave.piece, n_runs * wave.n_pieces
    begin, end = part * wave.n_blocks // n_parts, (part + 1) * wave.n_blocks // n_parts
    loss = results.losses[k, run] if wave.piece else 0.0
    for block in range(begin, end):
        tape = tapes[block % len(tapes)]
        first_row = block * tape.shape[1]
        n_rows = min(tape.shape[1], (len(kept) or len(data.inputs)) - first_row)
        if stages & FORWARD:
            if len(kept):
                scaled = matrix_at(sides, 0, n_rows, layout.n_inputs)
                pick_rows(data.inputs, kept[first_row:], offset, scale, scaled)
                transpose_in(scaled, n_rows, tape[: layout.n_inputs])
            else:
                transpose_in(data.inputs[first_row:], n_rows, tape[: layout.n_inputs])
            for row in range(tape.shape[1]):
                tape[layout.n_features - 1, row] = 1
            forward(tape, layout, links, weights, loops, stages & SLOPES != 0)
        reported = output_units(tape, layout, VALUE)
        if stages & LOSS:
            loss += apply_loss(tape, layout, loops.loss, data, first_row, n_rows, sides)
            reported = sides[0]
        if len(outputs):
            transpose(reported, outputs[first_row:], n_rows, layout.n_outputs)
        pass_hessian(hessian, tape, layout, links, weights, direction)
        if stages & VELOCITY:
            push_forward(tape, layout, links, weights, direction, stages & ACCELERATION != 0, DELTA)
        if len(residuals):
            exchange(output_units(tape, layout, DELTA), residuals, block, stages & READ != 0)
        if stages & SENSITIVITIES:
            sensitivities(tape, layout, links, weights)
        if stages & DELTAS and stages & (SENSITIVITIES | KEPT) and layout.n_outputs <= FEW_OUTPUTS:
            blend_sensitivities(tape, layout)
        elif stages & DELTAS:
            propagate_back(tape, layout, links, weights, DELTA)
        if len(jacobian):
            write_jacobian(tape, layout, links, n_rows, jacobian[first_row * layout.n_outputs :])
        if len(input_jacobian):
            out = input_jacobian[first_row * layout.n_outputs :]
            write_input_jacobian(tape, layout, links, weights, n_rows, sides[0], out)
        multiply_pairs(
            tape,
            layout.n_units,
            pairs,
            tiles,
            sides,
            results.partials[k, run],
            block > begin or wave.piece > 0,
        )
    results.losses[k, run] = loss


@subroutine
def pass_hessian(
    wanted: bool | None,
    tape: np.ndarray,
    layout: TapeLayout,
    links: np.ndarray,
    weights: np.ndarray,
    direction: np.ndarray,
) -> None:
    """Numba compiles nothing under a test of None, and most fits never need this pass."""
    if wanted is not None:
        propagate_hessian(tape, layout, links, weights, direction)


@subroutine
def transpose_in(rows: np.ndarray, n_rows: int, features: np.ndarray) -> None:
    """Fill the features from the first rows, and pad them with zeros."""
    transpose(rows, features, len(features), n_rows)
    for i in range(len(features)):
        for row in range(n_rows, features.shape[1]):
            features[i, row] = 0


@subroutine
def apply_loss(
    tape: np.ndarray,
    layout: TapeLayout,
    loop: int,
    data: Data,
    first_row: int,
    n_rows: int,
    sides: np.ndarray,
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
    return total_of(targets, n_rows)


@summing_subroutine
def total_of(features: np.ndarray, n_rows: int) -> float:
    total = 0.0
    for m in range(len(features)):
        for row in range(n_rows):
            total += features[m, row]
    return total


@subroutine
def exchange(u: np.ndarray, residuals: np.ndarray, block: int, read: bool) -> None:
    for m in range(u.shape[0]):
        theirs = residuals[(block * u.shape[0] + m) * u.shape[1] :]
        for row in range(u.shape[1]):
            if read:
                u[m, row] = theirs[row]
            else:
                theirs[row] = u[m, row]


@subroutine
def write_jacobian(
    tape: np.ndarray, layout: TapeLayout, links: np.ndarray, n_rows: int, jacobian: np.ndarray
) -> None:
    for index in range(n_rows * layout.n_outputs):
        row, output = divmod(index, layout.n_outputs)
        for column in range(jacobian.shape[1]):
            jacobian[index, column] = 0
        for link in links:
            z = units(tape, layout, SENSITIVITY + output, link.target, link.n_out)
            a = units(tape, layout, VALUE, link.source, link.n_in)
            for j in range(link.n_out):
                sensitivity = z[j, row]
                if sensitivity == 0:  # As it is to each of the other outputs.
                    continue
                out = jacobian[index][link.weights + j * link.n_in :]
                for i in range(link.n_in):
                    out[i] = sensitivity * a[i, row]
                if link.biases != NO_BIASES:
                    jacobian[index, link.biases + j] = sensitivity


@subroutine
def write_input_jacobian(
    tape: np.ndarray,
    layout: TapeLayout,
    links: np.ndarray,
    weights: np.ndarray,
    n_rows: int,
    scratch: np.ndarray,
    jacobian: np.ndarray,
) -> None:
    slopes = scratch[: layout.n_inputs]
    for output in range(layout.n_outputs):
        input_slopes(tape, layout, links, weights, output, slopes)
        transpose(slopes, jacobian[output :: layout.n_outputs], n_rows, layout.n_inputs)
