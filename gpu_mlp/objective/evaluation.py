"""One network's objective and its derivatives, on the device that holds the data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.data import Data
from gpu_mlp.data.memory import require_memory, tape_budget
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.objective.spec import ObjectiveSpec


class Parametrised(Protocol):
    """What is needed of a `Network`."""

    architecture: Architecture

    @property
    def weights(self) -> np.ndarray: ...


@contextmanager
def objective_at(
    network: Parametrised, data: Data, spec: ObjectiveSpec
) -> Iterator[tuple[Objective, Array]]:
    """The objective, with its backend active, and the network's weights there."""
    backend = data.backend
    with backend.activate():
        problem = Problem.of(network.architecture, data, spec)
        weights = backend.xp.asarray(network.weights[None].astype(np.float64))
        yield Objective(problem, tape_budget(backend.free_bytes())), weights


def mean_loss(network: Parametrised, data: Data, spec: ObjectiveSpec) -> float:
    """E: the objective over the rows' total weight."""
    with objective_at(network, data, spec) as (objective, weights):
        loss = objective.backend.xp.empty(1)
        objective.evaluate(weights, loss=loss)
        return float(loss[0]) / (2 * objective.problem.total_weights[0])


def mean_loss_and_gradient(
    network: Parametrised, data: Data, spec: ObjectiveSpec
) -> tuple[float, Array]:
    with objective_at(network, data, spec) as (objective, weights):
        loss, gradient = objective.backend.xp.empty(1), objective.new_vectors()
        objective.evaluate(weights, loss=loss, gradient=gradient)
        total = objective.problem.total_weights[0]
        return float(loss[0]) / (2 * total), gradient[0] / total


def entry_losses(networks: Sequence[Parametrised], data: Data, spec: ObjectiveSpec) -> Array:
    """Twice each target's weighted loss, (K, N, M), for rows in memory. Their backend is active."""
    backend, weights = data.backend, np.array([each.weights for each in networks], np.float64)
    problem = Problem.of(networks[0].architecture, data, spec, len(networks))
    objective = Objective(problem, tape_budget(backend.free_bytes()))
    return objective.entry_losses(backend.xp.asarray(weights)).astype(np.float64)


def normal_equations(network: Parametrised, data: Data, spec: ObjectiveSpec) -> tuple[Array, Array]:
    """A and r, summed over the rows in the network's dtype. Masked weights have zeros."""
    with objective_at(network, data, spec) as (objective, weights):
        backend, size = objective.backend, network.architecture.n_weights
        what = f"The matrix of {size:,} weights"
        require_memory(24 * size**2, backend.free_bytes(), backend, what, "Use narrower layers.")
        return objective.normal_equations(weights, objective.new_sweeper(curvature=True))
