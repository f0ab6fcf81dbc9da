"""Networks' second derivatives by their inputs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.jets import Channels, JetSetup
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.arrays import namespace
from gpu_mlp.data.memory import require_memory, tape_budget
from gpu_mlp.formulas.activations import ACTIVATIONS

WORKING_COPIES = 12  # Of the lower triangles.
MOST_INPUTS = 128  # The channels grow with their square, and each has a feature for every input.


class SecondOrder(NamedTuple):
    """M functions of n inputs at N rows, with their derivatives."""

    values: Array  # (N, M)
    slopes: Array  # (N, M, n)
    hessians: Array  # (N, M, n, n)

    def through(self, values: Array, slopes: Array, bends: Array) -> "SecondOrder":
        """Functions of one of these each, given with their two derivatives as tables (N, M)."""
        hessians = slopes[..., None, None] * self.hessians + bends[..., None, None] * self.squares
        return SecondOrder(values, slopes[..., None] * self.slopes, hessians)

    def through_softmax(self) -> "SecondOrder":
        """By way of v less its log-sum-exp, whose Hessian is a covariance under the shares."""
        xp, (v, slopes, hessians) = namespace(self.values), self
        shares = xp.exp(v - v.max(axis=1)[:, None])
        shares /= shares.sum(axis=1)[:, None]
        slopes = slopes - (shares[..., None] * slopes).sum(axis=1)[:, None]
        moments = hessians + self._replace(slopes=slopes).squares
        hessians = hessians - (shares[..., None, None] * moments).sum(axis=1)[:, None]
        return SecondOrder(v, slopes, hessians).through(shares, shares, shares)

    @property
    def squares(self) -> Array:
        return self.slopes[..., :, None] * self.slopes[..., None, :]


def second_order(
    backend: Backend, architecture: Architecture, weights: np.ndarray, points: Array,
    directions: Array,
) -> SecondOrder:  # fmt: skip
    """Of the mean of K networks, taken before any softmax, along the `directions` of a `JetSetup`.

    The backend is active. `weights`, (K, W), are on the host.
    """
    if (count := directions.shape[1]) > MOST_INPUTS:
        raise ValueError(
            f"A Hessian by {count:,} inputs is over the limit of {MOST_INPUTS}. "
            "Take differences of input_jacobian along the directions that you need."
        )
    if is_softmax := architecture.output_activation.normalised:
        architecture = replace(architecture, output_activation=ACTIVATIONS["identity"])
    channels, xp, free = Channels.of_hessian(count), backend.xp, backend.free_bytes()
    shape = architecture.n_outputs, len(channels), len(weights), len(points)
    needed = 8 * (len(weights) + WORKING_COPIES) * shape[0] * shape[1] * shape[3]
    require_memory(needed, free, backend, "The Hessian", "Pass fewer rows at a time.")
    tape_bytes, out = tape_budget(free - needed), xp.empty(shape)
    setup = JetSetup(architecture, channels, points, directions, len(weights), tape_bytes)
    backend.jets(setup).forward(xp.asarray(np.array(weights, np.float64)), out)

    mean = (out.sum(axis=2) / len(weights)).transpose(2, 0, 1)
    i, j = np.sort(np.indices((count, count)), axis=0)
    hessians = mean.take(xp.asarray(channels.first_bend + j * (j + 1) // 2 + i), axis=2)
    found = SecondOrder(mean[..., 0], mean[..., 1 : channels.first_bend], hessians)
    return found.through_softmax() if is_softmax else found
