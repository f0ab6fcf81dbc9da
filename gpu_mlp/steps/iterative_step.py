"""The damped step of one network by conjugate gradients, without a matrix."""

import numpy as np

from gpu_mlp.backends.protocol import Array, Sweep
from gpu_mlp.objective.objective import Objective
from gpu_mlp.steps.damped_step import DampedStep


class IterativeStep(DampedStep):
    """Any preconditioner is the damped matrix's diagonal. Each iteration waits for the device."""

    def __init__(
        self, objective: Objective, max_products: int, forcing: float, preconditioned: bool = True
    ) -> None:
        super().__init__(objective, resident=False)
        self.replayable = False
        self._max_products, self._forcing = max_products, forcing
        self._diagonal, self._product = objective.new_vectors(), objective.new_vectors()
        self._diagonal[...] = 1
        self._preconditioned = preconditioned
        self._damping: Array = None
        self._linearised: Array = None

    def solve(self, weights: Array, damping: Array, moved: Array, where: Array, out: Array) -> None:
        objective = self._objective
        if self._preconditioned:
            self._sweeper.run(Sweep(weights, moved, diagonal=self._diagonal))
        self._sweeper.run(Sweep(weights, moved, gradient=self.gradient))
        objective.complete_gradient(weights, self.gradient, moved)
        self._damping, self._linearised = damping, weights.copy()
        out[0] = self._conjugate_gradients(self.gradient[0], damping)

    def accelerate(self, weights: Array, velocity: Array, where: Array, out: Array) -> None:
        pulled = self._objective.new_vectors()
        self._sweeper.run(Sweep(weights, repeat=True, acceleration=velocity, gradient=pulled))
        self._objective.complete_acceleration(weights, velocity, pulled, None)
        out[0] = self._conjugate_gradients(pulled[0], self._damping)

    def effective_weights(self, weights: Array, where: Array) -> Array:
        """Hutchinson's estimate. From one probe, its variance is at most twice the trace."""
        objective, xp = self._objective, self._backend.xp
        if not float(where[0]):
            return xp.zeros(1)
        probe = xp.asarray(np.random.default_rng(0).choice([-1.0, 1.0], weights.shape))
        objective.apply_masks(probe, None)
        image = self._times(probe[0]) - objective.ridge[0] * probe[0]
        token_damping = 1e-3 * objective.ridge.max()
        return (probe[0] @ self._conjugate_gradients(image, token_damping))[None]

    def _times(self, direction: Array) -> Array:
        """The undamped matrix times a vector."""
        weights, product = self._linearised, self._product
        self._sweeper.run(Sweep(weights, repeat=True, velocity=direction[None], gradient=product))
        self._objective.complete_product(weights, direction[None], product)
        return product[0]

    def _conjugate_gradients(self, residual: Array, damping: Array) -> Array:
        ridge = self._objective.ridge
        shift = damping + (0 if ridge is None else ridge[0]) if self._preconditioned else 0
        scales = 1 / (self._diagonal[0] + shift)
        solution, direction = 0 * residual, scales * residual
        size = float(residual @ direction)
        small_enough = self._forcing**2 * size
        for _ in range(self._max_products):
            if not size > small_enough:
                break
            product = self._times(direction) + damping * direction
            length = size / (direction @ product)
            solution, residual = solution + length * direction, residual - length * product
            previous, size = size, float(residual @ (scales * residual))
            direction = scales * residual + size / previous * direction
        return solution
