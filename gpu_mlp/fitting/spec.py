"""What a fit is asked to do, and the rows that it is given."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpu_mlp.checks import check_choice, check_count, check_fraction, check_number
from gpu_mlp.data.data import Data
from gpu_mlp.formulas.activations import HiddenActivations
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.fitted import Fitted, Layers
from gpu_mlp.network.network import Network
from gpu_mlp.objective.penalties import Penalty
from gpu_mlp.solvers import Solver
from gpu_mlp.storage import FilePath
from gpu_mlp.training.history import Iteration
from gpu_mlp.training.progress_bar import ProgressBar
from gpu_mlp.training.spec import RunSpec, deadline_after

MOST_NETWORKS = 100_000

type Penalties = Penalty | Sequence[Penalty]
type RandomState = int | np.random.RandomState | None


@dataclass(frozen=True)
class TrainingSet:
    """Checked rows, in the user's units and order, on the device where they were."""

    rows: Data
    columns: Columns
    held: Data | None = None  # The user's own validation rows.


@dataclass(frozen=True)
class CrossValidation:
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
    # Those that were "auto". The values above then serve wherever the fit has no way to choose.
    open_layers: bool = False
    open_activation: bool = False
    open_committee: bool = False
    dtype: DTypeLike
    device: str
    random_state: RandomState
    scaling: bool | str
    wild_values: str
    target_transform: str | None = None

    loss: Loss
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
    progress_bar: ProgressBar | None = None

    early_stopping: bool | str
    validation_fraction: float | str
    combine: str
    error_bars: bool | str = False
    search: CrossValidation | None = None

    publish: Callable[[Fitted], object]  # What a callback or a checkpoint gives for a fit so far.
    started: float = field(default_factory=time.perf_counter)  # `max_time` counts from here.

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
        check_choice("wild_values", self.wild_values, ("discount", "keep"))
        check_choice("error_bars", self.error_bars, ("auto", True, False))
        check_choice("target_transform", self.target_transform, (None, "log"))
        if self.validation_fraction != "optimal":
            check_number("validation_fraction", self.validation_fraction, positive=True)
            check_fraction("validation_fraction", self.validation_fraction)
        self._check_loss()

    def run_spec(
        self,
        solver: Solver,
        seed: int,
        present: Callable[[Sequence[Network]], object] | None = None,
    ) -> RunSpec:
        return RunSpec(
            solver,
            max_iter=self.max_iter,
            tol=self.tol,
            n_iter_no_change=self.n_iter_no_change,
            batch_size=self.batch_size,
            shuffle=self.shuffle,
            seed=seed,
            deadline=deadline_after(self.started, self.max_time),
            started=self.started,
            callback=self.callback,
            progress_bar=self.progress_bar,
            memory_limit=self.memory_limit,
            present=present,
        )

    @property
    def chooses_transforms(self) -> bool:
        """Not where the layers are named, since `coefs_` must then go on giving `predict`."""
        is_open = self.open_layers and self.early_stopping and self.scaling and self.hints is None
        is_usual = is_auto(self.solver) and is_auto(self.alpha) and self.penalty == "weight_decay"
        return bool(is_open and is_usual)

    @property
    def has_error_bars(self) -> bool:
        """They take the fit for the centre of a noise of one size."""
        return self.loss.has_noise and self.loss.fits_centre and self.loss.link == "identity"

    def _check_loss(self) -> None:
        name = self.loss.name
        if self.loss.link == "log" and self.target_transform is not None:
            raise ValueError(
                f"The {name!r} loss already fits the logarithm of the mean. Drop target_transform."
            )
        if self.error_bars is True and not self.has_error_bars:
            raise ValueError(
                f"A fit by the {name!r} loss has no error bars, since they take it for the centre "
                "of a noise of one size. Leave error_bars out, and fit two quantiles for a band."
            )


def is_auto(value: object) -> bool:
    """Unlike `==`, it takes an array for one value."""
    return isinstance(value, str) and value == "auto"
