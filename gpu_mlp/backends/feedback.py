"""Rows that are steps in time, some of whose inputs are the network's own earlier outputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The input numbered `input` is the output numbered `output`, `lag` rows earlier.
TAP = np.dtype([(name, np.int32) for name in ("input", "output", "lag")])


@dataclass(frozen=True, eq=False)
class Feedback:
    """Which inputs are fed back, and the windows of rows that run freely. It stays on the host.

    A tap that would reach back past the start of its window leaves the row's own input in place,
    so each window starts from the measured state, and windows are independent.
    """

    taps: np.ndarray  # Of TAP.
    edges: np.ndarray  # Each window's first row, then the number of rows.

    @property
    def n_windows(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def ages(self) -> np.ndarray:
        """For each row, the number of rows before it in its window."""
        starts = np.repeat(self.edges[:-1].astype(np.int32), np.diff(self.edges))
        return np.arange(self.edges[-1], dtype=np.int32) - starts

    def ring_rows(self, block_rows: int) -> int:
        """The length of a ring of whole blocks that holds one block, and all that its taps read."""
        return block_rows * (1 + -(-int(self.taps["lag"].max(initial=0)) // block_rows))
