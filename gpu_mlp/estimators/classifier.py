"""`MLPClassifier`."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from gpu_mlp.backends.dispatch import CPU, gpu_holding
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.checks import check_choice
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.splitting import Sample
from gpu_mlp.model.arrays import as_array, move, namespace

LEAST_SHARE = 1e-6


class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron fitted to raw data, with two or more classes.

    {parameters}
    classes_ : ndarray
    """

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. The first call fixes the scaling.

        `classes` lists every label that will ever come. The first call needs it.
        """
        fitted = hasattr(self, "network_")
        if classes is None and not fitted:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None and fitted and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes differs from the first call's, {self.classes_.tolist()}.")

        def fit_copy(model: Self, home: Backend) -> None:
            model._promised_classes = classes
            model._fit_one_epoch(home, X, y, sample_weight)
            del model._promised_classes

        return self._change(X, y, fit_copy)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities, of shape (n_rows, n_classes), in the order of `classes_`."""
        outputs = self._outputs(X)
        xp = namespace(outputs)
        if self.target_scaling_.scale[0] != 1:  # Fitted to offset targets, by squared error.
            shares = self.target_scaling_.invert(outputs).clip(LEAST_SHARE, 1 - LEAST_SHARE)
            outputs = shares if len(self.classes_) == 2 else shares / shares.sum(axis=1)[:, None]
        return (
            xp.concatenate([1 - outputs, outputs], axis=1) if len(self.classes_) == 2 else outputs
        )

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
            self.classes_ = np.unique(getattr(self, "_promised_classes", labels))
            if len(self.classes_) < 2:
                raise ValueError("y has only one class. A classifier needs rows of at least two.")
        if len(unseen := np.setdiff1d(labels, self.classes_)):
            raise ValueError(
                f"The model has no classes {unseen.tolist()}. Drop those rows, or fit afresh."
            )
        codes = move(np.searchsorted(self.classes_, labels), home)
        # Two classes need only one logistic output.
        columns = home.xp.arange(1 if len(self.classes_) == 2 else 0, len(self.classes_))
        return codes[:, None] == columns

    def _loss_and_output(self) -> tuple[str, str]:
        check_choice("loss", self.loss, ("auto", "cross_entropy", "squared_error"))
        exclusive = len(self.classes_) > 2 and self.loss != "squared_error"
        return self.loss, "softmax" if exclusive else "logistic"

    def _scale_targets(self, sample: Sample) -> Scaling:
        ones = np.ones(sample.targets.shape[1])
        if self.loss != "squared_error":
            return Scaling.identity(len(ones))
        # Targets of 0.1 and 0.9 keep the outputs off the logistic's flat tails.
        return Scaling(-0.125 * ones, 1.25 * ones)

    def _output_scaling(self) -> Scaling:
        return Scaling.identity(len(self.target_scaling_.scale))

    def _wanted_shape(self) -> tuple[Any, ...]:
        return *super()._wanted_shape(), self.loss == "squared_error"

    def _classes_of(self, sample: Sample) -> Array:
        return sample.targets[:, 0] if len(self.classes_) == 2 else sample.targets.argmax(axis=1)

    def _default_alpha(self, validated: bool) -> float:
        # Squared error is far flatter than cross-entropy, so it needs less decay to hold it.
        return (1.0 if validated else 1e-2) * (1e-2 if self.loss == "squared_error" else 1)
