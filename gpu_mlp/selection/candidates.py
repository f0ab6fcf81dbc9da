"""Ways to fit: a network's layers, its starting weights and the kind of its decay."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from enum import Enum

import numpy as np

from gpu_mlp.formulas.activations import HiddenActivations
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import layers_of
from gpu_mlp.objective.spec import EvidenceSettings
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers.hessian_free import quick_hessian_free
from gpu_mlp.steps.relevance import FIRST_SPREAD

# For a row of unit weight.
LIGHT_ALPHAS = 1e-4, 0.03  # The first, and the most.
FIRST_NOISE = 1e-3
SLIGHT_ALPHA, TOTAL_ALPHA = 2e-5, 1e6  # Times the rows.

EVEN_SPAN = np.sqrt(3)  # Evenly spread inputs reach this far once they are standardised.


class Decay(Enum):
    """Each value is how a summary describes it."""

    GIVEN = "the decay that the settings give"
    SHARED = "one decay, by evidence"
    PER_INPUT = "a decay for each input, by evidence"
    LIGHT = "a light decay"  # Evidence can take a hard function for noise; this cannot.
    SLIGHT = "a slight, fixed decay"
    HEAVY = "a heavy decay"  # It halves a line's slopes: the hedge where the rows cannot decide.
    TOTAL = "no dependence on the inputs"


@dataclass(frozen=True)
class Candidate:
    hidden: tuple[int, ...]
    activation: HiddenActivations
    decay: Decay
    gentle: bool = False  # A shared decay starts small and grows slowly, which suits many rows.
    iterative: bool = False  # Its steps are by conjugate gradients, which need no matrix.

    @property
    def is_plain(self) -> bool:
        """Whether it is a constant or a line."""
        return self.decay is Decay.TOTAL or not self.hidden

    @property
    def takes_caution(self) -> bool:
        return self.decay in (Decay.SHARED, Decay.PER_INPUT) and not self.is_plain

    def task(self, task: Task, caution: float) -> Task:
        """The task under this decay. `caution` multiplies what evidence estimates.

        No output bias decays, or it would know the mean of all the rows, the held ones among them.
        """
        mean_weight, has_noise = task.mean_weight, task.objective.loss.has_noise
        factor = caution if self.takes_caution else 1
        if self.iterative:
            task = task.with_run(solver=quick_hessian_free())
        match self.decay:
            case Decay.SHARED if self.gentle and has_noise:
                evidence = EvidenceSettings(factor, free_output_biases=True, most_change=2)
                return task.with_objective(evidence=evidence, alpha=FIRST_NOISE * mean_weight)
            case Decay.SHARED:
                return task.with_objective(
                    evidence=EvidenceSettings(factor, free_output_biases=True)
                )
            case Decay.PER_INPUT:
                noise = FIRST_NOISE * mean_weight if has_noise else 0
                evidence = EvidenceSettings(factor, per_input=True)
                # Long after exact rows are met, the decays go on smoothing between them.
                return task.with_objective(evidence=evidence, alpha=noise).with_run(gradient_tol=0)
            case Decay.LIGHT:
                evidence = EvidenceSettings(
                    1, LIGHT_ALPHAS[1] / (2 * len(task.data)), free_output_biases=True
                )
                return task.with_objective(evidence=evidence, alpha=LIGHT_ALPHAS[0] * mean_weight)
            case Decay.SLIGHT:
                alpha = SLIGHT_ALPHA * mean_weight * len(task.data)
                return task.with_objective(evidence=None, alpha=alpha)
            case Decay.HEAVY:
                # With far more inputs than rows a line is already shy, and loses a quarter.
                n_rows, n_inputs = task.data.inputs.shape
                alpha = mean_weight * max(n_rows, n_inputs / 3) / (1 if has_noise else 4)
                return task.with_objective(evidence=None, alpha=alpha)
            case Decay.TOTAL:
                alpha = TOTAL_ALPHA * mean_weight * len(task.data)
                return task.with_objective(evidence=None, alpha=alpha)
        return task


@dataclass(frozen=True)
class Starter:
    """Makes candidates' networks. They take all else, such as their dtype, from `networks`."""

    networks: Sequence[Network]  # Those that the settings give.
    seed: int
    warm: bool = False  # They are trained already.

    @property
    def given(self) -> Candidate:
        architecture = self.networks[0].architecture
        return Candidate(architecture.sizes[1:-1], architecture.activations, Decay.GIVEN)

    def network(self, candidate: Candidate, member: int) -> Network:
        if self.warm or (candidate == self.given and member < len(self.networks)):
            return deepcopy(self.networks[member % len(self.networks)])
        like, rng = self.networks[0], np.random.default_rng([self.seed, member])
        architecture = like.architecture
        network = Network(
            [architecture.n_inputs, *candidate.hidden, architecture.n_outputs],
            candidate.activation if candidate.hidden else "tanh",
            architecture.output_activation,
            shortcut=architecture.shortcut and (bool(candidate.hidden) or candidate == self.given),
            init="fan_in" if candidate.decay is Decay.SLIGHT else "nguyen_widrow",
            dtype=architecture.dtype,
            device=like.device,
            random_state=rng,
        )
        first = layers_of(network)[0][0]
        if candidate.is_plain and candidate != self.given:
            network.weights[:] = 0
            layers_of(network)[-1][1][:] = 0.1  # Or a constant would have no step to take.
        elif candidate.decay is Decay.LIGHT:
            first /= EVEN_SPAN  # Nguyen and Widrow's weights cover -1 to 1.
        elif candidate.takes_caution:
            _start_smooth(network, rng)
        first *= layers_of(like)[0][0].any(axis=0)  # A constant input has no weights.
        return network


def _start_smooth(network: Network, rng: np.random.Generator) -> None:
    """A draw from the prior that evidence starts with, but with outputs near zero."""
    layers = layers_of(network)
    spreads = [(FIRST_SPREAD, 1.0), *[(1.0, 0.5)] * (len(layers) - 2), (0.1, 0.0)]
    for (matrix, biases), (of_sums, of_biases) in zip(layers, spreads, strict=True):
        matrix[...] = rng.normal(0, of_sums / np.sqrt(matrix.shape[1]), matrix.shape)
        biases[...] = rng.normal(0, of_biases, biases.shape)
