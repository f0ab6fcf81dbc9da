"""From a user's X to a table of floats, checked against any model's columns."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.arrays import (
    all_finite,
    as_array,
    check_finite,
    unwrapped,
)
from gpu_mlp.data.cells import Lookup, as_rows, boolean_columns, cells_by_column, holds_only_numbers
from gpu_mlp.data.streaming.layout import UserData, is_dask
from gpu_mlp.data.streaming.opening import open_table, outgrows, refuse_dask
from gpu_mlp.data.streaming.table import Table, each_block
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.model.columns import Columns
from gpu_mlp.training.choice import is_full_batch

MOST_SHARE = 0.25  # Of the free memory, for X. A fit in memory holds several copies of it.
DTYPES = [np.float64, np.float32]  # Any other becomes the first.
CONVERSION = {"dtype": DTYPES, "ensure_all_finite": False}  # `check_finite` names the entry.
ONLY_IN_MEMORY = (
    "The model has categories or gaps, which it reads only from a table in the host's memory. "
    "Pass X as a pandas or Polars frame."
)


class Inputs(NamedTuple):
    """X as floats, with an index for a category and NaN for a gap; and what a first look found."""

    table: Array
    names: np.ndarray | None = None
    labels: Mapping[int, np.ndarray] = {}  # Of each column of categories.
    booleans: np.ndarray | bool = False
    has_gaps: bool = False


def opened(X: UserData, spec: FitSpec) -> UserData:
    """X; as a `Table`, if it is to be streamed. A search's folds need all rows in memory."""
    if spec.search is not None:
        return X
    is_array = isinstance(X, np.ndarray) and X.ndim == 2
    full_batch = is_array and is_full_batch(spec.solver, len(X), spec.batch_size)
    large = outgrows(X, CPU, MOST_SHARE, spec.memory_limit, full_batch=full_batch)
    return open_table(X, spec.memory_limit) if large or is_dask(X) else X


def read_training_inputs(owner: str, X: UserData, like: Columns | None, home: Backend) -> Inputs:
    """X as `opened` leaves it. Messages name the estimator as `owner`."""
    if isinstance(X, Table):
        return _read_streamed(owner, X, like)
    inputs = _read(owner, X, like, home)
    return inputs._replace(has_gaps=_has_gaps(inputs.table, like, inputs.names, home))


def read_raw_rows(owner: str, X: UserData, like: Columns, *, checked: bool = True) -> Array:
    """X as the rows that a `Model` takes. Unless they are `checked`, it finds any bad entry."""
    home = select_backend("auto", data=X)
    inputs = _read(owner, X, like, home).table
    # The model would give only the entry's position.
    if checked or like.input_names is not None:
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
    if home is not CPU:
        return _read_on_gpu(keeper, X, like)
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
    table = as_rows(columns, {k: Lookup(each) for k, each in labels.items()})
    return Inputs(table, _names_on(keeper), labels, kinds == "boolean")


def _read_on_gpu(keeper: BaseEstimator, X: UserData, like: Columns | None) -> Inputs:
    if like is not None and like.has_categories:
        raise ValueError(ONLY_IN_MEMORY)
    table = as_array("X", X)
    if table.ndim != 2 or table.size == 0:
        raise ValueError(
            f"X has shape {table.shape}. Pass at least one row of (n_rows, n_features)."
        )
    validate_data(keeper, table, reset=like is None, skip_check_array=True)
    return Inputs(table, _names_on(keeper))


def _read_streamed(owner: str, X: Table, like: Columns | None) -> Inputs:
    if like is not None and not like.is_plain:
        raise ValueError(ONLY_IN_MEMORY)
    keeper, (dtype, *_) = _keeper(owner, like), each_block(_check_block, X, X.positions)
    header = X if X.header is None else X.header
    validate_data(keeper, header, reset=like is None, skip_check_array=True)
    return Inputs(X.astype(dtype), _names_on(keeper))


def _has_gaps(inputs: Array, like: Columns | None, names: np.ndarray | None, home: Backend) -> bool:
    """Infinity is refused; and so is a gap, by a model that has nothing to fill it with."""
    if all_finite(inputs):
        return False
    if like is None or like.encoding is not None:
        inputs = home.xp.where(home.xp.isnan(inputs), 0, inputs)
    check_finite("X", inputs, home, names=names if like is None else like.input_names)
    return True


def _keeper(owner: str, like: Columns | None) -> BaseEstimator:
    """scikit-learn checks the columns, through attributes that it keeps on an estimator."""
    keeper = _estimator_named(owner)()
    if like is not None:
        keeper.n_features_in_, keeper.feature_names_in_ = like.n_inputs, like.input_names
    return keeper


def _names_on(keeper: BaseEstimator) -> np.ndarray | None:
    return getattr(keeper, "feature_names_in_", None)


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
