"""Penalties at work: each is more residuals, so LM and the gradient solvers both take it.

A term's loss, gradient and curvature are sums for K networks, scaled as the objective's S, r and A.
"""

from dataclasses import replace
from typing import Protocol

import numpy as np

from gpu_mlp.backends.protocol import Array, Rows, Sweep, Sweeper, SweepSetup
from gpu_mlp.formulas.activations import ACTIVATIONS
from gpu_mlp.formulas.losses import CROSS_ENTROPIES, find_loss
from gpu_mlp.model.penalties import Stencil, WeightElimination
from gpu_mlp.model.problem import Problem

JACOBIAN_ENTRIES = 2**22  # Held at a time.


class Term(Protocol):
    def loss(self, weights: Array) -> Array: ...

    def gradient(self, weights: Array) -> Array: ...

    def product(self, weights: Array, direction: Array) -> Array:
        """The Gauss-Newton matrix times `direction`."""

    def add_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        """Add the Gauss-Newton matrix, times the scalars `where`."""


def terms_of(problem: Problem, tape_bytes: int) -> list[Term]:
    return [
        StencilTerm(problem, each, tape_bytes)
        if isinstance(each, Stencil)
        else EliminationTerm(problem, each)
        for each in problem.penalties
    ]


class EliminationTerm:
    """A weight's residual is u / sqrt(1 + u^2)."""

    def __init__(self, problem: Problem, penalty: WeightElimination) -> None:
        architecture = problem.architecture
        penalised = architecture.by_weight(architecture.penalised_parts(biases=penalty.biases))
        factors = np.outer(2 * problem.total_weights * penalty.strength, penalised)
        self._factors, self._scale = problem.backend.xp.asarray(factors), penalty.scale

    def loss(self, weights: Array) -> Array:
        squares = (weights / self._scale) ** 2
        return (self._factors * squares / (1 + squares)).sum(axis=1)

    def gradient(self, weights: Array) -> Array:
        return self._factors * weights * (self._scale / (self._scale**2 + weights**2)) ** 2

    def product(self, weights: Array, direction: Array) -> Array:
        return self._factors * direction / self._scale**2 / (1 + (weights / self._scale) ** 2) ** 3

    def add_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        diagonals = matrix.reshape(len(matrix), -1)[:, :: weights.shape[1] + 1]
        diagonals += self.product(weights, where[:, None])


class StencilTerm:
    """Sweeps the stencil's points in float64, since its sums may be small differences."""

    def __init__(self, problem: Problem, stencil: Stencil, tape_bytes: int) -> None:
        self._backend, xp = problem.backend, problem.backend.xp
        architecture = replace(problem.architecture, dtype=np.dtype(np.float64))
        if stencil.logits and architecture.output_activation.name in CROSS_ENTROPIES:
            architecture = replace(architecture, output_activation=ACTIVATIONS["identity"])
        n_sums, n_terms, n_inputs = stencil.points.shape
        self._shape = problem.n_networks, n_sums, n_terms, architecture.n_outputs
        self._factors = xp.asarray(problem.total_weights * stencil.strength / n_sums)
        self._coefficients = xp.asarray(stencil.coefficients[:, :, None])
        self._low, self._high = xp.asarray(stencil.bounds)
        rows = Rows(xp.asarray(np.ascontiguousarray(stencil.points).reshape(-1, n_inputs)))
        loss = find_loss("squared_error", architecture.output_activation)
        self._setup = SweepSetup(architecture, rows, loss, problem.n_networks, tape_bytes, True)
        self._sweeper: Sweeper = self._backend.sweeper(self._setup)

    def loss(self, weights: Array) -> Array:
        return self._factors * (self._residuals(weights) ** 2).sum(axis=(1, 2))

    def gradient(self, weights: Array) -> Array:
        return self._pull(weights, self._residuals(weights))

    def product(self, weights: Array, direction: Array) -> Array:
        n_networks, n_sums, n_terms, n_outputs = self._shape
        blocks = self._backend.xp.empty((n_networks, self._sweeper.n_residuals))
        self._sweeper.run(Sweep(weights, velocity=direction, residuals=blocks))
        blocks = blocks.reshape(n_networks, -1, n_outputs, self._sweeper.block_rows)
        changes = blocks.transpose(0, 1, 3, 2).reshape(n_networks, -1, n_outputs)
        changes = changes[:, : n_sums * n_terms].reshape(self._shape)
        return self._pull(weights, self._active(weights) * self._sums(changes))

    def add_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        (n_networks, n_sums, n_terms, n_outputs), size = self._shape, weights.shape[1]
        xp, active = self._backend.xp, self._active(weights)
        length = max(JACOBIAN_ENTRIES // (n_networks * n_terms * n_outputs * size), 1)
        for first in range(0, n_sums, length):
            sums = slice(first, first + length)
            points = self._setup.rows.inputs[sums.start * n_terms : sums.stop * n_terms]
            jacobian = xp.empty((n_networks, len(points) * n_outputs, size))
            sweeper = self._backend.sweeper(replace(self._setup, rows=Rows(points)))
            sweeper.run(Sweep(weights, jacobian=jacobian))
            jacobian = jacobian.reshape(n_networks, -1, n_terms, n_outputs * size)
            jacobian = self._coefficients[sums].transpose(0, 2, 1) @ jacobian
            jacobian = jacobian.reshape(n_networks, -1, size)
            jacobian *= active[:, sums].reshape(n_networks, -1, 1)
            scales = (where * self._factors)[:, None, None]
            matrix += scales * (jacobian.transpose(0, 2, 1) @ jacobian)

    def _sums(self, values: Array) -> Array:
        return (self._coefficients * values).sum(axis=2)

    def _residuals(self, weights: Array) -> Array:
        outputs = self._backend.xp.empty(self._shape)
        flat = outputs.reshape(len(weights), -1, self._shape[-1])
        self._sweeper.run(Sweep(weights, outputs=flat))
        sums = self._sums(outputs)
        return sums - sums.clip(self._low, self._high)

    def _active(self, weights: Array) -> Array:
        """Which residuals depend on the weights."""
        return (self._residuals(weights) != 0) | (self._low == self._high)

    def _pull(self, weights: Array, residuals: Array) -> Array:
        """The residuals' transposed Jacobian times `residuals`."""
        (n_networks, n_sums, n_terms, n_outputs), xp = self._shape, self._backend.xp
        padded = xp.zeros((n_networks, self._sweeper.n_residuals // n_outputs, n_outputs))
        by_point = self._coefficients * residuals[:, :, None]
        padded[:, : n_sums * n_terms] = by_point.reshape(n_networks, -1, n_outputs)
        blocks = padded.reshape(n_networks, -1, self._sweeper.block_rows, n_outputs)
        pull = xp.ascontiguousarray(blocks.transpose(0, 1, 3, 2)).reshape(n_networks, -1)
        gradient = xp.empty(weights.shape)
        self._sweeper.run(Sweep(weights, pull=pull, gradient=gradient))
        return self._factors[:, None] * gradient
