"""The check of a fused epoch: one batch, and each of the updates that an `Optimiser` may hold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.optimiser import MEMBER, LeastSquares, Optimiser, Rule
from gpu_mlp.backends.protocol import Array, Backend, SweepSetup
from gpu_mlp.backends.selftest import reference
from gpu_mlp.backends.selftest.checks import MOST_ROWS, Comparison, NetworkCheck, size_class
from gpu_mlp.backends.selftest.miniature import Miniature, shrunk
from gpu_mlp.formulas.parsing import Formula
from gpu_mlp.formulas.rules import MOST_NUMBERS, n_memories

MOST_WEIGHTS = 2**13  # From here on, no backend changes its kernels.
MOST_INPUT_ENTRIES = 2**21
MOST_LEAST_SQUARES_ROWS = 4
# Every setting of a rule. It suits a rate, a decay and a bound alike, and keeps each term in sight.
SETTING = 0.5
# Joins every gradient, to keep it from 0, where rounding would decide the step of a rule of signs.
PUSH = 4.0


@dataclass(frozen=True)
class EpochCheck(NetworkCheck):
    batch_size: int
    rule: Formula | None
    gain_rule: Formula | None
    least_squares: bool

    @classmethod
    def of(cls, setup: SweepSetup, optimiser: Optimiser) -> "EpochCheck":
        n_weights = size_class(setup.architecture.n_weights, MOST_WEIGHTS)
        small = shrunk(setup.architecture, n_weights if n_weights == MOST_WEIGHTS else 0)
        least_squares = optimiser.least_squares is not None
        most_rows = min(MOST_ROWS, MOST_INPUT_ENTRIES // small.n_inputs)
        batch_size = size_class(
            optimiser.batch_size * setup.n_networks,
            MOST_LEAST_SQUARES_ROWS if least_squares else most_rows,
        )
        rule, gain_rule = (
            each.formula if each else None for each in (optimiser.rule, optimiser.gains)
        )
        return cls(small, setup.loss_formula, batch_size, rule, gain_rule, least_squares)

    def run(self, backend: Backend) -> Iterator[Comparison]:
        small, xp = Miniature.draw(self.architecture, self.batch_size), backend.xp
        # One row more than the batch, which would otherwise count as a full one.
        setup = replace(small, rows=np.append(small.rows, 0)).setup(backend, self.loss)
        optimiser, loss = self._new_optimiser(backend, small), xp.empty(1)
        order = xp.asarray(np.arange(self.batch_size, dtype=np.int32))
        backend.trainer(setup, optimiser).run_epoch(order, None, loss, xp.ones(1))

        network = reference.linearise(self.architecture, small.weights, small.inputs)
        terms = reference.least_squares(self.architecture, self.loss, network, small.targets)
        expected_loss, gradient = small.sums(*terms)
        weights = self._after_least_squares(small, *terms[1:])
        weights, memory = self._after_rules(weights, gradient / self.batch_size + PUSH)
        yield Comparison("epoch's loss", backend.download(loss), expected_loss)
        yield Comparison("update of the weights", backend.download(optimiser.weights), weights)
        if optimiser.rule is not None:
            yield Comparison("rule's memory", backend.download(optimiser.rule.memory), memory)

    def _new_optimiser(self, backend: Backend, small: Miniature) -> Optimiser:
        def new_rule(formula: Formula | None, values: Array) -> Rule | None:
            if formula is None:
                return None
            numbers = small.upload(backend, np.full(MOST_NUMBERS, SETTING))
            memory = xp.zeros((1, n_memories(formula), values.shape[1]), self.dtype)
            return Rule(formula, numbers, values, memory)

        xp, weights = backend.xp, small.upload(backend, small.weights[None])
        n_hidden = self.architecture.n_units - self.architecture.n_outputs
        return Optimiser(
            weights, self.batch_size, xp.ones(1), xp.zeros(1), xp.zeros(1),
            rule=new_rule(self.rule, weights if self.gain_rule is None else weights.copy()),
            push=small.upload(backend, np.full(weights.shape, PUSH)),
            gains=new_rule(self.gain_rule, xp.ones((1, n_hidden), self.dtype)),
            least_squares=self._new_least_squares(backend) if self.least_squares else None,
        )  # fmt: skip

    def _new_least_squares(self, backend: Backend) -> LeastSquares:
        """One block, of the first output's matrix row, with P = I and no forgetting."""
        last = self.architecture.layers[-1]
        rows = [
            (last.weights + i, last.target, last.source + i, 0, last.n_in, i * last.n_in)
            for i in range(last.n_in)
        ]
        members = np.array(rows, MEMBER).view(np.int32).reshape(len(rows), -1)
        arrays = members, np.eye(last.n_in).ravel(), np.array([1.0, 1.0, 0.0])
        return LeastSquares(*map(backend.xp.asarray, arrays))

    def _after_least_squares(
        self, small: Miniature, residuals: np.ndarray, jacobian: np.ndarray
    ) -> np.ndarray:
        weights, last = small.weights.copy(), self.architecture.layers[-1]
        if self.least_squares:
            block = slice(last.weights, last.weights + last.n_in)
            rows = jacobian[small.rows, :, block].reshape(-1, last.n_in)
            matrix = np.eye(last.n_in) + rows.T @ rows
            weights[block] -= np.linalg.solve(matrix, rows.T @ residuals[small.rows].ravel())
        return weights

    def _after_rules(
        self, weights: np.ndarray, gradient: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weights, and the rule's memory."""
        if self.rule is None:
            return weights, np.empty(0)
        updated = reference.first_update(self.rule, SETTING, weights, gradient)
        if self.gain_rule is None:
            return updated[0], updated[1:]
        for link in self.architecture.layers[:-1]:
            products, shape = weights * gradient, (link.n_out, link.n_in)
            by_gain = products[link.matrix_slice].reshape(shape).sum(1) + products[link.bias_slice]
            gains = reference.first_update(self.gain_rule, SETTING, np.ones(link.n_out), by_gain)[0]
            updated[0, link.matrix_slice] *= gains.repeat(link.n_in)
            updated[0, link.bias_slice] *= gains
        return updated[0], updated[1:]
