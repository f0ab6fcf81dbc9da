"""The loss, as training goes on."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator

from gpu_mlp.checks import check_choice
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.dynamic.base import DynamicRegressor
from gpu_mlp.plot.canvas import VERBATIM, axes_or_new
from gpu_mlp.training.history import TrainingResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def history(fit: BaseEstimator | TrainingResult, *, ax: "Axes | None" = None) -> "Axes":
    """The loss after each iteration, and the validation loss with its least value marked.

    `fit` is a fitted estimator or a `TrainingResult`. The legend says whose each curve is.
    """
    losses, validation = _curves(fit)
    training_label, validation_label = _labels(fit)
    start = len(losses) - getattr(fit, "n_iter_", len(losses))  # Of the last fit.
    # One iteration is an epoch of `partial_fit`, which goes on with the same network.
    apart, steps = start if len(losses) - start > 1 else 0, _iterations(losses)
    ax = axes_or_new(ax)
    if apart:
        label = "Earlier fits, whose rows or networks may differ"
        ax.plot(steps[:apart], losses[:apart], color="0.6", label=label)
    marker = "." if len(losses) == 1 else ""
    ax.plot(steps[apart:], losses[apart:], label=training_label, marker=marker)
    if validation is not None and len(validation):
        iterations, best = start + _iterations(validation), np.nanargmin(validation)
        (line,) = ax.plot(iterations, validation, label=validation_label)
        ax.plot(iterations[best], validation[best], "o", color=line.get_color(), label="Least")
    ax.set(xlabel="Iteration", ylabel="Loss", yscale="log")
    ax.locator_params("x", integer=True)
    ax.legend(fontsize="small")
    return ax


def solver_comparison(
    runs: Mapping[str, TrainingResult | Sequence[TrainingResult]],
    *,
    against: str = "time",
    ax: "Axes | None" = None,
) -> "Axes":
    """Each solver's least loss so far, against "time" or "iteration".

    `runs` maps each label to what `train` returned, or to several such results, whose median is
    drawn. A run that ends before the others of its label keeps its last value.
    """
    check_choice("against", against, ("time", "iteration"))
    curves = [_median_progress(label, results, against) for label, results in runs.items()]
    ax = axes_or_new(ax)
    lines = [ax.plot(*curve, label=label)[0] for label, curve in zip(runs, curves, strict=True)]
    ax.set(xlabel="Seconds" if against == "time" else "Iteration", ylabel="Least loss so far")
    ax.set(xscale="log", yscale="log")
    ax.grid(alpha=0.3)
    for text in ax.legend(lines, list(runs), fontsize="small", loc="lower left").get_texts():
        text.set(**VERBATIM)
    return ax


def _curves(fit: BaseEstimator | TrainingResult) -> tuple[np.ndarray, np.ndarray | None]:
    if isinstance(fit, TrainingResult):
        return fit.loss_curve, fit.validation_curve
    if isinstance(fit, DynamicRegressor):
        raise TypeError("A dynamic model keeps no loss curve. See its validation_errors_.")
    if len(getattr(fit, "loss_curve_", ())) == 0:
        raise ValueError(
            f"This {type(fit).__name__} has no training history. Fit it first, or for a Network "
            "pass what `train` returned."
        )
    return fit.loss_curve_, getattr(fit, "validation_curve_", None)


def _labels(fit: BaseEstimator | TrainingResult) -> tuple[str, str]:
    if not isinstance(fit, BaseMLP):
        return "Training", "Validation"
    n_networks = len(fit.networks_)
    whose = f": the first of {n_networks} networks" * (n_networks > 1)
    if fit._fitted.history.validated_on_folds:
        return f"Training{whose}", "Validation: other networks, trained on folds"
    return f"Training{whose}", f"Validation{whose}"


def _iterations(curve: np.ndarray) -> np.ndarray:
    return np.arange(1, len(curve) + 1)


def _median_progress(
    label: str, results: TrainingResult | Sequence[TrainingResult], against: str
) -> tuple[np.ndarray, np.ndarray]:
    runs = list(results) if isinstance(results, Sequence) else [results]
    if not runs or not all(isinstance(run, TrainingResult) for run in runs):
        raise TypeError(f"runs[{label!r}] must be what `train` returns, or a list of such results.")
    clocks = [run.times if against == "time" else _iterations(run.loss_curve) for run in runs]
    moments, losses = np.unique(np.concatenate(clocks)), []
    for run, clock in zip(runs, clocks, strict=True):
        least = np.fmin.accumulate(np.append(run.initial_loss, run.loss_curve))
        losses.append(least[np.searchsorted(clock, moments, side="right")])
    return moments, np.median(losses, axis=0)
