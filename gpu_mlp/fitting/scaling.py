"""Choosing the transforms that suit the training rows."""

from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import warn
from gpu_mlp.data.arrays import move, sum_rows
from gpu_mlp.data.data import Data
from gpu_mlp.data.moments import column_moments
from gpu_mlp.data.streaming.table import each_block, rowwise
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.transforms import Logarithm, Standardisation, Transforms
from gpu_mlp.objective.penalties import input_range

MOST_ROWS = 10**5  # That are read for the deciles.
MOST_SWELLING = 10
# Of its least value in training, at which a logged input is held. A logarithm makes a short way
# below that value a long one, and noisy rows say nothing of what lies there.
FLOOR_SHARE, NOISY_FLOOR_SHARE = 0.1, 0.95
# An even split's deviation. By its own, a rare category would escape the decay.
INDICATOR_SCALE = 0.5
NORMAL_RANGE = 2.563  # From the first decile to the last, in standard deviations.


class Logged(NamedTuple):
    """Of which columns the fit has chosen to take the logarithm."""

    inputs: np.ndarray | bool = False
    targets: np.ndarray | bool = False
    is_noisy: bool = False


NO_LOGARITHMS = Logged()


def choose_transforms(
    spec: FitSpec, rows: Data, columns: Columns, logged: Logged
) -> tuple[Transforms, Transforms]:
    """Those of the inputs, and those of the outputs."""
    share = NOISY_FLOOR_SHARE if logged.is_noisy else FLOOR_SHARE
    floors = share * input_range(rows.inputs)[0] if np.any(logged.inputs) else None
    indicators = False if columns.encoding is None else columns.encoding.indicators
    inputs = input_transforms(
        spec.scaling, rows.inputs, rows.weights,
        logged=logged.inputs, floors=floors, indicators=indicators,
    )  # fmt: skip
    if columns.classes is None:
        _refuse_empty_targets(rows, columns)
        return inputs, target_transforms(
            spec, rows, logged=spec.target_transform == "log" or logged.targets
        )
    if not columns.classes.clipped:
        return inputs, Transforms.of(Standardisation.identity(columns.n_outputs))
    # Targets of 0.1 and 0.9 keep the outputs off the logistic's flat tails.
    ones = np.ones(columns.n_outputs)
    return inputs, Transforms.of(Standardisation(-0.125 * ones, 1.25 * ones))


def input_transforms(
    scaling: bool | str,
    table: Array,
    weights: Array,
    *,
    logged: np.ndarray | bool = False,
    floors: np.ndarray | None = None,
    indicators: np.ndarray | bool = False,
) -> Transforms:
    if not scaling:
        return Transforms.of(Standardisation.identity(table.shape[1]), logged=logged, floors=floors)
    table = _with_logarithms(table, logged)
    means, deviations = column_moments(table, weights)
    standard = Standardisation(means, np.where(indicators, INDICATOR_SCALE, deviations))
    rotation = _whitening(standard, table, weights) if scaling == "whiten" else None
    return Transforms.of(standard, logged=logged, floors=floors, rotation=rotation)


def target_transforms(spec: FitSpec, rows: Data, *, logged: np.ndarray | bool) -> Transforms:
    weights = rows.weights
    if rows.target_weights is not None:
        weights = weights[:, None] * rows.target_weights
    loss, standard = spec.loss, Standardisation.identity(rows.targets.shape[1])
    if loss.link == "log":
        return Transforms.of(standard, logged=True)
    if not spec.scaling:
        return Transforms.of(standard, logged=logged)
    values = _with_logarithms(rows.targets, logged)
    fitted = Standardisation(*column_moments(values, weights))
    if loss.outlier_pull != "growing":
        fitted = _without_outliers(fitted, values, weights, loss)
    spread = fitted.scale if loss.allows_shift else np.hypot(fitted.offset, fitted.scale)
    offset = fitted.offset if loss.allows_shift else standard.offset
    scale = spread if loss.allows_scale else standard.scale
    return Transforms.of(Standardisation(offset, scale), logged=logged)


def transforms_for_loss(outputs: Transforms, loss: Loss) -> Transforms:
    """What the targets go through. A loss with a logarithmic link takes them as they are."""
    return Transforms.of(outputs.standardisation) if loss.link == "log" else outputs


def _refuse_empty_targets(rows: Data, columns: Columns) -> None:
    if rows.target_weights is None:
        return
    has_values = move((rows.weights[:, None] * rows.target_weights).any(axis=0), CPU)
    if not has_values.all():
        title = columns.output_title(int(has_values.argmin()))
        raise ValueError(f"y has no values for {title}. Drop that column.")


def _with_logarithms(table: Array, logged: np.ndarray | bool) -> Array:
    columns = np.full(table.shape[1], logged, bool)
    return rowwise(Logarithm(columns).apply, table) if columns.any() else table


def _whitening(standard: Standardisation, table: Array, weights: Array) -> np.ndarray | None:
    """The rotation that decorrelates standardised columns, less directions that do not vary."""
    shares = (weights / weights.sum())[:, None]

    def covariance(part: Array, share: Array) -> Array:
        scaled = standard.apply(part)
        return scaled.T @ (share * scaled)

    values, vectors = np.linalg.eigh(move(sum_rows(covariance, table, shares), CPU))
    varies = values > 1e-10 * max(values[-1], 1)
    return vectors[:, varies] / np.sqrt(values[varies]) if varies.any() else None


def _without_outliers(
    scaling: Standardisation, targets: Array, weights: Array, loss: Loss
) -> Standardisation:
    """The scaling, but by the middle 80% of any output whose tails swell it tenfold."""
    step = len(targets) // MOST_ROWS + 1

    def some(values: Array, shares: Array) -> np.ndarray:
        values, shares = move(values[::step], CPU), move(shares[::step], CPU)
        return np.where(shares.reshape(len(values), -1) > 0, values, np.nan)

    rows = np.concatenate(each_block(some, targets, weights))
    low, median, high = np.nanquantile(rows, [0.1, 0.5, 0.9], axis=0)
    spread = (high - low) / NORMAL_RANGE
    swamped = (spread > 0) & (MOST_SWELLING * spread < scaling.scale)
    if swamped.any() and loss.outlier_pull == "bounded" and loss.fits_centre:
        output = swamped.argmax()
        warn(
            f"A few targets of output {output} make its standard deviation "
            f"{scaling.scale[output]:.3g}, where that of the rest is {spread[output]:.3g}. "
            f"The {loss.name!r} loss counts them as noise in all the rows. If they are errors, "
            "use loss='cauchy'.",
        )
    offset, scale = np.where(swamped, [median, spread], [scaling.offset, scaling.scale])
    return Standardisation(offset, scale)
