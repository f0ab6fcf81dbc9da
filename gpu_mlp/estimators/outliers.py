"""Scaling targets for a robust loss, where outliers would set the standard deviation."""

import warnings
from dataclasses import replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import move
from gpu_mlp.data.streaming.table import each_block
from gpu_mlp.estimators.scaling import Scaling

MOST_ROWS = 10**5  # That are read for the deciles.
MOST_SWELLING = 10
NORMAL_RANGE = 2.563  # From the first decile to the last, in standard deviations.


def without_outliers(scaling: Scaling, targets: Array, weights: Array, loss: str) -> Scaling:
    """The scaling, but by the middle 80% of any output whose tails swell it tenfold."""
    step = len(targets) // MOST_ROWS + 1

    def some(values: Array, shares: Array) -> np.ndarray:
        values, shares = move(values[::step], CPU), move(shares[::step], CPU)
        return np.where(shares.reshape(len(values), -1) > 0, values, np.nan)

    rows = np.concatenate(each_block(some, targets, weights))
    low, median, high = np.nanquantile(rows, [0.1, 0.5, 0.9], axis=0)
    spread = (high - low) / NORMAL_RANGE
    swamped = (spread > 0) & (MOST_SWELLING * spread < scaling.scale)
    if swamped.any() and loss == "huber":
        output = swamped.argmax()
        warnings.warn(
            f"A few targets of output {output} make its standard deviation "
            f"{scaling.scale[output]:.3g}, where that of the rest is {spread[output]:.3g}. Huber's "
            "loss counts them as noise in all the rows. If they are errors, use loss='cauchy'.",
            stacklevel=2,
        )
    offset, scale = np.where(swamped, [median, spread], [scaling.offset, scaling.scale])
    return replace(scaling, offset=offset, scale=scale)
