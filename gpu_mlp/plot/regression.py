"""Predictions beside measurements."""

from collections.abc import Sequence
from math import erf, sqrt
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier

from gpu_mlp.backends.dispatch import CPU, gpu_holding
from gpu_mlp.checks import check_choice
from gpu_mlp.data.arrays import as_array, as_table, move
from gpu_mlp.data.labels import columns_by_label, rows_by_label
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.holder import ModelHolder
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.network.network import Network
from gpu_mlp.plot.canvas import (
    VERBATIM,
    Predictor,
    axes_or_new,
    input_names,
    set_logarithmic,
    shortened,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 1}
TWO_DEVIATIONS = erf(sqrt(2))  # The chance that they hold.
TICK_LETTERS = 40  # More would not fit side by side.


def predicted_against_measured(
    model: Predictor, X: UserData, y: UserData, *, output: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """One output's predictions against its targets, beside the line of a perfect fit."""
    y = _by_label(model, X, y)
    predicted, measured = _predicted_and_measured(model, X, y, output)
    logged = is_logarithmic(model, output, measured)
    return draw_parity(axes_or_new(ax), measured, predicted, _target_name(model, y, output), logged)


def draw_parity(
    ax: "Axes", measured: np.ndarray, predicted: np.ndarray, name: str, logged: bool
) -> "Axes":
    rmse = np.sqrt(np.nanmean((predicted - measured) ** 2))
    ax.scatter(measured, predicted, s=12, alpha=0.6, linewidths=0, label=f"RMSE {rmse:.3g}")
    ends = [np.nanmin([measured, predicted]), np.nanmax([measured, predicted])]
    ax.plot(ends, ends, **GUIDE)
    set_logarithmic(ax, "xy" * logged)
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
    """One output's measured minus predicted values. `bins` is as for `numpy.histogram`.

    For a logarithmic target, they are shares of the prediction, in percent.
    """
    y = _by_label(model, X, y)
    predicted, measured = _predicted_and_measured(model, X, y, output)
    logged, name = is_logarithmic(model, output, measured), _target_name(model, y, output)
    residuals, label = residuals_of(measured, predicted, logged)
    residuals = residuals[~np.isnan(measured)]
    ax = axes_or_new(ax)
    ax.hist(residuals, bins, label=f"Mean {residuals.mean():.2g}, SD {residuals.std():.2g}")
    ax.axvline(0, **GUIDE)
    ax.margins(y=0.15)  # Room for the legend.
    ax.set_xlabel(f"{label} ({name})", **VERBATIM)
    ax.set_ylabel("Rows")
    ax.legend()
    return ax


def error_bars(
    model: Predictor, X: UserData, y: UserData = None, *, output: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """A regressor's predictions, give or take two standard deviations, and `y` if it is given.

    If only one column of `X` varies, they are drawn along it, with a band for a new reading and a
    narrower one for the curve itself; or with bars, if it holds categories. Otherwise each row gets
    a bar, in order of prediction.
    """
    _refuse_classifier(model)
    if isinstance(model, ModelHolder) and not isinstance(model, MLPRegressor):
        raise TypeError(f"An {type(model).__name__} has no error bars to draw. See its summary().")
    y = _by_label(model, X, y)
    means = _on_host(model.predict(X))
    mean, reading = _column(means, output), _band(model, X, output, include_noise=True)
    measured = None if y is None else _measured(y, means, output)
    columns = _columns_of(X, len(mean))
    varying = [k for k, each in enumerate(columns) if len(np.unique(each.astype(str))) > 1]
    ax = axes_or_new(ax)
    if len(varying) == 1:
        curve = _band(model, X, output, include_noise=False)
        draw = _draw_bands if _is_quantity(model, varying[0], columns[varying[0]]) else _draw_bars
        places = draw(ax, columns[varying[0]], mean, {"New reading": reading, "Curve": curve})
        ax.set_xlabel(input_names(model, len(columns))[varying[0]], **VERBATIM)
    else:
        places = mean.argsort().argsort()
        reach = abs(reading - mean)
        ax.errorbar(places, mean, reach, fmt="_", elinewidth=1, label="Predicted, ± 2 SD")
        ax.set_xlabel("Rows, in order of prediction")
    if measured is not None:
        ax.scatter(places, measured, s=8, color="black", zorder=3, label="Measured")
    set_logarithmic(ax, "y" * is_logarithmic(model, output, mean if measured is None else measured))
    ax.set_ylabel(_target_name(model, y, output), **VERBATIM)
    ax.legend()
    return ax


def is_logarithmic(model: Predictor, output: int, values: np.ndarray) -> bool:
    """Whether the model fits that output's logarithm, and these values have one."""
    is_fitted_so = isinstance(model, ModelHolder) and model.target_scaling_.logged[output]
    return bool(is_fitted_so) and not (values <= 0).any()


def residuals_of(
    measured: np.ndarray, predicted: np.ndarray, logged: bool
) -> tuple[np.ndarray, str]:
    """In the form in which the model takes them to be even; and that, in words."""
    if logged:
        return 100 * (measured / predicted - 1), "Measured minus predicted, %"
    return measured - predicted, "Measured minus predicted"


def name_ticks(ax: "Axes", values: np.ndarray) -> np.ndarray:
    """Give each category a tick, in the order in which they come, and return the values' places."""
    places = {name: k for k, name in enumerate(dict.fromkeys(map(str, values)))}
    labels = [shortened(name, TICK_LETTERS // 2) for name in places]
    is_crowded = (max(map(len, labels)) + 2) * len(labels) > TICK_LETTERS
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(places)), labels, **VERBATIM, **(slant if is_crowded else {}))
    ax.set_xlim(-0.5, len(places) - 0.5)
    return np.array([places[str(each)] for each in values])


def _band(model: Predictor, X: UserData, output: int, *, include_noise: bool) -> np.ndarray:
    """The low ends and the high ones. Ours are lopsided for a logarithmic target."""
    if isinstance(model, MLPRegressor):
        ends = model.predict_interval(X, TWO_DEVIATIONS, include_noise=include_noise)
        return np.array([_column(each, output) for each in ends])
    options = {} if include_noise else {"include_noise": False}
    mean, std = (_column(each, output) for each in model.predict(X, return_std=True, **options))
    return np.array([mean - 2 * std, mean + 2 * std])


def _columns_of(X: UserData, n_rows: int) -> np.ndarray:
    """As objects, since a frame may hold text."""
    table = X if gpu_holding(X) is None and not hasattr(X, "detach") else _on_host(X)
    return np.asarray(table).astype(object).reshape(n_rows, -1).T


def _is_quantity(model: Predictor, column: int, values: np.ndarray) -> bool:
    if isinstance(model, ModelHolder):
        return model.model_.columns.inputs[column].kind == "number"
    return all(isinstance(each, Real) for each in values)


def _draw_bands(
    ax: "Axes", values: np.ndarray, mean: np.ndarray, bands: dict[str, np.ndarray]
) -> np.ndarray:
    places = values.astype(np.float64)
    order = places.argsort()
    (line,) = ax.plot(places[order], mean[order], label="Predicted")
    for (name, (low, high)), alpha in zip(bands.items(), (0.15, 0.35), strict=True):
        style: dict[str, Any] = {"facecolor": line.get_color(), "alpha": alpha}
        ax.fill_between(places[order], low[order], high[order], label=f"{name}, ± 2 SD", **style)
    return places


def _draw_bars(
    ax: "Axes", values: np.ndarray, mean: np.ndarray, bands: dict[str, np.ndarray]
) -> np.ndarray:
    places = name_ticks(ax, values)
    (line,) = ax.plot(places, mean, "o", markersize=4, label="Predicted")
    for (name, (low, high)), alpha in zip(bands.items(), (0.15, 0.35), strict=True):
        style: dict[str, Any] = {"color": line.get_color(), "alpha": alpha, "linewidth": 10}
        ax.vlines(places, low, high, label=f"{name}, ± 2 SD", **style)
    return places


def _refuse_classifier(model: Predictor) -> None:
    if not isinstance(model, Network) and is_classifier(model):
        raise TypeError(
            "This plot is for regression. For a classifier, use scikit-learn's "
            "ConfusionMatrixDisplay or CalibrationDisplay."
        )


def _by_label(model: Predictor, X: UserData, y: UserData) -> UserData:
    """y in the order of the model's predictions for X."""
    return rows_by_label(X=X, y=columns_by_label("y", y, _output_names(model)))[1]


def _output_names(model: Predictor) -> np.ndarray | None:
    return model.model_.columns.output_names if isinstance(model, ModelHolder) else None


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


def _target_name(model: Predictor, y: UserData, output: int) -> str:
    name = y.columns[output] if hasattr(y, "columns") else getattr(y, "name", None)
    if name is None and (names := _output_names(model)) is not None:
        name = names[output]
    return str(name) if name is not None else f"y{output or ''}"
