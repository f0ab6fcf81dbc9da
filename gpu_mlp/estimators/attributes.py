"""Fitted attributes, as views of what a fit left."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted


class FittedAttribute:
    """A read-only attribute of an estimator: what lies at `path` in its `_fitted`, `converted`.

    An `optional` one is missing, as scikit-learn would have it, where that is None.
    """

    def __init__(
        self, path: str, converted: Callable[[Any], Any] | None = None, *, optional: bool = False
    ) -> None:
        self._look_up, self._converted, self._optional = attrgetter(path), converted, optional

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: BaseEstimator | None, owner: type) -> Any:
        if estimator is None:
            return self
        if not hasattr(estimator, "_fitted"):
            check_is_fitted(estimator)  # Its error is an AttributeError too.
        value = self._look_up(estimator._fitted)
        if value is None and self._optional:
            raise AttributeError(f"This {owner.__name__} has no {self._name}.")
        return value if self._converted is None else self._converted(value)

    def __set__(self, estimator: BaseEstimator, value: object) -> None:
        raise AttributeError(f"{self._name} is read-only. Call fit to change it.")
