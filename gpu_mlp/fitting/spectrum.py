"""Linear looks at a centred table on the host, by which a fit decides what it can leave out."""

from typing import NamedTuple, Self

import numpy as np

RIDGES = np.geomspace(1e-3, 1e3, 13)  # Times the rows.
ROUNDING = 1e-7  # A singular value this share of the first is none.


class Spectrum(NamedTuple):
    """The principal axes, (n_columns, any), and the variance along each, the greatest first."""

    axes: np.ndarray
    variances: np.ndarray
    n_above_noise: int

    @classmethod
    def of(cls, table: np.ndarray) -> Self:
        """The noise is that of the median axis, by Gavish and Donoho's (2014) threshold."""
        _, sizes, axes = np.linalg.svd(table, full_matrices=False)
        factor = np.polyval([0.56, -0.95, 1.82, 1.43], min(table.shape) / max(table.shape))
        threshold = max(factor * np.median(sizes), ROUNDING * sizes[0])
        # Each axis gets a sign that does not depend on the library's.
        signs = np.sign(axes[np.arange(len(axes)), abs(axes).argmax(axis=1)])
        return cls(axes.T * signs, sizes**2 / len(table), int((sizes > threshold).sum()))

    def linear_share(self, table: np.ndarray, targets: np.ndarray) -> float:
        """Of centred targets' variance, what a ridge line explains of left-out rows."""
        scores, n_rows, errors = table @ self.axes, len(table), []
        squares, products = scores**2, scores.T @ targets
        for ridge in RIDGES:
            gains = 1 / (n_rows * (self.variances + ridge))
            misses = targets - scores @ (gains[:, None] * products)
            errors.append(np.mean((misses / (1 - 1 / n_rows - squares @ gains)[:, None]) ** 2))
        return float(1 - min(errors) / (np.mean(targets**2) + 1e-300))
