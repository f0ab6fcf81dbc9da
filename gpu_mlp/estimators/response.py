"""What networks between two scalings make of raw rows."""

from copy import copy
from dataclasses import replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU, ScaledNetwork, select_backend
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import namespace
from gpu_mlp.data.memory import require_memory
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.formulas.activations import ACTIVATIONS
from gpu_mlp.network.network import Network


def respond(
    networks: list[Network], inward: Scaling, outward: Scaling, inputs: Array, *, with_slopes: bool
) -> tuple[Array, Array]:
    """The unscaled outputs, and if asked their derivatives, (n_rows, n_outputs, n_features).

    The backend that holds the inputs must be active.
    """
    first = networks[0]
    backend = select_backend(first.device, data=inputs, multiply_adds=len(inputs) * first.n_weights)
    if backend is CPU and len(networks) == 1 and inward.rotation is None:
        n_bytes = 8 * len(inputs) * len(outward.scale) * (1 + with_slopes * inputs.shape[1])
        require_memory(n_bytes, CPU.free_bytes(), CPU, "The result", "Pass fewer rows at a time.")
        whole = in_one_pass(first, inward, outward, with_slopes=with_slopes)
        if (results := whole.at_rows(np.ascontiguousarray(inputs))) is not None:
            return results
    scaled = inward.apply(inputs, first.architecture.dtype)  # The network names any bad entry.
    values = outward.unscale(_outputs(networks, scaled))
    if not with_slopes:
        return values, None
    slopes = inward.chain(_slopes(networks, scaled))
    return values, slopes * namespace(slopes).asarray(outward.scale)[:, None]


def in_one_pass(
    network: Network, inward: Scaling, outward: Scaling, *, with_slopes: bool
) -> ScaledNetwork:
    """On the CPU, and without any rotation."""
    maps = (inward.offset, inward.scale), (outward.offset, outward.scale)
    return ScaledNetwork(network.architecture, network.weights, *maps, with_slopes=with_slopes)


def _outputs(networks: list[Network], inputs: Array) -> Array:
    """A committee goes member by member, since the merged one is sparse."""
    if len(networks) == 1:
        return networks[0].predict(inputs)
    mean = sum(_linear(each).predict(inputs) for each in networks) / len(networks)
    return _head(networks[0]).predict(mean)


def _slopes(networks: list[Network], inputs: Array) -> Array:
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
