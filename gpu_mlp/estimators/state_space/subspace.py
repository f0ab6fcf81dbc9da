"""Linear state-space models of every order, from one projection of the future on the past.

This is N4SID: Van Overschee and De Moor (1994), Automatica 30(1).
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpu_mlp.estimators.dynamic.series import Experiment
from gpu_mlp.estimators.dynamic.template import regress

MOST_ROWS = 20_000
LEAST_SIZE = 1e-12


class Subspace:
    """Each sample's state is what `horizon` samples before it say of as many from it on."""

    def __init__(self, experiments: Sequence[Experiment], horizon: int) -> None:
        usable = [each for each in experiments if len(each) > 2 * horizon]
        stride = -(-sum(map(len, usable)) // MOST_ROWS)

        def stacked(name: str, first: int, count: int) -> np.ndarray:
            """For every row, `count` samples from its `first` on."""
            tables = (getattr(each, name) for each in usable)
            spans = (sliding_window_view(table, 2 * horizon + 1, axis=0) for table in tables)
            parts = np.concatenate([each[::stride, :, first : first + count] for each in spans])
            return parts.reshape(len(parts), -1)

        past, next_past = (
            np.hstack([stacked("u", first, horizon), stacked("y", first, horizon)])
            for first in (0, 1)
        )
        centre = past.mean(axis=0)
        past, next_past = past - centre, next_past - centre
        known = np.hstack([past, stacked("u", horizon, horizon)])
        effects = regress(known, stacked("y", horizon, horizon))[0][:, : past.shape[1]].T
        axes = np.linalg.svd(np.linalg.qr(past @ effects, mode="r"))[2].T
        states = past @ (effects @ axes)
        sizes = np.maximum(states.std(axis=0), LEAST_SIZE)
        self.states, self._next_states = states / sizes, next_past @ (effects @ axes) / sizes
        self.changes = (self._next_states - self.states).std(axis=0)
        self._u, self._y = stacked("u", horizon, 1), stacked("y", horizon, 1)

    def model(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        """The matrix [A B; C D], with no pole outside the unit circle, and the biases."""
        matrix, biases = regress(
            np.hstack([self.states[:, :order], self._u]),
            np.hstack([self._next_states[:, :order], self._y]),
        )
        poles, modes = np.linalg.eig(matrix[:order, :order])
        if abs(poles).max() > 1:
            excess = poles - poles / np.maximum(abs(poles), 1)
            matrix[:order, :order] -= (modes * excess @ np.linalg.pinv(modes)).real
        return matrix, biases
