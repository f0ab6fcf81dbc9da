"""Changing a network's shape without changing what it computes."""

from dataclasses import replace

import numpy as np

from gpu_mlp.model.network import Network


def remove_idle_units(network: Network, units: list[int]) -> None:
    """Remove hidden units whose v is always 0. They are numbered through the layers.

    Each one's constant output joins the next layer's biases. A layer keeps at least one unit.
    """
    architecture, weights = network.architecture, network.weights
    idle = np.isin(np.arange(architecture.n_units), units)
    constant = architecture.activation.formula(0.0)[0]
    pieces, kept = [], [np.ones(architecture.n_inputs, bool)]
    for layer in architecture.layers:
        keep = ~idle[layer.target - architecture.n_inputs :][: layer.n_out]
        keep[0] |= not keep.any()
        matrix = weights[layer.matrix_slice].reshape(layer.n_out, layer.n_in)[keep]
        biases = weights[layer.bias_slice][keep] + constant * matrix[:, ~kept[-1]].sum(axis=1)
        pieces += [matrix[:, kept[-1]].ravel(), biases]
        kept.append(keep)
    shortcut = weights[architecture.layers[-1].bias_slice.stop :]
    network.architecture = replace(architecture, sizes=tuple(int(keep.sum()) for keep in kept))
    network.weights = np.concatenate([*pieces, shortcut])
