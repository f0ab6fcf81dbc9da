"""Inputs that were only ever set to a few levels, as on a grid.

Every held-out row then lies on a level, and says nothing of the gaps between.
"""

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.arrays import move
from gpu_mlp.data.data import Data
from gpu_mlp.model.uncertainty import MOST_LEVELS
from gpu_mlp.selection.splitting import sample_of

ROWS_PER_LEVEL, READ_ROWS = 3, 1000


def input_levels(rows: Data) -> np.ndarray:
    """(n_inputs, MOST_LEVELS): each input's levels, with the last repeated; NaN if it has many."""
    ordered = np.sort(move(sample_of(rows, READ_ROWS).inputs, CPU), axis=0).T
    is_new = np.diff(ordered, prepend=np.nan) != 0
    counts, levels = is_new.sum(axis=1), np.full((len(ordered), MOST_LEVELS), np.nan)
    for column in np.flatnonzero(counts <= min(MOST_LEVELS, ordered.shape[1] // ROWS_PER_LEVEL)):
        levels[column] = ordered[column, -1]
        levels[column, : counts[column]] = ordered[column, is_new[column]]
    return levels


def is_design(rows: Data) -> bool:
    """Whether all the inputs have levels, and some have gaps in which a curve could be wrong."""
    levels = input_levels(rows)
    return bool(np.isfinite(levels).all() and (levels[:, 1] < levels[:, -1]).any())
