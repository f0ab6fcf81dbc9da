"""Penalties at work: each is more residuals, so LM and the gradient solvers both take it.

A term's loss, gradient and curvature are sums for K networks, scaled as the objective's S, r and A.
After its first call it allocates nothing, so a result holds only until the term's next call.
"""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from gpu_mlp.backends.protocol import Array, Rows, Sweep, Sweeper, SweepSetup
from gpu_mlp.formulas.activations import ACTIVATIONS
from gpu_mlp.formulas.losses import SquaredError, gives_probabilities
from gpu_mlp.objective.penalties import Stencil, WeightElimination
from gpu_mlp.objective.problem import Problem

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
        else EliminationTerm(problem, each)  # type: ignore[arg-type]
        for each in problem.penalties
    ]


def elimination_loss(weight: float, factor: float, scale: float) -> float:
    square = weight * weight
    return factor * square / (scale * scale + square)


def elimination_gradient(weight: float, factor: float, scale: float) -> float:
    ratio = scale / (scale * scale + weight * weight)
    return factor * weight * ratio * ratio


def elimination_product(weight: float, factor: float, scale: float, direction: float) -> float:
    share = scale * scale / (scale * scale + weight * weight)
    return factor * direction * share * share * share / (scale * scale)


class EliminationTerm:
    """A weight's residual is u / sqrt(1 + u^2)."""

    def __init__(self, problem: Problem, penalty: WeightElimination) -> None:
        self._backend, xp, architecture = problem.backend, problem.backend.xp, problem.architecture
        penalised = architecture.penalised_groups(biases=penalty.biases)[architecture.groups]
        factors = np.outer(2 * problem.total_weights * penalty.strength, penalised)
        self._settings = (
            xp.asarray(factors),
            xp.asarray(np.full(len(factors), penalty.scale, float)),
        )
        self._loss, self._vectors = xp.empty(len(factors)), xp.empty(factors.shape)

    def loss(self, weights: Array) -> Array:
        out = self._loss[None]
        self._backend.sum(elimination_loss, weights, *self._settings, out=out, where=None)
        return self._loss

    def gradient(self, weights: Array) -> Array:
        out = self._vectors
        self._backend.map(elimination_gradient, weights, *self._settings, out=out, where=None)
        return out

    def product(self, weights: Array, direction: Array) -> Array:
        operands = weights, *self._settings, direction
        self._backend.map(elimination_product, *operands, out=self._vectors, where=None)
        return self._vectors

    def add_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        diagonals = matrix.reshape(len(matrix), -1)[:, :: weights.shape[1] + 1]
        diagonals += self.product(weights, where)


def weighted_square(x: float, factor: float) -> float:
    return factor * x * x


class Batch(NamedTuple):
    """Working memory for the Jacobian of some of a stencil's sums."""

    points: Array
    sweeper: Sweeper
    by_point: Array  # (K, sums, terms, M, W)
    by_sum: Array  # (K, sums, M, W)


class StencilTerm:
    """Sweeps the stencil's points in float64, since its sums may be small differences."""

    def __init__(self, problem: Problem, stencil: Stencil, tape_bytes: int) -> None:
        self._backend, xp, n_networks = problem.backend, problem.backend.xp, problem.n_networks
        architecture = replace(problem.architecture, dtype=np.dtype(np.float64))
        if stencil.logits and gives_probabilities(architecture.output_activation):
            architecture = replace(architecture, output_activation=ACTIVATIONS["identity"])
        (n_sums, n_terms, n_inputs), n_outputs = stencil.points.shape, architecture.n_outputs
        self._factors = xp.asarray(problem.total_weights * stencil.strength / n_sums)
        self._coefficients = xp.asarray(stencil.coefficients[:, :, None])
        self._low, self._high = xp.asarray(stencil.bounds)
        self._always_active = self._low == self._high
        rows = Rows(xp.asarray(np.ascontiguousarray(stencil.points).reshape(-1, n_inputs)))
        loss = SquaredError()
        self._setup = SweepSetup(architecture, rows, loss, n_networks, tape_bytes, True)
        self._sweeper: Sweeper = self._backend.sweeper(self._setup)

        self._by_point = xp.empty((n_networks, n_sums, n_terms, n_outputs))
        self._by_row = self._by_point.reshape(n_networks, -1, n_outputs)
        self._sums, self._clipped = (xp.empty((n_networks, n_sums, n_outputs)) for _ in range(2))
        self._active = xp.empty(self._sums.shape, bool)
        self._scalars = xp.empty(n_networks)
        self._vectors = xp.empty((n_networks, architecture.n_weights))
        # The sweeper's residuals; and the same row by row, with zeros for padding.
        self._blocks = xp.empty((n_networks, self._sweeper.n_residuals))
        self._padded = xp.zeros((n_networks, self._sweeper.n_residuals // n_outputs, n_outputs))
        self._batches: dict[int, Batch] = {}

    def loss(self, weights: Array) -> Array:
        residuals, out = self._residuals(weights).reshape(len(weights), -1), self._scalars
        self._backend.sum(weighted_square, residuals, self._factors, out=out[None], where=None)
        return out

    def gradient(self, weights: Array) -> Array:
        return self._pull(weights, self._residuals(weights))

    def product(self, weights: Array, direction: Array) -> Array:
        active, n_rows = self._find_active(weights), self._by_row.shape[1]
        self._sweeper.run(Sweep(weights, velocity=direction, residuals=self._blocks))
        blocks, padded = self._aligned()
        padded[...] = blocks
        self._by_row[...] = self._padded[:, :n_rows]
        self._padded[:, n_rows:] = 0
        changes = self._combine_points()
        changes *= active
        return self._pull(weights, changes)

    def add_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        (n_networks, n_sums, n_terms, n_outputs), size = self._by_point.shape, weights.shape[1]
        multiply, active = self._backend.xp.multiply, self._find_active(weights)
        gains = multiply(self._coefficients, active[:, :, None], out=self._by_point)
        factors = multiply(where, self._factors, out=self._scalars)
        length = max(JACOBIAN_ENTRIES // (n_networks * n_terms * n_outputs * size), 1)
        for first in range(0, n_sums, length):
            end = min(first + length, n_sums)
            points, sweeper, by_point, by_sum = self._batch(end - first)
            points[...] = self._setup.rows.inputs[first * n_terms : end * n_terms]
            sweeper.run(Sweep(weights, jacobian=by_point.reshape(n_networks, -1, size)))
            by_point *= gains[:, first:end, :, :, None]
            _add_terms(by_point, by_sum)
            self._backend.add_gram(by_sum.reshape(n_networks, -1, size), factors, matrix)

    def _batch(self, n_sums: int) -> Batch:
        if n_sums not in self._batches:
            empty, architecture = self._backend.xp.empty, self._setup.architecture
            n_networks, _, n_terms, n_outputs = self._by_point.shape
            points = empty((n_sums * n_terms, architecture.n_inputs))
            self._batches[n_sums] = Batch(
                points,
                self._backend.sweeper(replace(self._setup, rows=Rows(points))),
                empty((n_networks, n_sums, n_terms, n_outputs, architecture.n_weights)),
                empty((n_networks, n_sums, n_outputs, architecture.n_weights)),
            )
        return self._batches[n_sums]

    def _combine_points(self) -> Array:
        self._by_point *= self._coefficients
        return _add_terms(self._by_point, self._sums)

    def _residuals(self, weights: Array) -> Array:
        self._sweeper.run(Sweep(weights, outputs=self._by_row))
        sums = self._combine_points()
        sums -= sums.clip(self._low, self._high, out=self._clipped)
        return sums

    def _find_active(self, weights: Array) -> Array:
        """Which residuals depend on the weights."""
        self._backend.xp.not_equal(self._residuals(weights), 0, out=self._active)
        self._active |= self._always_active
        return self._active

    def _aligned(self) -> tuple[Array, Array]:
        """Views of `_blocks` and `_padded`, both as (K, blocks, M, rows in a block)."""
        (n_networks, _, n_outputs), block_rows = self._padded.shape, self._sweeper.block_rows
        padded = self._padded.reshape(n_networks, -1, block_rows, n_outputs).transpose(0, 1, 3, 2)
        return self._blocks.reshape(padded.shape), padded

    def _pull(self, weights: Array, residuals: Array) -> Array:
        """The residuals' transposed Jacobian times `residuals`."""
        self._backend.xp.multiply(self._coefficients, residuals[:, :, None], out=self._by_point)
        self._padded[:, : self._by_row.shape[1]] = self._by_row
        blocks, padded = self._aligned()
        blocks[...] = padded
        self._sweeper.run(Sweep(weights, pull=self._blocks, gradient=self._vectors))
        self._vectors *= self._factors[:, None]
        return self._vectors


def _add_terms(by_point: Array, out: Array) -> Array:
    """Sum over the third axis, which is short. CuPy's reductions may allocate."""
    out[...] = by_point[:, :, 0]
    for term in range(1, by_point.shape[2]):
        out += by_point[:, :, term]
    return out
