"""How far a row lies off the span of correlated columns."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import namespace
from gpu_mlp.data.moments import column_moments
from gpu_mlp.storage import Storable, require_array

LEAST_ROWS = 10
# Up to so many columns, every principal axis is found. Past that, a few stand apart from the rest.
MOST_AXES, LEADING_AXES = 256, 32
THIN, CHANCE = 0.5, 0.01  # A thin direction has under this variance, and not by such a chance.
LEAST_VARIANCE = 1e-4  # So that an exact dependence allows for rounding.


@dataclass(frozen=True, eq=False)
class Correlations(Storable):
    """A Mahalanobis distance that counts only the directions in which the rows are thin::

        z = (x - centre) * gains
        distance^2 = weights . (z @ axes)^2 + rest_weight |z|^2

    The corners of a box of independent columns are therefore no farther than its middle.
    """

    centre: np.ndarray  # (n_columns,)
    gains: np.ndarray  # (n_columns,)
    axes: np.ndarray  # (n_columns, n_axes), orthonormal.
    weights: np.ndarray  # (n_axes,)
    rest_weight: float

    @classmethod
    def of(cls, sample: np.ndarray) -> "Correlations | None":
        """None if the rows show none."""
        varies = sample.min(axis=0) < sample.max(axis=0)
        if len(sample) < LEAST_ROWS or varies.sum() < 2:
            return None
        centre, scale = column_moments(sample, np.ones(len(sample)))
        z = (sample - centre)[:, varies] / scale[varies]
        # Rows are always thin along some axes of their own, so other rows are asked too.
        own, others = z[::2], z[1::2]
        directions = _principal_axes(own)
        variances = np.maximum(_variances(own, directions), _variances(others, directions))
        is_thin = variances < THIN * chdtri(len(others), 1 - CHANCE) / len(others)
        if not is_thin.any():
            return None
        precisions = is_thin / np.maximum(variances, LEAST_VARIANCE)
        weights = precisions[:-1] - precisions[-1]
        axes = np.zeros((len(varies), np.count_nonzero(weights)))
        axes[varies] = directions[:, weights != 0]
        return cls(centre, varies / scale, axes, weights[weights != 0], float(precisions[-1]))

    def squared_distances(self, rows: Array) -> Array:
        on_device = namespace(rows).asarray
        z = (rows - on_device(self.centre)) * on_device(self.gains)
        along_axes = (z @ on_device(self.axes)) ** 2 @ on_device(self.weights)
        return along_axes + self.rest_weight * (z * z).sum(axis=1)

    def check_sizes(self, n_columns: int) -> None:
        require_array("the correlations' centre", self.centre, (n_columns,))
        require_array("the correlations' gains", self.gains, (n_columns,))
        require_array("the correlations' weights", self.weights, (None,))
        require_array("the correlations' axes", self.axes, (n_columns, len(self.weights)))


def _principal_axes(z: np.ndarray) -> np.ndarray:
    """As columns: all of them, or the first few if the rows are too few or too wide for that."""
    n_rows, n_columns = z.shape
    axes = np.linalg.svd(z, full_matrices=False)[2].T
    is_complete = n_columns <= min(MOST_AXES, n_rows)
    return axes if is_complete else axes[:, : min(LEADING_AXES, n_rows // 2)]


def _variances(z: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Along each axis; and last the mean along all other directions, or infinity for none."""
    along, n_others = np.mean((z @ axes) ** 2, axis=0), len(axes) - axes.shape[1]
    rest = (np.sum(z * z) / len(z) - along.sum()) / n_others if n_others else np.inf
    return np.append(along, rest)
