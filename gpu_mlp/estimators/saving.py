"""Saving estimators, and `load`."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpu_mlp import storage
from gpu_mlp.backends.dispatch import is_usable
from gpu_mlp.formulas.activations import Activation

# scikit-learn keeps its own settings, such as routing requests, among the attributes.
THEIRS = ("_metadata_request", "_sklearn", "_skl_")


class StorableEstimator(storage.Storable, BaseEstimator):
    """Saved as its parameters and fitted attributes, whose names are thus part of the format."""

    def save(self, path: storage.Source, *, error_bars: bool = True) -> None:
        """Write one .npz file for `gpu_mlp.load`. If that fails, an earlier file is left whole.

        Without `error_bars`, their matrix is left out: it is 8 W^2 bytes for W weights.
        """
        check_is_fitted(self)
        storage.write(path, "model", self if error_bars else self._without_curvature())

    def _without_curvature(self) -> Self:
        return self

    def _check_loaded(self) -> None:
        """Refuse attributes that do not fit together."""

    def _to_record(self) -> dict[str, Any]:
        given = self.get_params(deep=False)
        parameters = {name: value for name, value in given.items() if storage.can_store(value)}
        if left_out := sorted(given.keys() - parameters.keys()):
            warnings.warn(
                f"A file holds no code, so it leaves out {' and '.join(left_out)}. The loaded "
                "model predicts the same; set them again before it trains on.",
                stacklevel=2,
            )
        fitted = {name: value for name, value in vars(self).items() if name not in given}
        fitted = {name: value for name, value in fitted.items() if not name.startswith(THEIRS)}
        return {"parameters": parameters, "fitted": fitted}

    @classmethod
    def _from_record(cls, record: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        parameters = record["parameters"]
        if not is_usable(parameters.get("device", "auto")):
            parameters["device"] = "auto"
        model = cls(**parameters)
        model.__dict__ |= record["fitted"]
        if record["fitted"]:
            model._check_loaded()
        return model


def load(path: storage.Source, *, activations: Iterable[Activation] = ()) -> Any:
    """Open an estimator or a `Network` that `save` wrote, on any machine. It runs no code.

    A model with an `Activation` of your own needs that among `activations`.
    """
    return storage.read(path, "model", {activation.name: activation for activation in activations})
