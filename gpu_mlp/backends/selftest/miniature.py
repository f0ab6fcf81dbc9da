"""A small random problem that runs the same kernels as a given one."""

from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.protocol import Array, Backend, Rows, SweepSetup
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.formulas.losses import Loss, LossFormula

N_DISTINCT = 19  # Rows. Any more repeat these, so that the reference stays cheap.
WIDTH = 19  # Like the rows, it fills no whole number of tiles.
MOST_UNITS = 80
TAPE_BYTES = 2**25


@dataclass(frozen=True)
class _BareLoss(Loss):
    """A loss's formula, which is all that a kernel sees of it."""

    function: LossFormula
    name = "bare"

    def formula(self, output_activation: Activation) -> LossFormula:
        return self.function


def shrunk(architecture: Architecture, least_weights: int = 0) -> Architecture:
    """The same formulas in the same dtype, in few units."""
    activations = architecture.activations
    if len(set(activations)) == 1:
        activations = activations[:1] * 2
    width = min(WIDTH, MOST_UNITS // (len(activations) + 1) + 1)
    later = *[width] * len(activations), min(architecture.n_outputs, 2)
    n_inputs = max(3, least_weights // later[0])
    return replace(architecture, sizes=(n_inputs, *later), activations=activations, shortcut=True)


@dataclass(frozen=True)
class Miniature:
    """Its numbers are float64, and float32 holds them exactly."""

    architecture: Architecture
    weights: np.ndarray
    inputs: np.ndarray  # The distinct rows.
    targets: np.ndarray
    rows: np.ndarray  # Which distinct row each row is.

    @classmethod
    def draw(cls, architecture: Architecture, n_rows: int = N_DISTINCT) -> "Miniature":
        rng, weights = np.random.default_rng(0), np.empty(architecture.n_weights)
        for link in architecture.links:
            count = link.n_out * link.fan_in
            weights[link.weights :][:count] = rng.uniform(-1, 1, count) / np.sqrt(link.n_in)
        inputs = rng.normal(size=(N_DISTINCT, architecture.n_inputs))
        targets = rng.uniform(0.1, 0.9, (N_DISTINCT, architecture.n_outputs))  # Any loss takes it.
        if architecture.output_activation.normalised:
            targets /= targets.sum(axis=1, keepdims=True)
        weights, inputs, targets = (
            each.astype(np.float32).astype(np.float64) for each in (weights, inputs, targets)
        )
        return cls(architecture, weights, inputs, targets, np.arange(n_rows) % N_DISTINCT)

    def upload(self, backend: Backend, values: np.ndarray) -> Array:
        return backend.xp.asarray(np.array(values, self.architecture.dtype))

    def setup(self, backend: Backend, loss: LossFormula, *, has_targets: bool = True) -> SweepSetup:
        targets = self.upload(backend, self.targets[self.rows]) if has_targets else None
        rows = Rows(self.upload(backend, self.inputs[self.rows]), targets)
        return SweepSetup(self.architecture, rows, _BareLoss(loss), 1, TAPE_BYTES, curvature=True)

    def sums(
        self, losses: np.ndarray, residuals: np.ndarray, jacobian: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The loss and the gradient over all rows, from the distinct rows' terms."""
        counts = self.counts[:, None]
        return np.sum(counts * losses), np.tensordot(counts * residuals, jacobian)

    @property
    def counts(self) -> np.ndarray:
        """How often each distinct row comes."""
        return np.bincount(self.rows, minlength=N_DISTINCT)
