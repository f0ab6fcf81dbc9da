"""Another library's network, and how it becomes a fitted estimator. Every import ends here."""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from gpu_mlp.estimators.classifier import MLPClassifier
from gpu_mlp.estimators.dynamic.lags import LagChoice, Lags
from gpu_mlp.estimators.dynamic.series import Channels
from gpu_mlp.estimators.narx import NARXRegressor
from gpu_mlp.estimators.narx.system import NARXSystem
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.fitting.starting import fixed_settings
from gpu_mlp.model.columns import Classes, Columns
from gpu_mlp.model.fitted import Continuation, assemble
from gpu_mlp.model.transforms import Standardisation, Transforms
from gpu_mlp.network.network import Network

Estimator = MLPRegressor | MLPClassifier


class Dense(NamedTuple):
    """activation(matrix @ x + biases)."""

    matrix: np.ndarray
    biases: np.ndarray
    activation: str = "identity"


@dataclass(frozen=True)
class Foreign:
    """A network between two scalings, with its activations under our names."""

    layers: list[Dense]
    inputs: Standardisation
    targets: Standardisation
    shortcut: np.ndarray | None = None
    input_range: np.ndarray | None = None
    input_names: np.ndarray | None = None
    flat: bool = False  # Whether one output is predicted as a flat array.
    log_targets: bool = False  # Whether `targets` scales their logarithms.
    loss: str = "auto"  # To train on by.

    @property
    def n_outputs(self) -> int:
        return len(self.layers[-1].biases)

    @property
    def gives_probabilities(self) -> bool:
        unscaled = (self.targets.scale == 1).all() and not self.targets.offset.any()
        return bool(unscaled) and self.layers[-1].activation in ("logistic", "softmax")


def followed_by(first: Standardisation, offset: ArrayLike, scale: ArrayLike) -> Standardisation:
    """One scaling that does `first`, and then (x - offset) / scale."""
    return replace(first, offset=first.offset + offset * first.scale, scale=first.scale * scale)


def as_estimator(foreign: Foreign, classes: ArrayLike | None = None) -> Estimator:
    """A classifier if the outputs are probabilities, and else a regressor.

    `classes` labels the outputs in order; a single logistic output is the second of two classes.
    """
    if foreign.gives_probabilities:
        return _as_classifier(foreign, classes)
    if classes is not None:
        raise ValueError(
            "The network's outputs are not probabilities, since they are scaled or come from "
            "neither softmax nor logistic units. Drop `classes` to import it as a regressor."
        )
    return _fitted(_with_linear_outputs(foreign), None)


def as_dynamic(foreign: Foreign, lags: Lags, output_range: np.ndarray) -> NARXRegressor:
    """A model whose network reads those lags. The outputs' lags must be scaled as they are."""
    regressor = cast(MLPRegressor, _fitted(_with_linear_outputs(foreign), None))
    regressor.set_params(warm_start=False)
    n_inputs, n_outputs = int(lags.inputs[:, 0].max(initial=-1)) + 1, foreign.n_outputs
    model = NARXRegressor(
        _as_choice(lags.outputs, n_outputs), _as_choice(lags.inputs, n_inputs), clone(regressor)
    )
    inputs, outputs = (Channels(count, flat=count == 1) for count in (n_inputs, n_outputs))
    return model._holding(NARXSystem(regressor, lags, inputs, outputs, output_range))


def _as_choice(table: np.ndarray, n_channels: int) -> LagChoice:
    """The shortest way to ask for a table of lags."""
    lists = [table[table[:, 0] == channel, 1].tolist() for channel in range(n_channels)] or [[]]
    if any(each != lists[0] for each in lists):
        return lists
    return len(lists[0]) if lists[0] == list(range(1, len(lists[0]) + 1)) else lists[0]


def _with_linear_outputs(foreign: Foreign) -> Foreign:
    """Make curved outputs one more hidden layer, which a new output layer passes on unchanged.

    A hidden layer can be neither a softmax nor fed by the shortcut, so such outputs stay.
    """
    if foreign.layers[-1].activation in ("identity", "softmax") or foreign.shortcut is not None:
        return foreign
    passing = Dense(np.eye(foreign.n_outputs), np.zeros(foreign.n_outputs))
    return replace(foreign, layers=[*foreign.layers, passing])


def _as_classifier(foreign: Foreign, classes: ArrayLike | None) -> Estimator:
    n_outputs, softmax = foreign.n_outputs, foreign.layers[-1].activation == "softmax"
    if softmax and n_outputs == 1:
        raise ValueError("A softmax over one output is always 1. Use a logistic output instead.")
    if not softmax and n_outputs > 1:
        if classes is not None:
            raise ValueError(
                f"The {n_outputs} logistic outputs are independent labels, which go by their "
                "columns. Drop `classes`."
            )
        return _fitted(foreign, Classes(np.arange(n_outputs), multilabel=True))

    n_classes = max(n_outputs, 2)
    labels = np.arange(n_classes) if classes is None else np.asarray(classes)
    if labels.shape != (n_classes,) or len(np.unique(labels)) != n_classes:
        raise ValueError(
            f"The network has {n_classes} classes, but `classes` is {labels.tolist()}. "
            "Give each a different label, in the order of the outputs."
        )
    # `classes_` is sorted, and two classes share one logistic output: the difference of logits.
    order = np.argsort(labels)
    logits = (np.eye(n_classes) if softmax else np.array([[0.0], [1.0]]))[order]
    mixing, output = (logits, "softmax") if n_classes > 2 else (np.diff(logits, axis=0), "logistic")
    *hidden, (matrix, biases, _) = foreign.layers
    ordered = replace(
        foreign,
        layers=[*hidden, Dense(mixing @ matrix, mixing @ biases, output)],
        shortcut=None if foreign.shortcut is None else mixing @ foreign.shortcut,
        targets=Standardisation.identity(len(mixing)),
    )
    return _fitted(ordered, Classes(labels[order]))


def _fitted(foreign: Foreign, classes: Classes | None) -> Estimator:
    for scaling in (foreign.inputs, foreign.targets):
        if not (np.isfinite([scaling.offset, scaling.scale]).all() and scaling.scale.all()):
            raise ValueError(
                f"The scaling has the offsets {scaling.offset} and the scales {scaling.scale}. "
                "All must be finite, and no scale may be zero."
            )
    network = _network(foreign)
    architecture = network.architecture
    names = tuple(activation.name for activation in network.activations) or ("tanh",)
    kind = MLPRegressor if classes is None else MLPClassifier
    estimator = kind(
        architecture.sizes[1:-1],
        names[0] if len(set(names)) == 1 else names,
        shortcut=architecture.shortcut,
        loss=foreign.loss,
        warm_start=True,
    )
    if foreign.log_targets and estimator._loss().link != "log":
        estimator.set_params(target_transform="log")
    inputs = Transforms.of(foreign.inputs)
    outputs = Transforms.of(foreign.targets, logged=foreign.log_targets)
    flat = foreign.flat and foreign.n_outputs == 1 and classes is None
    columns = Columns(inputs.n_raw, foreign.n_outputs, foreign.input_names, flat, classes)
    continuation = Continuation(0, fixed_settings(estimator._spec()))
    return estimator._holding(
        assemble(inputs, [network], outputs, columns, foreign.input_range, continuation)
    )


def _network(foreign: Foreign) -> Network:
    *hidden, last = foreign.layers
    activations = [layer.activation for layer in hidden]
    if "softmax" in activations:
        raise ValueError(
            "A hidden layer of 'softmax' cannot be represented. Use another activation."
        )
    sizes = [len(foreign.inputs.offset), *(len(layer.biases) for layer in foreign.layers)]
    pieces = [piece for layer in foreign.layers for piece in (layer.matrix.ravel(), layer.biases)]
    if foreign.shortcut is not None:
        pieces.append(foreign.shortcut.ravel())
    network = Network(sizes, activations, last.activation, shortcut=foreign.shortcut is not None)
    network.weights = np.concatenate(pieces)
    return network
