"""From users' inputs, targets, weights, groups and slopes to checked rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_consistent_length

from gpu_mlp.backends.dispatch import CPU, gpu_holding
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.arrays import (
    as_array,
    as_weights,
    distinct,
    move,
    row_numbers,
)
from gpu_mlp.data.data import Data
from gpu_mlp.data.labels import column_names, columns_by_label, rows_by_label
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.opening import alongside
from gpu_mlp.data.streaming.table import converted, rowwise, stored
from gpu_mlp.estimators.inputs import read_training_inputs
from gpu_mlp.estimators.slopes import read_slopes
from gpu_mlp.fitting.features import (
    choose_encoding,
    plain_encoding,
    refuse_unlearnable,
    with_features,
)
from gpu_mlp.model.columns import Classes, Columns


class Targets(NamedTuple):
    """y, with a column for each of the networks' outputs."""

    table: Array
    known: Array | None = None  # Like `table`: False where a target is missing.
    flat: bool = False
    classes: Classes | None = None
    codes: Array | None = None  # Each row's place among the classes.


TargetReader = Callable[[UserData, Backend, Columns | None], Targets]


def read_rows(
    owner: str,
    read_targets: TargetReader,
    home: Backend,
    like: Columns | None,
    X: UserData,
    y: UserData,
    sample_weight: UserData = None,
    groups: UserData = None,
    slopes: UserData = None,
    *,
    are_held: bool = False,
) -> tuple[Data, Columns]:
    """The rows' features, and their columns, which must be `like` any that are given.

    Messages name the estimator as `owner`. Rows that `are_held` out of training are X_val's.
    """
    suffix = "_val" * are_held
    y = columns_by_label(f"y{suffix}", y, like.output_names if like else None)
    X, y, sample_weight, groups, slopes = rows_by_label(
        **{f"X{suffix}": X, f"y{suffix}": y},
        sample_weight=sample_weight,
        groups=groups,
        slopes=slopes,
    )
    inputs, names, labels, booleans, has_gaps = read_training_inputs(owner, X, like, home)
    targets = read_targets(alongside(inputs, "y", y), home, like)
    check_consistent_length(inputs, targets.table)
    positions = row_numbers(inputs)
    weights = 0.0 * positions + 1
    if sample_weight is not None:
        given = alongside(inputs, "sample_weight", sample_weight)
        weights = as_weights("sample_weight", given, [weights.shape], home, float)[0]
    if slopes is not None:
        slopes = read_slopes(slopes, Data(inputs, targets.table), names, list(labels))
    if targets.known is not None:
        is_used = targets.known.any(axis=1)
        if slopes is not None:
            is_used |= ~home.xp.isnan(slopes).all(axis=(1, 2))
        weights = weights * is_used
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some row a weight.")
    rows = Data(
        inputs, targets.table, weights, targets.known, positions=positions, classes=targets.codes,
        groups=_read_groups(groups, inputs, home), slopes=slopes,
    )  # fmt: skip
    columns = like
    if columns is None:
        encoding = (
            choose_encoding(rows, labels, booleans)
            if labels or has_gaps
            else plain_encoding(inputs, booleans)
        )
        sizes, classes = (inputs.shape[1], targets.table.shape[1]), targets.classes
        output_names = column_names(y) if classes is None or classes.multilabel else None
        columns = Columns(*sizes, names, targets.flat, classes, output_names, encoding)
    if columns.is_plain and not has_gaps:
        return rows, columns
    if like is not None and not are_held:
        refuse_unlearnable(rows, like)
    return with_features(rows, columns, are_held=are_held), columns


def matched(
    columns: Columns, X: UserData, y: UserData, sample_weight: UserData = None
) -> tuple[UserData, UserData]:
    """y and the weights, put by their labels in the order of a model's predictions for X."""
    y = columns_by_label("y", y, columns.output_names)
    _, y, sample_weight = rows_by_label(X=X, y=y, sample_weight=sample_weight)
    return y, sample_weight


def _read_groups(groups: UserData, inputs: Array, home: Backend) -> Array | None:
    """A number for each row's label."""
    if groups is None:
        return None
    labels = converted(_as_labels, alongside(inputs, "groups", groups))
    check_consistent_length(inputs, labels)
    return move(stored(rowwise(np.searchsorted, distinct(labels), labels)), home)


def _as_labels(groups: UserData) -> np.ndarray:
    """Dates serve too, as where each day is a group."""
    labels = groups if gpu_holding(groups) is None else move(as_array("groups", groups), CPU)
    labels = np.asarray(labels.detach() if hasattr(labels, "detach") else labels)
    return labels.reshape(len(labels))
