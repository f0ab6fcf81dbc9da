"""A fitted network's weights in the user's units."""

import numpy as np

from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.network.network import Network


def fold(
    network: Network, inputs: Scaling, targets: Scaling
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Every link's matrix, (n_in, n_out), and every layer's biases, with the scalings folded in."""
    architecture, weights = network.architecture, network.weights.astype(np.float64)
    biases = {layer.target: weights[layer.bias_slice] for layer in architecture.layers}
    output, matrices = architecture.layers[-1].target, []
    for link in architecture.links:
        matrix = weights[link.matrix_slice].reshape(link.n_out, link.n_in).T
        if link.source == 0:
            matrix = (
                matrix if inputs.rotation is None else inputs.rotation @ matrix
            ) / inputs.scale[:, None]
            biases[link.target] -= inputs.offset @ matrix
        matrices.append(matrix * targets.scale if link.target == output else matrix)
    biases[output] = biases[output] * targets.scale + targets.offset
    for array in (*matrices, *biases.values()):
        array.flags.writeable = False
    return matrices, list(biases.values())
