"""Leading a network from hundreds of inputs to the few directions that matter.

The tests are strict, so that held-out rows, which they have seen, still give honest errors.
"""

import numpy as np
from scipy.stats import chi2

from gpu_mlp.data.data import Data
from gpu_mlp.fitting.spectrum import Spectrum

MANY_INPUTS = 100
ROWS_PER_INPUT = 24  # With more, they outnumber a network's weights, and can choose among those.
LEAST_GROUPS, MOST_ENTRIES = 100, 2**25
MOST_AXES, MOST_COLUMNS = 24, 32
DEGREE, FARTHEST = 3, 3.0  # Of the polynomial in each column, which is held at so many deviations.
LEAST_OWN = 1e-6  # Of a column's deviation. Any less is rounding.
CHANCE = 0.05  # Of taking an idle column.
MOST_LINEAR_LOSS = 0.02  # Of the variance that is left: what a line on all the inputs may find.


def choose_directions(rows: Data) -> np.ndarray | None:
    """A `Rotation`'s matrix, for scaled rows on the host; or None, if all the inputs may matter.

    Its columns are the principal axes that stand out, as in spectra; then single inputs.
    """
    inputs, roots = rows.inputs, np.sqrt(rows.weights / rows.weights.mean())[:, None]
    spectrum = Spectrum.of(inputs * roots)
    n_axes = min(spectrum.n_above_noise, MOST_AXES)
    axes = spectrum.axes[:, :n_axes] / np.sqrt(spectrum.variances[:n_axes])
    known = [roots, *_polynomials(inputs @ axes, roots)]
    candidates, columns = _polynomials(_own_parts(inputs, spectrum, n_axes), roots), list[int]()
    while len(columns) <= MOST_COLUMNS and DEGREE * len(known) < rows.n_groups / 2:
        basis, targets = np.hstack(known), rows.targets * roots
        rest = targets - basis @ np.linalg.lstsq(basis, targets)[0]
        if (column := _most_telling(candidates, rest, columns, rows.n_groups)) is None:
            if len(known) == 1 or spectrum.linear_share(inputs * roots, rest) > MOST_LINEAR_LOSS:
                return None
            singles = np.arange(inputs.shape[1])[:, None] == np.sort(columns)
            return np.hstack([axes, singles])
        columns.append(column)
        known.append(candidates[column])
    return None


def _own_parts(inputs: np.ndarray, spectrum: Spectrum, n_axes: int) -> np.ndarray:
    """What the axes leave of each column. Whole, every point of a spectrum would seem to matter."""
    if not n_axes:
        return inputs
    axes = spectrum.axes[:, :n_axes]
    parts = inputs - inputs @ axes @ axes.T
    return parts / np.maximum(parts.std(axis=0), LEAST_OWN)


def _polynomials(table: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """For each column, an orthonormal basis of its centred powers: (columns, rows, DEGREE)."""
    held = table.T.clip(-FARTHEST, FARTHEST)
    powers = np.stack([held**power for power in range(1, DEGREE + 1)], axis=2)
    powers -= (roots.T**2 @ powers) / len(roots)
    powers *= roots
    sizes, axes = np.linalg.eigh(powers.transpose(0, 2, 1) @ powers)
    is_new = sizes > 1e-9 * len(roots)  # A column with two values has one power.
    return powers @ (axes * (is_new / np.sqrt(np.where(is_new, sizes, 1)))[:, None])


def _most_telling(
    candidates: np.ndarray, rest: np.ndarray, taken: list[int], n_groups: int
) -> int | None:
    """The column that best explains the `rest`, or its size, as an interaction would."""
    signs = np.hstack([rest, abs(rest) - abs(rest).mean(axis=0)])
    signs /= np.linalg.norm(signs, axis=0) + 1e-300
    scores = n_groups * ((signs.T @ candidates) ** 2).sum(axis=2).max(axis=1)
    scores[taken] = 0
    is_telling = scores.max() > chi2.isf(CHANCE / (len(scores) * signs.shape[1]), DEGREE)
    return int(scores.argmax()) if is_telling else None
