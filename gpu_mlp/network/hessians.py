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

MOST_INPUTS = 256  # The channels grow with their square, and each has a feature for every input.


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


class HessianPass:
    """The mean of K networks, of `weights` (K, W), taken before any softmax, in float64."""

    def __init__(self, backend: Backend, architecture: Architecture, weights: np.ndarray) -> None:
        if (n_inputs := architecture.n_inputs) > MOST_INPUTS:
            raise ValueError(
                f"A Hessian by {n_inputs:,} inputs is over the limit of {MOST_INPUTS}. "
                "Take differences of input_jacobian along the directions that you need."
            )
        self._is_softmax = architecture.output_activation.normalised
        if self._is_softmax:
            architecture = replace(architecture, output_activation=ACTIVATIONS["identity"])
        self._backend, self._architecture, xp = backend, architecture, backend.xp
        self._weights = xp.asarray(np.array(weights, np.float64))
        self._channels, self._axes = Channels.of_hessian(n_inputs), xp.eye(n_inputs)[None]
        i, j = np.sort(np.indices((n_inputs, n_inputs)), axis=0)
        self._entries = xp.asarray(self._channels.first_bend + j * (j + 1) // 2 + i)

    def at(self, points: Array) -> SecondOrder:
        """At a float64 table on the backend, which is active."""
        backend, architecture, channels = self._backend, self._architecture, self._channels
        n_networks, free = len(self._weights), backend.free_bytes()
        shape = architecture.n_outputs, len(channels), n_networks, len(points)
        needed = 8 * (n_networks + 8) * len(points) * architecture.n_outputs * len(channels)
        require_memory(needed, free, backend, "The Hessian", "Pass fewer rows at a time.")
        tape_bytes, out = tape_budget(free - needed), backend.xp.empty(shape)
        setup = JetSetup(architecture, channels, points, self._axes, n_networks, tape_bytes)
        backend.jets(setup).forward(self._weights, out)
        mean = (out.sum(axis=2) / n_networks).transpose(2, 0, 1)
        found = SecondOrder(
            mean[..., 0], mean[..., 1 : channels.first_bend], mean.take(self._entries, axis=2)
        )
        return found.through_softmax() if self._is_softmax else found
