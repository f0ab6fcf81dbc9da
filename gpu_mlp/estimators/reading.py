"""From users' tables to checked arrays."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_array, validate_data

from gpu_mlp.backends.dispatch import CPU, gpu_holding, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.arrays import (
    all_finite,
    as_array,
    as_weights,
    check_finite,
    distinct,
    move,
    unwrapped,
)
from gpu_mlp.data.cells import as_rows, boolean_columns, cells_by_column, holds_only_numbers
from gpu_mlp.data.data import Data
from gpu_mlp.data.labels import column_names, columns_by_label, rows_by_label
from gpu_mlp.data.streaming.layout import is_dask
from gpu_mlp.data.streaming.opening import alongside, open_table, outgrows, refuse_dask
from gpu_mlp.data.streaming.table import Table, each_block, rowwise, stored
from gpu_mlp.estimators.slopes import read_slopes
from gpu_mlp.fitting.features import (
    choose_encoding,
    plain_encoding,
    refuse_unlearnable,
    with_features,
)
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.model.columns import Classes, Columns
from gpu_mlp.training.choice import is_full_batch

type UserData = Any  # An array, a list, a frame, a tensor or a Dask collection.

MOST_SHARE = 0.25  # Of the free memory, for X. A fit in memory holds several copies of it.
DTYPES = [np.float64, np.float32]  # Any other becomes the first.
CONVERSION = {"dtype": DTYPES, "ensure_all_finite": False}  # `check_finite` names the entry.


class Inputs(NamedTuple):
    """X as floats, with an index for a category and NaN for a gap; and what a first look found."""

    table: Array
    names: np.ndarray | None = None
    labels: Mapping[int, np.ndarray] = {}  # Of each column of categories.
    booleans: np.ndarray | bool = False


class Targets(NamedTuple):
    """y, with a column for each of the networks' outputs."""

    table: Array
    known: Array | None = None  # Like `table`: False where a target is missing.
    flat: bool = False
    classes: Classes | None = None
    codes: Array | None = None  # Each row's place among the classes.


TargetReader = Callable[[UserData, Backend, Columns | None], Targets]


def opened(X: UserData, spec: FitSpec) -> UserData:
    """X; as a `Table`, if it is to be streamed. A search's folds need all rows in memory."""
    if spec.search is not None:
        return X
    is_array = isinstance(X, np.ndarray) and X.ndim == 2
    full_batch = is_array and is_full_batch(spec.solver, len(X), spec.batch_size)
    large = outgrows(X, CPU, MOST_SHARE, spec.memory_limit, full_batch=full_batch)
    return open_table(X, spec.memory_limit) if large or is_dask(X) else X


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
    inputs, names, labels, booleans = _read(owner, X, like, home)
    has_gaps = not isinstance(inputs, Table) and _has_gaps(inputs, like, names, home)
    targets = read_targets(alongside(inputs, "y", y), home, like)
    check_consistent_length(inputs, targets.table)
    positions = inputs.positions if isinstance(inputs, Table) else home.xp.arange(len(inputs))
    weights = 0.0 * positions + 1
    if sample_weight is not None:
        given = alongside(inputs, "sample_weight", sample_weight)
        weights = as_weights("sample_weight", given, [weights.shape], home, float)[0]
    if slopes is not None:
        slopes = read_slopes(slopes, inputs, names, list(labels), targets.table.shape[1], home)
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


def read_raw_rows(owner: str, X: UserData, like: Columns, *, checked: bool = True) -> Array:
    """X as the rows that a `Model` takes. Unless they are `checked`, it finds any bad entry."""
    home = select_backend("auto", data=X)
    inputs = _read(owner, X, like, home).table
    # The model would give only the entry's position.
    if (checked or like.input_names is not None) and not isinstance(inputs, Table):
        _has_gaps(inputs, like, None, home)
    return inputs


def is_plain(data: UserData) -> bool:
    """Whether it needs none of scikit-learn's conversions, which outlast a small prediction."""
    return type(data) is np.ndarray and data.size > 0 and data.dtype in DTYPES


def _read(owner: str, X: UserData, like: Columns | None, home: Backend) -> Inputs:
    has_categories = like is not None and like.has_categories
    is_table = is_plain(X) and X.ndim == 2 and not has_categories
    if is_table and (like is None or (like.input_names is None and X.shape[1] == like.n_inputs)):
        return Inputs(X)
    keeper = _keeper(owner, like)
    if isinstance(X, Table) or home is not CPU:
        if like is not None and (has_categories or (isinstance(X, Table) and not like.is_plain)):
            raise ValueError(
                "The model has categories or gaps, which it reads only from a table in the host's "
                "memory. Pass X as a pandas or Polars frame."
            )
        return Inputs(_left_in_place(keeper, X, reset=like is None), _names_on(keeper))
    refuse_dask(X, f"This use of {owner}")
    X = unwrapped("X", X)
    if holds_only_numbers(X) and not has_categories:
        table = validate_data(keeper, X, reset=like is None, **CONVERSION)
        return Inputs(table, _names_on(keeper), booleans=like is None and boolean_columns(X))
    return _read_cells(keeper, X, like)


def _read_cells(keeper: BaseEstimator, X: UserData, like: Columns | None) -> Inputs:
    if not hasattr(X, "columns"):
        X = check_array(np.asarray(X, object), dtype=None, ensure_all_finite=False, input_name="X")
    elif not len(X):
        raise ValueError("X has no rows. Pass at least one.")
    validate_data(keeper, X, reset=like is None, skip_check_array=True)
    columns = list(cells_by_column("X", X))
    if like is not None:
        return Inputs(like.read(columns))
    kinds = np.array([each.kind() for each in columns])
    labels = {k: columns[k].labels() for k in np.flatnonzero(kinds == "category").tolist()}
    return Inputs(as_rows(columns, labels), _names_on(keeper), labels, kinds == "boolean")


def _has_gaps(inputs: Array, like: Columns | None, names: np.ndarray | None, home: Backend) -> bool:
    """Infinity is refused; and so is a gap, by a model that has nothing to fill it with."""
    if all_finite(inputs):
        return False
    if like is None or like.encoding is not None:
        inputs = home.xp.where(home.xp.isnan(inputs), 0, inputs)
    check_finite("X", inputs, home, names=names if like is None else like.input_names)
    return True


def _read_groups(groups: UserData, inputs: Array, home: Backend) -> Array | None:
    """A number for each row's label."""
    if groups is None:
        return None
    if isinstance(labels := alongside(inputs, "groups", groups), Table):
        return stored(rowwise(np.searchsorted, distinct(labels), labels))
    check_consistent_length(inputs, groups)
    labels = groups if gpu_holding(groups) is None else move(as_array("groups", groups), CPU)
    labels = np.asarray(labels.detach() if hasattr(labels, "detach") else labels)
    return move(np.unique(labels, return_inverse=True)[1].reshape(len(labels)), home)


def _keeper(owner: str, like: Columns | None) -> BaseEstimator:
    """scikit-learn checks the columns, through attributes that it keeps on an estimator."""
    keeper = _estimator_named(owner)()
    if like is not None:
        keeper.n_features_in_, keeper.feature_names_in_ = like.n_inputs, like.input_names
    return keeper


def _names_on(keeper: BaseEstimator) -> np.ndarray | None:
    return getattr(keeper, "feature_names_in_", None)


def _left_in_place(keeper: BaseEstimator, X: UserData, *, reset: bool) -> Array:
    """Numbers that are streamed, or on a GPU."""
    if isinstance(X, Table):
        dtype, *_ = each_block(_check_block, X, X.positions)
        inputs, header = X.astype(dtype), X if X.header is None else X.header
        validate_data(keeper, header, reset=reset, skip_check_array=True)
    else:
        inputs = as_array("X", X)
        if inputs.ndim != 2 or inputs.size == 0:
            raise ValueError(
                f"X has shape {inputs.shape}. Pass at least one row of (n_rows, n_features)."
            )
        validate_data(keeper, inputs, reset=reset, skip_check_array=True)
    return inputs


@cache
def _estimator_named(name: str) -> type:
    return type(name, (BaseEstimator,), {})


def _check_block(block: UserData, rows: np.ndarray) -> np.dtype:
    try:
        inputs = check_array(block, input_name="X", **CONVERSION)
        check_finite("X", inputs, CPU, rows[0])
    except ValueError as error:
        error.add_note("Only a table in memory may have text or gaps, not streamed or Dask data.")
        raise
    return inputs.dtype
