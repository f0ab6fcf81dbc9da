"""`MLPRegressor`."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array

from gpu_mlp.backends.dispatch import gpu_holding
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.splitting import Sample
from gpu_mlp.model.arrays import as_array, as_table, place


class MLPRegressor(MultiOutputMixin, RegressorMixin, BaseMLP):
    """A multilayer perceptron fitted to squared error, on raw data, with one or more outputs.

    {parameters}
    """

    def predict(self, X: Any) -> Array:
        """Float64 predictions, of shape (n_rows,) if y was flat and else (n_rows, n_outputs)."""
        outputs = self._outputs(X)
        predictions = self.target_scaling_.invert(outputs)
        return predictions[:, 0] if self._flat_targets else predictions

    def _encode_targets(self, y: Any, home: Backend, *, reset: bool) -> Array:
        if gpu_holding(y) is None:
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", estimator=self)
        targets = as_array("y", y)
        if reset:
            self._flat_targets = targets.ndim == 1
            self.n_outputs_ = 1 if self._flat_targets else targets.shape[-1]
        return place("y", as_table("y", targets, self.n_outputs_, "outputs"), home, np.float64)

    def _output_activation(self) -> str:
        return "identity"

    def _scale_targets(self, sample: Sample) -> Scaling:
        if not self.scaling:
            return Scaling.identity(self.n_outputs_)
        return Scaling.standardising(sample.targets, sample.weights)

    def _classes_of(self, sample: Sample) -> None:
        return None

    def _default_alpha(self, validated: bool) -> float:
        return 1e-2 if validated else 1e-4
