"""Shares a closed loop's networks and windows among the threads."""

from collections.abc import Iterator

import numpy as np

from gpu_mlp.backends.cpu.binding import (
    FLOAT64,
    bind_links,
    bind_loops,
    bind_rows,
    nothing,
    or_nothing,
)
from gpu_mlp.backends.cpu.free_run import Scratch, carry_derivatives, run_loops
from gpu_mlp.backends.cpu.sweeper import ENTRY_COST
from gpu_mlp.backends.cpu.threads import CALL_WORK, THREADS
from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.protocol import Sweep, SweepSetup
from gpu_mlp.backends.tape import TapeLayout

BLOCK_ROWS = 144  # Not a power of two, at which a row's features would share a few cache sets.
SERIAL_COST = 16  # Of a multiply-add that waits for the last one, in those of a matrix product.


class CpuRecurrence:
    """Each thread sums over its own run of windows; the runs' sums are then added in order."""

    def __init__(self, setup: SweepSetup, feedback: Feedback) -> None:
        self._setup, self._feedback = setup, feedback
        self._layout = layout = TapeLayout.of(setup.architecture, curvature=setup.curvature)
        self._links, self._loops = bind_links(setup.architecture), bind_loops(setup)
        self._rows = bind_rows(setup)

        size = layout.n_weights + 1 if setup.curvature else 0
        step_work = SERIAL_COST * layout.n_weights + ENTRY_COST * layout.n_units
        self._row_work = step_work + layout.n_outputs * size**2 // 2
        self._work = len(setup.rows.inputs) * self._row_work
        n_runs = min(
            -(-THREADS.for_work(self._work) // setup.n_networks),
            max(setup.tape_bytes // (1 + 8 * setup.n_networks * size**2), 1),
        )
        shares = np.linspace(0, len(setup.rows.inputs), n_runs + 1)
        self._edges = np.unique(feedback.edges[np.searchsorted(feedback.edges, shares)])
        self._grams = np.zeros((setup.n_networks, len(self._edges) - 1, size, size))
        self._last_rows = np.zeros((*self._grams.shape[:2], 1, size))
        n_workers = min(THREADS.count, setup.n_networks * (len(self._edges) - 1))
        self._scratch = self._new_scratch(size, n_workers)

    def run(self, sweep: Sweep) -> None:
        setup, feedback, dtype = self._setup, self._feedback, self._setup.architecture.dtype
        networks = np.arange(setup.n_networks) if sweep.where is None else sweep.where.nonzero()[0]
        weights, losses = sweep.weights.astype(dtype, copy=False), np.zeros(self._grams.shape[:2])
        grams = self._last_rows if sweep.matrix is None and sweep.diagonal is None else self._grams
        for group, piece in self._calls(networks):
            run_loops(
                THREADS.board, (self._layout, self._links, self._loops), self._rows, feedback.taps,
                feedback.ages, weights, or_nothing(sweep.outputs, dtype, 3),
                nothing(FLOAT64, 2)[None, None] if sweep.vector is None else grams, losses,
                self._scratch, self._edges, group, piece,
                min(THREADS.for_work(len(group) * self._work), len(self._scratch.tape)),
            )  # fmt: skip
        if sweep.loss is not None:
            sweep.loss[networks] = losses[networks].sum(axis=1)
        for k in networks if sweep.vector is not None else ():
            gram = grams[k].sum(axis=0)
            if sweep.gradient is not None:
                sweep.gradient[k] = gram[-1, :-1]
            if sweep.diagonal is not None:
                sweep.diagonal[k] = gram.diagonal()[:-1]
            if sweep.matrix is not None:
                sweep.matrix[k] = gram[:-1, :-1]

    def _calls(self, networks: np.ndarray) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
        """Groups of networks and pieces of their runs, short enough for Ctrl-C to be answered.

        Where runs come in several pieces, a group has no more of them than there are scratches.
        """
        n_workers, _, block = self._scratch.tape.shape
        lengths = np.diff(self._edges)
        n_rows, longest = max(int(CALL_WORK) // (block * self._row_work), 1) * block, lengths.max()
        group_size = max(max(n_rows // longest, 1) * n_workers // len(lengths), 1)
        for first in range(0, len(networks), group_size):
            for start in range(0, longest, n_rows):
                yield networks[first : first + group_size], (start, start + n_rows)

    def _new_scratch(self, gram_size: int, n_workers: int) -> Scratch:
        layout, dtype = self._layout, self._setup.architecture.dtype
        n_inputs, n_outputs = layout.n_inputs, layout.n_outputs
        row_bytes = 8 * THREADS.count * (layout.n_features + 3 * n_outputs * gram_size)
        block = min(BLOCK_ROWS, max(self._setup.tape_bytes // row_bytes // 16, 1) * 16)
        ring = self._feedback.ring_rows(block)
        return Scratch(
            values=np.zeros((n_workers, n_inputs + layout.n_units), dtype),
            transposes=np.zeros((n_workers, layout.n_weights), dtype),
            history=np.zeros((n_workers, ring, n_outputs), dtype),
            tape=np.zeros((n_workers, layout.n_features, block), dtype),
            sides=np.zeros((n_workers, 2, max(n_inputs, n_outputs), block), dtype),
            slopes=np.zeros((n_workers, block * n_outputs, n_inputs), dtype),
            derivatives=np.zeros((n_workers, ring * n_outputs, max(gram_size - 1, 0)), dtype),
            augmented=np.zeros((n_workers, block * n_outputs, gram_size)),
        )


def carry(feedback: Feedback, slopes: np.ndarray, derivatives: np.ndarray) -> None:
    n_rows, n_outputs, n_columns = derivatives.shape
    slopes = slopes.reshape(n_rows * n_outputs, -1)
    derivatives = derivatives.reshape(n_rows * n_outputs, -1, copy=False)
    row_work = SERIAL_COST * n_outputs * n_columns * len(feedback.taps)
    length = int(CALL_WORK) // max(row_work, 1) + 1
    for first in range(0, n_rows, length):
        ages, own_slopes = feedback.ages[first : first + length], slopes[first * n_outputs :]
        carry_derivatives(feedback.taps, ages, own_slopes, derivatives, n_outputs, first)
