"""`to_onnx`."""

import json
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpu_mlp.files import write_files
from gpu_mlp.io.chain import Exportable, Interface, describe
from gpu_mlp.model.columns import Classes

if TYPE_CHECKING:
    from gpu_mlp.io.onnx.graph import Graph


def to_onnx(model: Exportable, path: str | PathLike[str]) -> None:
    """Write a fitted model as ONNX, with its scaling in float64 and its network in float32.

    The input "X" is float64, with any number of rows. A regressor or a `Network` has the output
    "predictions"; a classifier has "probabilities" and "labels". Each has the shape that Python
    gives. A gap is NaN, and a category is its index in the metadata's "categories", or -1. It needs
    the `onnx` extra.
    """
    from gpu_mlp.io.onnx.graph import Graph

    chain, interface = describe(model)
    graph, row_shape = Graph(), chain.sizes[-1:]
    outputs = graph.chain(chain, graph.input("X", chain.n_inputs))
    if interface.classes is not None:
        graph.output("probabilities", outputs, np.float64, row_shape)
        _add_labels(graph, outputs, interface.classes)
    elif interface.flat:
        column = graph.node("Squeeze", outputs, graph.constant(np.array([1], np.int64)))
        graph.output("predictions", column, np.float64, [])
    else:
        graph.output("predictions", outputs, np.float64, row_shape)
    write_files({Path(path): graph.model(_metadata(interface)).SerializeToString()})


def _add_labels(graph: "Graph", probabilities: str, classes: Classes) -> None:
    if classes.multilabel:
        present = graph.node("Greater", probabilities, graph.constant(0.5))
        graph.output("labels", graph.cast(present, np.int64), np.int64, [len(classes.labels)])
        return
    labels, winners = _labels(classes), graph.node("ArgMax", probabilities, axis=1, keepdims=0)
    graph.output("labels", graph.node("Gather", graph.constant(labels), winners), labels.dtype, [])


def _labels(classes: Classes) -> np.ndarray:
    """Numbers as they are, and anything else as text."""
    labels = classes.labels
    return labels if labels.dtype.kind in "biuf" else np.array(list(map(str, labels)), object)


def _metadata(interface: Interface) -> dict[str, str]:
    known = {
        "feature_names": interface.input_names,
        "input_range": None if interface.input_range is None else interface.input_range.tolist(),
        "categories": interface.categories or None,
        "classes": None if interface.classes is None else _labels(interface.classes).tolist(),
    }
    return {key: json.dumps(value) for key, value in known.items() if value is not None}
