"""`MLPClassifier`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Real
from operator import getitem
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.checks import check_choice, check_number
from gpu_mlp.data.arrays import as_array, distinct, move, namespace, sum_rows
from gpu_mlp.data.memory import require_memory
from gpu_mlp.data.streaming.opening import by_blocks
from gpu_mlp.data.streaming.table import Table, each_block, rowwise, stored
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.scoring import accuracy, off_gpu
from gpu_mlp.network.network import Network
from gpu_mlp.selection.splitting import Sample

LEAST_SHARE = 1e-6


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron fitted to raw data, with two or more classes, or several labels.

    {parameters}
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows. "balanced" gives every class the same total.

    {attributes}
    classes_ : ndarray
    multilabel_ : bool
        Whether y was a table of 0 and 1, with a column for each label.
    """

    _: KW_ONLY
    class_weight: Any = None

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. The first call fixes the scaling.

        `classes` lists every label that will ever come. The first call needs it.
        """
        fitted = hasattr(self, "networks_")
        if classes is None and not fitted:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None and fitted and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes differs from the first call's, {self.classes_.tolist()}.")
        if classes is not None and len(np.unique(classes)) < 2:
            raise ValueError(f"classes must be a list of two or more labels, not {classes!r}.")
        if self.class_weight == "balanced":
            raise ValueError("One batch cannot balance the classes. Pass class_weight as a dict.")

        def fit_copy(model: Self, home: Backend) -> None:
            if not fitted:
                model.classes_ = np.unique(classes)
            model._fit_one_epoch(home, X, y, sample_weight)

        return self._change(X, y, fit_copy)

    @by_blocks
    def predict_proba(self, X: Any) -> Array:
        """Probabilities, of shape (n_rows, n_classes), in the order of `classes_`."""
        with select_backend("auto", data=X).activate():
            return self._values(self._respond(X)[0])

    @by_blocks
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"), select_backend("auto", data=X).activate():
            return namespace(probabilities).log(probabilities)

    @by_blocks
    def predict(self, X: Any) -> Array:
        """Each row's most probable class. Text labels come back on the host, wherever X is."""
        probabilities = self.predict_proba(X)
        with select_backend("auto", data=X).activate():
            if self.multilabel_:
                return (probabilities > 0.5).astype(np.int64)
            winners = probabilities.argmax(axis=1)
            if self.classes_.dtype.kind in "biuf":
                return namespace(winners).asarray(self.classes_)[winners]
            return self.classes_[move(winners, CPU)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are right. Under `allow_missing`, a NaN label is left out."""
        predicted = self.predict(X)
        gaps = self.allow_missing and self.multilabel_
        return accuracy(y, predicted, sample_weight, allow_missing=gaps)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _is_binary(self) -> bool:
        """Two classes need only one logistic output."""
        return len(self.classes_) == 2 and not self.multilabel_

    @property
    def _is_exclusive(self) -> bool:
        return len(self.classes_) > 2 and not self.multilabel_

    @property
    def _has_offset_targets(self) -> bool:
        return bool(self.target_scaling_.offset[0])

    def _values(self, outputs: Array) -> Array:
        if self._has_offset_targets:
            outputs = outputs.clip(LEAST_SHARE, 1 - LEAST_SHARE)
            outputs = outputs / outputs.sum(axis=1)[:, None] if self._is_exclusive else outputs
        else:  # They add up to 1 only as nearly as the network's dtype can.
            outputs = outputs.astype(self.networks_[0].architecture.dtype, copy=False)
        if self._is_binary:
            return namespace(outputs).concatenate([1 - outputs, outputs], axis=1)
        return outputs

    def _value_slopes(self, outputs: Array, slopes: Array) -> Array:
        if self._has_offset_targets:
            shares = outputs[:, :, None]
            kept = shares.clip(LEAST_SHARE, 1 - LEAST_SHARE)
            slopes *= kept == shares
            if self._is_exclusive:
                total = kept.sum(axis=1)[:, None]
                slopes = (slopes - kept / total * slopes.sum(axis=1)[:, None]) / total
        return (
            namespace(slopes).concatenate([-slopes, slopes], axis=1) if self._is_binary else slopes
        )

    def _encode_targets(self, y: Any, home: Backend, *, reset: bool) -> dict[str, Array]:
        labels = off_gpu("y", y)
        if not isinstance(labels, Table):
            labels = check_array(
                labels,
                ensure_2d=False,
                dtype=None,
                ensure_all_finite=False,
                input_name="y",
            )
            if labels.dtype == object and all(isinstance(each, Real) for each in labels.flat):
                labels = np.array(labels.tolist())
        multilabel = labels.ndim == 2 and labels.shape[1] > 1
        if reset:
            self.multilabel_ = multilabel
        if self.multilabel_:
            return self._encode_labels(labels, home, reset=reset)
        labels = rowwise(partial(column_or_1d, warn=True), labels)
        each_block(_check_labels, labels)
        present = distinct(labels)
        # Before any network exists, only partial_fit can have set the classes.
        if reset and (hasattr(self, "networks_") or not hasattr(self, "classes_")):
            self.classes_ = present
        if len(self.classes_) < 2:
            raise ValueError("y has only one class. A classifier needs rows of at least two.")
        if len(unseen := np.setdiff1d(present, self.classes_)):
            raise ValueError(
                f"The model has no classes {unseen.tolist()}. Drop those rows, or fit afresh."
            )
        if not isinstance(labels, Table):
            require_memory(
                24 * len(labels) * len(self.classes_), home.free_bytes(), home,
                f"A table of {len(labels):,} rows by {len(self.classes_):,} classes",
                "If y is a quantity, use MLPRegressor.",
            )  # fmt: skip
        codes = rowwise(np.searchsorted, self.classes_, labels)
        codes = move(stored(codes.astype(np.min_scalar_type(len(self.classes_)))), home)
        columns = home.xp.arange(int(self._is_binary), len(self.classes_))
        return {"targets": codes[:, None] == columns, "classes": codes}

    def _encode_labels(self, labels: Array, home: Backend, *, reset: bool) -> dict[str, Array]:
        table = as_array("y", labels)
        table = table[:, None] if table.ndim == 1 else table
        if reset:
            self.classes_ = np.arange(table.shape[1])
        known = ~(np.isnan(table) & bool(self.allow_missing))
        if table.shape[1:] != self.classes_.shape or (known & (table != 0) & (table != 1)).any():
            raise ValueError(
                f"A multi-label y needs {len(self.classes_)} columns of 0 and 1. For NaN, set "
                "allow_missing=True; for several targets with classes, use MultiOutputClassifier."
            )
        return {
            "targets": move(table == 1, home),
            "known": None if known.all() else move(known, home),
        }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("loss", self.loss, ("auto", "cross_entropy", "squared_error"))

    def _output_activation(self) -> str:
        return "softmax" if self._is_exclusive and self.loss != "squared_error" else "logistic"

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

    def _scaled(self, sample: Sample) -> Sample:
        scaled = super()._scaled(sample)
        if self.class_weight is None:
            return scaled
        if sample.classes is None:
            raise ValueError("class_weight is for classes. Weight labels with output_weight.")
        factors = namespace(sample.weights).asarray(self._class_factors(sample))
        return replace(scaled, weights=sample.weights * rowwise(getitem, factors, sample.classes))

    def _class_factors(self, sample: Sample) -> np.ndarray:
        if isinstance(self.class_weight, Mapping):
            for label, factor in self.class_weight.items():
                check_choice("class in class_weight", label, self.classes_.tolist())
                check_number("A class's weight", factor)
            return compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        check_choice("class_weight", self.class_weight, ("balanced",))
        count = partial(np.bincount, minlength=len(self.classes_))
        totals = sum_rows(count, move(sample.classes, CPU), move(sample.weights, CPU))
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)

    def _error(self, network: Network, sample: Sample) -> float:
        """The share of rows, or of labels, that are wrong."""
        outputs = network.predict(sample.inputs)
        if self._is_exclusive:
            return sample.mean_of((outputs.argmax(axis=1) != sample.classes)[:, None])
        return sample.mean_of((outputs > 0.5) != (sample.targets > 0.5))


def _check_labels(labels: np.ndarray) -> None:
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
