"""`MLPClassifier`."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from gpu_mlp.backends.dispatch import CPU, gpu_holding
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.splitting import Sample
from gpu_mlp.model.arrays import as_array, move, namespace


class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron fitted to cross-entropy, on raw data, with two or more classes.

    {parameters}
    classes_ : ndarray
    """

    def predict_proba(self, X: Any) -> Array:
        """Probabilities, of shape (n_rows, n_classes), in the order of `classes_`."""
        outputs = self._outputs(X)
        if len(self.classes_) == 2:
            return namespace(outputs).concatenate([1 - outputs, outputs], axis=1)
        return outputs

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return namespace(probabilities).log(probabilities)

    def predict(self, X: Any) -> Array:
        """Each row's most probable class. Text labels come back on the host, wherever X is."""
        winners = self.predict_proba(X).argmax(axis=1)
        if self.classes_.dtype.kind in "biuf":
            return namespace(winners).asarray(self.classes_)[winners]
        return self.classes_[move(winners, CPU)]

    def _encode_targets(self, y: Any, home: Backend, *, reset: bool) -> Array:
        labels = column_or_1d(y if gpu_holding(y) is None else as_array("y", y).get(), warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        if reset:
            self.classes_ = np.unique(labels)
            if len(self.classes_) < 2:
                raise ValueError("y has only one class. A classifier needs rows of at least two.")
        elif len(unseen := np.setdiff1d(labels, self.classes_)):
            raise ValueError(f"y_val has classes that y lacks: {unseen.tolist()}. Drop those rows.")
        codes = move(np.searchsorted(self.classes_, labels), home)
        # Two classes need only one logistic output.
        columns = home.xp.arange(1 if len(self.classes_) == 2 else 0, len(self.classes_))
        return codes[:, None] == columns

    def _output_activation(self) -> str:
        return "logistic" if len(self.classes_) == 2 else "softmax"

    def _scale_targets(self, sample: Sample) -> Scaling:
        return Scaling.identity(sample.targets.shape[1])

    def _classes_of(self, sample: Sample) -> Array:
        return sample.targets[:, 0] if len(self.classes_) == 2 else sample.targets.argmax(axis=1)

    def _default_alpha(self, validated: bool) -> float:
        return 1.0 if validated else 1e-2
