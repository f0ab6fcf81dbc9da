"""The form in which the parts of a model describe themselves to an exporter."""

from dataclasses import dataclass
from math import log

import numpy as np
from scipy.sparse import csr_array, diags_array

from gpu_mlp.formulas.activations import ACTIVATIONS, Activation, Derivatives, exponential


def logarithm(v: float) -> Derivatives:
    return log(v), 1 / v, -1 / (v * v)


IDENTITY, RELU, SOFTMAX = ACTIVATIONS["identity"], ACTIVATIONS["relu"], ACTIVATIONS["softmax"]
EXP, LOG = Activation("exp", exponential), Activation("log", logarithm)


type Matrix = np.ndarray | csr_array


def diagonal(factors: np.ndarray) -> csr_array:
    """Dense, it would take gigabytes for the points of a long curve."""
    return diags_array(factors.astype(np.float64), format="csr")


@dataclass(frozen=True)
class Layer:
    """activation(biases + the sum of matrix @ source).

    `matrices` maps each source to its matrix, (n_out, n_in). Source 0 is the inputs, and source i
    the outputs of the i-th layer. A sparse matrix has at most one entry in each row.
    """

    role: str
    matrices: dict[int, Matrix]
    biases: np.ndarray
    activation: Activation = IDENTITY
    n_blocks: int = 1  # Each matrix is zero but for so many equal blocks along its diagonal.

    @property
    def in_network(self) -> bool:
        return self.role in ("hidden", "output")
