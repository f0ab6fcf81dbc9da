"""Solvers that update after each batch, inside one fused epoch."""

import sys
from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, ClassVar, Self

import numpy as np

from gpu_mlp.backends.optimiser import Optimiser, Rule
from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.records import Records
from gpu_mlp.checks import check_fraction, check_number
from gpu_mlp.formulas.arithmetic import unchanged
from gpu_mlp.formulas.parsing import Formula
from gpu_mlp.formulas.rules import MOST_NUMBERS, SUPPLIED, n_memories, number_names
from gpu_mlp.objective.objective import Objective
from gpu_mlp.solvers.base import FULL_BATCH, MINI_BATCH, ONLINE, Progress, Run, Solver
from gpu_mlp.steps.batching import Batching, epoch_order

UNKNOWN = sys.float_info.max  # As a gradient's length, it never stops a run.


@dataclass
class Tally:
    """One network's scalars."""

    total_weight: float
    mean_weight: float
    n_batches: float
    count: float = 0.0
    loss_rose: float = 0.0
    loss_sum: float = 0.0
    gradient_square: float = UNKNOWN


def report_start(tally: Tally, progress: Progress) -> None:
    progress.loss = tally.loss_sum / (2 * tally.total_weight)


def report_epoch(tally: Tally, progress: Progress) -> None:
    if progress.running:
        previous = progress.loss
        report_start(tally, progress)
        progress.gradient_norm = sqrt(tally.gradient_square) / tally.total_weight
        tally.loss_rose = progress.loss > previous
        tally.count += tally.n_batches


def square(x: float) -> float:
    return x * x


def nan_unless_finite(x: float) -> float:
    return x - x


class EpochSolver(Solver):
    """Builds an `Optimiser`, and runs it an epoch at a time."""

    monotone = False
    fuses_full_batch: ClassVar[bool] = False  # Its update needs more than the gradient.
    rates: ClassVar[tuple[float, float]]  # What learning_rate="auto" means online, and otherwise.
    fractions: ClassVar[tuple[str, ...]] = ()  # Settings that must be at least 0 and under 1.

    # The kernels supply these to a rule.
    t: ClassVar[float]
    loss_rose: ClassVar[float]

    @property
    def modes(self) -> tuple[str, ...]:
        return ONLINE, MINI_BATCH, FULL_BATCH

    def check(self) -> None:
        for name, value in vars(self).items():
            if name in self.fractions:
                check_fraction(name, value)
            elif name == "learning_rate" and (value != "auto" or not hasattr(self, "rates")):
                check_number(name, value, positive=True)

    def default_batch_size(self, n_rows: int) -> int:
        return n_rows if MINI_BATCH not in self.modes else min(max(n_rows // 200, 32), 256)

    def default_max_iter(self, n_batches: int) -> int:
        return min(max(10_000 // n_batches, 200), 3000)

    def default_patience(self, n_batches: int) -> int:
        return min(max(2000 // n_batches, 20), 300)  # Plateaus last for updates, not for epochs.

    @abstractmethod
    def equip(self, optimiser: Optimiser, objective: Objective) -> Optimiser:
        """Add this method's rules to a bare optimiser."""

    def new_rule(self, formula: Formula, values: Array, objective: Objective) -> Rule:
        xp, numbers = objective.backend.xp, np.zeros(MOST_NUMBERS, values.dtype)
        for index, name in enumerate(number_names(formula)):
            numbers[index] = 0 if name in SUPPLIED else getattr(self, name)
        memory = xp.zeros((len(values), n_memories(formula), values.shape[1]), values.dtype)
        return Rule(formula, xp.asarray(numbers), values, memory)

    def start(
        self, objective: Objective, weights: Array, progress: Records, batching: Batching
    ) -> Run:
        backend, problem = objective.backend, objective.problem
        n_rows = len(problem.rows.inputs)
        n_batches = -(-n_rows // batching.batch_size)
        tally = Records(
            backend, [Tally(total, total / n_rows, n_batches) for total in problem.total_weights]
        )
        optimiser = bare_optimiser(objective, weights, tally, batching.batch_size)
        optimiser = self._with_rate(online=batching.batch_size == 1).equip(optimiser, objective)
        trainer = objective.new_trainer(optimiser)
        running = progress["running"]
        loss = tally["loss_sum"]
        # Each epoch's order follows from these, so that a resumed run carries on the sequence.
        epochs = np.tile([batching.seed, 0], (problem.n_networks, 1))
        memory = {"count": tally["count"], "loss_rose": tally["loss_rose"], "epochs": epochs}
        memory |= optimiser.memories()

        def run_batch_by_batch(order: Array, factors: Array | None) -> None:
            """The kernels know only the data block, so the others' gradient is refreshed here."""
            counts, batch_loss = tally["count"].copy(), backend.xp.zeros(len(weights))
            loss[...] = loss * (1 - running)
            for start in range(0, n_rows, batching.batch_size):
                batch = slice(start, start + batching.batch_size)
                exact = optimiser.weights.astype(float)
                pushes = sum(block.gradient(exact) for block in objective.blocks)
                optimiser.push[...] = pushes / tally["total_weight"][:, None]  # type: ignore[index]
                own_factors = None if factors is None else factors[batch]
                trainer.run_epoch(order[batch], own_factors, batch_loss, running)
                loss[...] = loss + running * batch_loss
                tally["count"][...] = tally["count"] + 1
            tally["count"][...] = counts

        def epoch() -> None:
            rng = np.random.default_rng(epochs[0])
            epochs[:, 1] += 1
            order, factors = epoch_order(objective, weights, batching.shuffle, rng)
            if optimiser.push is None:
                trainer.run_epoch(order, factors, loss, running)
            else:
                run_batch_by_batch(order, factors)
            backend.map(unchanged, optimiser.weights, out=weights, where=running)
            objective.add_penalty(weights, loss, running)
            # The loss has not yet seen the last update, which may have overflowed.
            backend.sum(nan_unless_finite, weights, out=loss[None], where=running, add=True)
            backend.apply(report_epoch, tally.table, progress.table)

        def full_batch_step() -> None:
            backend.map(unchanged, gradient, out=narrow_gradient, where=running)
            trainer.update(narrow_gradient, running)
            backend.map(unchanged, optimiser.weights, out=weights, where=running)
            objective.evaluate(weights, loss=loss, gradient=gradient, where=running)
            backend.sum(square, gradient, out=tally["gradient_square"][None], where=running)
            backend.apply(report_epoch, tally.table, progress.table)

        whole = n_batches == 1 and not self.fuses_full_batch
        gradient, narrow_gradient = objective.new_vectors(), optimiser.weights.copy()
        objective.evaluate(weights, loss=loss, gradient=gradient if whole else None)
        backend.apply(report_start, tally.table, progress.table)
        return Run(full_batch_step if whole else epoch, memory, replayable=whole)

    def _with_rate(self, *, online: bool) -> Self:
        solver: Any = copy(self)
        if getattr(solver, "learning_rate", None) == "auto":
            solver.learning_rate = self.rates[not online]
        return solver


def bare_optimiser(
    objective: Objective, weights: Array, tally: Records, batch_size: int
) -> Optimiser:
    problem, dtype = objective.problem, objective.problem.architecture.dtype
    decay, in_batches = None, batch_size < len(problem.rows.inputs)  # Else the gradient is whole.
    if objective.ridge is not None and in_batches:
        decay = (objective.ridge / tally["total_weight"][:, None]).astype(dtype)
    return Optimiser(
        weights=weights.astype(dtype),
        batch_size=batch_size,
        mean_weights=tally["mean_weight"],
        counts=tally["count"],
        loss_rose=tally["loss_rose"],
        decay=decay,
        push=objective.new_vectors().astype(dtype) if objective.blocks and in_batches else None,
        masks=None if problem.masks is None else problem.masks.astype(dtype),
    )


class PerWeightSolver(EpochSolver):
    """A method that is one scalar rule. Subclass it as a dataclass, with a `name` and an `update`.

    ``update(self, w, g, *memory)`` returns the new weight and up to three memories, which start at
    0. Both backends compile it, so it is a formula: see `gpu_mlp.formulas.rules`.
    """

    side_by_side = True
    update: ClassVar[Formula]

    def equip(self, optimiser: Optimiser, objective: Objective) -> Optimiser:
        return replace(
            optimiser, rule=self.new_rule(type(self).update, optimiser.weights, objective)
        )
