"""Starting weights. They are drawn on the host, so a seed gives the same on every device."""

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.checks import check_choice

Seed = int | list[int] | np.random.Generator | np.random.RandomState | None


def initial_weights(
    architecture: Architecture, method: str, rng: np.random.Generator
) -> np.ndarray:
    """Draw a parameter vector.

    "fan_in" is uniform with variance 1 / fan-in (2 / fan-in into ReLU units), and zero biases.
    "nguyen_widrow" then spreads the first hidden layer's active regions over inputs in [-1, 1];
    later layers' inputs do not fill that cube, so they stay as they are. The shortcut starts at 0.
    """
    check_choice("init", method, ("fan_in", "nguyen_widrow"))
    weights = np.zeros(architecture.n_weights, architecture.dtype)
    hidden = architecture.layers[:-1]
    for layer, activation in zip(architecture.layers, architecture.layer_activations, strict=True):
        bound = np.sqrt((6 if activation.name == "relu" else 3) / layer.n_in)
        weights[layer.matrix_slice] = rng.uniform(-bound, bound, layer.n_out * layer.n_in)
    if method == "nguyen_widrow" and hidden:
        first = hidden[0]
        length = 0.7 * first.n_out ** (1 / first.n_in)
        directions = rng.normal(size=(first.n_out, first.n_in))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        weights[first.matrix_slice] = length * directions.ravel()
        weights[first.bias_slice] = np.linspace(-length, length, first.n_out) * (first.n_out > 1)
    return weights
