"""Penalties other than weight decay: what they are, apart from any device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_choice, check_number
from gpu_mlp.data.arrays import as_array, as_table, extremes, move, place
from gpu_mlp.data.memory import require_memory
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.table import evenly_spaced
from gpu_mlp.formulas.activations import ACTIVATIONS, require_thirds
from gpu_mlp.formulas.losses import gives_probabilities
from gpu_mlp.objective.derivative_block import DerivativeBlock, SoftmaxSlopeBlock
from gpu_mlp.objective.elimination_block import EliminationBlock
from gpu_mlp.objective.residual_block import BlockSetup, ResidualBlock
from gpu_mlp.objective.stencil_block import StencilBlock
from gpu_mlp.storage import Storable

type Strength = Array  # A number, or one for each network; once posed, of shape (K,).

MOST_POINTS = 1024  # Taken from the training rows.
MOST_DERIVATIVES = 8192  # Smoothness takes fewer rows where there are many directions.


@dataclass(frozen=True, eq=False)
class Penalty(Storable):
    """An addition to the loss E, times `strength`. A subclass gives its `block`."""

    _: KW_ONLY
    strength: Strength = 1.0

    def posed(self, architecture: Architecture, inputs: Array, n_networks: int) -> "Penalty":
        """This penalty, checked, for networks that train on `inputs`, with a strength for each."""
        return replace(self, strength=as_strengths("strength", self.strength, n_networks))

    def group(self, networks: slice) -> Self:
        """A posed penalty, for some of its networks."""
        return replace(self, strength=self.strength[networks])

    def block(self, setup: BlockSetup) -> ResidualBlock:
        """A posed penalty, at work on a device."""
        raise TypeError(
            f"{type(self).__name__} does not say what it adds to the loss. "
            "Give it a method `block`, which returns a ResidualBlock."
        )


@dataclass(frozen=True, eq=False)
class WeightElimination(Penalty):
    """The sum of u^2 / (1 + u^2), with u = w / scale: it removes small weights and spares large.

    Parameters
    ----------
    scale : float, default=1
    biases : bool, default=False
        Penalise the biases too. The shortcut is always exempt.
    strength : float, default=1e-4
    """

    scale: float = 1.0
    biases: bool = False
    _: KW_ONLY
    strength: Strength = 1e-4

    def __post_init__(self) -> None:
        check_number("scale", self.scale, positive=True)

    def block(self, setup: BlockSetup) -> ResidualBlock:
        return EliminationBlock(setup, self.strength, self.scale, self.biases)


@dataclass(frozen=True, eq=False)
class Stencil(Penalty):
    """Half the mean square of how far sums of outputs, at a few points each, lie outside bounds.

    Every hint on values comes down to one of these.
    """

    points: np.ndarray  # (n_sums, n_terms, n_inputs)
    coefficients: np.ndarray  # (n_sums, n_terms)
    bounds: np.ndarray  # (2, n_outputs)
    logits: bool = False  # Sum the v of logistic or softmax outputs, rather than their y.

    def block(self, setup: BlockSetup) -> ResidualBlock:
        if self.logits and gives_probabilities(setup.architecture.output_activation):
            setup = _without_head(setup)
        return StencilBlock(setup, self.strength, self.points, self.coefficients, self.bounds)


@dataclass(frozen=True, eq=False)
class DerivativeStencil(Penalty):
    """The same of one derivative of the outputs at each point, along one direction or two."""

    points: np.ndarray  # (n_points, n_inputs)
    directions: np.ndarray  # (n_points or 1, 1 or 2, n_inputs)
    bounds: np.ndarray  # (2, n_outputs)
    logits: bool = False  # With two directions, softmax outputs must be taken so.

    def block(self, setup: BlockSetup) -> ResidualBlock:
        head, kind = setup.architecture.output_activation, DerivativeBlock
        if head.normalised and not self.logits:
            setup, kind = _without_head(setup), SoftmaxSlopeBlock
        elif self.logits and gives_probabilities(head):
            setup = _without_head(setup)
        if self.directions.shape[1] == 2:
            require_thirds(setup.architecture.layer_activations, "Smoothness of order 2")
        factors = setup.total_weights * self.strength / len(self.points)
        return kind(setup, factors, self.points, self.directions, self.bounds)


def _without_head(setup: BlockSetup) -> BlockSetup:
    architecture = replace(setup.architecture, output_activation=ACTIVATIONS["identity"])
    return replace(setup, architecture=architecture)


@dataclass(frozen=True, eq=False)
class OutputPenalty(Penalty, ABC):
    """A penalty on what the network computes at some points, which need no targets."""

    _: KW_ONLY
    points: UserData = None

    @abstractmethod
    def stencil(self, inputs: Array, n_outputs: int) -> Stencil | DerivativeStencil:
        """This penalty, for a network that trains on `inputs`."""

    def posed(self, architecture: Architecture, inputs: Array, n_networks: int) -> Penalty:
        return self.stencil(inputs, architecture.n_outputs).posed(architecture, inputs, n_networks)

    def given_points(self, inputs: Array) -> np.ndarray:
        return place(
            "points", as_table("points", self.points, inputs.shape[1], "inputs"), CPU, float
        )


@dataclass(frozen=True, eq=False)
class Smoothness(OutputPenalty):
    """Half the mean of the squared first or second derivatives of the outputs by the inputs.

    Logistic and softmax outputs are judged by their logits.

    Parameters
    ----------
    order : {1, 2}, default=2
    strength : float, default=1e-4
    points : array of shape (n_points, n_inputs), optional
        Where to take the mean. By default, up to 1,024 of the training rows.
    """

    order: int = 2
    _: KW_ONLY
    strength: Strength = 1e-4

    def __post_init__(self) -> None:
        check_choice("order", self.order, (1, 2))

    def stencil(self, inputs: Array, n_outputs: int) -> DerivativeStencil:
        n_inputs = inputs.shape[1]
        n_directions = n_inputs if self.order == 1 else n_inputs * (n_inputs + 1) // 2
        if self.points is None:
            centres = some_rows(inputs, np.clip(MOST_DERIVATIVES // n_directions, 16, MOST_POINTS))
        else:
            centres = self.given_points(inputs)
        require_memory(
            64 * len(centres) * n_directions * n_inputs, CPU.free_bytes(), CPU,
            f"Smoothness of order {self.order} in {n_inputs:,} inputs", "Pass fewer points.",
        )  # fmt: skip
        axes = np.eye(n_inputs)
        if self.order == 1:
            directions = np.sqrt(n_directions) * axes[:, None]  # For a sum, and not a mean.
        else:
            i, j = np.tril_indices(n_inputs)
            lengths = np.sqrt(n_directions * (1 + (i != j)))  # A mixed derivative counts twice.
            directions = np.stack([lengths[:, None] * axes[i], axes[j]], 1)
        return DerivativeStencil(
            np.repeat(centres, n_directions, axis=0),
            np.tile(directions, (len(centres), 1, 1)),
            np.zeros((2, n_outputs)),
            logits=True,
            strength=self.strength,
        )


def as_penalties(given: Penalty | Sequence[Penalty] | None) -> list[Penalty]:
    """One penalty, several, or None."""
    listed = [] if given is None else list(given) if isinstance(given, Sequence) else [given]
    for each in listed:
        if not isinstance(each, Penalty):
            raise TypeError(
                f"{each!r} is not a penalty or a hint. Pass objects such as gpu_mlp.Monotonic(0)."
            )
    return listed


def as_strengths(name: str, given: ArrayLike, n_networks: int) -> np.ndarray:
    """One number of at least 0 for each network."""
    if isinstance(given, float) and 0 <= given < np.inf:  # The usual case, in a tenth of the time.
        return np.full(n_networks, given)
    values = move(as_array(name, given), CPU)
    if values.shape not in ((), (n_networks,)) or not 0 <= values.min() <= values.max() < np.inf:
        raise ValueError(
            f"{name} must be a finite number of at least 0, or one for each network, not {given!r}."
        )
    return np.full(n_networks, values, np.float64)


def some_rows(table: Array, most: int) -> np.ndarray:
    """Evenly spaced rows, in float64 on the host."""
    return move(evenly_spaced(table, -(-len(table) // most)), CPU).astype(np.float64)


def input_range(table: Array) -> np.ndarray:
    """Each column's least value, and its greatest, in float64 on the host."""
    return move(extremes(table), CPU)
