"""The objective that solvers see: a data block, the decay, and any other residual blocks, summed.

It works in sums, as Levenberg-Marquardt does: its loss is S = 2 N E and its gradient is
r = N dE/dw, where N is the sum of the row weights. Arrays follow `gpu_mlp.backends.protocol`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gpu_mlp.backends.optimiser import Optimiser, Trainer
from gpu_mlp.backends.protocol import Array, Rows, Sweep, Sweeper, SweepSetup
from gpu_mlp.formulas.arithmetic import add_product, product, total, unchanged
from gpu_mlp.objective.problem import Problem
from gpu_mlp.objective.residual_block import BlockSetup


def penalty(weight: float, ridge: float) -> float:
    return ridge * weight * weight


class Objective:
    """A problem, with working memory for it."""

    def __init__(self, problem: Problem, tape_bytes: int) -> None:
        architecture, xp = problem.architecture, problem.backend.xp
        if problem.balances_outputs:
            problem = problem.with_rows(_with_own_output_weights(problem))
        self.problem, self.backend = problem, problem.backend
        self.setup = SweepSetup(
            architecture, problem.rows, problem.loss, problem.n_networks, tape_bytes
        )
        block_setup = BlockSetup(self.backend, architecture, problem.total_weights, tape_bytes)
        self.blocks = [each.block(block_setup) for each in problem.penalties]
        self.replayable = problem.data_block.replayable and all(
            block.replayable for block in self.blocks
        )
        # S gains ridge * w**2 for each weight. The same values, by group, serve the dual form.
        self.ridge: Array = None
        self.ridge_by_group: Array = None
        if problem.alphas.any():
            penalised = architecture.penalised_groups(biases=problem.decay_biases)
            shares = penalised * (1 if problem.decay_shares is None else problem.decay_shares)
            self.groups = xp.asarray(architecture.groups)
            is_decayed = shares[architecture.groups] > 0
            self.decayed, self.n_exempt = xp.asarray(1.0 * is_decayed), int(np.sum(~is_decayed))
            self.decay_shares = xp.asarray(np.tile(shares, (problem.n_networks, 1)))
            self.ridge, self.ridge_by_group = self.new_vectors(), self.decay_shares.copy()
            self.set_ridge(xp.asarray(problem.alphas))

    def set_ridge(self, ridges: Array) -> None:
        """Give each group of weights its share of these, which are kept and not copied."""
        self.ridges = ridges
        self.backend.xp.multiply(ridges[:, None], self.decay_shares, out=self.ridge_by_group)
        self.backend.spread_groups(self.ridge_by_group, self.groups, out=self.ridge)

    def new_vectors(self) -> Array:
        return self.backend.xp.zeros((self.problem.n_networks, self.problem.architecture.n_weights))

    def new_sweeper(self, *, curvature: bool, resident: bool = False) -> Sweeper:
        setup = replace(self.setup, curvature=curvature, resident=resident)
        return self.problem.data_block.sweeper(setup)

    def new_trainer(self, optimiser: Optimiser) -> Trainer:
        return self.problem.data_block.trainer(self.setup, optimiser, self.problem.total_weights)

    def evaluate(
        self,
        weights: Array,
        *,
        loss: Array,
        gradient: Array | None = None,
        where: Array | None = None,
    ) -> None:
        """Write S, and r if `gradient` is given."""
        self._sweeper.run(Sweep(weights, where, loss=loss, gradient=gradient))
        self.add_penalty(weights, loss, where)
        if gradient is not None:
            self.complete_gradient(weights, gradient, where)

    def row_losses(self, weights: Array) -> Array:
        """Each row's share of S, (K, N)."""
        return self.entry_losses(weights).sum(axis=2, dtype=np.float64)

    def entry_losses(self, weights: Array) -> Array:
        """Each target's share of S, (K, N, M), until the next call."""
        self._sweeper.run(Sweep(weights, outputs=self._entry_losses))
        return self._entry_losses

    def output_losses(self, weights: Array, out: Array, where: Array) -> None:
        """Write each output's share of S, (K, M)."""
        if self.problem.architecture.n_outputs == 1:
            return self._sweeper.run(Sweep(weights, where, loss=out[:, 0]))
        self._sweeper.run(Sweep(weights, where, outputs=self._entry_losses))
        self.backend.sum_columns(self._entry_losses, out, where)

    def normal_equations(self, weights: Array, sweeper: Sweeper) -> tuple[Array, Array]:
        """One network's whole symmetric A, and r."""
        size = weights.shape[1]
        lower, gradient = self.backend.xp.zeros((1, size, size)), self.new_vectors()
        sweeper.run(Sweep(weights, gradient=gradient, matrix=lower))
        self.complete_gradient(weights, gradient, None)
        self.complete_matrix(weights, lower, self.backend.xp.ones(1))
        lower = self.backend.xp.tril(lower)
        matrix = self.backend.xp.ascontiguousarray(lower[0] + lower[0].T, np.float64)
        matrix.reshape(-1)[:: size + 1] = lower[0].diagonal() + (
            0 if self.ridge is None else self.ridge[0]
        )
        if (masks := self.problem.masks) is not None:
            matrix *= masks * masks.T
        return matrix, gradient[0]

    def add_penalty(self, weights: Array, loss: Array, where: Array | None) -> None:
        if self.ridge is not None:
            self.backend.sum(penalty, weights, self.ridge, out=loss[None], where=where, add=True)
        for block in self.blocks:
            self.backend.sum(unchanged, block.loss(weights), out=loss[None], where=where, add=True)

    def complete_gradient(self, weights: Array, gradient: Array, where: Array | None) -> None:
        """Turn the data block's part of r into r."""
        for block in self.blocks:
            self.backend.map(total, gradient, block.gradient(weights), out=gradient, where=where)
        if self.ridge is not None:
            self.backend.map(add_product, gradient, self.ridge, weights, out=gradient, where=where)
        self.apply_masks(gradient, where)

    def complete_matrix(self, weights: Array, matrix: Array, where: Array) -> None:
        """Turn the data block's part of A into A, but for the ridge and the masks."""
        for block in self.blocks:
            block.add_matrix(weights, matrix, where)

    def complete_acceleration(
        self, weights: Array, velocity: Array, pulled: Array, where: Array | None
    ) -> None:
        """Turn the data block's part of J^T e'' into that of all the blocks that offer it."""
        for block in self.blocks:
            if (part := block.acceleration(weights, velocity)) is not None:
                self.backend.map(total, pulled, part, out=pulled, where=where)
        self.apply_masks(pulled, where)

    def complete_product(self, weights: Array, direction: Array, product: Array) -> None:
        """Add the penalties' Gauss-Newton curvature times `direction`, and apply the masks."""
        for block in self.blocks:
            product += block.product(weights, direction)
        if self.ridge is not None:
            product += self.ridge * direction
        self.apply_masks(product, None)

    def apply_masks(self, vectors: Array, where: Array | None) -> None:
        if self.problem.masks is not None:
            self.backend.map(product, vectors, self.problem.masks, out=vectors, where=where)

    @cached_property
    def _sweeper(self) -> Sweeper:
        return self.new_sweeper(curvature=False)

    @cached_property
    def _entry_losses(self) -> Array:
        return self.problem.data_block.new_entry_losses(self.setup)


def _with_own_output_weights(problem: Problem) -> Rows:
    """The rows, with a copy of the output weights for each network to change."""
    rows, architecture = problem.rows, problem.architecture
    ones = problem.backend.xp.ones(
        (problem.n_networks, 1, architecture.n_outputs), architecture.dtype
    )
    given = rows.output_weights
    return replace(rows, output_weights=ones if given is None else ones * given)
