"""A network's shape, and where each weight lies in the flat parameter vector."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from gpu_mlp.formulas.activations import Activation

NO_BIASES = -1


class Link(NamedTuple):
    """One weight matrix, (n_out, n_in) row by row, and its biases: a layer, or the shortcut.

    Units are numbered through the whole network: the inputs first, then layer after layer.
    """

    n_in: int
    n_out: int
    source: int  # The first unit that it reads.
    target: int  # The first unit that it feeds.
    weights: int  # Offsets in the parameter vector.
    biases: int

    @property
    def fan_in(self) -> int:
        """Parameters per unit, its bias included."""
        return self.n_in + (self.biases != NO_BIASES)

    @property
    def matrix_slice(self) -> slice:
        return slice(self.weights, self.weights + self.n_out * self.n_in)

    @property
    def bias_slice(self) -> slice:
        return slice(self.biases, self.biases + self.n_out)


@dataclass(frozen=True)
class Architecture:
    """All that a kernel must know of a network, apart from its weights."""

    sizes: tuple[int, ...]
    activations: tuple[Activation, ...]  # One for each hidden layer.
    output_activation: Activation
    shortcut: bool
    dtype: np.dtype
    n_extra: int = 0  # Parameters after the links' weights, which only a residual block reads.

    def __post_init__(self) -> None:
        if len(self.activations) != len(self.sizes) - 2:
            raise ValueError(
                f"There are {len(self.activations)} activations for {len(self.sizes) - 2} hidden "
                "layers. Give one for each layer, or a single name for all."
            )

    @property
    def layer_activations(self) -> tuple[Activation, ...]:
        """One for each of the `layers`, the output layer included."""
        return *self.activations, self.output_activation

    @property
    def n_inputs(self) -> int:
        return self.sizes[0]

    @property
    def n_outputs(self) -> int:
        return self.sizes[-1]

    @cached_property
    def n_units(self) -> int:
        """Hidden and output units."""
        return sum(self.sizes[1:])

    @cached_property
    def n_weights(self) -> int:
        return self.n_link_weights + self.n_extra

    @property
    def n_link_weights(self) -> int:
        last = self.links[-1]
        return last.weights + last.n_out * last.fan_in

    @property
    def layers(self) -> tuple[Link, ...]:
        return self.links[: len(self.sizes) - 1]

    @property
    def n_groups(self) -> int:
        return self.n_inputs + 2 * len(self.links) - 1

    @cached_property
    def groups(self) -> np.ndarray:
        """Each weight's group, within which the decay is the same.

        There is one for each input's weights in the first layer, and one for that layer's biases.
        Every later link has two: its matrix, then its biases.
        """
        first, *later = self.links
        counts = [
            (link.n_out * link.n_in, link.n_out * (link.fan_in - link.n_in)) for link in later
        ]
        others = np.repeat(
            np.arange(first.n_in, self.n_groups), np.append(first.n_out, counts).astype(int)
        )
        return np.append(np.tile(np.arange(first.n_in), first.n_out), others).astype(np.int32)

    def penalised_groups(self, *, biases: bool) -> np.ndarray:
        """1 for each group that a penalty reaches. None reaches the shortcut."""
        later = [1, biases] * (len(self.layers) - 1) + [0, 0] * self.shortcut
        return np.array([1.0] * self.n_inputs + [biases, *later])

    @cached_property
    def links(self) -> tuple[Link, ...]:
        """The layers, then the shortcut if there is one."""
        first_units = accumulate(self.sizes, initial=0)
        links, offset = [], 0
        for (n_in, n_out), source in zip(pairwise(self.sizes), first_units, strict=False):
            links.append(Link(n_in, n_out, source, source + n_in, offset, offset + n_out * n_in))
            offset += n_out * (n_in + 1)
        if self.shortcut:
            links.append(
                Link(self.n_inputs, self.n_outputs, 0, links[-1].target, offset, NO_BIASES)
            )
        return tuple(links)
