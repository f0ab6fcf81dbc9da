"""Inputs that are yet to be picked out and scaled, so that a sweep can do so as it reads them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Unscaled:
    """Stands for (table[kept] - offset) / scale, worked out in float64, in the table's dtype.

    The table is C-contiguous, on the host. The CPU's sweeps take it as their `Rows.inputs`, and
    scale it within their cache, where a scaled copy would cost more than a light sweep does.
    """

    table: np.ndarray
    kept: np.ndarray
    offset: np.ndarray
    scale: np.ndarray

    def __len__(self) -> int:
        return len(self.kept)
