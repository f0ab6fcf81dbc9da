"""A user's own residual block, whole in this one file."""

from dataclasses import dataclass

import numpy as np

from gpu_mlp.backends.protocol import Sweep
from gpu_mlp.objective.penalties import Penalty
from gpu_mlp.objective.residual_block import JacobianBlock


@dataclass(frozen=True, eq=False)
class OutputPrior(Penalty):
    """Half the mean square of one output's distance from `mean`, at some points."""

    points: np.ndarray
    output: int
    mean: float

    def block(self, setup):
        return OutputPriorBlock(setup, self)


class OutputPriorBlock(JacobianBlock):
    def __init__(self, setup, prior):
        super().__init__(setup, setup.total_weights * prior.strength / len(prior.points))
        self.prior, self.xp = prior, setup.backend.xp
        self.points, self.n_outputs = self.xp.asarray(prior.points), setup.architecture.n_outputs

    def residuals(self, weights):
        outputs = self.xp.empty((len(weights), len(self.points), self.n_outputs))
        self.setup.sweeper(self.points).run(Sweep(weights, outputs=outputs))
        return outputs[:, :, self.prior.output] - self.prior.mean

    def jacobian_rows(self, weights):
        for piece in self.pieces(len(self.points), self.n_outputs):
            points = self.points[piece]
            rows = self.xp.empty((len(weights), len(points) * self.n_outputs, weights.shape[1]))
            self.setup.sweeper(points).run(Sweep(weights, jacobian=rows))
            yield rows[:, self.prior.output :: self.n_outputs]
