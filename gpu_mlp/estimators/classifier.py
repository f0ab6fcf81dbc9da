"""`MLPClassifier`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from typing import Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.arrays import as_array, distinct, move, namespace
from gpu_mlp.data.memory import require_memory
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.opening import by_blocks
from gpu_mlp.data.streaming.table import Table, converted, each_block, rowwise, stored
from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.reading import Targets, matched
from gpu_mlp.estimators.scoring import accuracy, off_gpu
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.model.columns import Classes, Columns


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
    class_weight: Mapping[object, float] | str | None = None

    _natural_output = "logistic"

    classes_ = FittedAttribute("model.columns.classes.labels")
    multilabel_ = FittedAttribute("model.columns.classes.multilabel")

    def partial_fit(
        self, X: UserData, y: UserData, classes: UserData = None, sample_weight: UserData = None
    ) -> Self:
        """After `fit`, add these rows to those that it had; or else train on them for one epoch.

        `classes` lists every label that will ever come. The first call needs it.
        """
        fitted, classes = self.__sklearn_is_fitted__(), off_gpu("classes", classes)
        if classes is None and not fitted:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None and fitted and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes differs from the first call's, {self.classes_.tolist()}.")
        if classes is not None and len(np.unique(classes)) < 2:
            raise ValueError(f"classes must be a list of two or more labels, not {classes!r}.")
        if self.class_weight == "balanced":
            raise ValueError("One batch cannot balance the classes. Pass class_weight as a dict.")
        reader = partial(self._read_targets, declared=None if fitted else np.unique(classes))
        return self._fit_partly(X, y, sample_weight, reader)

    @by_blocks
    def predict_proba(self, X: UserData) -> Array:
        """Probabilities, of shape (n_rows, n_classes), in the order of `classes_`."""
        with select_backend("auto", data=X).activate():
            probabilities = self.model_.predict(self._rows_to_predict(X))
            if self.model_.columns.classes.clipped:
                return probabilities
            # They add up to 1 only as nearly as the network's dtype can.
            return probabilities.astype(self.model_.architecture.dtype, copy=False)

    @by_blocks
    def predict_log_proba(self, X: UserData) -> Array:
        """The logarithm of `predict_proba`."""
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"), select_backend("auto", data=X).activate():
            return namespace(probabilities).log(probabilities)

    @by_blocks
    def predict(self, X: UserData) -> Array:
        """Each row's most probable class. Text labels come back on the host, wherever X is."""
        probabilities = self.predict_proba(X)
        with select_backend("auto", data=X).activate():
            if self.multilabel_:
                return (probabilities > 0.5).astype(np.int64)
            winners = probabilities.argmax(axis=1)
            if self.classes_.dtype.kind in "biuf":
                return namespace(winners).asarray(self.classes_)[winners]
            return self.classes_[move(winners, CPU)]

    def score(self, X: UserData, y: UserData, sample_weight: UserData = None) -> float:
        """The share of rows that are right. Under `allow_missing`, a NaN label is left out."""
        predicted = self.predict(X)
        y, sample_weight = matched(self.model_.columns, X, y, sample_weight)
        gaps = self.allow_missing and self.multilabel_
        return accuracy(y, predicted, sample_weight, allow_missing=gaps)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _takes(self, loss: type[Loss]) -> bool:
        return loss.link == "logit" or loss.is_squares

    def _read_targets(
        self, y: UserData, home: Backend, like: Columns | None, declared: np.ndarray | None = None
    ) -> Targets:
        labels = converted(_as_labels, y)
        classes = like.classes if like else None
        if classes.multilabel if classes else labels.ndim == 2 and labels.shape[1] > 1:
            return _read_label_table(labels, home, classes, allow_missing=self.allow_missing)
        return _read_classes(labels, home, classes if declared is None else Classes(declared))


def _as_labels(y: UserData) -> np.ndarray:
    labels = check_array(
        off_gpu("y", y), ensure_2d=False, dtype=None, ensure_all_finite=False, input_name="y"
    )
    is_numbers = labels.dtype == object and all(isinstance(each, Real) for each in labels.flat)
    return np.array(labels.tolist()) if is_numbers else labels


def _read_classes(labels: Array, home: Backend, classes: Classes | None) -> Targets:
    labels = rowwise(partial(column_or_1d, warn=True), labels)
    each_block(_check_labels, labels)
    present = distinct(labels)
    classes = classes or Classes(present)
    n_classes = len(classes.labels)
    if n_classes < 2:
        raise ValueError("y has only one class. A classifier needs rows of at least two.")
    if len(unseen := np.setdiff1d(present, classes.labels)):
        raise ValueError(
            f"The model has no classes {unseen.tolist()}. Drop those rows, or fit afresh."
        )
    if not isinstance(labels, Table):
        require_memory(
            24 * len(labels) * n_classes, home.free_bytes(), home,
            f"A table of {len(labels):,} rows by {n_classes:,} classes",
            "If y is a quantity, use MLPRegressor.",
        )  # fmt: skip
    codes = rowwise(np.searchsorted, classes.labels, labels)
    codes = move(stored(codes.astype(np.min_scalar_type(n_classes))), home)
    table = codes[:, None] == home.xp.arange(int(classes.is_binary), n_classes)
    return Targets(table, classes=classes, codes=codes)


def _read_label_table(
    labels: Array, home: Backend, classes: Classes | None, *, allow_missing: bool
) -> Targets:
    table = as_array("y", labels)
    table = table[:, None] if table.ndim == 1 else table
    classes = classes or Classes(np.arange(table.shape[1]), multilabel=True)
    known = ~(np.isnan(table) & bool(allow_missing))
    if table.shape[1:] != classes.labels.shape or (known & (table != 0) & (table != 1)).any():
        raise ValueError(
            f"A multi-label y needs {len(classes.labels)} columns of 0 and 1. For NaN, set "
            "allow_missing=True; for several targets with classes, use MultiOutputClassifier."
        )
    known = None if known.all() else move(known, home)
    return Targets(move(table == 1, home), known, classes=classes)


def _check_labels(labels: np.ndarray) -> None:
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
