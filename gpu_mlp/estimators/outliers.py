"""Noticing outliers that are too gross for a robust loss."""

import warnings

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.estimators.scaling import Scaling

TRIM_AT, N_TRIMS = 3, 3  # Standard deviations; that reaches a tenth of the rows.
MOST_SWELLING = 10


def warn_if_swamped(targets: Array, weights: Array, scaling: Scaling) -> None:
    """Outliers that set the targets' scale leave the rest too small to fit.

    They may also be true peaks, so it is for the user to drop them.
    """
    weights = weights[:, None] if weights.ndim == 1 else weights
    scaled, rest = scaling.apply(targets, np.dtype(float)), Scaling.identity(targets.shape[1])
    for _ in range(N_TRIMS):
        weights = weights * (abs(rest.apply(scaled, np.dtype(float))) <= TRIM_AT)
        rest = Scaling.standardising(scaled, weights)
    if len(swamped := np.flatnonzero(MOST_SWELLING * rest.scale < 1)):
        output = swamped[0]
        warnings.warn(
            f"A few targets of output {output} make its standard deviation "
            f"{scaling.scale[output]:.3g}, where that of the rest is "
            f"{scaling.scale[output] * rest.scale[output]:.3g}. No loss is robust to so much: if "
            "they are errors, drop them, or clip y to its plausible range.",
            stacklevel=2,
        )
