"""A network's units and weights."""

from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from gpu_mlp.checks import check_kind
from gpu_mlp.estimators.holder import ModelHolder
from gpu_mlp.network.network import Network
from gpu_mlp.plot.canvas import VERBATIM, axes_or_new, input_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Kind(NamedTuple):
    name: str
    colour: str
    style: Literal["-", ":"]


# By the weight's sign.
KINDS = {
    1: Kind("Positive", "tab:blue", "-"),
    -1: Kind("Negative", "tab:red", "-"),
    0: Kind("Pruned", "0.65", ":"),
}
MOST_NAMES = 30  # More would overlap.


def network(model: ModelHolder | Network, *, ax: "Axes | None" = None) -> "Axes":
    """The units and weights of an estimator or a `Network`, with the inputs on the left.

    A line's width shows the size of its weight, in scaled units. Weights of zero are dotted, a
    shortcut arches over the rest, and a unit that feeds nothing is hollow. Biases are not drawn.
    """
    check_kind(
        "This plot", model, ModelHolder | Network, "an MLPRegressor, MLPClassifier or Network"
    )
    drawn = model if isinstance(model, Network) else model.network_
    sizes = drawn.layer_sizes
    places = np.array([(i, -(j + 0.5) / n) for i, n in enumerate(sizes) for j in range(n)])
    ax = axes_or_new(ax)
    weights, ends = _connections(drawn)
    _draw_weights(ax, weights, places[ends])
    busy = np.isin(np.arange(len(places)), ends[weights != 0, 0])
    busy[-sizes[-1] :] = True
    area, fills = min(120, (200 / max(sizes)) ** 2), np.where(busy, "0.25", "white")
    ax.scatter(places[:, 0], places[:, 1], area, fills, edgecolors="0.25", zorder=3)
    _name_units(ax, places[: sizes[0]], _network_input_names(model, sizes[0]), side=-1)
    _name_units(ax, places[-sizes[-1] :], _output_names(model, sizes[-1]), side=1)
    ax.margins(x=0.2)
    ax.set_axis_off()
    return ax


def _connections(drawn: Network) -> tuple[np.ndarray, np.ndarray]:
    """The weights, from the smallest to the largest, and the two units that each one joins."""
    links = drawn.architecture.links
    weights = np.concatenate([drawn.weights[link.matrix_slice] for link in links])
    ends = np.array([
        (link.source + i, link.target + j)
        for link in links for j in range(link.n_out) for i in range(link.n_in)
    ])  # fmt: skip
    order = abs(weights).argsort(kind="stable")
    return weights[order], ends[order]


def _draw_weights(ax: "Axes", weights: np.ndarray, segments: np.ndarray) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D

    signs = np.sign(weights).astype(int)
    widest = np.clip(25 / np.sqrt(np.count_nonzero(weights) or 1), 0.4, 2.5)
    widths = widest * np.where(signs, 0.12 + abs(weights) / (abs(weights).max() or 1), 0.3)
    lines = LineCollection(
        [_route(*segment) for segment in segments],
        colors=[KINDS[sign].colour for sign in signs],
        linestyles=[KINDS[sign].style for sign in signs],
        linewidths=widths,
        alpha=0.8,
    )
    ax.add_collection(lines)
    keys = [
        Line2D([], [], color=colour, linestyle=style, label=f"{name}: {(signs == sign).sum():,}")
        for sign, (name, colour, style) in KINDS.items()
    ]
    ax.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False)


def _route(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """A straight line; or for a shortcut an arch, since a line would seem to join hidden units."""
    if end[0] - start[0] == 1:
        return np.array([start, end])
    along = np.linspace(0, 1, 50)[:, None]
    points, arch = start + along * (end - start), np.sin(np.pi * along[:, 0]) ** 0.5
    points[:, 1] += arch * (0.15 + 0.12 * (start[1] + end[1]) / 2 - points[:, 1])
    return points


def _name_units(ax: "Axes", places: np.ndarray, names: list[str], side: int) -> None:
    if len(names) > MOST_NAMES:
        return
    for place, name in zip(places, names, strict=True):
        ax.annotate(
            name, tuple(place), (10 * side, 0), textcoords="offset points",
            ha="left" if side > 0 else "right", va="center", **VERBATIM,
        )  # fmt: skip


def _network_input_names(model: ModelHolder | Network, n_inputs: int) -> list[str]:
    if isinstance(model, Network):
        return input_names(model, n_inputs)
    if model.input_scaling_.rotation is None:
        return model.model_.columns.feature_names
    return [f"Direction {i}" for i in range(n_inputs)]


def _output_names(model: ModelHolder | Network, n_outputs: int) -> list[str]:
    if isinstance(model, ModelHolder) and model.model_.output_parts.components is not None:
        return [f"Component {i}" for i in range(n_outputs)]
    if isinstance(model, ModelHolder) and (given := model.model_.columns.output_names) is not None:
        return list(map(str, given))
    # Two classes have one output, which is the second's.
    names = getattr(model, "classes_", [f"y{i}" for i in range(n_outputs)])
    return list(map(str, names[-n_outputs:]))
