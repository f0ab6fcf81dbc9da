"""What a finished fit can say of itself: its errors, its inputs' relevance, its error bars."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.arrays import move
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.model.committee import committee_outputs, committee_slopes
from gpu_mlp.model.fitted import Assessment, Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.selection.error_bars import checked_sample, estimate_error_bars
from gpu_mlp.selection.recipe import Check, Fit
from gpu_mlp.selection.splitting import sample_of

SLOPE_ROWS, SLOPE_ENTRIES = 500, 2**22


def assessed(
    spec: FitSpec, fitted: Fitted, fit: Fit, *, warm: bool, pooled_noise: np.ndarray | float = 0.0
) -> Fitted:
    """After a `warm` start, the held-out rows may have been trained on before."""
    model, architecture = fitted.model, fitted.model.architecture
    n_rows = np.clip(
        SLOPE_ENTRIES // (architecture.n_inputs * architecture.n_outputs), 8, SLOPE_ROWS
    )
    inputs = sample_of(fit.task.data, int(n_rows)).inputs
    slopes = move(committee_slopes(model.networks, inputs), CPU).astype(np.float64)
    checks = [replace(each, held=checked_sample(each.held)) for each in fit.checks]
    if model.columns.classes is None and spec.has_error_bars:
        fit, seed = replace(fit, checks=checks), fitted.continuation.seed
        bars = estimate_error_bars(fit, _typical(slopes), spec.error_bars, seed, warm=warm)
        if not spec.open_layers and not architecture.activations:  # The user vouches for a line.
            bars = replace(bars, box=None, slopes=None, levels=None)
        model = replace(model, uncertainty=replace(bars, noise=bars.noise + pooled_noise))
    relevance = _relevance(model, slopes, move(inputs, CPU))
    assessment = Assessment(relevance, *held_out_errors(spec, model, checks, pooled_noise))
    return Fitted(model, fitted.continuation, replace(fitted.history, assessment=assessment))


def _typical(slopes: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(slopes**2, axis=0))


def _relevance(model: Model, slopes: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """To first order, the scaled outputs' typical change as each column alone varies."""
    rotation, encoding = model.inputs.rotation, model.columns.encoding
    if rotation is None:
        deviations = inputs - inputs.mean(axis=0, dtype=np.float64)
        relevance = _typical(_typical(slopes)) * _typical(deviations)
    else:
        slopes, deviations = slopes @ rotation.T, inputs @ np.linalg.pinv(rotation)
        relevance = _typical(_typical(slopes))
    if encoding is None:
        return relevance
    for column in np.unique(encoding.sources[encoding.n_columns :]):
        own = encoding.sources == column
        covariance = deviations[:, own].T @ deviations[:, own] / len(deviations)
        squares = (slopes[..., own] @ covariance * slopes[..., own]).sum(axis=2)
        relevance[column] = np.sqrt(max(squares.mean(), 0))
    return relevance[: encoding.n_columns]


def held_out_errors(
    spec: FitSpec, model: Model, checks: Sequence[Check], pooled_noise: np.ndarray | float
) -> tuple[int, np.ndarray | None, np.ndarray | None]:
    """The rows; and each output's RMSE and worst error, or the share of mistakes."""
    if not checks:
        return 0, None, None
    held = [each.held.on_host() for each in checks]
    outputs = [move(committee_outputs(each.networks, each.held.inputs), CPU) for each in checks]
    misses, weights = (
        np.concatenate(parts)
        for parts in zip(
            *map(lambda *pair: _misses(spec, model, *pair), held, outputs), strict=True
        )
    )
    totals = np.where(weights.any(axis=0), weights.sum(axis=0), np.nan)
    squares = (weights * misses**2).sum(axis=0) / totals
    if model.columns.classes is not None:
        return len(misses), squares, None
    hidden = model.output_parts.variances(
        pooled_noise * np.ones(model.outputs.n_scaled), include_noise=True
    )
    squares += hidden * model.outputs.scale**2 * ~model.outputs.logged
    return len(misses), np.sqrt(squares), np.where(weights > 0, abs(misses), 0).max(axis=0)


def _misses(
    spec: FitSpec, model: Model, rows: Data, outputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The errors in the user's units, or 1 for each mistake; and their weights."""
    classes, targets = model.columns.classes, rows.targets.astype(np.float64)
    if classes is None:
        measured = targets if spec.loss.link == "log" else model.outputs.invert(targets)
        misses = model.outputs.invert(outputs.astype(np.float64)) - measured
    elif classes.is_exclusive:
        misses = 1.0 * (outputs.argmax(axis=1) != targets.argmax(axis=1))[:, None]
    else:
        misses = 1.0 * ((outputs > 0.5) != (targets > 0.5))
    known = np.ones(misses.shape) if rows.target_weights is None else rows.target_weights
    return misses, rows.weights[:, None] * known
