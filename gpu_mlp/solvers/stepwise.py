"""Full-batch solvers that take one network from point to point, deciding on the host."""

from abc import abstractmethod
from math import sqrt

from gpu_mlp.backends.protocol import Array
from gpu_mlp.backends.records import Records
from gpu_mlp.objective.objective import Objective
from gpu_mlp.solvers.base import Memory, Run, Solver
from gpu_mlp.steps.batching import Batching
from gpu_mlp.steps.objective_function import ObjectiveFunction, Point


class StepwiseSolver(Solver):
    @abstractmethod
    def step(self, function: ObjectiveFunction, point: Point, memory: Memory) -> Point | None:
        """The next point; the same one if a trial was rejected; or None if there is no way down.

        It replaces the entries of `memory`, and never changes one in place.
        """

    def default_max_iter(self, n_batches: int) -> int:
        return 1000

    def start(
        self, objective: Objective, weights: Array, progress: Records, batching: Batching
    ) -> Run:
        function = ObjectiveFunction(objective)
        point = function.at(weights[0].copy())
        progress["loss"].fill(point.loss)
        memory: Memory = {}

        def tick() -> None:
            nonlocal point
            previous, reached = point, self.step(function, point, memory)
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
