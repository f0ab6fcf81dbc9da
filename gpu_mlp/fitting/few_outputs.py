"""Fitting many correlated outputs, such as the points of a curve, through a few components."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from gpu_mlp.data.data import Data
from gpu_mlp.fitting.spectrum import Spectrum
from gpu_mlp.model.components import Components
from gpu_mlp.selection.policy import MOST_WIDTH
from gpu_mlp.selection.splitting import held_rows

MANY_OUTPUTS = 16
READ_ROWS, READ_ENTRIES, LEAST_ROWS = 3000, 2**22, 10
# Over the square of the rows: a share of the variance that no fit to so many would resolve.
UNRESOLVED = 0.04
MOST_LINEAR_LOSS = 0.005  # Of the variance: what may be left out though a line would find it.
LEAST_LIKENESS = 4  # In standard errors.
HELD_FRACTION = 0.2


def choose_components(rows: Data, n_rows: int) -> Components | None:
    """From a scaled sample of the `n_rows`, on the host. None, if they would save little."""
    inputs, targets = rows.inputs, rows.targets
    spectrum = Spectrum.of(_weighted(rows))
    if not (total := spectrum.variances.sum()) > 0:
        return None
    tails = np.cumsum(spectrum.variances[::-1])[::-1]
    # No network of the default fit has room for more in its last layer.
    most = min(int((tails > UNRESOLVED / n_rows**2 * total).sum()), MOST_WIDTH)
    count = min(max(spectrum.n_above_noise, 1), most)
    if count < most and _varies_smoothly(inputs, targets @ spectrum.axes[:, count:most]):
        count = most
    if 2 * count > targets.shape[1]:
        return None
    axes = spectrum.axes[:, :count]
    rest = _beside(axes, targets)
    share = rest.var(axis=0).sum() / total
    if share > MOST_LINEAR_LOSS and share * _linear_share(inputs, rest) > MOST_LINEAR_LOSS:
        return None
    return Components(axes, np.sqrt(spectrum.variances[:count]), _left_out(rows, axes))


def _weighted(rows: Data) -> np.ndarray:
    return rows.targets * np.sqrt(rows.weights / rows.weights.mean())[:, None]


def _beside(axes: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table - table @ axes @ axes.T


def _linear_share(inputs: np.ndarray, targets: np.ndarray) -> float:
    inputs, targets = inputs - inputs.mean(axis=0), targets - targets.mean(axis=0)
    return Spectrum.of(inputs).linear_share(inputs, targets)


def _varies_smoothly(inputs: np.ndarray, scores: np.ndarray) -> bool:
    """Whether near rows have like scores. A flat spectrum need not be noise."""
    nearest = NearestNeighbors(n_neighbors=1).fit(inputs).kneighbors(return_distance=False)[:, 0]
    products = (scores * scores[nearest]).sum(axis=1)
    return bool(products.sum() > LEAST_LIKENESS * np.sqrt((products**2).sum()))


def _left_out(rows: Data, axes: np.ndarray) -> np.ndarray:
    """Each column's mean square beside the axes, which fit their own rows better than new ones."""
    squares = np.mean(_beside(axes, rows.targets) ** 2, axis=0)
    training, held = rows.split(held_rows(rows, HELD_FRACTION, 0))
    if held is None:
        return squares
    others = Spectrum.of(_weighted(training)).axes[:, : axes.shape[1]]
    return np.maximum(squares, np.mean(_beside(others, held.targets) ** 2, axis=0))
