"""What a fit is asked to do, and the rows that it is given."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_choice, check_count, check_fraction, check_number
from gpu_mlp.formulas.activations import HiddenActivations
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.fitted import Layers
from gpu_mlp.objective.penalties import Penalty
from gpu_mlp.selection.splitting import Sample
from gpu_mlp.solvers import Solver
from gpu_mlp.storage import FilePath
from gpu_mlp.training.history import Iteration

MOST_NETWORKS = 100_000

Penalties: TypeAlias = Penalty | Sequence[Penalty]
RandomState: TypeAlias = int | np.random.RandomState | None


@dataclass(frozen=True)
class TrainingSet:
    """Checked rows, in the user's units and order, on the device where they were."""

    rows: Sample
    columns: Columns
    groups: Array | None = None  # A number for each row.
    held: Sample | None = None  # The user's own validation rows.


@dataclass(frozen=True)
class Search:
    """The candidates of a cross-validation, and its folds."""

    layers: list[Layers]
    alphas: list[float | str]
    cv: object

    def __post_init__(self) -> None:
        if not self.layers or not self.alphas:
            raise ValueError("hidden_layer_sizes and alphas each need at least one candidate.")
        for alpha in self.alphas:
            if not is_auto(alpha):
                check_number("Each of alphas", alpha)


@dataclass(frozen=True, kw_only=True)
class FitSpec:
    """An estimator's parameters, checked. They are described in `estimators/parameters.py`."""

    hidden_layer_sizes: Layers
    activation: HiddenActivations
    shortcut: bool
    n_networks: int
    dtype: DTypeLike
    device: str
    random_state: RandomState
    scaling: bool | str
    target_transform: str | None = None

    loss: str
    loss_scale: float
    alpha: float | str
    penalty: str | Penalties
    hints: Penalties | None
    output_weight: ArrayLike | None
    class_weight: Mapping[object, float] | str | None = None
    frozen_layers: Collection[int]

    solver: str | Solver
    learning_rate_init: float | str
    max_iter: int | str
    batch_size: int | str
    shuffle: bool | str
    tol: float
    n_iter_no_change: int | str
    max_time: float | None
    memory_limit: int | None
    checkpoint: FilePath | None
    checkpoint_interval: float
    callback: Callable[[Iteration], object] | None
    verbose: bool

    early_stopping: bool | str
    validation_fraction: float | str
    combine: str
    error_bars: bool | str = False
    search: Search | None = None

    def __post_init__(self) -> None:
        """Check what `Network` and the engine do not, or do too late."""
        if not is_auto(self.alpha):
            check_number("alpha", self.alpha)
        for name in ("batch_size", "max_iter"):
            if not is_auto(getattr(self, name)):
                check_count(name, getattr(self, name))
        for name in ("max_time", "memory_limit"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), positive=True)
        check_choice("shortcut", self.shortcut, (True, False))
        if self.penalty is None:
            raise ValueError(
                "penalty=None would still leave the weight decay. For none, set alpha=0."
            )
        if not isinstance(self.frozen_layers, Collection):
            raise ValueError(
                f"frozen_layers must be a list of layers, such as [0], not {self.frozen_layers!r}."
            )
        check_count("n_networks", self.n_networks)
        if self.n_networks > MOST_NETWORKS:
            raise ValueError(f"n_networks is over the limit of {MOST_NETWORKS:,}. Use fewer.")
        check_choice("combine", self.combine, ("mean", "best"))
        check_choice("early_stopping", self.early_stopping, ("auto", True, False))
        check_choice("scaling", self.scaling, (True, False, "whiten"))
        check_choice("error_bars", self.error_bars, ("auto", True, False))
        check_choice("target_transform", self.target_transform, (None, "log"))
        if self.validation_fraction != "optimal":
            check_number("validation_fraction", self.validation_fraction, positive=True)
            check_fraction("validation_fraction", self.validation_fraction)


def is_auto(value: object) -> bool:
    """Unlike `==`, it takes an array for one value."""
    return isinstance(value, str) and value == "auto"
