"""Changing a network's shape without changing what it computes."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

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


def merge(members: Sequence[Network]) -> Network:
    """One wider network, block-diagonal, whose last layer's v is the mean of the members'."""
    if len(members) == 1:
        return members[0]
    architecture, pieces = members[0].architecture, []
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
    n_inputs, *hidden, n_outputs = architecture.sizes
    merged, sizes = copy(members[0]), (n_inputs, *(len(members) * n for n in hidden), n_outputs)
    merged.architecture = replace(architecture, sizes=sizes)
    merged.weights = np.concatenate([piece.ravel() for piece in pieces])
    return merged
