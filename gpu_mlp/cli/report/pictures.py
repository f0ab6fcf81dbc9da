"""The report's pictures, each as an image that stands in the page itself."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from html import escape
from io import BytesIO

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.plot.canvas import VERBATIM, set_logarithmic, shortened
from gpu_mlp.plot.regression import GUIDE, error_bars, name_ticks

SIZE = 4.0, 3.2  # Inches.
SLICE_POINTS, MOST_CATEGORIES, MOST_POINTS = 100, 12, 2000
LONGEST_LABEL = 44
# The browser sets the text, since it has fonts for every script.
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gpu_mlp",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def image(description: str, draw: Callable[[Axes], object]) -> str:
    # Matplotlib would warn of the glyphs that its own font lacks.
    with style.context(["default", STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(SIZE, layout="constrained")
        draw(ax := figure.subplots())
        for label in (ax.xaxis.label, ax.yaxis.label):
            label.set_text(shortened(label.get_text(), LONGEST_LABEL))
        figure.savefig(svg := BytesIO(), format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'


def draw_residuals(ax: Axes, along: pd.Series, residuals: np.ndarray, label: str) -> None:
    is_shown = along.notna().to_numpy()
    if along.dtype.kind == "f":
        places = along[is_shown].to_numpy()
    else:
        is_shown = is_shown & along.isin(levels := _levels(along)).to_numpy()
        name_ticks(ax, np.array(levels, object))
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, is_shown.sum())
        places = pd.Index(levels, object).get_indexer(along[is_shown].astype(object)) + jitter
    ax.scatter(places, residuals[is_shown], s=10, alpha=0.5, linewidths=0)
    ax.axhline(0, **GUIDE)
    ax.set_xlabel(str(along.name), **VERBATIM)
    ax.set_ylabel(label)
    if along.dtype.kind == "f":
        set_logarithmic(ax, "x" * _spans_decades(places))


def slice_through(inputs: pd.DataFrame, name: str) -> pd.DataFrame:
    """Rows along one input, with the others at their medians or their commonest categories."""
    column = inputs[name].dropna()
    if column.dtype.kind != "f":
        values = pd.array(_levels(column), column.dtype)
    else:
        space = np.geomspace if _spans_decades(column.to_numpy()) else np.linspace
        values = space(column.min(), column.max(), SLICE_POINTS)
    rows = inputs.iloc[[0] * len(values)].reset_index(drop=True)
    for other, cells in inputs.dropna(axis="columns", how="all").items():
        typical = cells.median() if cells.dtype.kind == "f" else cells.value_counts().idxmax()
        rows[other] = pd.array([typical] * len(values), cells.dtype)
    rows[name] = values
    return rows


def draw_slice(
    ax: Axes, model: MLPRegressor, rows: pd.DataFrame, name: str, output: int, limits: np.ndarray
) -> None:
    error_bars(model, rows, output=output, ax=ax)
    ax.legend().remove()  # The page explains the bands once.
    ax.update_datalim([(0, end) for end in limits], updatex=False)
    ax.autoscale_view()
    set_logarithmic(ax, "y" * (ax.get_yscale() == "log"))
    if rows[name].dtype.kind == "f":
        set_logarithmic(ax, "x" * _spans_decades(rows[name].to_numpy()))


def _levels(column: pd.Series) -> list[object]:
    counts = column.value_counts()
    return sorted(counts.index[counts > 0][:MOST_CATEGORIES], key=str)


def _spans_decades(values: np.ndarray) -> bool:
    """Whether most of them would crowd into one end of an even axis."""
    return bool(len(values) and 0 < 30 * values.min() < values.max() > 6 * np.median(values))
