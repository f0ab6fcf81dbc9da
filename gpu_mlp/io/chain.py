"""Any model as one chain of layers, from raw inputs to final outputs. Every export reads this.

The transforms and a classifier's probabilities describe themselves as layers like the network's
own, so an exporter needs to know only a matrix, its biases and an activation.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from gpu_mlp.estimators.holder import ModelHolder
from gpu_mlp.formulas.activations import exponential
from gpu_mlp.model.columns import Classes
from gpu_mlp.model.domain import Region
from gpu_mlp.model.encoding import Encoding
from gpu_mlp.model.layers import Layer
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Standardisation, Transforms
from gpu_mlp.network.network import Network

Exportable = ModelHolder | Network


@dataclass(frozen=True)
class Chain:
    """Any `encoding`, (x - offset) / scale, then the layers in turn. Every array is float64."""

    offset: np.ndarray
    scale: np.ndarray
    layers: tuple[Layer, ...]
    encoding: Encoding | None = None

    @property
    def n_inputs(self) -> int:
        """The user's columns. Source 0 is their features."""
        return len(self.offset) if self.encoding is None else self.encoding.n_columns

    @property
    def sizes(self) -> list[int]:
        """The width of each source."""
        return [len(self.offset), *(len(layer.biases) for layer in self.layers)]

    def recentred(self, dtype: np.dtype) -> "Chain":
        """The same function, with offsets that `dtype` holds exactly.

        Rounding an offset of 8e6 to float32 would move every input by up to half a count. Here the
        biases take up that move, and x - offset is exact.
        """
        offset = self.offset.astype(dtype).astype(np.float64)
        shift = (offset - self.offset) / self.scale
        layers = (
            replace(layer, biases=layer.biases + layer.matrices[0] @ shift)
            if 0 in layer.matrices
            else layer
            for layer in self.layers
        )
        return replace(self, offset=offset, layers=tuple(layers))


@dataclass(frozen=True)
class Interface:
    """What a chain's inputs and outputs mean."""

    input_names: list[str] | None = None
    input_range: np.ndarray | None = None
    classes: Classes | None = None
    flat: bool = False  # Whether `predict` drops the axis of its one output.
    region: Region | None = None
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)  # By column.


def describe(exported: Exportable) -> tuple[Chain, Interface]:
    """A classifier's chain computes `predict_proba`, and any other's `predict`."""
    if isinstance(exported, Network):
        same = Standardisation.identity(exported.architecture.n_inputs)
        return Chain(same.offset, same.scale, tuple(_network_layers(exported, 0))), Interface()
    if not isinstance(exported, ModelHolder):
        kind = type(exported)
        raise TypeError(
            f"Cannot export a {kind.__module__}.{kind.__name__}. Pass gpu_mlp's "
            "EquationRegressor, MLPRegressor, MLPClassifier or Network: a search's "
            "best_estimator_, for instance, a dynamic model's estimator_, or what from_sklearn, "
            "from_torch or from_matlab returns."
        )
    model = exported.model_
    names, classes = model.columns.input_names, model.columns.classes
    interface = Interface(
        None if names is None else list(names),
        model.column_range,
        classes,
        model.columns.flat,
        model.region,
        {k: each.categories for k, each in enumerate(model.columns.inputs) if each.categories},
    )
    return chain_of(model), interface


def chain_of(model: Model) -> Chain:
    head, layers = _input_layers(model.inputs)
    layers += _network_layers(model.network, len(layers), len(model.networks))
    classes = model.columns.classes
    if classes is None or classes.clipped:  # Other classifiers' outputs are probabilities already.
        for step in model.outputs.inverse_steps:
            layers += step.inverse_layers(len(layers))
    if classes is not None:
        layers += classes.layers(len(layers))
    return Chain(head.offset, head.scale, tuple(layers), model.columns.encoding)


def _input_layers(inputs: Transforms) -> tuple[Standardisation, list[Layer]]:
    """The standardisation of the columns that meet nothing before it, and layers for the rest.

    As a layer it would lose digits on an input with a large offset.
    """
    standard, late = inputs.standardisation, inputs.logged
    head, rest = (
        Standardisation(np.where(chosen, standard.offset, 0), np.where(chosen, standard.scale, 1))
        for chosen in (~late, late)
    )
    layers: list[Layer] = []
    for step in inputs.steps:
        if step is not standard:
            layers += step.layers(len(layers))
        elif late.any():
            layers += rest.layers(len(layers))
    return head, layers


def _network_layers(network: Network, source: int, n_members: int = 1) -> list[Layer]:
    """`network` may be the merger of a committee's members."""
    architecture, weights = network.architecture, network.weights.astype(np.float64)
    output = architecture.output_activation
    if output.normalised and output.formula is not exponential:
        raise ValueError(
            f"The activation {output.name!r} is normalised, and of those only 'softmax' can be "
            "exported. Use output_activation='softmax'."
        )
    matrices = [
        weights[link.matrix_slice].reshape(link.n_out, link.n_in) for link in architecture.links
    ]
    parts = zip(architecture.layers, matrices, architecture.layer_activations, strict=False)
    *hidden, last = (
        Layer("hidden", {source + k: matrix}, weights[link.bias_slice], activation)
        for k, (link, matrix, activation) in enumerate(parts)
    )
    if architecture.shortcut:  # With no hidden layer, both matrices read the same source.
        last.matrices[source] = last.matrices.get(source, 0) + matrices[-1]
    hidden[1:] = (replace(layer, n_blocks=n_members) for layer in hidden[1:])
    return [*hidden, replace(last, role="output")]


def narrowed(values: np.ndarray | float, dtype: np.typing.DTypeLike) -> np.ndarray:
    """A chain's numbers in `dtype`, which must be able to hold them."""
    with np.errstate(over="ignore"):
        narrow = np.asarray(values).astype(dtype)
    if not np.isfinite(narrow).all():
        raise ValueError(
            f"The model holds the number {np.abs(values).max():g}, which is not finite in "
            f"{narrow.dtype}. Export it with to_c in float64, or fit it again in other units."
        )
    return narrow
