"""A fitted model as a plain function of one row."""

from copy import copy
from typing import Any

import numpy as np

from gpu_mlp.estimators.response import in_one_pass
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.selection.curvature import in_float64


class ModelFunction:
    """A regressor's `predict`, or a classifier's `predict_proba`, for use inside an optimiser.

    It runs on the CPU in float64, checks only the row's length, and is safe in any number of
    threads. A later fit of the estimator does not change it. Where `predict` is flat, the value is
    a float and the Jacobian has the shape (n_features,).
    """

    def __init__(self, model: Any) -> None:
        self._model, self._scaling = copy(model), model.input_scaling_
        network, inward = in_float64(model.network_), self._scaling
        self._model.networks_ = list(map(in_float64, model.networks_))
        if inward.rotation is not None:
            inward = Scaling.identity(inward.n_scaled)
        self._plain, self._with_slopes = (
            in_one_pass(network, inward, model.target_scaling_, with_slopes=each)
            for each in (False, True)
        )
        self._first = (0, 0) if getattr(model, "_flat_targets", False) else 0

    def __call__(self, x: Any) -> Any:
        return self._model._values(self._plain.at_row(self._read(x))[0])[self._first]

    def value_and_jacobian(self, x: Any) -> tuple[Any, np.ndarray]:
        """The value, (n_outputs,), and its derivatives, (n_outputs, n_features)."""
        outputs, slopes = self._with_slopes.at_row(self._read(x))
        if self._scaling.rotation is not None:
            slopes = self._scaling.chain(slopes)
        model, first = self._model, self._first
        return model._values(outputs)[first], model._value_slopes(outputs, slopes)[first]

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelFunction, (self._model,)  # Compiled code has addresses in this process alone.

    def _read(self, x: Any) -> np.ndarray:
        """The row as a table, rotated if need be."""
        row, scaling = np.array(x, np.float64, ndmin=1), self._scaling
        if row.shape != scaling.offset.shape:
            raise ValueError(
                f"x has shape {np.shape(x)}. Pass one flat row of {len(scaling.offset)} inputs."
            )
        return row[None] if scaling.rotation is None else scaling.apply(row[None], row.dtype)
