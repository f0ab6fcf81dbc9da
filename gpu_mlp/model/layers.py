"""The form in which the parts of a model describe themselves to an exporter."""

from dataclasses import dataclass
from math import log

import numpy as np

from gpu_mlp.formulas.activations import ACTIVATIONS, Activation, Derivatives, exponential


def logarithm(v: float) -> Derivatives:
    return log(v), 1 / v, -1 / (v * v)


IDENTITY, RELU, SOFTMAX = ACTIVATIONS["identity"], ACTIVATIONS["relu"], ACTIVATIONS["softmax"]
EXP, LOG = Activation("exp", exponential), Activation("log", logarithm)


@dataclass(frozen=True)
class Layer:
    """activation(biases + the sum of matrix @ source).

    `matrices` maps each source to its matrix, (n_out, n_in). Source 0 is the inputs, and source i
    the outputs of the i-th layer.
    """

    role: str
    matrices: dict[int, np.ndarray]
    biases: np.ndarray
    activation: Activation = IDENTITY
    n_blocks: int = 1  # Each matrix is zero but for so many equal blocks along its diagonal.

    @property
    def in_network(self) -> bool:
        return self.role in ("hidden", "output")
