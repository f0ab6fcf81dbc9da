"""What every estimator is: its parameters, and one value that a fit leaves."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpu_mlp.backends.dispatch import is_usable
from gpu_mlp.checks import warn
from gpu_mlp.storage import FilePath, Record, Storable, Supplied, can_store, write


class FitHolder(Storable, BaseEstimator, ABC):
    """A fit assigns `_fitted` at its end, and the fitted attributes are views of that."""

    _fitted: Any

    def summary(self) -> str:
        """What the fit chose, and how far to trust the model."""
        check_is_fitted(self)
        return self._summary()

    def save(self, path: FilePath, *, error_bars: bool = True) -> None:
        """Write one .npz file for `gpu_mlp.load`. If that fails, an earlier file is left whole.

        Without `error_bars`, any curvature is left out: 8 W^2 bytes for W weights, and up to half
        as much for each further network. A warm start then remembers the earlier rows less exactly.
        Dynamic models and solved equations have no curvature.
        """
        check_is_fitted(self)
        saved = self._for_file(error_bars=error_bars)
        code = {name for name, value in saved.get_params().items() if not can_store(value)}
        if left_out := sorted(name for name in code if name.rpartition("__")[0] not in code):
            warn(
                f"A file holds no code, so it leaves out {' and '.join(left_out)}. The loaded "
                "model predicts the same; set them again before it trains on."
            )
        write(path, "model", saved)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    @abstractmethod
    def _summary(self) -> str: ...

    @abstractmethod
    def _fit_to_record(self) -> Record:
        """`_fitted`, as the fields that stand beside the parameters in a file."""

    @staticmethod
    @abstractmethod
    def _fit_from_record(record: Record) -> Any: ...

    def _for_file(self, *, error_bars: bool) -> Self:
        return self

    def _holding(self, fitted: object) -> Self:
        """A copy of the estimator, with that fit."""
        twin = copy(self)
        twin._fitted = fitted
        return twin

    def _to_record(self) -> Record:
        """A dynamic model's `estimator` is stored too, and is never fitted."""
        given = self.get_params(deep=False)
        parameters = {name: value for name, value in given.items() if can_store(value)}
        fit = self._fit_to_record() if self.__sklearn_is_fitted__() else {}
        return {"parameters": parameters, **fit}

    @classmethod
    def _from_record(cls, record: Record, supplied: Supplied) -> Self:
        parameters = record.pop("parameters")
        if not is_usable(parameters.get("device", "auto")):  # It was saved beside a GPU.
            parameters = parameters | {"device": "auto"}
        estimator = cls(**parameters)
        if record:
            estimator._fitted = cls._fit_from_record(record)
            estimator._fitted.check_loaded()
        return estimator
