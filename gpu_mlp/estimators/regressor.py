"""`MLPRegressor`."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array

from gpu_mlp.backends.dispatch import gpu_holding
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.checks import check_choice
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.splitting import Sample
from gpu_mlp.model.arrays import as_array, as_table, place


class MLPRegressor(MultiOutputMixin, RegressorMixin, BaseMLP):
    """A multilayer perceptron fitted to raw data, with one or more outputs.

    {parameters}
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. The first call fixes the scaling."""
        return self._change(
            X, y, lambda model, home: model._fit_one_epoch(home, X, y, sample_weight)
        )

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

    def _loss_and_output(self) -> tuple[str, str]:
        check_choice("loss", self.loss, ("auto", "squared_error", "huber", "cauchy"))
        return self.loss, "identity"

    def _scale_targets(self, sample: Sample) -> Scaling:
        return Scaling.fitted(bool(self.scaling), sample.targets, sample.weights)

    def _classes_of(self, sample: Sample) -> None:
        return None

    def _default_alpha(self, validated: bool) -> float:
        return 1e-2 if validated else 1e-4
