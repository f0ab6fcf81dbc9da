"""A training job that can be run again on other rows, networks or decays."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import move, namespace, sum_rows
from gpu_mlp.data.data import Data
from gpu_mlp.network.network import Network
from gpu_mlp.objective.evaluation import mean_loss
from gpu_mlp.objective.penalties import Penalty
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.training.choice import rows_per_batch
from gpu_mlp.training.history import TrainingResult
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.resuming import SolverState
from gpu_mlp.training.spec import RunSpec


@dataclass(frozen=True)
class Task:
    """The arguments of `optimise`, for scaled rows.

    Given `alpha_penalty`, the objective's `alpha` is the strength of that, in place of a decay.
    """

    data: Data
    objective: ObjectiveSpec
    run: RunSpec
    resume: Sequence[SolverState | None] | None = None
    alpha_penalty: Penalty | None = None

    def with_objective(self, **changes: Any) -> "Task":
        return replace(self, objective=replace(self.objective, **changes))

    def with_run(self, **changes: Any) -> "Task":
        return replace(self, run=replace(self.run, **changes))

    def with_share_of_time(self, share: float) -> "Task":
        """The task, with that share of the time that is left to the fit."""
        if self.run.deadline is None:
            return self
        now = time.perf_counter()
        return self.with_run(deadline=now + share * (self.run.deadline - now))

    def for_folds(self, training: Data) -> "Task":
        """The task of networks that will not be kept, each with row weights of its own."""
        return replace(self.with_run(callback=None), data=training, resume=None)

    @property
    def most_steps(self) -> int:
        if self.run.max_iter != "auto":
            return int(self.run.max_iter)
        solver, n_rows = self.run.solver, len(self.data)
        return solver.default_max_iter(
            -(-n_rows // rows_per_batch(solver, n_rows, self.run.batch_size))
        )

    @property
    def mean_weight(self) -> float:
        return float(self.data.total_weight.mean()) / len(self.data)

    @property
    def full_objective(self) -> ObjectiveSpec:
        """The objective, with any `alpha_penalty` among its penalties."""
        objective = self.objective
        if self.alpha_penalty is None:
            return objective
        strength = objective.alpha / (2 * self.data.total_weight)  # Theirs is on the mean loss.
        penalties = replace(self.alpha_penalty, strength=strength), *objective.penalties
        return replace(objective, alpha=0.0, penalties=penalties)

    def train(self, networks: Sequence[Network], held: Data | None = None) -> list[TrainingResult]:
        """Train in place. The `held` rows decide when to stop."""
        objective = self.full_objective
        return optimise(networks, self.data, objective, self.run, held=held, resume=self.resume)

    def data_loss(self, network: Network, rows: Data) -> float:
        """E on these rows, without penalties."""
        return mean_loss(network, rows, self.objective.unpenalised())


def squared_errors(network: Network, rows: Data) -> np.ndarray:
    """For each output, the weighted sum of its squared errors, and the sum of those weights."""

    def sums(inputs: Array, targets: Array, weights: Array, known: Array | None) -> Array:
        xp, errors = namespace(inputs), network.predict(inputs) - targets
        weights = weights[:, None] * (xp.ones(errors.shape) if known is None else known)
        return xp.stack([(weights * errors**2).sum(axis=0), weights.sum(axis=0)])

    return move(sum_rows(sums, rows.inputs, rows.targets, rows.weights, rows.target_weights), CPU)


def mean_squares(sums: np.ndarray) -> np.ndarray:
    """From `squared_errors`; NaN for an output with no targets."""
    return sums[0] / np.where(sums[1] > 0, sums[1], np.nan)
