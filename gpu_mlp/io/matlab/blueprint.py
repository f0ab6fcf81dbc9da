"""A network in MATLAB's terms. Both kinds of file are read into this."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_mlp.io.matlab.processing import Port

TRANSFER_FUNCTIONS = {
    "tansig": "tanh", "logsig": "logistic", "poslin": "relu", "purelin": "identity",
    "softmax": "softmax", "hardlim": "step", "hardlims": "sign",
}  # fmt: skip


class Layer(NamedTuple):
    activation: str
    biases: np.ndarray


class Connection(NamedTuple):
    """A weight matrix. Its columns take all of the source at one delay, then at the next."""

    path: str  # As the file names it.
    target: int  # The layer that it feeds.
    source: int  # The input, or the layer, that it reads.
    delays: list[int]
    matrix: np.ndarray

    def by_delay(self, n_sources: int, n_targets: int) -> np.ndarray:
        """The matrix as (n_targets, n_delays, n_sources)."""
        shape = n_targets, len(self.delays) * n_sources
        if self.matrix.shape != shape or not self.matrix.size:
            raise ValueError(
                f"{self.path} should hold weights in the shape {shape}, not {self.matrix.shape}. "
                "Train the network before saving it."
            )
        return self.matrix.reshape(n_targets, len(self.delays), n_sources)


@dataclass(frozen=True)
class Blueprint:
    """Numbers of inputs and layers count from 0. The last layer gives the output."""

    name: str
    inputs: list[Port]
    layers: list[Layer]
    input_weights: list[Connection]
    layer_weights: list[Connection]
    output: Port
    feedback: int | None = None  # The input that is the output's own past, in an open loop.
    lead: int = 0  # The steps by which `removedelay` has brought the output forward.

    @property
    def has_delays(self) -> bool:
        return any(any(each.delays) for each in self.input_weights + self.layer_weights)


def activation_of(transfer: str, path: str) -> str:
    if transfer not in TRANSFER_FUNCTIONS:
        raise ValueError(
            f"{path} is {transfer!r}, which cannot be represented. "
            f"Train the network with one of: {', '.join(TRANSFER_FUNCTIONS)}."
        )
    return TRANSFER_FUNCTIONS[transfer]
