"""A fitted model as a plain function of one row."""

from dataclasses import replace
from math import isnan

import numpy as np
from numpy.typing import ArrayLike

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.cells import Cells
from gpu_mlp.data.labels import entries_by_label
from gpu_mlp.model.committee import in_float64
from gpu_mlp.model.hessians import input_hessian
from gpu_mlp.model.model import Model


class ModelFunction:
    """A regressor's `predict`, or a classifier's `predict_proba`, for use inside an optimiser.

    It runs on the CPU in float64, checks only the row's length and labels, and is safe in any
    number of threads. A later fit of the estimator does not change it. Where `predict` is flat, the
    value is a float, and derivatives have no axis of outputs. Derivatives are always in the
    order of the training columns. A category is given as itself, as to `predict`.
    """

    def __init__(self, model: Model) -> None:
        networks = tuple(map(in_float64, model.networks))
        self._model = replace(model, networks=networks, uncertainty=None)
        self._plain = self._model.one_pass(with_slopes=False)
        self._with_slopes = self._model.one_pass(with_slopes=True)
        self._shape, self._first = (model.columns.n_inputs,), (0, 0) if model.columns.flat else 0
        self._is_plain, self._has_labels = model.columns.is_plain, model.columns.has_categories

    def __call__(self, x: ArrayLike) -> np.ndarray:
        model, row = self._model, self._features(self._read(x))
        values = self._plain.at_row(model.before_pass(row))[0]
        return model.after_pass(row, values, None)[0][self._first]

    def value_and_jacobian(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The value, (n_outputs,), and its derivatives, (n_outputs, n_features)."""
        model, raw = self._model, self._read(x)
        row = self._features(raw)
        values, slopes = model.after_pass(row, *self._with_slopes.at_row(model.before_pass(row)))
        if row is not raw and (encoding := model.columns.encoding) is not None:
            slopes = encoding.pull_back(slopes, raw)
        return values[self._first], slopes[self._first]

    def hessian(self, x: ArrayLike) -> np.ndarray:
        """The second derivatives, (n_outputs, n_features, n_features)."""
        return input_hessian(self._model, self._read(x), CPU)[self._first]

    def __reduce__(self) -> tuple[type["ModelFunction"], tuple[Model]]:
        return ModelFunction, (self._model,)  # Compiled code has addresses in this process alone.

    def _read(self, x: ArrayLike) -> np.ndarray:
        columns = self._model.columns
        if type(x) is not np.ndarray:
            x = entries_by_label("x", x, columns.input_names)
        row = np.array(x, object if self._has_labels else np.float64, ndmin=1)
        if row.shape != self._shape:
            raise ValueError(
                f"x has shape {np.shape(x)}. Pass one flat row of {self._shape[0]} inputs."
            )
        if not self._has_labels:
            return row[None]
        titles = (f"Entry {columns.input_title(k)} of x" for k in range(len(row)))
        return columns.read(map(Cells, titles, row[:, None]))

    def _features(self, row: np.ndarray) -> np.ndarray:
        # The square of its length is the quickest test for a gap.
        is_finished = self._is_plain and not isnan(np.vdot(row, row))
        return row if is_finished else self._model.columns.features(row)
