"""All that a fit leaves: the model, how to carry on from it, and how it came about."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpu_mlp.model.columns import Columns
from gpu_mlp.model.domain import Domain
from gpu_mlp.model.memory import Memory
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Transforms
from gpu_mlp.network.network import Network
from gpu_mlp.storage import Storable, require, require_array
from gpu_mlp.training.resuming import SolverState

Layers = tuple[int, ...]  # The sizes of the hidden layers.


@dataclass(frozen=True, eq=False)
class Continuation(Storable):
    """What a warm start needs beside the model."""

    seed: int
    settings: dict[str, object]  # The parameters that only a fresh fit reads, as they were.
    solver_states: list[SolverState | None] | None = None  # For each network.
    mask: np.ndarray | None = None  # (W,): the weights that pruning left.
    # The decay, and how it was applied. Imported networks are taken to have had none.
    alpha: float = 0.0
    decay_biases: bool = False
    output_weight: np.ndarray | None = None  # (M,)
    decay_shares: np.ndarray | None = None  # Of `alpha`, for each group of weights.
    searched_alpha: float | str | None = None  # The candidate that cross-validation chose.
    memory: Memory | None = None  # Imports, format 1 and training by epochs leave none.
    slope_weight: float | None = None  # Beside the targets, if the fit had measured slopes.

    def check_sizes(self, model: Model) -> None:
        architecture, states = model.architecture, self.solver_states
        if self.memory is not None:
            self.memory.check_sizes(model)
        if self.mask is not None:
            require_array("the mask", self.mask, (architecture.n_weights,), np.bool_)
        if self.decay_shares is not None:
            require_array("the decay's shares", self.decay_shares, (architecture.n_groups,))
        if self.output_weight is not None:
            require_array("output_weight", self.output_weight, (architecture.n_outputs,))
        require(states is None or len(states) == len(model.networks), "a solver's state is missing")
        for state in filter(None, states or ()):
            require_array("a solver's weights", state.weights, (None,))
            # A solver may have removed units since, but cannot have added any.
            require(len(state.weights) >= architecture.n_weights, "a solver's weights are too few")
            if state.mask is not None:
                require_array("a solver's mask", state.mask, state.weights.shape, np.generic)


@dataclass(frozen=True, eq=False)
class Assessment(Storable):
    """What a fit found out about its model."""

    relevance: np.ndarray  # (n_inputs,)
    n_held: int
    # On the held-out rows: each output's RMSE and worst error, or only the shares of mistakes.
    typical: np.ndarray | None
    worst: np.ndarray | None

    def check_sizes(self, columns: Columns) -> None:
        require_array("the inputs' relevance", self.relevance, (columns.n_inputs,))
        is_exclusive = columns.classes is not None and columns.classes.is_exclusive
        for errors in (each for each in (self.typical, self.worst) if each is not None):
            require_array(
                "the held-out errors", errors, (1 if is_exclusive else columns.n_outputs,)
            )


@dataclass(frozen=True, eq=False)
class History(Storable):
    """How training went. The loss curve spans warm starts; the rest is of the last fit."""

    loss_curve: np.ndarray = field(default_factory=lambda: np.empty(0))
    validation_curve: np.ndarray | None = None
    n_iter: int = 0
    stop_reason: str | None = None
    solver: str | None = None
    device: str | None = None
    decay: str | None = None  # Its kind, in words.
    discounted_rows: tuple[int, ...] = ()
    assessment: Assessment | None = None
    cv_results: dict[str, list[object]] | None = None
    pruning_path: list[tuple[int, float]] | None = None
    growth_path: list[tuple[Layers, float]] | None = None
    validated_on_folds: bool = False  # The validation curve is then of other networks.

    def check_loaded(self) -> None:
        require_array("the loss curve", self.loss_curve, (None,))
        require(self.n_iter <= len(self.loss_curve), "the loss curve is too short")
        if self.validation_curve is not None:
            require_array("the validation curve", self.validation_curve, (None,))


class Fitted(NamedTuple):
    model: Model
    continuation: Continuation
    history: History

    @property
    def is_requested_committee(self) -> bool:
        """Whether the user asked for several networks, rather than leave that to the fit."""
        return len(self.model.networks) > 1 and self.continuation.settings["n_networks"] != "auto"

    def check_loaded(self) -> None:
        self.model.check_loaded()
        self.continuation.check_sizes(self.model)
        self.history.check_loaded()
        if self.history.assessment is not None:
            self.history.assessment.check_sizes(self.model.columns)


def assemble(
    inputs: Transforms,
    networks: Sequence[Network],
    outputs: Transforms,
    columns: Columns,
    input_range: np.ndarray | None,
    continuation: Continuation,
    domain: Domain | None = None,
) -> Fitted:
    """A model with no past. Every fit and every import starts here."""
    model = Model(inputs, tuple(networks), outputs, None, columns, input_range, domain)
    return Fitted(model, continuation, History())
