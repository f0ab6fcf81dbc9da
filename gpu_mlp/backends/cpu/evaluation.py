"""A network between two scalings, from raw rows to raw results in one pass.

Apart, the scalings and the checks take as long as a small network, and their set-up outlasts a few
rows of any.
"""

from typing import Any

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.cpu.binding import FLOAT64, Bundle, Loops, bind_links, bind_output, read_only
from gpu_mlp.backends.cpu.instructions import VECTOR_BYTES
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.passes import VALUE, forward, input_slopes, output_units, sensitivities
from gpu_mlp.backends.cpu.products import aligned_empty, transpose
from gpu_mlp.backends.cpu.sweeper import ENTRY_COST
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.threads import CALL_WORK, THREADS
from gpu_mlp.backends.cpu.tiles import WIDE, link_tiles
from gpu_mlp.backends.tape import TapeLayout

BLOCK_BYTES = 2**16  # Of a block's inputs, or of its widest layer.
MOST_STRIPS = 5  # Of tiles, in a block. An odd number spreads the features over the cache's sets.
BLOCKS_PER_TASK = 8

Affine = tuple[np.ndarray, np.ndarray]  # Offsets and scales.


@kernel
def evaluate_rows(
    board: np.ndarray,
    model: Bundle,
    rows: np.ndarray,
    values: np.ndarray,
    slopes: np.ndarray,
    scratch: Bundle,
    n_threads: int,
) -> None:
    """Fill `values`, and `slopes` unless it is empty."""
    n_tasks = -(-len(rows) // (BLOCKS_PER_TASK * scratch[0].shape[2]))
    share(board, evaluate_blocks, (model, rows, values, slopes, scratch), n_tasks, n_threads)


@subroutine
def evaluate_blocks(job: Bundle, task: int, worker: int) -> None:
    """The members take each block in turn, while it and its results are in the cache."""
    (sizes, links, loops, members, inward, outward), rows, values, slopes, scratch = job
    tape, raw, wide = scratch[0][worker], scratch[1][worker], scratch[2][worker]
    layout, with_slopes = TapeLayout(*sizes), len(slopes) > 0
    n_inputs, n_outputs, length = layout.n_inputs, layout.n_outputs, tape.shape[1]
    begin = task * BLOCKS_PER_TASK * length
    for first in range(begin, min(begin + BLOCKS_PER_TASK * length, len(rows)), length):
        n_rows = min(length, len(rows) - first)
        transpose(rows[first:], raw, n_inputs, n_rows)
        for member in range(len(members)):
            weights, is_later = members[member], member > 0
            if (with_slopes or not is_later) and not scale_inputs(raw, inward, tape, n_rows):
                scratch[3][worker] = 1
            forward(tape, layout, links, weights, Loops(*loops), with_slopes)
            y = output_units(tape, layout, VALUE)
            for m in range(n_outputs):
                offset, scale = 0.0 if is_later else outward[0, m], outward[1, m]
                for row in range(length):
                    wide[m, row] = y[m, row] * scale + offset
            deliver(wide, values[first:], n_rows, is_later)
            if not with_slopes:
                continue
            sensitivities(tape, layout, links, weights)
            for m in range(n_outputs):
                input_slopes(tape, layout, links, weights, m, tape[:n_inputs])  # They are used up.
                for i in range(n_inputs):
                    factor = outward[1, m] * inward[1, i]
                    for row in range(length):
                        wide[i, row] = tape[i, row] * factor
                deliver(wide, slopes[first:, m], n_rows, is_later)


@subroutine
def scale_inputs(raw: np.ndarray, inward: np.ndarray, tape: np.ndarray, n_rows: int) -> bool:
    """Write them on the tape, and say whether they are all finite there."""
    n_faults = 0
    for i in range(len(raw)):
        offset, factor = inward[0, i], inward[1, i]
        for row in range(n_rows):
            scaled = tape.dtype.type((raw[i, row] - offset) * factor)
            tape[i, row] = scaled
            n_faults |= not abs(scaled) < np.inf
        for row in range(n_rows, tape.shape[1]):
            tape[i, row] = 0
    return n_faults == 0


@subroutine
def deliver(features: np.ndarray, out: np.ndarray, n_rows: int, add: bool) -> None:
    """Write or `add` the features to the columns of `out`."""
    if not add:
        transpose(features, out, n_rows, out.shape[1])
        return
    for column in range(out.shape[1]):
        for row in range(n_rows):
            out[row, column] += features[column, row]


class ScaledNetwork:
    """scale * network((x - offset) / scale) + offset, for any number of threads at once.

    With a row of `weights` for each of several networks, it is their mean.
    """

    def __init__(
        self, architecture: Architecture, weights: np.ndarray, inward: Affine, outward: Affine,
        *, with_slopes: bool,
    ) -> None:  # fmt: skip
        self._architecture, self._with_slopes = architecture, with_slopes
        self._layout = TapeLayout.of(architecture, curvature=with_slopes)
        self._n_wide = max(architecture.n_inputs * with_slopes, architecture.n_outputs)
        link_tiles(FLOAT64)
        links, loops = bind_links(architecture, bends=False), (bind_output(architecture), 0)
        members = weights.reshape(-1, architecture.n_weights)
        self._n_passes = len(members) * (1 + with_slopes * architecture.n_outputs)
        self._model = (
            tuple(self._layout), links, loops, members,
            np.array([inward[0], 1 / inward[1]], FLOAT64),
            np.array([outward[0], outward[1] / len(members)], FLOAT64),
        )  # fmt: skip

    def at_row(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, (1, M), and their slopes, (1, M, n_inputs), for a float64 (1, n_inputs)."""
        values, slopes = self._new_results(1)
        scratch = self._new_scratch(np.empty, FLOAT64, 1, 1)
        evaluate_rows(THREADS.board, self._model, read_only(row), values, slopes, scratch, 1)
        return values, slopes

    def at_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The same for a C-contiguous table of floats; or None if, scaled, it is not finite.

        The backend must be active.
        """
        link_tiles(rows.dtype)
        architecture, layout = self._architecture, self._layout
        values, slopes = self._new_results(len(rows))
        pass_work = layout.n_weights + ENTRY_COST * (layout.n_units + layout.n_inputs)
        row_work = self._n_passes * pass_work
        n_threads = THREADS.for_work(len(rows) * row_work)
        lanes = VECTOR_BYTES // architecture.dtype.itemsize
        n_strips = min(BLOCK_BYTES // (WIDE * VECTOR_BYTES * max(architecture.sizes)), MOST_STRIPS)
        length = min((n_strips | 1) * WIDE, -(-len(rows) // lanes)) * lanes
        scratch = self._new_scratch(aligned_empty, rows.dtype, n_threads, length)
        rows, step = read_only(rows), max(int(CALL_WORK * n_threads / row_work), 1)
        for first in range(0, len(rows), step):
            part = slice(first, first + step)
            results = values[part], slopes[part]
            evaluate_rows(THREADS.board, self._model, rows[part], *results, scratch, n_threads)
            if np.count_nonzero(scratch[-1]):
                return None
        return values, slopes

    def _new_results(self, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        n_inputs, n_outputs = self._layout[:2]
        slopes = np.empty((n_rows * self._with_slopes, n_outputs, n_inputs))
        return np.empty((n_rows, n_outputs)), slopes

    def _new_scratch(self, empty: Any, dtype: np.dtype, count: int, length: int) -> Any:
        """Each thread's tape, raw inputs, float64 results, and flag for a bad input."""
        return (
            empty((count, self._layout.n_features, length), self._architecture.dtype),
            empty((count, self._layout.n_inputs, length), dtype),
            empty((count, self._n_wide, length), FLOAT64),
            np.zeros(count),
        )
