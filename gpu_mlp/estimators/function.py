"""A fitted model as a plain function of one row."""

from copy import copy
from typing import Any

import numpy as np

from gpu_mlp.backends.dispatch import RowFunction
from gpu_mlp.selection.curvature import in_float64


class ModelFunction:
    """A regressor's `predict`, or a classifier's `predict_proba`, for use inside an optimiser.

    It runs on the CPU in float64, checks only the row's length, and is safe in any number of
    threads. A later fit of the estimator does not change it. Where `predict` is flat, the value is
    a float and the Jacobian has the shape (n_features,).
    """

    def __init__(self, model: Any) -> None:
        network = in_float64(model.network_)
        self._model, self._network = copy(model), RowFunction(network.architecture, network.weights)
        self._scaling = model.input_scaling_
        self._first = (0, 0) if getattr(model, "_flat_targets", False) else 0

    def __call__(self, x: Any) -> Any:
        outputs, _ = self._network(self._scaled(x), False)
        return self._model._values(outputs)[self._first]

    def value_and_jacobian(self, x: Any) -> tuple[Any, np.ndarray]:
        """The value, (n_outputs,), and its derivatives, (n_outputs, n_features)."""
        outputs, slopes = self._network(self._scaled(x), True)
        model, first = self._model, self._first
        return model._values(outputs)[first], model._value_slopes(outputs, slopes)[first]

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelFunction, (self._model,)  # Compiled code has addresses in this process alone.

    def _scaled(self, x: Any) -> np.ndarray:
        row, scaling = np.asarray(x, np.float64), self._scaling
        if row.shape != scaling.offset.shape and (row.ndim or len(scaling.offset) > 1):
            raise ValueError(
                f"x has shape {row.shape}. Pass one flat row of {len(scaling.offset)} inputs."
            )
        standard = (row - scaling.offset) / scaling.scale
        return standard if scaling.rotation is None else standard @ scaling.rotation
