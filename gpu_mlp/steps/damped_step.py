"""The damped Gauss-Newton step p = (A + mu I)^-1 r, in whichever form is smaller.

A is J^T J plus the weight decay's ridge; the weights then move by -p.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import cast

import numpy as np

from gpu_mlp.backends.protocol import Array, Sweep, Sweeper
from gpu_mlp.backends.tape import TapeLayout
from gpu_mlp.formulas.arithmetic import difference
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.steps.split_sweeper import SplitSweeper

MATRICES = 4  # The matrix, its factor, the factor's inverse, and the partial sums.
VECTORS = 16
LEAST_TAPE_ROWS = 32


def is_dual(problem: Problem) -> bool:
    """Whether to solve for residuals rather than weights. Masks and penalties spoil that form."""
    architecture = problem.architecture
    n_residuals = problem.data_block.n_residuals(architecture)
    plain = problem.masks is None and not problem.penalties
    return plain and problem.data_block.has_dual_form and n_residuals < architecture.n_weights


def step_bytes(problem: Problem) -> int:
    """The least memory that one network's steps need."""
    architecture, n_rows = problem.architecture, len(problem.rows.inputs)
    dual = is_dual(problem)
    size = problem.data_block.n_residuals(architecture) if dual else architecture.n_weights
    n_features = TapeLayout.of(architecture, curvature=True).n_features
    tape = n_features * (LEAST_TAPE_ROWS + n_rows * dual) * architecture.dtype.itemsize
    return 8 * (MATRICES * size**2 + VECTORS * architecture.n_weights) + tape


def damped_step(objective: Objective) -> "DampedStep":
    return DualStep(objective) if is_dual(objective.problem) else PrimalStep(objective)


class DampedStep(ABC):
    """Linearises the objective, and solves with the damped curvature."""

    def __init__(self, objective: Objective, *, resident: bool) -> None:
        self._objective, self._backend = objective, objective.backend
        self._sweeper = objective.new_sweeper(curvature=True, resident=resident)
        if objective.problem.curvature_rows is not None:
            self._split = SplitSweeper(objective, self._sweeper)
            self._sweeper = cast(Sweeper, self._split)  # Only the dual form asks for the rest.
        self.replayable = True
        self.gradient = objective.new_vectors()  # r, as of the last `solve`.

    def largest_curvatures(self, weights: Array) -> np.ndarray:
        """The largest diagonal entry of each network's J^T J, on the host."""
        diagonal = self._objective.new_vectors()
        self._sweeper.run(Sweep(weights, diagonal=diagonal))
        self._objective.apply_masks(diagonal, None)
        return self._backend.download(diagonal).max(axis=1)

    def missed_curvature(self, weights: Array, direction: Array, out: Array) -> None:
        """Write by how much the `curvature_rows` underrate direction^T J^T J direction."""
        self._split.missed_curvature(weights, direction, out)

    @abstractmethod
    def solve(self, weights: Array, damping: Array, moved: Array, where: Array, out: Array) -> None:
        """Write p. Only networks that `moved` since the last call are linearised again."""

    @abstractmethod
    def accelerate(self, weights: Array, velocity: Array, where: Array, out: Array) -> None:
        """Write (A + mu I)^-1 J^T e'', with e'' the residuals' second derivative along `velocity`.

        A and mu are those of the last `solve`.
        """

    @abstractmethod
    def effective_weights(self, weights: Array, where: Array) -> Array:
        """The trace of (A + ridge)^-1 A, for the A of the last `solve`."""

    def effective_shares(self, weights: Array, where: Array, out: Array) -> None:
        """Write each weight's share of the trace that `effective_weights` has just found."""
        raise NotImplementedError("Only a step with a matrix has them.")


def damped_share(inverse: float, damping: float) -> float:
    return 1 - damping * inverse


def ridged_share(inverse: float, damping: float, ridge: float) -> float:
    return damped_share(inverse, damping + ridge)


class FactorisedStep(DampedStep):
    def __init__(self, objective: Objective, *, dual: bool) -> None:
        super().__init__(objective, resident=dual)
        problem = objective.problem
        size = self._sweeper.n_residuals if dual else problem.architecture.n_weights
        self._matrix = self._backend.xp.zeros((problem.n_networks, size, size))
        self._cholesky = self._backend.cholesky(problem.n_networks, size)
        self._right_side = self._backend.xp.zeros((problem.n_networks, size))
        self._token, self._trace = self._backend.xp.zeros((2, problem.n_networks))

    def _token_damping(self) -> Array:
        """Far under the ridge; it stands in for one where weights are exempt, as a shortcut is."""
        share = 1e-3 if self._objective.n_exempt else 1e-9
        return self._backend.xp.multiply(self._objective.ridges, share, out=self._token)

    def _trace_left(self, *added: Array, where: Array) -> Array:
        """The trace of (matrix + diag(added))^-1 matrix, that sum being the last factorised."""
        self._cholesky.inverse_diagonal(self._right_side, where)
        term = damped_share if len(added) == 1 else ridged_share
        self._backend.sum(term, self._right_side, *added, out=self._trace[None], where=where)
        return self._trace


class PrimalStep(FactorisedStep):
    """Factorises the weights' W x W normal equations."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective, dual=False)

    def solve(self, weights: Array, damping: Array, moved: Array, where: Array, out: Array) -> None:
        objective = self._objective
        self._linearise(weights, damping, moved)
        objective.complete_gradient(weights, self.gradient, moved)
        objective.complete_matrix(weights, self._matrix, moved)
        self._cholesky.factorise(
            self._matrix, damping, objective.ridge, objective.problem.masks, where
        )
        self._cholesky.solve(self.gradient, out, where)

    def accelerate(self, weights: Array, velocity: Array, where: Array, out: Array) -> None:
        self._sweeper.run(
            Sweep(weights, where, repeat=True, acceleration=velocity, gradient=self._right_side)
        )
        self._objective.complete_acceleration(weights, velocity, self._right_side, where)
        self._cholesky.solve(self._right_side, out, where)

    def effective_weights(self, weights: Array, where: Array) -> Array:
        objective, damping = self._objective, self._token_damping()
        self._cholesky.factorise(
            self._matrix, damping, objective.ridge, objective.problem.masks, where
        )
        return self._trace_left(damping, objective.ridge, where=where)

    def effective_shares(self, weights: Array, where: Array, out: Array) -> None:
        inverses, ridge = self._right_side, self._objective.ridge
        self._backend.map(ridged_share, inverses, self._token, ridge, out=out, where=where)

    def _linearise(self, weights: Array, damping: Array, moved: Array) -> None:
        self._sweeper.run(Sweep(weights, moved, gradient=self.gradient, matrix=self._matrix))


def shrinkage(damping: float, ridge: float) -> float:
    return damping / (damping + ridge)


def decay_step(weight: float, damping: float, ridge: float) -> float:
    return ridge * weight / (damping + ridge)


def shrunk(x: float, damping: float, ridge: float) -> float:
    return shrinkage(damping, ridge) * x


def shrunk_with_decay(x: float, weight: float, damping: float, ridge: float) -> float:
    return shrunk(x, damping, ridge) + decay_step(weight, damping, ridge)


def shrunk_probe(sign: float, damping: float, ridge: float) -> float:
    return sign * shrinkage(damping, ridge) ** 0.5


def with_probe(residual: float, sign: float, damping: float) -> float:
    return residual + sign * damping**0.5


def shrunk_square(x: float, damping: float, ridge: float) -> float:
    return shrunk(x, damping, ridge) * x


def share_of(x: float, damping: float, ridge: float, total: float, trace: float) -> float:
    return shrunk_square(x, damping, ridge) * trace / (total + 1e-300)


class DualStep(FactorisedStep):
    """Factorises a matrix with a row per residual.

    With S = mu / (mu + ridge), and q = ridge w / (mu + ridge) the step of the decay alone,

        p = q + S J^T (J S J^T + mu I)^-1 (e - J q).

    Woodbury's identity applied to r would give the same, but cancel catastrophically as mu falls.
    """

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective, dual=True)
        xp = self._backend.xp
        self._residuals = xp.zeros(self._right_side.shape)
        self._multipliers = xp.zeros(self._right_side.shape)
        self._shrink = xp.ones(
            (objective.problem.n_networks, objective.problem.architecture.n_groups)
        )
        self._damping: Array = None

    def solve(self, weights: Array, damping: Array, moved: Array, where: Array, out: Array) -> None:
        backend, ridge = self._backend, self._objective.ridge
        self._damping = damping
        self._sweeper.run(
            Sweep(weights, moved, keep=True, residuals=self._residuals, gradient=self.gradient)
        )
        self._objective.complete_gradient(weights, self.gradient, moved)
        if ridge is None:
            self._factorise(changed=moved, where=where)
            self._pull_back(weights, self._residuals, where, out)
            return
        backend.map(
            shrinkage, damping, self._objective.ridge_by_group, out=self._shrink, where=where
        )
        self._factorise(changed=where, where=where)
        backend.map(decay_step, weights, damping, ridge, out=out, where=where)
        self._sweeper.run(
            Sweep(weights, where, repeat=True, velocity=out, residuals=self._right_side)
        )
        backend.map(
            difference, self._residuals, self._right_side, out=self._right_side, where=where
        )
        self._pull_back(weights, self._right_side, where, out)
        backend.map(shrunk_with_decay, out, weights, damping, ridge, out=out, where=where)

    def accelerate(self, weights: Array, velocity: Array, where: Array, out: Array) -> None:
        self._sweeper.run(
            Sweep(weights, where, repeat=True, acceleration=velocity, residuals=self._right_side)
        )
        self._pull_back(weights, self._right_side, where, out)
        if (ridge := self._objective.ridge) is not None:
            self._backend.map(shrunk, out, self._damping, ridge, out=out, where=where)

    def effective_weights(self, weights: Array, where: Array) -> Array:
        damping = self._damping = self._token_damping()
        ridges = self._objective.ridge_by_group
        self._backend.map(shrinkage, damping, ridges, out=self._shrink, where=where)
        self._factorise(changed=where, where=where)
        return self._trace_left(damping, where=where)

    def effective_shares(self, weights: Array, where: Array, out: Array) -> None:
        """From one fixed probe, since the exact shares would cost three steps.

        Signs z and z' make J S^(1/2) z + mu^(1/2) z' a draw whose covariance is the factorised
        matrix. Pulled back and squared, it has each weight's share as its mean.
        """
        backend, damping, ridge = self._backend, self._token, self._objective.ridge
        (by_weight, by_residual, total), draw = self._probe, self._right_side
        backend.map(shrunk_probe, by_weight, damping, ridge, out=out, where=where)
        self._sweeper.run(Sweep(weights, where, repeat=True, velocity=out, residuals=draw))
        backend.map(with_probe, draw, by_residual, damping, out=draw, where=where)
        self._pull_back(weights, draw, where, out)
        backend.sum(shrunk_square, out, damping, ridge, out=total[None], where=where)
        backend.map(share_of, out, damping, ridge, total, self._trace, out=out, where=where)

    @cached_property
    def _probe(self) -> tuple[Array, Array, Array]:
        """Signs for the weights and for the residuals, alike on any device; and room for a sum."""
        problem, xp, rng = self._objective.problem, self._backend.xp, np.random.default_rng(0)
        n_outputs, block_rows = problem.architecture.n_outputs, self._sweeper.block_rows
        by_weight = np.sign(rng.random(problem.architecture.n_weights) - 0.5)
        by_row = np.sign(rng.random(self._sweeper.n_residuals) - 0.5)
        by_residual = by_row.reshape(-1, block_rows, n_outputs).transpose(0, 2, 1).ravel()
        ones = xp.ones((problem.n_networks, 1))
        return ones * xp.asarray(by_weight), ones * xp.asarray(by_residual), ones[:, 0].copy()

    def _factorise(self, changed: Array, where: Array) -> None:
        self._sweeper.dual_matrix(self._shrink, self._matrix, changed)
        self._cholesky.factorise(self._matrix, self._damping, None, None, where)

    def _pull_back(self, weights: Array, residuals: Array, where: Array, out: Array) -> None:
        """Write J^T (J S J^T + mu I)^-1 residuals."""
        self._cholesky.solve(residuals, self._multipliers, where)
        self._sweeper.run(Sweep(weights, where, repeat=True, pull=self._multipliers, gradient=out))
