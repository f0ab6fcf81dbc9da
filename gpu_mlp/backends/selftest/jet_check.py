"""The check of the kernels that carry jets.

Its reference goes forward only, with every quantity's derivative by every weight beside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpu_mlp.backends.architecture import Architecture, Link
from gpu_mlp.backends.jets import BendTerm, Channels, JetSetup
from gpu_mlp.backends.protocol import Backend
from gpu_mlp.backends.selftest.checks import Comparison
from gpu_mlp.backends.selftest.miniature import TAPE_BYTES, Miniature, shrunk
from gpu_mlp.backends.selftest.reference import entrywise
from gpu_mlp.formulas.parsing import Formula

BEND = BendTerm(0, 0, 0.5), BendTerm(0, 1, -2.0)


@dataclass(frozen=True)
class JetCheck:
    architecture: Architecture
    channels: Channels
    dtype: np.dtype = np.dtype(np.float64)  # noqa: RUF009

    @classmethod
    def of(cls, setup: JetSetup) -> Self:
        small = replace(shrunk(setup.architecture), dtype=cls.dtype, n_extra=0)
        return cls(small, Channels(2, (BEND,) if setup.channels.bends else ()))

    def run(self, backend: Backend) -> Iterator[Comparison]:
        architecture, xp, rng = self.architecture, backend.xp, np.random.default_rng(1)
        small = Miniature.draw(architecture)
        directions = rng.normal(size=(len(small.inputs), 2, architecture.n_inputs))
        inputs = xp.asarray(small.inputs), xp.asarray(directions)
        setup = JetSetup(architecture, self.channels, *inputs, 1, TAPE_BYTES)
        expected = _carry(small, self.channels, directions, setup.third_formulas())
        jets, weights = backend.jets(setup), xp.asarray(small.weights[None])

        values = expected[..., 0].transpose(2, 0, 1)[:, :, None]
        jets.forward(weights, out := xp.empty(values.shape))
        yield Comparison("pass of derivatives by the inputs", backend.download(out), values)
        seed = rng.normal(size=values.shape)
        rows = np.einsum("mckn,cnmw->knw", seed, expected[..., 1:])
        jets.jacobian(weights, xp.asarray(seed), 0, out := xp.empty(rows.shape))
        yield Comparison("Jacobian of derivatives by the inputs", backend.download(out), rows)
        jets.pull(weights, xp.asarray(seed), out := xp.empty(weights.shape))
        gradient = rows.sum(axis=1)
        yield Comparison("gradient of derivatives by the inputs", backend.download(out), gradient)


def _carry(
    small: Miniature, channels: Channels, directions: np.ndarray, thirds: tuple[Formula, ...]
) -> np.ndarray:
    """The outputs' jets, (C, N, M, 1 + W): each value, and then its derivatives by the weights."""
    architecture, size = small.architecture, 1 + small.architecture.n_weights
    parameters = np.column_stack([small.weights, np.eye(size - 1)])

    def times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        product = a * b[..., :1] + a[..., :1] * b
        product[..., 0] /= 2
        return product

    def linked(link: Link, y: np.ndarray) -> np.ndarray:
        matrix = parameters[link.matrix_slice].reshape(link.n_out, link.n_in, size)
        v = matrix[..., 0] @ y
        v[..., 1:] += np.tensordot(y[..., 0], matrix[..., 1:], (2, 1))
        return v

    inputs = y = np.zeros((len(channels), *small.inputs.shape, size))
    inputs[0, ..., 0], inputs[1:3, ..., 0] = small.inputs, directions.transpose(1, 0, 2)
    layers = zip(architecture.layers, architecture.layer_activations, thirds, strict=True)
    for link, activation, third in layers:
        v = linked(link, y)
        v[0] += parameters[link.bias_slice]
        if link is architecture.layers[-1]:
            v += linked(architecture.links[-1], inputs)  # A miniature has a shortcut.
        f = np.concatenate([entrywise(each, v[0, ..., 0]) for each in (activation.formula, third)])
        value, slope, bend = np.concatenate([f[:3, ..., None], f[1:, ..., None] * v[0, ..., 1:]], 3)
        y = np.concatenate([value[None], times(slope, v[1:])])
        for channel, first, second, factor in channels.terms():
            y[channel] += factor * times(bend, times(v[first], v[second]))
    return y
