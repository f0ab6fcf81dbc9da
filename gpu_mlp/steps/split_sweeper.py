"""Sweeps whose loss and gradient are exact, and whose curvature comes from a sample."""

from dataclasses import replace

from gpu_mlp.backends.protocol import Array, Sweep, Sweeper
from gpu_mlp.objective.objective import Objective


def excess(direction: float, exact: float, sampled: float) -> float:
    return direction * (exact - sampled)


class SplitSweeper:
    """Offers the results that are sums over rows, for a problem that has `curvature_rows`."""

    def __init__(self, objective: Objective, whole: Sweeper) -> None:
        self._backend, self._whole = objective.backend, whole
        block = objective.problem.curvature_block
        self._sample = block.sweeper(replace(objective.setup, rows=block.rows, curvature=True))
        self._exact, self._sampled = objective.new_vectors(), objective.new_vectors()

    def run(self, sweep: Sweep) -> None:
        is_exact = sweep.direction is None and sweep.diagonal is None
        if not is_exact or sweep.matrix is not None:
            self._sample.run(replace(sweep, repeat=False))  # Its tape may be of other weights.
        if is_exact:
            self._whole.run(replace(sweep, matrix=None))

    def missed_curvature(self, weights: Array, direction: Array, out: Array) -> None:
        exact, sampled = self._exact, self._sampled
        self._whole.run(Sweep(weights, velocity=direction, gradient=exact))
        self._sample.run(Sweep(weights, velocity=direction, gradient=sampled))
        self._backend.sum(excess, direction, exact, sampled, out=out[None], where=None)
