"""The tape: every value that a pass over one row leaves behind, each a numbered feature.

The features are the inputs, then planes that each hold one value per hidden and output unit, and
last the constant 1 that a bias multiplies. Unit u of plane p is feature u + p * n_units. How the
rows of a feature lie in memory is each backend's choice.
"""

from enum import IntEnum
from typing import NamedTuple

from gpu_mlp.backends.architecture import Architecture

MOST_FEATURES = 2**25  # The kernels address a block of the tape with 32 bits.


class Plane(IntEnum):
    """What a plane holds. Once a loss is applied, an output unit's f is the residual."""

    VALUE = 0  # y = f(v)
    SLOPE = 1  # f'(v)
    BEND = 2  # f''(v)
    DELTA = 3  # The derivative of the loss, or of any weighted sum of residuals, by v.
    VELOCITY = 4  # The first and second derivatives of y along a direction in weight space.
    ACCELERATION = 5
    SENSITIVITY = 6  # Marquardt's derivative of one output by v; one such plane per output.


class TapeLayout(NamedTuple):
    """A tape's dimensions, as the kernels read them."""

    n_inputs: int
    n_outputs: int
    n_units: int
    n_features: int
    n_weights: int
    n_layers: int
    n_links: int
    softmax: int

    @classmethod
    def of(cls, architecture: Architecture, *, curvature: bool) -> "TapeLayout":
        """The planes after DELTA exist only with `curvature`."""
        n_planes = Plane.SENSITIVITY + architecture.n_outputs if curvature else Plane.DELTA + 1
        n_features = architecture.n_inputs + n_planes * architecture.n_units + 1
        return cls._checked(architecture, architecture.n_units, n_features)

    @classmethod
    def of_jets(cls, architecture: Architecture, n_channels: int) -> "TapeLayout":
        """The planes are those of kernels/jets.cu, in which the inputs count as units."""
        n_units = architecture.n_inputs + architecture.n_units
        return cls._checked(architecture, n_units, 3 * (n_channels + 1) * n_units)

    @classmethod
    def _checked(cls, architecture: Architecture, n_units: int, n_features: int) -> "TapeLayout":
        if n_features > MOST_FEATURES:
            raise ValueError(
                f"This network keeps {n_features:,} values for each row, over the limit of "
                f"{MOST_FEATURES:,}. Use fewer outputs or fewer units."
            )
        return cls(
            n_inputs=architecture.n_inputs,
            n_outputs=architecture.n_outputs,
            n_units=n_units,
            n_features=n_features,
            n_weights=architecture.n_weights,
            n_layers=len(architecture.layers),
            n_links=len(architecture.links),
            softmax=int(architecture.output_activation.normalised),
        )

    @property
    def one(self) -> int:
        """The feature that is always 1."""
        return self.n_features - 1
