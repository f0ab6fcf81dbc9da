"""The variance of a regression's predictions, in the networks' units."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import mul

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import BAND_ENTRIES, namespace
from gpu_mlp.model.curvature import MOST_WEIGHTS, Curvature, OutputCurvature
from gpu_mlp.network.network import Network
from gpu_mlp.storage import Storable, require, require_array

# Other networks that fit about as well, each with the weight of its squared distance.
type Rivals = Sequence[tuple[Network, float]]

LOG_SHAPES = -5.0, 4.0  # The bounds of what `ErrorBars.shape` gives.
TINY = 1e-300
MOST_LEVELS, MOST_VARIANCE_INPUTS = 12, 24
GAP_SLOPE = 0.3  # The share of its slope by which a line between two levels may be wrong.


@dataclass(frozen=True, eq=False)
class ErrorBars(Storable):
    """A new reading has the variance  shape (noise + gain doubt) + excess.

    The doubt is the larger of `scales` j Q j, for the first network, and a committee's variance;
    plus the rivals' weighted squared distances. The excess is for where no row has been: outside
    the `box`, each input's typical slope may be wrong by all of itself; and between an input's
    `levels`, by some of itself, and the rivals may be right.
    """

    noise: np.ndarray  # (M,)
    scales: np.ndarray  # (M,)
    curvature: Curvature | OutputCurvature | None
    gains: np.ndarray | None = None  # (M,)
    rivals: tuple[Network, ...] = ()
    rival_weights: np.ndarray = field(default_factory=lambda: np.empty(0))
    shape: Network | None = None  # From `variance_inputs` to a logarithm for each output.
    box: np.ndarray | None = None  # (2, n_inputs)
    slopes: np.ndarray | None = None  # (M, n_inputs)
    levels: np.ndarray | None = None  # (n_inputs, MOST_LEVELS): in order, or all NaN.

    def variances(
        self, networks: Sequence[Network], inputs: Array, *, include_noise: bool
    ) -> Array:
        """For each scaled row and output: that of a new reading, or else of the curve."""
        variances = namespace(inputs).empty((len(inputs), len(self.noise)))
        for band in _bands(networks, len(inputs)):
            factors, noise = self.factors(networks, inputs[band])
            variances[band] = _squares(factors) + include_noise * noise
        return variances

    def factors(self, networks: Sequence[Network], inputs: Array) -> tuple[Array, Array]:
        """F, (rows, M, any), with F F^T each output's covariance of the curve; and the noise."""
        if self.curvature is None and len(networks) == 1:
            raise ValueError(
                "This model has no curvature matrix for error bars: it was fitted or saved without "
                "one. Fit it with error_bars=True, and save it so."
            )
        xp = namespace(inputs)
        members = xp.concatenate([_outputs(each, inputs) for each in networks], axis=2)
        mean = members.sum(axis=2)[..., None] / len(networks)
        distances = [_outputs(rival, inputs) - mean for rival in self.rivals]
        parts = [self._doubt(networks, inputs, members - mean)]
        parts += map(mul, np.sqrt(self.rival_weights).tolist(), distances)
        shape = xp.ones(mean.shape[:2])
        if self.shape is not None:
            logs = self.shape.predict(variance_inputs(inputs, mean[..., 0]))
            shape = xp.exp(logs.clip(*LOG_SHAPES))
        gains = shape if self.gains is None else shape * xp.asarray(self.gains)
        factors = xp.concatenate(parts, axis=2) * xp.sqrt(gains)[..., None]
        if self.box is not None:
            factors = xp.concatenate([factors, *self._excess(inputs, distances)], axis=2)
        return factors, shape * xp.asarray(self.noise)

    def with_networks(self, change: Callable[[Network], Network]) -> "ErrorBars":
        shape = self.shape and change(self.shape)
        return replace(self, rivals=tuple(map(change, self.rivals)), shape=shape)

    def without_curvature(self) -> "ErrorBars":
        """The same, less what makes a file large."""
        return replace(self, curvature=None)

    def check_sizes(self, network: Network) -> None:
        """Refuse loaded arrays that do not fit the network."""
        n_inputs, n_outputs = network.architecture.n_inputs, network.architecture.n_outputs
        require_array("the noise", self.noise, (n_outputs,))
        require_array("the error bars' scales", self.scales, (n_outputs,))
        require_array("the rivals' weights", self.rival_weights, (len(self.rivals),))
        if self.gains is not None:
            require_array("the error bars' gains", self.gains, (n_outputs,))
        if self.box is not None:
            require_array("the error bars' box", self.box, (2, n_inputs))
            require_array("the typical slopes", self.slopes, (n_outputs, n_inputs))
            require_array("the inputs' levels", self.levels, (n_inputs, MOST_LEVELS))
        others = [(each, n_inputs) for each in self.rivals]
        others += (
            [] if self.shape is None else [(self.shape, _n_variance_inputs(n_inputs) + n_outputs)]
        )
        for other, width in others:
            ends = other.layer_sizes[0], other.layer_sizes[-1]
            require(ends == (width, n_outputs), "a network of the error bars does not fit")
        if self.curvature is not None:
            self.curvature.check_sizes(network)

    def _doubt(self, networks: Sequence[Network], inputs: Array, deviations: Array) -> Array:
        """Both estimate one thing, so their sum is brought down to the larger."""
        xp, spread = namespace(inputs), deviations / max(len(networks) - 1, 1) ** 0.5
        if self.curvature is None:
            return spread
        scales = xp.asarray(np.sqrt(self.scales)[:, None])
        images = self.curvature.images(networks[0], inputs) * scales
        first, second = _squares(images), _squares(spread)
        share = xp.maximum(first, second) / (first + second + TINY)
        return xp.concatenate([images, spread], axis=2) * xp.sqrt(share)[..., None]

    def _excess(self, inputs: Array, distances: list[Array]) -> list[Array]:
        xp, levels = namespace(inputs), np.asarray(self.levels)
        (low, high), slopes = xp.asarray(self.box), xp.asarray(self.slopes)
        inside = xp.minimum(xp.maximum(inputs, low), high)
        beyond = inputs - inside
        # It starts gently, since a smooth function does not turn at the very edge of the box.
        parts = [(beyond * abs(beyond) / (abs(beyond) + (high - low) / 4 + TINY))[:, None] * slopes]
        if len(columns := np.flatnonzero(levels[:, 0] < levels[:, -1])):
            n_gaps = xp.asarray(np.count_nonzero(np.diff(levels[columns]), axis=1))
            levels, columns = xp.asarray(levels[columns]), xp.asarray(columns)
            gaps = abs(inside[:, columns, None] - levels).min(axis=2)
            parts.append((GAP_SLOPE * gaps / n_gaps**2)[:, None] * slopes[:, columns])
            depth = xp.minimum(4 * (gaps * n_gaps / (high - low)[columns]).max(axis=1), 1)
            # A poor rival counts for more here.
            weights = (self.rival_weights / max(len(distances), 1)) ** 0.25
            parts += [depth[:, None, None] * each for each in map(mul, weights.tolist(), distances)]
        return parts


def variance_inputs(inputs: Array, outputs: Array) -> Array:
    """What the size of the errors may depend on: the outputs, and the inputs if they are few."""
    inputs = inputs[:, : _n_variance_inputs(inputs.shape[1])]
    return namespace(inputs).concatenate([inputs, outputs], axis=1).astype(np.float64)


def _n_variance_inputs(n_inputs: int) -> int:
    return n_inputs * (n_inputs <= MOST_VARIANCE_INPUTS)


def _bands(networks: Sequence[Network], n_rows: int) -> Iterator[slice]:
    architecture = networks[0].architecture
    width = min(architecture.n_weights, MOST_WEIGHTS) + architecture.n_inputs + len(networks)
    length = max(BAND_ENTRIES // (architecture.n_outputs * width), 1)
    return (slice(first, first + length) for first in range(0, n_rows, length))


def _outputs(network: Network, inputs: Array) -> Array:
    return network.predict(inputs).astype(np.float64)[..., None]


def _squares(factors: Array) -> Array:
    return (factors * factors).sum(axis=2)
