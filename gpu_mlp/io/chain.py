"""Any model as one chain of layers, from raw inputs to final outputs. Every export reads this.

Whitening, the targets' scaling and a classifier's probabilities become layers like the network's
own, so an exporter needs to know only a matrix, its biases and an activation.
"""

from dataclasses import dataclass, replace
from math import log

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpu_mlp.estimators.classifier import LEAST_SHARE, MLPClassifier
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.formulas.activations import ACTIVATIONS, Activation, Derivatives, exponential
from gpu_mlp.formulas.arithmetic import clip
from gpu_mlp.network.network import Network

Model = MLPRegressor | MLPClassifier | Network


def share(v: float) -> Derivatives:
    y = clip(v, LEAST_SHARE, 1 - LEAST_SHARE)
    return y, (1.0 if y == v else 0.0), 0.0


def log_share(v: float) -> Derivatives:
    y, slope, _bend = share(v)
    return log(y), slope / y, -slope / (y * y)


IDENTITY, SOFTMAX = ACTIVATIONS["identity"], ACTIVATIONS["softmax"]
EXP = Activation("exp", exponential)
SHARE, LOG_SHARE = Activation("share", share), Activation("log_share", log_share)


@dataclass(frozen=True)
class Layer:
    """activation(biases + the sum of matrix @ source).

    `matrices` maps each source to its matrix, (n_out, n_in). Source 0 is the standardised inputs,
    and source i the outputs of the chain's i-th layer.
    """

    role: str
    matrices: dict[int, np.ndarray]
    biases: np.ndarray
    activation: Activation = IDENTITY

    @property
    def in_network(self) -> bool:
        return self.role in ("hidden", "output")


@dataclass(frozen=True)
class Chain:
    """(x - offset) / scale, then the layers in turn. Every array is float64."""

    offset: np.ndarray
    scale: np.ndarray
    layers: tuple[Layer, ...]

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
        return Chain(offset, self.scale, tuple(layers))


@dataclass(frozen=True)
class Interface:
    """What a chain's inputs and outputs mean."""

    input_names: list[str] | None = None
    input_range: np.ndarray | None = None
    classes: np.ndarray | None = None
    multilabel: bool = False
    flat: bool = False  # Whether `predict` drops the axis of its one output.


def describe(model: Model) -> tuple[Chain, Interface]:
    """A classifier's chain computes `predict_proba`, and any other's `predict`."""
    if isinstance(model, Network):
        return chain_of(model, Scaling.identity(model.architecture.n_inputs)), Interface()
    if not isinstance(model, MLPRegressor | MLPClassifier):
        raise TypeError(
            f"Cannot export a {type(model).__module__}.{type(model).__name__}. Pass gpu_mlp's "
            "MLPRegressor, MLPClassifier or Network: a search's best_estimator_, for instance, a "
            "NARXRegressor's estimator_, or what from_sklearn, from_torch or from_matlab returns."
        )
    check_is_fitted(model)
    names = list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
    chain = chain_of(model.network_, model.input_scaling_)
    if isinstance(model, MLPRegressor):
        interface = Interface(names, model.input_range_, flat=model._flat_targets)
        return unscaled(chain, model.target_scaling_), interface
    multilabel = model.multilabel_
    interface = Interface(names, model.input_range_, model.classes_, multilabel)
    return _probabilities(chain, model.target_scaling_, multilabel), interface


def chain_of(network: Network, inputs: Scaling) -> Chain:
    """From raw inputs to the network's outputs."""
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
    layers = []
    if inputs.rotation is not None:
        layers.append(Layer("whitening", {0: inputs.rotation.T}, np.zeros(inputs.n_scaled)))
    network_inputs = len(layers)
    activations = architecture.layer_activations
    for link, matrix, activation in zip(architecture.layers, matrices, activations, strict=False):
        biases = weights[link.bias_slice]
        layers.append(Layer("hidden", {len(layers): matrix}, biases, activation))
    last = layers.pop()
    if architecture.shortcut:  # With no hidden layer, both matrices read the same source.
        last.matrices[network_inputs] = last.matrices.get(network_inputs, 0) + matrices[-1]
    layers.append(replace(last, role="output"))
    return Chain(inputs.offset, inputs.scale, tuple(layers))


def unscaled(chain: Chain, targets: Scaling) -> Chain:
    """The chain, carried on to the targets' own units."""
    activation = EXP if targets.log else IDENTITY
    return _extended(chain, "unscaling", np.diag(targets.scale), targets.offset, activation)


def _probabilities(chain: Chain, targets: Scaling, multilabel: bool) -> Chain:
    n_outputs = len(targets.scale)
    exclusive = n_outputs > 1 and not multilabel
    if targets.scale[0] != 1:  # Fitted to offset targets, by squared error.
        activation = LOG_SHARE if exclusive else SHARE
        chain = _extended(chain, "unscaling", np.diag(targets.scale), targets.offset, activation)
        if exclusive:  # The softmax of logarithms divides each share by their sum.
            chain = _extended(chain, "normalising", np.eye(n_outputs), np.zeros(n_outputs), SOFTMAX)
    if exclusive or multilabel:
        return chain
    return _extended(chain, "both classes", np.array([[-1.0], [1.0]]), np.array([1.0, 0.0]))


def _extended(
    chain: Chain,
    role: str,
    matrix: np.ndarray,
    biases: np.ndarray,
    activation: Activation = IDENTITY,
) -> Chain:
    layer = Layer(role, {len(chain.layers): matrix}, biases, activation)
    return replace(chain, layers=(*chain.layers, layer))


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
