"""Full-batch solvers that take one network from point to point, deciding on the host."""

from abc import abstractmethod
from math import sqrt
from typing import Any

from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.records import Records
from gpu_mlp.objective.objective import Objective
from gpu_mlp.solvers.base import Run, Solver
from gpu_mlp.steps.batching import Batching
from gpu_mlp.steps.landscape import Landscape, Point

Memory = dict[str, Any]  # Numbers and device arrays. Steps replace them, and never change them.


class StepwiseSolver(Solver):
    @abstractmethod
    def step(self, landscape: Landscape, point: Point, memory: Memory) -> Point | None:
        """The next point; the same one if a trial was rejected; or None if there is no way down."""

    def default_max_iter(self, n_batches: int) -> int:
        return 1000

    def start(
        self, objective: Objective, weights: Array, progress: Records, batching: Batching
    ) -> Run:
        landscape = Landscape(objective)
        point = landscape.at(weights[0].copy())
        progress["loss"].fill(point.loss)
        memory: Memory = {}

        def tick() -> None:
            nonlocal point
            previous, reached = point, self.step(landscape, point, memory)
            point = reached or previous
            weights[0] = point.weights
            progress["loss"].fill(point.loss)
            progress["gradient_norm"].fill(norm(point.gradient))
            progress["moved"].fill(point is not previous)
            progress["stuck"].fill(reached is None)

        return Run(tick, memory, stacked=False)


def dot(a: Array, b: Array) -> float:
    return float(a @ b)


def norm(a: Array) -> float:
    return sqrt(dot(a, a))
