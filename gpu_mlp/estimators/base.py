"""What the regressor and the classifier share: their parameters, and one `Fitted`."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import is_regressor
from sklearn.utils import Tags

from gpu_mlp import storage
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.protocol import Backend
from gpu_mlp.checks import check_choice, warn
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.holder import ModelHolder
from gpu_mlp.estimators.inputs import opened
from gpu_mlp.estimators.parameters import ATTRIBUTES, PARAMETERS
from gpu_mlp.estimators.reading import TargetReader, Targets, read_rows
from gpu_mlp.estimators.slopes import check_takes_slopes
from gpu_mlp.fitting.continuing import continue_fit
from gpu_mlp.fitting.epochs import fit_one_epoch, goes_by_epochs
from gpu_mlp.fitting.fit import fit_model, screened
from gpu_mlp.fitting.remembering import without_curvature
from gpu_mlp.fitting.spec import FitSpec, Penalties, RandomState, TrainingSet, is_auto
from gpu_mlp.fitting.unfinished import Interrupted
from gpu_mlp.formulas.activations import ACTIVATIONS, HiddenActivations
from gpu_mlp.formulas.losses import LOSSES, Loss, find_loss
from gpu_mlp.model.coefficients import caveat, coefficients
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.fitted import Fitted, Layers
from gpu_mlp.model.stencils import with_ordered_points
from gpu_mlp.model.summary import summary
from gpu_mlp.solvers import Solver
from gpu_mlp.training.history import Iteration
from gpu_mlp.training.progress_bar import ProgressBar

LOSS_SCALE = 0.1
OPEN_CHOICES = {  # What "auto" sets in the `FitSpec`, and the value where there is no choice.
    "hidden_layer_sizes": ("open_layers", (32,)),
    "activation": ("open_activation", "tanh"),
    "n_networks": ("open_committee", 1),
}
SPEC_FIELDS = [each.name for each in fields(FitSpec)]


@dataclass(eq=False, repr=False)
class BaseMLP(ModelHolder):
    """It reads the user's data, and leaves the rest to `fit_model` and the `Model`."""

    hidden_layer_sizes: int | Iterable[int] | str = "auto"
    activation: HiddenActivations = "auto"
    _: KW_ONLY
    solver: str | Solver = "auto"
    loss: str | Loss = "auto"
    loss_scale: float = LOSS_SCALE
    alpha: float | str = "auto"
    penalty: str | Penalties = "weight_decay"
    hints: Penalties | None = None
    n_networks: int | str = "auto"
    combine: str = "mean"
    output_weight: ArrayLike | None = None
    allow_missing: bool = False
    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate_init: float | str = "auto"
    shuffle: bool | str = True
    warm_start: bool = False
    frozen_layers: Collection[int] = ()
    tol: float = 1e-6
    early_stopping: bool | str = "auto"
    validation_fraction: float | str = 0.15
    n_iter_no_change: int | str = "auto"
    scaling: bool | str = True
    wild_values: str = "discount"
    shortcut: bool = False
    device: str = "auto"
    dtype: DTypeLike = "auto"
    max_time: float | None = None
    memory_limit: int | None = None
    checkpoint: storage.FilePath | None = None
    checkpoint_interval: float = 60.0
    callback: Callable[[Iteration], object] | None = None
    random_state: RandomState = None
    verbose: bool | str = "auto"

    _natural_output: ClassVar[str]  # The activation whose usual loss is "auto".

    n_layers_ = FittedAttribute("model.architecture.sizes", len)
    out_activation_ = FittedAttribute("model.architecture.output_activation.name")
    input_relevance_ = FittedAttribute("history.assessment", attrgetter("relevance"), optional=True)
    discounted_rows_ = FittedAttribute("history.discounted_rows", partial(np.array, dtype=int))
    alpha_ = FittedAttribute("continuation.alpha")
    mask_ = FittedAttribute("continuation.mask")
    validation_curve_ = FittedAttribute("history.validation_curve")
    pruning_path_ = FittedAttribute("history.pruning_path", optional=True)
    growth_path_ = FittedAttribute("history.growth_path", optional=True)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__doc__ = (cls.__doc__ or "").replace("{parameters}", PARAMETERS.strip())
        cls.__doc__ = cls.__doc__.replace("{attributes}", ATTRIBUTES.strip())

    def fit(
        self,
        X: UserData,
        y: UserData,
        sample_weight: UserData = None,
        *,
        groups: UserData = None,
        X_val: UserData = None,
        y_val: UserData = None,
        slopes: UserData = None,
    ) -> Self:
        """Fit the model. If that fails, the estimator is left as it was.

        After Ctrl-C, it has the best weights so far.

        Parameters
        ----------
        X : array or DataFrame of shape (n_rows, n_features)
            It may have text, categories, booleans and gaps, if it is in memory.
            A large `numpy.memmap` is streamed. Dask data stays on its workers.
        y : array of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array of shape (n_rows,), optional
            An integer weight counts as that many copies of the row.
        groups : array of shape (n_rows,), optional
            Rows with the same label are held out together or not at all.
        X_val, y_val : arrays, optional
            Your own validation rows. They only decide when to stop.
        slopes : array of shape (n_rows, n_features) or (n_rows, n_outputs, n_features), optional
            For a regressor, the measured derivatives of y by X; NaN for any that was not.
        """
        if X_val is not None and not self.early_stopping:
            raise ValueError("X_val only decides when to stop. Drop it, or allow early_stopping.")
        spec, earlier = self._spec(), getattr(self, "_fitted", None) if self.warm_start else None
        if slopes is not None:
            check_takes_slopes(spec.loss, is_regressor=is_regressor(self), is_warm=bool(earlier))
        with self._beside(X, y) as home, ProgressBar(type(self).__name__, self.verbose) as bar:
            X, X_val = opened(X, spec), opened(X_val, spec)
            like = earlier and earlier.model.columns
            data = self._read(home, like, X, y, sample_weight, groups, X_val, y_val, slopes)
            spec = replace(spec, progress_bar=bar)
            try:
                self._fitted = (
                    continue_fit(spec, data, earlier) if earlier else fit_model(spec, data)
                )
            except Interrupted as interruption:
                self._fitted = interruption.fitted
                raise KeyboardInterrupt from None
            bar.stop_reason = self.stop_reason_
        return self

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's matrix, (n_in, n_out), in your units."""
        matrices = coefficients(self.model_)[0][: self.n_layers_ - 1]
        if words := caveat(self._fitted):
            message = f"coefs_ alone do not reproduce predict: in this model they {words}"
            warn(message)
        return matrices

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases, in your units."""
        return coefficients(self.model_)[1]

    @property
    def shortcut_coef_(self) -> np.ndarray | None:
        """The shortcut's matrix, (n_features, n_outputs), in your units."""
        return coefficients(self.model_)[0][-1] if self.model_.architecture.shortcut else None

    @property
    def loss_(self) -> float:
        """The last of `loss_curve_`."""
        return float(self.loss_curve_[-1]) if len(self.loss_curve_) else np.nan

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _read_targets(self, y: UserData, home: Backend, like: Columns | None) -> Targets:
        """On the device that holds X. They must be `like` those of an earlier fit, if given."""

    @abstractmethod
    def _takes(self, loss: type[Loss]) -> bool: ...

    def _spec(self) -> FitSpec:
        for name in ("allow_missing", "warm_start"):
            check_choice(name, getattr(self, name), (True, False))
        given = {name: getattr(self, name) for name in SPEC_FIELDS if hasattr(self, name)}
        for name, (flag, usual) in OPEN_CHOICES.items():
            if is_auto(given[name]):
                given |= {name: usual, flag: True}
        given["hidden_layer_sizes"] = as_layers(given["hidden_layer_sizes"])
        given["loss"] = self._loss()
        return FitSpec(**given, publish=self._holding)

    def _loss(self) -> Loss:
        if not isinstance(self.loss, Loss):
            suitable = [name for name, kind in LOSSES.items() if self._takes(kind)]
            check_choice("loss", self.loss, ("auto", *suitable))
        elif not self._takes(type(self.loss)):
            raise ValueError(f"{type(self).__name__} cannot fit by {self.loss!r}. Leave loss out.")
        return find_loss(self.loss, ACTIVATIONS[self._natural_output], self.loss_scale, LOSS_SCALE)

    @contextmanager
    def _beside(self, X: UserData, y: UserData) -> Iterator[Backend]:
        """The backend that holds the training data, active."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        select_backend(self.device, data=X)
        home = select_backend("auto", data=X)
        with home.activate():
            yield home

    def _read(
        self,
        home: Backend,
        like: Columns | None,
        X: UserData,
        y: UserData,
        sample_weight: UserData,
        groups: UserData = None,
        X_val: UserData = None,
        y_val: UserData = None,
        slopes: UserData = None,
    ) -> TrainingSet:
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass X_val and y_val together, or neither.")
        read = partial(read_rows, type(self).__name__, self._read_targets, home)
        rows, columns = read(like, X, y, sample_weight, groups, slopes)
        held = None if X_val is None else read(columns, X_val, y_val, are_held=True)[0]
        return TrainingSet(rows, columns, held)

    def _reread(
        self,
        home: Backend,
        X: UserData,
        y: UserData,
        sample_weight: UserData,
        slopes: UserData,
        X_val: UserData = None,
        y_val: UserData = None,
    ) -> tuple[TrainingSet, tuple[int, ...]]:
        """Its training rows as its fit took them, and the wild ones, which get no weight."""
        spec, (model, continuation, history) = self._spec(), self._fitted
        if slopes is not None:
            check_takes_slopes(spec.loss, is_regressor=is_regressor(self), is_warm=False)
        elif continuation.slope_weight is not None:
            raise ValueError(
                "The model was fitted to slopes too, and the values alone would not hold it. "
                "Pass those again, as slopes=."
            )
        data = self._read(home, model.columns, X, y, sample_weight, None, X_val, y_val, slopes)
        return screened(spec, data) if history.discounted_rows else (data, ())

    def _fit_partly(
        self, X: UserData, y: UserData, sample_weight: UserData, read_targets: TargetReader
    ) -> Self:
        spec, earlier = self._spec(), getattr(self, "_fitted", None)
        with self._beside(X, y) as home, ProgressBar(type(self).__name__, self.verbose) as bar:
            like = earlier and earlier.model.columns
            read = read_rows(type(self).__name__, read_targets, home, like, X, y, sample_weight)
            spec, data = replace(spec, progress_bar=bar), TrainingSet(*read)
            if earlier is None or goes_by_epochs(spec, earlier):
                self._fitted = fit_one_epoch(spec, data, earlier)
            else:
                self._fitted = continue_fit(spec, data, earlier, partial=True)
        return self

    def _summary(self) -> str:
        return summary(self._fitted)

    def _for_file(self, *, error_bars: bool) -> Self:
        """A file keeps no labels on a parameter, so those are put in the model's order."""
        fitted = self._fitted if error_bars else without_curvature(self._fitted)
        saved, columns = self._holding(fitted), fitted.model.columns
        saved.output_weight = columns.by_output("output_weight", self.output_weight)
        saved.hints = with_ordered_points(self.hints, columns)
        saved.penalty = with_ordered_points(self.penalty, columns)
        return saved

    @staticmethod
    def _fit_from_record(record: storage.Record) -> Fitted:
        return Fitted(**record)


def as_layers(sizes: Any) -> Layers:
    """`hidden_layer_sizes` as a tuple."""
    return tuple(sizes) if np.iterable(sizes) else (sizes,)
