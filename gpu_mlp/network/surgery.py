"""Changing a network's shape without changing what it computes."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.memory import require_memory
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.network.network import Network

Layer = tuple[np.ndarray, np.ndarray]  # The matrix, (n_out, n_in), and the biases.


def layers_of(network: Network) -> list[Layer]:
    """Views of the network's weights."""
    weights = network.weights
    return [
        (weights[layer.matrix_slice].reshape(layer.n_out, layer.n_in), weights[layer.bias_slice])
        for layer in network.architecture.layers
    ]


def set_layers(network: Network, layers: list[Layer], *added: Activation) -> None:
    """Give the network layers of any sizes. It keeps its shortcut; new layers take `added`."""
    architecture = network.architecture
    shortcut = network.weights[architecture.layers[-1].bias_slice.stop :]
    sizes = (architecture.n_inputs, *(len(biases) for _, biases in layers))
    network.architecture = replace(
        architecture, sizes=sizes, activations=network.activations + added
    )
    network.weights = np.concatenate(
        [*(part.ravel() for layer in layers for part in layer), shortcut]
    )


def remove_idle_units(network: Network, units: list[int]) -> None:
    """Remove hidden units whose v is always 0. They are numbered through the layers.

    Each one's constant output joins the next layer's biases. A layer keeps at least one unit.
    """
    architecture = network.architecture
    idle = np.isin(np.arange(architecture.n_units), units)
    constants = [0.0, *(activation.formula(0.0)[0] for activation in network.activations)]
    layers, below = [], np.ones(architecture.n_inputs, bool)
    for link, (matrix, biases), constant in zip(
        architecture.layers, layers_of(network), constants, strict=True
    ):
        keep = ~idle[link.target - architecture.n_inputs :][: link.n_out]
        keep[0] |= not keep.any()
        matrix = matrix[keep]
        layers.append((matrix[:, below], biases[keep] + constant * matrix[:, ~below].sum(axis=1)))
        below = keep
    set_layers(network, layers)


def silence_dead_units(network: Network) -> list[int]:
    """Zero all weights of the hidden units that read nothing or feed nothing, and list those units.

    A constant unit's output joins the next layer's biases.
    """
    pairs = list(pairwise(layers_of(network)))
    for ((matrix, biases), (above, biases_above)), activation in zip(
        pairs, network.activations, strict=True
    ):
        for unit in np.flatnonzero(~matrix.any(axis=1)):
            biases_above += activation.formula(float(biases[unit]))[0] * above[:, unit]
            above[:, unit] = 0
    dead = np.empty(0, bool)
    for (matrix, biases), (above, _) in reversed(pairs):
        unused = ~above.any(axis=0)
        matrix[unused], biases[unused] = 0, 0
        dead = np.append(unused, dead)
    return np.flatnonzero(dead).tolist()


def add_unit(network: Network, layer: int, rng: np.random.Generator) -> None:
    """Widen a hidden layer by a random unit, which feeds nothing yet."""
    layers = layers_of(network)
    (matrix, biases), (above, biases_above) = layers[layer : layer + 2]
    bound = np.sqrt(3 / matrix.shape[1])
    layers[layer] = (
        np.vstack([matrix, rng.uniform(-bound, bound, matrix.shape[1])]),
        np.append(biases, 0),
    )
    layers[layer + 1] = np.pad(above, ((0, 0), (0, 1))), biases_above
    set_layers(network, layers)


def add_layer(network: Network, gain: float = 0.01) -> None:
    """Insert a last hidden layer that passes its inputs on, times `gain`, through its activation.

    That is the activation of the hidden layer below. The outputs change by the order of gain^2 if
    it is odd, and else of gain. ReLU passes its own outputs on exactly.
    """
    *hidden, (matrix, biases) = layers_of(network)
    activation, width = network.activations[-1], matrix.shape[1]
    value, slope, _ = activation.formula(0.0)
    gain, slope = (1, 1) if activation.name == "relu" else (gain, slope)
    if slope == 0:
        raise ValueError(f"{activation.name!r} is flat at 0, so a new layer would pass nothing on.")
    matrix = matrix / (gain * slope)
    passing = gain * np.eye(width), np.zeros(width)
    set_layers(
        network, [*hidden, passing, (matrix, biases - value * matrix.sum(axis=1))], activation
    )


def merge(members: Sequence[Network]) -> Network:
    """One wider network, block-diagonal, whose last layer's v is the mean of the members'."""
    if len(members) == 1:
        return members[0]
    architecture, pieces = members[0].architecture, []
    n_inputs, *hidden, n_outputs = architecture.sizes
    wide = replace(architecture, sizes=(n_inputs, *(len(members) * n for n in hidden), n_outputs))
    require_memory(
        32 * wide.n_weights, CPU.free_bytes(), CPU,
        f"A committee of {len(members):,} as one network",
        "Take its members from networks_, or use fewer.",
    )  # fmt: skip
    weights, last = np.stack([member.weights for member in members]), architecture.layers[-1]
    for link in architecture.links:
        matrices = list(weights[:, link.matrix_slice].reshape(-1, link.n_out, link.n_in))
        if link.target != last.target:
            matrix = np.vstack(matrices) if link.source == 0 else block_diag(*matrices)
            pieces += [matrix, weights[:, link.bias_slice]]
            continue
        pieces.append((sum(matrices) if link.source == 0 else np.hstack(matrices)) / len(members))
        if link is last:
            pieces.append(weights[:, link.bias_slice].mean(axis=0))
    merged = copy(members[0])
    merged.architecture = wide
    merged.weights = np.concatenate([piece.ravel() for piece in pieces])
    return merged
