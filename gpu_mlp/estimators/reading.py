"""From users' training data to a `Sample`."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, check_random_state

from gpu_mlp.backends.dispatch import CPU, gpu_holding
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.arrays import as_array, as_weights, distinct, move
from gpu_mlp.data.streaming.layout import is_dask
from gpu_mlp.data.streaming.opening import alongside, open_table, outgrows
from gpu_mlp.data.streaming.table import Table, rowwise, stored
from gpu_mlp.estimators.fitted import FittedMLP
from gpu_mlp.selection.splitting import Sample, canonical_sample
from gpu_mlp.training.choice import is_full_batch

MOST_SHARE = 0.25  # Of the free memory, for X. A fit in memory holds several copies of it.


class ReadingMLP(FittedMLP):
    """Checks the rows, encodes the targets, and scales both."""

    @abstractmethod
    def _encode_targets(self, y: Any, home: Backend, *, reset: bool) -> dict[str, Array]:
        """The `Sample`'s targets, and its known and classes if any, on the device that holds X."""

    def _open(self, X: Any) -> Any:
        """X; as a `Table`, if it is to come in blocks."""
        is_array = isinstance(X, np.ndarray) and X.ndim == 2
        full_batch = is_array and is_full_batch(self.solver, len(X), self.batch_size)
        large = outgrows(X, CPU, MOST_SHARE, self.memory_limit, full_batch=full_batch)
        return open_table(X, self.memory_limit) if large or is_dask(X) else X

    def _read_sample(
        self, home: Backend, X: Any, y: Any, sample_weight: Any, *, fresh: bool
    ) -> Sample:
        if fresh:
            self._seed = int(check_random_state(self.random_state).randint(2**31))
        inputs = self._read_inputs(X, reset=fresh)
        encoded = self._encode_targets(alongside(inputs, "y", y), home, reset=fresh)
        check_consistent_length(inputs, encoded["targets"])
        positions = inputs.positions if isinstance(inputs, Table) else home.xp.arange(len(inputs))
        weights = 0.0 * positions + 1
        if sample_weight is not None:
            given = alongside(inputs, "sample_weight", sample_weight)
            weights = as_weights("sample_weight", given, [weights.shape], home, float)[0]
        if encoded.get("known") is not None:
            weights = weights * encoded["known"].any(axis=1)
        if not weights.any():
            raise ValueError("sample_weight is zero for every row. Give some row a weight.")
        return Sample(inputs, weights=weights, units=positions, positions=positions, **encoded)

    def _read_held(self, home: Backend, X_val: Any, y_val: Any) -> Sample | None:
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass X_val and y_val together, or neither.")
        if X_val is None:
            return None
        return self._scaled(self._read_sample(home, X_val, y_val, None, fresh=False))

    def _canonical(self, sample: Sample, groups: Any, home: Backend) -> Sample:
        if groups is None:
            return canonical_sample(sample, None, self._seed)
        if isinstance(labels := alongside(sample.inputs, "groups", groups), Table):
            numbers = stored(rowwise(np.searchsorted, distinct(labels), labels))
            return canonical_sample(sample, numbers, self._seed)
        check_consistent_length(sample.inputs, groups)
        labels = groups if gpu_holding(groups) is None else move(as_array("groups", groups), CPU)
        numbers = np.unique(
            np.asarray(labels.detach() if hasattr(labels, "detach") else labels),
            return_inverse=True,
        )[1].reshape(len(labels))
        return canonical_sample(sample, move(numbers, home), self._seed)

    def _scaled(self, sample: Sample) -> Sample:
        dtype = self.networks_[0].architecture.dtype
        inputs = self.input_scaling_.apply(sample.inputs, dtype)
        return replace(
            sample, inputs=inputs, targets=self.target_scaling_.apply(sample.targets, dtype)
        )
