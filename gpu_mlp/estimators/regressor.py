"""`MLPRegressor`."""

from dataclasses import KW_ONLY, dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array

from gpu_mlp.backends.dispatch import gpu_holding, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.checks import check_count, check_fraction, check_number
from gpu_mlp.data.arrays import as_array, as_table, move, place, unwrapped
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.opening import by_blocks, refuse_dask
from gpu_mlp.data.streaming.table import converted, rowwise
from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.inputs import is_plain
from gpu_mlp.estimators.reading import Targets, matched
from gpu_mlp.estimators.scoring import r_squared
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.model.columns import Columns


@dataclass(eq=False, repr=False)
class MLPRegressor(MultiOutputMixin, RegressorMixin, BaseMLP):
    """A multilayer perceptron fitted to raw data, with one or more outputs.

    {parameters}
    target_transform : {None, "log"}, default=None
        "log" fits the logarithm of positive targets, so that errors are relative.
    error_bars : bool or "auto", default="auto"
        Keep the curvature matrix that `return_std` reads, for up to 3,000 weights. "auto" does so
        under LM, and under other solvers if it is quick beside their training. Otherwise that of
        the output layer takes its place.

    {attributes}
    noise_std_ : ndarray of shape (n_outputs,)
        Each output's noise, in your units; under "log", as a share of the value.
    """

    _: KW_ONLY
    target_transform: str | None = None
    error_bars: bool | str = "auto"

    _natural_output = "identity"

    n_outputs_ = FittedAttribute("model.columns.n_outputs")

    def partial_fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """After `fit`, add these rows to those that it had; or else train on them for one epoch."""
        return self._fit_partly(X, y, sample_weight, self._read_targets)

    def predict(
        self,
        X: UserData,
        return_std: bool = False,
        *,
        return_cov: bool = False,
        include_noise: bool = True,
    ) -> Array:
        """Float64 predictions, of shape (n_rows,) if y was flat and else (n_rows, n_outputs).

        With `return_std`, also the standard deviation of a new reading at each row; or, without
        `include_noise`, that of the curve itself. Dask data gives lazy Dask arrays.

        With `return_cov`, their covariance instead: (n_rows, n_rows), and then any outputs' axis.
        """
        if not return_cov:
            return self._predict(X, return_std, include_noise)
        if return_std:
            raise ValueError("Ask for return_std or return_cov. The second holds the first.")
        refuse_dask(X, "return_cov")
        with select_backend("auto", data=X).activate():
            model, rows = self.model_, self._rows_to_predict(X)
            predictions = model.columns.shaped(model.predict(rows))
            covariances = model.covariances(rows, include_noise=include_noise)
            return predictions, covariances[..., 0] if model.columns.flat else covariances

    @by_blocks
    def predict_interval(
        self, X: UserData, level: float = 0.95, *, include_noise: bool = True
    ) -> tuple[Array, Array]:
        """The ends of an interval that holds a new reading, or else the curve, with that chance.

        For a logarithmic target it is lopsided, and positive.
        """
        check_number("level", level, positive=True)
        check_fraction("level", level)
        with select_backend("auto", data=X).activate():
            model, z = self.model_, NormalDist().inv_cdf((1 + level) / 2)
            low, high = model.interval(self._rows_to_predict(X), z, include_noise=include_noise)
            return model.columns.shaped(low), model.columns.shaped(high)

    def suggest(self, candidates: UserData, n: int = 1) -> np.ndarray:
        """The positions of the `n` candidate rows that are most worth measuring next, in order.

        Each most lowers the error bars over all the candidates, given those before it.
        """
        check_count("n", n)
        refuse_dask(candidates, "suggest")
        with select_backend("auto", data=candidates).activate():
            model, rows = self.model_, self._rows_to_predict(candidates)
            if n > len(rows):
                raise ValueError(f"n={n:,} is more than the {len(rows):,} candidates. Pass more.")
            return model.suggest(rows, n)

    def score(self, X: UserData, y: UserData, sample_weight: UserData = None) -> float:
        """R², as a mean over the outputs. Under `allow_missing`, a NaN in y is left out."""
        y, sample_weight = matched(self.model_.columns, X, y, sample_weight)
        return r_squared(y, self.predict(X), sample_weight, allow_missing=self.allow_missing)

    @property
    def noise_std_(self) -> np.ndarray:
        if self.model_.uncertainty is None:
            raise AttributeError(
                "noise_std_ comes with the error bars of fit, which this model does not have."
            )
        return self.model_.noise_deviations

    @by_blocks
    def _predict(self, X: UserData, return_std: bool, include_noise: bool) -> Array:
        with select_backend("auto", data=X).activate():
            model, rows = self.model_, self._rows_to_predict(X)
            predictions = model.columns.shaped(model.predict(rows))
            if not return_std:
                return predictions
            deviations = model.deviations(rows, include_noise=include_noise)
            return predictions, model.columns.shaped(deviations)

    def _takes(self, loss: type[Loss]) -> bool:
        return loss.link != "logit"

    def _read_targets(self, y: UserData, home: Backend, like: Columns | None) -> Targets:
        targets, xp = as_array("y", converted(_as_numbers, y)), home.xp
        flat = targets.ndim == 1
        n_outputs = like.n_outputs if like else 1 if flat else targets.shape[-1]
        targets = move(as_table("y", targets, n_outputs, "outputs"), home)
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
        return Targets(targets, known, flat)


def _as_numbers(y: UserData) -> UserData:
    if gpu_holding(y) is not None or (is_plain(y) and y.ndim in (1, 2)):
        return y
    return check_array(
        unwrapped("y", y),
        ensure_2d=False,
        dtype=np.float64,
        ensure_all_finite=False,
        input_name="y",
    )
