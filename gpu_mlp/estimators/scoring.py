"""scikit-learn's scores, for targets that may lie on a GPU or have gaps."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_consistent_length

from gpu_mlp.backends.dispatch import CPU, gpu_holding
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import as_array, as_table, move, unwrapped
from gpu_mlp.data.streaming.layout import UserData


def off_gpu(name: str, data: UserData) -> UserData:
    """The data as it is; or if a GPU holds it, a copy on the host."""
    return unwrapped(name, data) if gpu_holding(data) is None else move(as_array(name, data), CPU)


def r_squared(
    y: UserData, predicted: UserData, sample_weight: UserData, *, allow_missing: bool
) -> float:
    """The mean over the outputs, each judged on the rows that have it."""
    y, predicted, weights = _on_host(y, predicted, sample_weight)
    if not allow_missing:
        return float(r2_score(y, predicted, sample_weight=weights))
    y, predicted, known = _tables(y, predicted)
    scores = [
        _score_rows(r2_score, y[:, k], predicted[:, k], weights, known[:, k])
        for k in np.flatnonzero(known.any(axis=0))
    ]
    return float(np.mean(scores))


def accuracy(
    y: UserData, predicted: UserData, sample_weight: UserData, *, allow_missing: bool
) -> float:
    """The share of rows that are right, in every label that they have."""
    y, predicted, weights = _on_host(y, predicted, sample_weight)
    if not allow_missing:
        return float(accuracy_score(y, predicted, sample_weight=weights))
    y, predicted, known = _tables(y, predicted)
    filled = np.where(known, y, predicted)
    return _score_rows(accuracy_score, filled, predicted, weights, known.any(axis=1))


def _on_host(
    y: UserData, predicted: UserData, sample_weight: UserData
) -> tuple[UserData, UserData, UserData]:
    return off_gpu("y", y), off_gpu("X", predicted), off_gpu("sample_weight", sample_weight)


def _tables(y: UserData, predicted: UserData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both with a column for each output, and which of y's entries are known."""
    predicted = np.asarray(predicted).reshape(len(predicted), -1)
    y = as_table("y", y, predicted.shape[1], "outputs")
    check_consistent_length(y, predicted)
    return y, predicted, ~np.isnan(y)


def _score_rows(
    metric: Callable[..., float],
    y: Array,
    predicted: Array,
    weights: UserData,
    rows: Array,
) -> float:
    weights = None if weights is None else np.asarray(weights)[rows]
    return float(metric(y[rows], predicted[rows], sample_weight=weights))
