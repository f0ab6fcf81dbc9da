"""The damped step of one network by conjugate gradients, without a matrix."""

from gpu_mlp.backends.protocol import Array, Sweep
from gpu_mlp.model.damped_step import DampedStep
from gpu_mlp.model.objective import Objective


class IterativeStep(DampedStep):
    """Preconditioned by the damped matrix's diagonal. Each iteration waits for the device."""

    replayable = False

    def __init__(self, objective: Objective, max_products: int, forcing: float) -> None:
        super().__init__(objective, resident=False)
        self._max_products, self._forcing = max_products, forcing
        self._diagonal, self._product = objective.new_vectors(), objective.new_vectors()
        self._shift: Array = None

    def solve(self, weights: Array, damping: Array, moved: Array, where: Array, out: Array) -> None:
        objective = self._objective
        self._sweeper.run(Sweep(weights, moved, diagonal=self._diagonal))
        self._sweeper.run(Sweep(weights, moved, gradient=self.gradient))
        objective.complete_gradient(weights, self.gradient, moved)
        self._shift = damping + (0 if objective.ridge is None else objective.ridge[0])
        out[0] = self._conjugate_gradients(weights, self.gradient[0])

    def accelerate(self, weights: Array, velocity: Array, where: Array, out: Array) -> None:
        out[0] = self._conjugate_gradients(
            weights, self._pull(weights, acceleration=velocity).copy()
        )

    def _pull(self, weights: Array, **direction: Array) -> Array:
        self._sweeper.run(Sweep(weights, repeat=True, gradient=self._product, **direction))
        self._objective.apply_masks(self._product, None)
        return self._product[0]

    def _conjugate_gradients(self, weights: Array, residual: Array) -> Array:
        scales = 1 / (self._diagonal[0] + self._shift)
        solution, direction = 0 * residual, scales * residual
        size = float(residual @ direction)
        small_enough = self._forcing**2 * size
        for _ in range(self._max_products):
            if not size > small_enough:
                break
            product = self._pull(weights, velocity=direction[None]) + self._shift * direction
            length = size / (direction @ product)
            solution, residual = solution + length * direction, residual - length * product
            previous, size = size, float(residual @ (scales * residual))
            direction = scales * residual + size / previous * direction
        return solution
