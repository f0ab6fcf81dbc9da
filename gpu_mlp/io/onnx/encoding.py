"""Categories and gaps as ONNX nodes: the twin of `Encoding.apply`."""

from typing import TYPE_CHECKING

import numpy as np

from gpu_mlp.model.encoding import Categories, Encoding

if TYPE_CHECKING:
    from gpu_mlp.io.onnx.graph import Graph


def encoded(graph: "Graph", encoding: Encoding, rows: str) -> str:
    gaps = graph.node("IsNaN", rows)
    filled = graph.node("Where", gaps, graph.constant(encoding.fills), rows)
    if encoding.is_plain:
        return filled
    parts, order = [filled], np.arange(encoding.n_features)
    if len(encoding.marked):
        parts.append(_columns(graph, graph.cast(gaps, np.float64), encoding.marked))
    width = encoding.n_columns + len(encoding.marked)
    for each, places in encoding.placed():
        parts += _features(graph, each, _columns(graph, rows, np.array(each.column)))
        order[places] = width + np.arange(len(places))
        width += len(places)
    return _columns(graph, graph.node("Concat", *parts, axis=1), order)


def _features(graph: "Graph", categories: Categories, indices: str) -> list[str]:
    slots, parts = _slots(graph, len(categories.labels), indices), []
    if categories.n_effects:
        parts.append(graph.node("Gather", graph.constant(categories.effects), slots))
    if len(categories.indicated):
        upright = graph.node("Unsqueeze", slots, graph.constant(np.array([1], np.int64)))
        matches = graph.node("Equal", upright, graph.constant(categories.indicated))
        is_known = graph.node("Gather", graph.constant(categories.counts > 0), upright)
        shares = graph.constant(categories.shares)
        parts.append(graph.node("Where", is_known, graph.cast(matches, np.float64), shares))
    return parts


def _slots(graph: "Graph", n_labels: int, indices: str) -> str:
    zero, gap, unseen = (graph.constant(float(each)) for each in (0, n_labels, n_labels + 1))
    is_label = graph.node(
        "And", graph.node("GreaterOrEqual", indices, zero), graph.node("Less", indices, gap)
    )
    others = graph.node("Where", graph.node("IsNaN", indices), gap, unseen)
    return graph.cast(graph.node("Where", is_label, indices, others), np.int64)


def _columns(graph: "Graph", table: str, chosen: np.ndarray) -> str:
    return graph.node("Gather", table, graph.constant(chosen.astype(np.int64)), axis=1)
