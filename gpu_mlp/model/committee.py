"""Networks of one architecture, taken together.

They are evaluated member by member, since the merged network is sparse.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array
from gpu_mlp.model.layers import IDENTITY
from gpu_mlp.network.network import Network


def committee_outputs(networks: Sequence[Network], inputs: Array) -> Array:
    """The output activation of the mean of the members' last v."""
    if is_plain_mean(networks):
        return _mean([each.predict for each in networks], inputs)
    return _head(networks[0]).predict(committee_outputs(list(map(_linear, networks)), inputs))


def committee_slopes(networks: Sequence[Network], inputs: Array) -> Array:
    """Their derivatives by the inputs."""
    if is_plain_mean(networks):
        return _mean([each.input_jacobian for each in networks], inputs)
    members = list(map(_linear, networks))
    outer = _head(networks[0]).input_jacobian(committee_outputs(members, inputs))
    return outer @ committee_slopes(members, inputs)


def is_plain_mean(networks: Sequence[Network]) -> bool:
    """Whether the committee's outputs are the mean of its members'."""
    return len(networks) == 1 or networks[0].architecture.output_activation == IDENTITY


@lru_cache(maxsize=32)
def without_head(architecture: Architecture) -> Architecture:
    """The same layers, with no output activation."""
    return replace(architecture, output_activation=IDENTITY)


@lru_cache(maxsize=32)
def head_of(architecture: Architecture) -> tuple[Architecture, np.ndarray]:
    """A network that is the output activation alone, and its weights."""
    size = architecture.n_outputs
    head = replace(architecture, sizes=(size, size), activations=(), shortcut=False)
    return head, np.append(np.eye(size), np.zeros(size)).astype(head.dtype)


def in_float64(network: Network) -> Network:
    exact = replace(network.architecture, dtype=np.dtype(np.float64))
    return _reshaped(network, exact, network.weights)


def _mean(functions: Sequence[Callable[[Array], Array]], inputs: Array) -> Array:
    first, *others = functions
    total = first(inputs)
    for function in others:
        total += function(inputs)
    return total / len(functions) if others else total


def _linear(network: Network) -> Network:
    return _reshaped(network, without_head(network.architecture), network.weights)


def _head(network: Network) -> Network:
    return _reshaped(network, *head_of(network.architecture))


def _reshaped(network: Network, architecture: Architecture, weights: np.ndarray) -> Network:
    """Another network, on the same device."""
    other = copy(network)
    other.architecture = architecture
    other.weights = weights
    return other
