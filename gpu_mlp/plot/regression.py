"""Predictions beside measurements."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.checks import check_choice
from gpu_mlp.data.arrays import as_array, as_table, move
from gpu_mlp.data.labels import columns_by_label, rows_by_label
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.reading import UserData
from gpu_mlp.network.network import Network
from gpu_mlp.plot.canvas import VERBATIM, Predictor, axes_or_new, input_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1}


def predicted_against_measured(
    model: Predictor, X: UserData, y: UserData, *, output: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """One output's predictions against its targets, beside the line of a perfect fit."""
    y = _by_label(model, X, y)
    predicted, measured = _predicted_and_measured(model, X, y, output)
    name, rmse = _target_name(y, output), np.sqrt(np.nanmean((predicted - measured) ** 2))
    ax = axes_or_new(ax)
    ax.scatter(measured, predicted, s=12, alpha=0.6, linewidths=0, label=f"RMSE {rmse:.3g}")
    ends = [np.nanmin([measured, predicted]), np.nanmax([measured, predicted])]
    ax.plot(ends, ends, **GUIDE)
    ax.set_xlabel(f"Measured {name}", **VERBATIM)
    ax.set_ylabel(f"Predicted {name}", **VERBATIM)
    ax.legend(loc="upper left")
    return ax


def residual_histogram(
    model: Predictor,
    X: UserData,
    y: UserData,
    *,
    output: int = 0,
    bins: int | str | Sequence[float] = "sqrt",
    ax: "Axes | None" = None,
) -> "Axes":
    """One output's measured minus predicted values. `bins` is as for `numpy.histogram`."""
    y = _by_label(model, X, y)
    predicted, measured = _predicted_and_measured(model, X, y, output)
    residuals = (measured - predicted)[~np.isnan(measured)]
    ax = axes_or_new(ax)
    ax.hist(residuals, bins, label=f"Mean {residuals.mean():.2g}, SD {residuals.std():.2g}")
    ax.axvline(0, **GUIDE)
    ax.margins(y=0.15)  # Room for the legend.
    ax.set_xlabel(f"Measured minus predicted {_target_name(y, output)}", **VERBATIM)
    ax.set_ylabel("Rows")
    ax.legend()
    return ax


def error_bars(
    model: Predictor, X: UserData, y: UserData = None, *, output: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """A regressor's predictions, give or take two standard deviations, and `y` if it is given.

    If only one column of `X` varies, they are drawn along it, with a band for a new reading and a
    narrower one for the curve itself. Otherwise each row gets a bar, in order of prediction.
    """
    _refuse_classifier(model)
    y = _by_label(model, X, y)
    means, stds = map(_on_host, model.predict(X, return_std=True))
    mean, std = _column(means, output), _column(stds, output)
    measured = None if y is None else _measured(y, means, output)
    inputs = _on_host(X).reshape(len(mean), -1)
    varying = np.flatnonzero((inputs != inputs[0]).any(axis=0))
    ax = axes_or_new(ax)
    if len(varying) == 1:
        curve_std = _column(model.predict(X, return_std=True, include_noise=False)[1], output)
        places = inputs[:, varying[0]]
        _draw_bands(ax, places, mean, {"New reading": std, "Curve": curve_std})
        ax.set_xlabel(input_names(model, inputs.shape[1])[varying[0]], **VERBATIM)
    else:
        places = mean.argsort().argsort()
        ax.errorbar(places, mean, 2 * std, fmt="_", elinewidth=1, label="Predicted, ± 2 SD")
        ax.set_xlabel("Rows, in order of prediction")
    if measured is not None:
        ax.scatter(places, measured, s=8, color="black", zorder=3, label="Measured")
    ax.set_ylabel(_target_name(y, output), **VERBATIM)
    ax.legend()
    return ax


def _draw_bands(
    ax: "Axes", places: np.ndarray, mean: np.ndarray, stds: dict[str, np.ndarray]
) -> None:
    order = places.argsort()
    (line,) = ax.plot(places[order], mean[order], label="Predicted")
    for (name, std), alpha in zip(stds.items(), (0.15, 0.35), strict=True):
        low, high = (mean - 2 * std)[order], (mean + 2 * std)[order]
        style: dict[str, Any] = {"facecolor": line.get_color(), "alpha": alpha}
        ax.fill_between(places[order], low, high, label=f"{name}, ± 2 SD", **style)


def _refuse_classifier(model: Predictor) -> None:
    if not isinstance(model, Network) and is_classifier(model):
        raise TypeError(
            "This plot is for regression. For a classifier, use scikit-learn's "
            "ConfusionMatrixDisplay or CalibrationDisplay."
        )


def _by_label(model: Predictor, X: UserData, y: UserData) -> UserData:
    """y in the order of the model's predictions for X."""
    names = model.model_.columns.output_names if isinstance(model, BaseMLP) else None
    return rows_by_label(X=X, y=columns_by_label("y", y, names))[1]


def _predicted_and_measured(
    model: Predictor, X: UserData, y: UserData, output: int
) -> tuple[np.ndarray, np.ndarray]:
    _refuse_classifier(model)
    predictions = _on_host(model.predict(X))
    return _column(predictions, output), _measured(y, predictions, output)


def _measured(y: UserData, predictions: np.ndarray, output: int) -> np.ndarray:
    targets = as_table("y", y, predictions[0].size, "outputs")
    if len(targets) != len(predictions):
        raise ValueError(
            f"y has {len(targets)} rows, but X has {len(predictions)}. Pass a target for each row."
        )
    return _column(targets, output)


def _on_host(values: UserData) -> np.ndarray:
    return move(as_array("The data", values), CPU)


def _column(values: UserData, output: int) -> np.ndarray:
    table = _on_host(values).reshape(len(values), -1)
    check_choice("output", output, range(table.shape[1]))
    return table[:, output]


def _target_name(y: UserData, output: int) -> str:
    name = y.columns[output] if hasattr(y, "columns") else getattr(y, "name", None)
    return str(name) if name is not None else f"y{output or ''}"
