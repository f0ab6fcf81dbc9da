"""A regression's error bars, with their size set by errors on rows that a fit had not seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import extremes, move
from gpu_mlp.data.data import Data
from gpu_mlp.model.committee import committee_outputs
from gpu_mlp.model.curvature import MOST_WEIGHTS, Curvature, OutputCurvature
from gpu_mlp.model.uncertainty import ErrorBars, Rivals, variance_inputs
from gpu_mlp.network.network import Network
from gpu_mlp.selection.curvature import curvature_of, output_curvature_of
from gpu_mlp.selection.levels import input_levels
from gpu_mlp.selection.noise import fit_log_variance
from gpu_mlp.selection.recipe import Check, Fit
from gpu_mlp.selection.splitting import sample_of
from gpu_mlp.selection.task import Task, mean_squares, squared_errors
from gpu_mlp.solvers import LM

# Past this many rows the curve's variance is far under the noise, and a sample of them gives it.
ROWS_PER_WEIGHT = 10
QUICK = 5e7  # Multiply-adds.
LEAST_CHECKED, CHECKED_ROWS, CHECKED_ENTRIES = 1000, 5000, 2**16
# Training rows make up this many, to show how the errors vary.
SHAPE_ROWS, SHAPE_ENTRIES = 3000, 2**15

NOISE_SHARES = np.linspace(0, 1, 41)[:-1] + 1 / 80  # Of the held-out errors' mean square.
GAIN_SPREAD = 1.5  # Of the prior on the logarithm of the curve's gain.
FREEDOM = 4  # Of Student's law, by which the errors are weighed, so that none decides alone.
SMALL_SAMPLE = 5  # The variance is 1 + this / groups times as large, for not knowing it.
TAILS = 1.3  # The curve's errors have heavier tails than a normal law's.
TINY = 1e-300


def estimate_error_bars(
    fit: Fit, slopes: np.ndarray, wanted: bool | str, seed: int, *, warm: bool
) -> ErrorBars:
    """`slopes` are the model's typical ones, (outputs, inputs). `wanted` is `error_bars`."""
    curvature = _affordable_curvature(fit, wanted)
    bars = first = _from_training(fit.networks, fit.settled, fit.rivals, curvature)
    if fit.checks:
        bars = _calibrated(first, fit.checks, seed, curvature)
    if warm:  # The checks may have trained on their held rows before.
        bars = replace(bars, noise=np.maximum(bars.noise, first.noise))
    box = move(extremes(fit.task.data.inputs), CPU)
    # Of an input that never varied nothing is known: it may move the outputs by their own spread.
    slopes = np.where(box[1] > box[0], slopes, 1)
    return replace(bars, box=box, slopes=slopes, levels=input_levels(fit.task.data))


def checked_sample(rows: Data) -> Data:
    """As many as the bars need."""
    return sample_of(
        rows, min(max(CHECKED_ENTRIES // rows.inputs.shape[1], LEAST_CHECKED), CHECKED_ROWS)
    )


def _from_training(
    networks: Sequence[Network], task: Task, rivals: Rivals, curvature: str | None
) -> ErrorBars:
    """The `curvature` is that of "all" the weights, or of the "last" layer's."""
    network, rows = networks[0], task.data
    thinned = replace(
        task, data=rows.thinned(max(ROWS_PER_WEIGHT * network.n_weights, CHECKED_ROWS))
    )
    curved: Curvature | OutputCurvature | None = None
    gamma, per_weight = min(network.n_weights, rows.n_targets / 2), 0.0
    if curvature == "all":
        curved, per_weight = curvature_of(network, thinned)
        gamma = curved.effective_weights
        per_weight *= gamma > rows.n_targets / 2
    elif curvature == "last":
        curved = output_curvature_of(network, task, checked_sample(rows))
    # Fitting shrinks the training errors by about this factor.
    spare = max(1 - gamma / rows.n_targets, 1 / rows.n_targets)
    noise = np.nan_to_num(mean_squares(squared_errors(network, thinned.data)) / spare, nan=1)
    by_output = np.ones(len(noise)) if (given := task.objective.output_weights) is None else given
    scales = np.maximum(noise * by_output * float(rows.total_weight) / len(rows), per_weight)
    return ErrorBars(noise, scales, curved, None, *_unzipped(rivals))


def _calibrated(
    bars: ErrorBars, checks: Sequence[Check], seed: int, curvature: str | None
) -> ErrorBars:
    """The bars, with the noise and the gains that best account for the checks' errors."""
    parts = [_errors(each, each.held, curvature) for each in checks]
    errors = _joined([each[0] for each in parts])
    curve = np.concatenate([each[1] for each in parts])
    weights = errors.weights[:, None] * (
        1 if errors.target_weights is None else errors.target_weights
    )
    weights = np.broadcast_to(weights, curve.shape)
    noise, gains = bars.noise.copy(), np.ones(len(bars.noise))
    for output in np.flatnonzero(weights.any(axis=0)):
        squares, shares = errors.targets[:, output], weights[:, output] / weights[:, output].sum()
        count = min(errors.n_groups, int(np.count_nonzero(shares)))
        noise[output], gains[output] = _split(
            squares, curve[:, output], shares, count, noise[output]
        )
    ratios = replace(errors, targets=errors.targets / (noise + gains * curve + TINY))
    n_more = min(SHAPE_ROWS, SHAPE_ENTRIES // checks[0].held.inputs.shape[1]) - len(ratios)
    if len(checks) == 1 and n_more > len(ratios) / 2:
        ratios = _joined([ratios, _training_ratios(checks[0], n_more)])
    shape = fit_log_variance(ratios, seed, checks[0].task.run.deadline)
    return replace(bars, noise=noise, gains=gains, shape=shape)


def _affordable_curvature(fit: Fit, wanted: bool | str) -> str | None:
    """LM has built many whole matrices. Beside a cheap solver's whole fit, one can be dear."""
    if not wanted:
        return None
    architecture, solver = fit.networks[0].architecture, fit.task.run.solver
    n_rows = len(fit.task.data)
    size, n_trials = architecture.n_weights, sum(each.n_trials for each in fit.results)
    cost = size**2 * (min(n_rows, 2 * ROWS_PER_WEIGHT * size) / 4 + size / 3)
    is_quick = cost <= QUICK + n_trials * solver.iteration_cost(architecture, n_rows) / 4
    is_worth_it = wanted is True or type(solver) is LM or is_quick
    return "all" if size <= MOST_WEIGHTS and is_worth_it else "last"


def _errors(check: Check, rows: Data, curvature: str | None) -> tuple[Data, np.ndarray]:
    """The rows' `variance_inputs` and squared errors, and the curve's variance, on the host."""
    curve = np.zeros(rows.targets.shape)
    if curvature is not None or len(check.networks) > 1:
        bars = _from_training(check.networks, check.task, check.rivals, curvature)
        curve = move(bars.variances(check.networks, rows.inputs, include_noise=False), CPU)
    return _squared_errors(check, rows), curve


def _squared_errors(check: Check, rows: Data) -> Data:
    outputs = committee_outputs(check.networks, rows.inputs)
    squares = (outputs.astype(np.float64) - rows.targets) ** 2
    return replace(rows, inputs=variance_inputs(rows.inputs, outputs), targets=squares).on_host()


def _training_ratios(check: Check, count: int) -> Data:
    """Their size is too small, but how they vary is of use."""
    errors = _squared_errors(check, sample_of(check.task.data, count))
    return replace(errors, targets=errors.targets / (errors.targets.mean(axis=0) + TINY))


def _joined(parts: Sequence[Data]) -> Data:
    """One after another, with weights of mean 1, and the groups numbered afresh."""

    def joined(name: str) -> Array:
        columns = [getattr(each, name) for each in parts]
        return None if columns[0] is None else np.concatenate(columns)

    weights, groups = joined("row_weights"), joined("groups")
    groups = (
        np.arange(len(weights)) if groups is None else np.unique(groups, return_inverse=True)[1]
    )
    return Data(
        joined("inputs"),
        joined("targets"),
        weights / weights.mean(),
        joined("target_weights"),
        groups,
    )


def _split(
    squares: np.ndarray, curve: np.ndarray, shares: np.ndarray, count: int, least_noise: float
) -> tuple[float, float]:
    """The noise, and the gain on the curve's variance. The errors are worth `count` of their own.

    Each share of noise is weighed by how well its variances follow the errors' sizes. The training
    rows' errors, which a fit can only shrink, give the `least_noise`.
    """
    typical = shares @ curve
    if not 0 < typical < np.inf or not shares @ squares > 0:
        return (1 + SMALL_SAMPLE / count) * float(shares @ squares), 1.0
    shapes = NOISE_SHARES[:, None] + (1 - NOISE_SHARES[:, None]) * curve / typical
    levels = (squares / shapes) @ shares
    ratios = squares / (levels[:, None] * shapes)
    surprise = np.log(levels[:, None] * shapes) + (FREEDOM + 1) * np.log1p(ratios / (FREEDOM - 2))
    log_gains = np.log(levels * (1 - NOISE_SHARES) / typical)
    misfit = count * surprise @ shares + (log_gains / GAIN_SPREAD) ** 2
    misfit[:-1][(levels * NOISE_SHARES < least_noise)[:-1]] = np.inf
    chances = np.exp((misfit.min() - misfit) / 2)
    share = chances @ NOISE_SHARES / chances.sum()
    level = (
        (1 + SMALL_SAMPLE / count) * shares @ (squares / (share + (1 - share) * curve / typical))
    )
    return level * share, TAILS * level * (1 - share) / typical


def _unzipped(rivals: Rivals) -> tuple[tuple[Network, ...], np.ndarray]:
    return tuple(network for network, _ in rivals), np.array([weight for _, weight in rivals])
