"""The loss, as training goes on."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator

from gpu_mlp.checks import check_choice
from gpu_mlp.plot.canvas import VERBATIM, axes_or_new
from gpu_mlp.training.history import TrainingResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def history(fit: BaseEstimator | TrainingResult, *, ax: "Axes | None" = None) -> "Axes":
    """The loss after each iteration, and the validation loss with its least value marked.

    `fit` is a fitted estimator or a `TrainingResult`.
    """
    losses, validation = _curves(fit)
    ax = axes_or_new(ax)
    ax.plot(_iterations(losses), losses, label="Training", marker="." if len(losses) == 1 else "")
    if validation is not None and len(validation):
        # After a warm start, the validation curve begins with the last fit.
        iterations = _iterations(validation) + len(losses) - getattr(fit, "n_iter_", len(losses))
        best = np.nanargmin(validation)
        (line,) = ax.plot(iterations, validation, label="Validation")
        ax.plot(iterations[best], validation[best], "o", color=line.get_color(), label="Least")
    ax.set(xlabel="Iteration", ylabel="Loss", yscale="log")
    ax.locator_params("x", integer=True)
    ax.legend()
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
    if len(getattr(fit, "loss_curve_", ())) == 0:
        raise ValueError(
            f"This {type(fit).__name__} has no training history. Fit it first, or for a Network "
            "pass what `train` returned."
        )
    return fit.loss_curve_, getattr(fit, "validation_curve_", None)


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
