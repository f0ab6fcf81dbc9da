"""Adding units and layers for as long as they help."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from gpu_mlp.data.data import Data
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import add_layer, add_unit
from gpu_mlp.selection.curvature import criteria_of, curvature_of
from gpu_mlp.selection.recipe import Fit
from gpu_mlp.selection.task import Task
from gpu_mlp.training.history import Iteration

PLATEAU_STEPS, PLATEAU_FALL = 20, 0.01  # A unit is added once E falls by less in so many steps.
PATIENCE = 3  # Additions that bring no gain.
LAYER_GAIN = 0.1  # A new layer is this far into its activation: nearly linear, yet quick to bend.


@dataclass(frozen=True)
class Grower:
    """Judges each size by its loss on `held`, or with no such rows by BIC."""

    task: Task
    held: Data | None
    error: Callable[[Network], float]
    max_units: int  # In each layer.
    max_layers: int  # Hidden ones.
    goal: float | None
    rng: np.random.Generator

    def run(self, network: Network) -> tuple[Fit, list[tuple[tuple[int, ...], float]]]:
        """The best fit, and the hidden layers and the error of each size tried."""
        fit = best = self._trained(deepcopy(network))
        best_score, n_failures, path = np.inf, 0, []
        while True:
            network = deepcopy(fit.networks[0])
            hidden = network.layer_sizes[1:-1]
            path.append((hidden, self.error(network)))
            if self.goal is not None and path[-1][1] <= self.goal:
                return fit, path
            if (score := self._score(fit)) < best_score:
                best, best_score, n_failures = fit, score, 0
            else:
                n_failures += 1
            if n_failures < PATIENCE and min(hidden) < self.max_units:
                add_unit(network, int(np.argmin(hidden)), self.rng)
            elif len(best.networks[0].layer_sizes) - 2 == len(hidden) < self.max_layers:
                network, n_failures = deepcopy(best.networks[0]), 0
                add_layer(network, LAYER_GAIN)
            else:
                return best, path
            fit = self._trained(network)

    def _trained(self, network: Network) -> Fit:
        losses = []

        def on_plateau(step: Iteration) -> bool:
            losses.append(step.loss)
            recent = losses[-PLATEAU_STEPS - 1 :]
            return len(recent) > PLATEAU_STEPS and recent[-1] > (1 - PLATEAU_FALL) * max(recent)

        return Fit(self.task, [network], self.task.with_run(callback=on_plateau).train([network]))

    def _score(self, fit: Fit) -> float:
        network = fit.networks[0]
        if self.held is not None:
            return self.task.data_loss(network, self.held)
        gamma = curvature_of(network, fit.settled)[0].effective_weights
        return criteria_of(network, self.task, gamma)[1]
