"""Taking logarithms of positive columns that span decades, where held-out rows favour them."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import extremes, move
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.scaling import Logged
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.fitting.starting import start_afresh
from gpu_mlp.fitting.tasks import new_task, placed
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.selection import policy
from gpu_mlp.selection.candidates import Starter
from gpu_mlp.selection.folds import Folds
from gpu_mlp.selection.splitting import sample_of
from gpu_mlp.selection.trials import Leg, Trial

LEAST_RATIO = 30  # Of a column's greatest value to its least.
MOST_MEDIAN = 0.25  # Of the way from the least to the greatest. Even values gain nothing.
PROBE_ROWS, PROBE_FOLDS, FRACTION = 1000, 4, 0.25
PROBE_BUDGET = 1e10
LEAST_GAIN = 0.03  # In the logarithm of the typical error, beside one standard error.
MOST_RAW_LOSS = 1.2  # The factor by which the RMSE in the user's units may rise.
# Under this share of the targets' deviation, a probe's RMSE only shows how far its few steps got.
NEGLIGIBLE = 0.02
NOISY = 0.25  # An RMSE over this share of the targets' deviation.


class Score(NamedTuple):
    surprise: float  # The held rows' negative log-likelihood, in the user's units.
    error: float  # The logarithm of their RMSE there.


def choose_logarithms(spec: FitSpec, rows: Data, columns: Columns, seed: int) -> Logged:
    """For canonical `rows`."""
    sample = sample_of(rows, PROBE_ROWS)
    of_inputs, of_targets = _spanning_decades(rows.inputs, sample.inputs), np.zeros(0, bool)
    if columns.classes is None and spec.has_error_bars and spec.target_transform is None:
        of_targets = _spanning_decades(rows.targets, sample.targets)
    options: list[list[np.ndarray | bool]] = [
        [False, each] if each.any() else [False] for each in (of_inputs, of_targets)
    ]
    plain, *others = (Logged(inputs, targets) for inputs, targets in product(*options))
    if not others or sample.n_groups < 2 * PROBE_FOLDS:
        return plain
    scores = [
        _score(spec, sample, start_afresh(spec, sample, columns, seed, each))
        for each in (plain, *others)
    ]
    spread = np.log(move(sample.targets, CPU).std(axis=0) + 1e-300).mean()
    least_error = min(each.error for each in scores)
    most_error = max(least_error + np.log(MOST_RAW_LOSS), spread + np.log(NEGLIGIBLE))
    margins = [0, *[LEAST_GAIN + 1 / np.sqrt(2 * sample.n_groups)] * len(others)]
    surprises = [
        each.surprise + margin if each.error <= most_error else np.inf
        for each, margin in zip(scores, margins, strict=True)
    ]
    best = int(np.argmin(np.nan_to_num(surprises, nan=np.inf)))
    is_measured = columns.classes is None and spec.has_error_bars
    is_noisy = not is_measured or scores[best].error > spread + np.log(NOISY)
    return (plain, *others)[best]._replace(is_noisy=bool(is_noisy))


def _spanning_decades(table: Array, sample: Array) -> np.ndarray:
    low, high = move(extremes(table), CPU)
    spanning = (low > 0) & (high > LEAST_RATIO * low)
    medians = np.median(move(sample, CPU), axis=0) if spanning.any() else low
    return spanning & (medians - low < MOST_MEDIAN * (high - low))


def _score(spec: FitSpec, rows: Data, start: Fitted) -> Score:
    model, probe = start.model, policy.REGRESSORS[0]
    task = placed(
        new_task(
            replace(spec, batch_size="auto", learning_rate_init="auto", frozen_layers=()),
            start,
            rows,
            "lm",
        ),
        model.networks,
    )
    task = task.with_share_of_time(1 / 16)
    leg = Leg(min(policy.LEG_STEPS, task.most_steps), policy.first_caution(spec.loss))
    cost = leg.steps * policy.step_cost(task, model.architecture, len(task.data))
    folds = Folds.of(task.data, FRACTION, int(np.clip(PROBE_BUDGET / cost, 1, PROBE_FOLDS)))
    if folds is None:
        return Score(0, 0)
    starter = Starter(model.networks, start.continuation.seed)
    with task.data.backend.activate():
        trial = Trial.begin(probe, task, folds, starter).after(leg)
        if model.columns.classes is not None or not spec.has_error_bars:
            return Score(np.log(trial.loss + 1e-300) / 2, 0)
        return _in_raw_units(model, trial)


def _in_raw_units(model: Model, trial: Trial) -> Score:
    folds, parts = trial.folds, model.output_parts
    held = [folds[k][1] for k in range(len(folds))]
    predicted = [each.predict(rows.inputs) for each, rows in zip(trial.networks, held, strict=True)]
    outputs, targets = (
        parts.values(np.concatenate([move(each, CPU) for each in tables]).astype(np.float64))
        for tables in (predicted, [rows.targets for rows in held])
    )
    losses = parts.variances(2 * trial.loss_by_output, include_noise=True)
    surprise = np.log(losses[losses > 0] + 1e-300).sum() / max(np.count_nonzero(losses), 1) / 2
    misses = parts.columnwise.invert(outputs) - parts.columnwise.invert(targets)
    error = np.log(np.mean(misses**2, axis=0) + 1e-300).mean() / 2
    return Score(surprise + np.log(parts.slopes(targets)).mean(), error)
