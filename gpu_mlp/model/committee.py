"""Networks of one architecture, taken together.

They are evaluated member by member, since the merged network is sparse.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.formulas.activations import ACTIVATIONS
from gpu_mlp.network.network import Network


def committee_outputs(networks: Sequence[Network], inputs: Array) -> Array:
    """The output activation of the mean of the members' last v."""
    if len(networks) == 1:
        return networks[0].predict(inputs)
    mean = sum(_linear(each).predict(inputs) for each in networks) / len(networks)
    return _head(networks[0]).predict(mean)


def committee_slopes(networks: Sequence[Network], inputs: Array) -> Array:
    """Their derivatives by the inputs."""
    if len(networks) == 1:
        return networks[0].input_jacobian(inputs)
    members = list(map(_linear, networks))
    mean = sum(each.predict(inputs) for each in members) / len(members)
    slopes = sum(each.input_jacobian(inputs) for each in members) / len(members)
    return _head(networks[0]).input_jacobian(mean) @ slopes


def _linear(network: Network) -> Network:
    """The network without its output activation."""
    linear = copy(network)
    linear.architecture = replace(network.architecture, output_activation=ACTIVATIONS["identity"])
    return linear


def _head(network: Network) -> Network:
    """The network's output activation alone."""
    architecture, size = network.architecture, network.architecture.n_outputs
    head = Network(
        [size, size],
        output_activation=architecture.output_activation,
        dtype=architecture.dtype,
        device=network.device,
    )
    head.weights = np.append(np.eye(size), np.zeros(size))
    return head


def in_float64(network: Network) -> Network:
    exact = copy(network)
    exact.architecture = replace(network.architecture, dtype=np.dtype(np.float64))
    exact.weights = network.weights
    return exact
