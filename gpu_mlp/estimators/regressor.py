"""`MLPRegressor`."""

from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from gpu_mlp.backends.dispatch import CPU, gpu_holding, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.checks import check_choice
from gpu_mlp.data.arrays import as_array, as_table, move, namespace, place, unwrapped
from gpu_mlp.data.streaming.opening import by_blocks
from gpu_mlp.data.streaming.table import Table, rowwise
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.fitted import is_plain
from gpu_mlp.estimators.outliers import without_outliers
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.scoring import r_squared
from gpu_mlp.network.network import Network
from gpu_mlp.selection.error_bars import ErrorBars, is_worth_curvature
from gpu_mlp.selection.recipe import Fit
from gpu_mlp.selection.splitting import Sample
from gpu_mlp.selection.task import Task


@dataclass(eq=False, repr=False)
class MLPRegressor(MultiOutputMixin, RegressorMixin, BaseMLP):
    """A multilayer perceptron fitted to raw data, with one or more outputs.

    {parameters}
    target_transform : {None, "log"}, default=None
        "log" fits the logarithm of positive targets, so that errors are relative.
    error_bars : bool or "auto", default="auto"
        Keep the curvature matrix that `return_std` reads, for up to 3,000 weights. "auto" does so
        under LM, and under other solvers if it is quick beside their training.

    {attributes}
    noise_std_ : ndarray of shape (n_outputs,)
        Each output's noise, in your units; under "log", as a share of the value.
    """

    _: KW_ONLY
    target_transform: str | None = None
    error_bars: bool | str = "auto"

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. The first call fixes the scaling."""
        return self._change(
            X, y, lambda model, home: model._fit_one_epoch(home, X, y, sample_weight)
        )

    @by_blocks
    def predict(self, X: Any, return_std: bool = False, *, include_noise: bool = True) -> Any:
        """Float64 predictions, of shape (n_rows,) if y was flat and else (n_rows, n_outputs).

        With `return_std`, also the standard deviation of a new reading at each row; or, without
        `include_noise`, that of the curve itself. Dask data gives lazy Dask arrays.
        """
        with select_backend("auto", data=X).activate():
            predictions = self._values(self._respond(X)[0])
            if not return_std:
                return self._shaped(predictions)
            dtype = self.networks_[0].architecture.dtype
            inputs = self.input_scaling_.apply(self._read_inputs(X, reset=False), dtype)
            variances = self._finished_error_bars().variances(
                self.networks_, inputs, include_noise=include_noise
            )
            deviations = namespace(inputs).sqrt(variances) * self._target_slopes(predictions)
            return self._shaped(predictions), self._shaped(deviations)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², as a mean over the outputs. Under `allow_missing`, a NaN in y is left out."""
        return r_squared(y, self.predict(X), sample_weight, allow_missing=self.allow_missing)

    @property
    def noise_std_(self) -> np.ndarray:
        check_is_fitted(self)
        if self._error_bars is None:
            raise AttributeError(
                "noise_std_ comes from fit, which this model has not been through."
            )
        return np.sqrt(self._error_bars.noise) * self.target_scaling_.scale

    def _finished_error_bars(self) -> ErrorBars:
        if self._error_bars is None:
            raise ValueError(
                "Error bars come from fit, not from partial_fit, an import or an interrupted fit. "
                "Call fit, with warm_start=True to keep the weights."
            )
        return self._error_bars

    def _values(self, outputs: Array) -> Array:
        return namespace(outputs).exp(outputs) if self.target_scaling_.log else outputs

    def _value_slopes(self, outputs: Array, slopes: Array) -> Array:
        return slopes * self._values(outputs)[..., None] if self.target_scaling_.log else slopes

    def _forget_conclusions(self) -> None:
        self._error_bars: ErrorBars | None = None

    def _without_curvature(self) -> Self:
        model = copy(self)
        model._error_bars = self._error_bars and replace(self._error_bars, curvature=None)
        return model

    def _target_slopes(self, predictions: Array) -> Array:
        """The derivatives of the predictions by the networks' outputs."""
        scale = namespace(predictions).asarray(self.target_scaling_.scale)
        return predictions * scale if self.target_scaling_.log else scale

    def _shaped(self, table: Array) -> Array:
        return table[:, 0] if self._flat_targets else table

    def _encode_targets(self, y: Any, home: Backend, *, reset: bool) -> dict[str, Array]:
        if (
            gpu_holding(y) is None
            and not isinstance(y, Table)
            and not (is_plain(y) and y.ndim in (1, 2))
        ):
            y = check_array(
                unwrapped("y", y),
                ensure_2d=False,
                dtype=np.float64,
                ensure_all_finite=False,
                input_name="y",
            )
        targets, xp = as_array("y", y), home.xp
        if reset:
            self._flat_targets = targets.ndim == 1
            self.n_outputs_ = 1 if self._flat_targets else targets.shape[-1]
        targets = move(as_table("y", targets, self.n_outputs_, "outputs"), home)
        known = ~xp.isnan(targets)
        if known.all():
            known = None
        elif not self.allow_missing:
            raise ValueError(
                "Input y contains NaN. Drop those rows, or set allow_missing=True to leave out "
                "just the missing targets."
            )
        else:  # A value that the column has changes neither its range nor its sign.
            highest = rowwise(xp.where, known, targets, -np.inf).max(axis=0)
            targets = rowwise(xp.where, known, targets, xp.where(known.any(axis=0), highest, 1))
        targets = place("y", targets, home, np.float64)
        if self.target_transform == "log" and float(targets.min()) <= 0:
            raise ValueError(
                "target_transform='log' needs positive targets, but y has "
                f"{float(targets.min()):g}. Drop the transform, or those rows."
            )
        return {"targets": targets, "known": known}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("loss", self.loss, ("auto", "squared_error", "huber", "cauchy"))
        check_choice("error_bars", self.error_bars, ("auto", True, False))
        check_choice("target_transform", self.target_transform, (None, "log"))

    def _output_activation(self) -> str:
        return "identity"

    def _wanted_shape(self) -> tuple[Any, ...]:
        return *super()._wanted_shape(), self.target_transform

    def _scale_targets(self, sample: Sample) -> Scaling:
        log, weights = self.target_transform == "log", sample.weights
        if sample.known is not None:
            weights = weights[:, None] * sample.known
            if len(empty := np.flatnonzero(~move(weights.any(axis=0), CPU))):
                raise ValueError(f"y has no values for output {empty[0]}. Drop that column.")
        values = namespace(weights).log(sample.targets) if log else sample.targets
        scaling = Scaling.fitted(bool(self.scaling), values, weights)
        if self.scaling and self.loss in ("huber", "cauchy"):
            scaling = without_outliers(scaling, values, weights, self.loss)
        return replace(scaling, log=log)

    def _error(self, network: Network, sample: Sample) -> float:
        """The root mean square, over rows and outputs."""
        invert = self.target_scaling_.invert
        squares = (invert(network.predict(sample.inputs)) - invert(sample.targets)) ** 2
        return sample.mean_of(squares) ** 0.5

    def _conclude(self, task: Task, fit: Fit) -> None:
        network, wanted = self.networks_[0], self.error_bars
        if wanted == "auto":
            wanted = is_worth_curvature(network, task, sum(each.n_trials for each in fit.results))
        self._error_bars = ErrorBars.of(
            network, task, fit.held_out_errors, curved=bool(wanted), warm=not self._is_untrained
        )
