"""The fitted model: networks between two chains of transforms."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import move, namespace
from gpu_mlp.data.memory import require_memory
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.committee import committee_outputs, committee_slopes
from gpu_mlp.model.components import Outputs
from gpu_mlp.model.curvature import MOST_WEIGHTS
from gpu_mlp.model.design import MOST_JUDGES, most_informative
from gpu_mlp.model.domain import Domain, Region
from gpu_mlp.model.one_pass import Pass, committee_pass
from gpu_mlp.model.transforms import Transforms
from gpu_mlp.model.uncertainty import ErrorBars
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import merge
from gpu_mlp.objective.penalties import input_range
from gpu_mlp.storage import Storable, require, require_array


@dataclass(frozen=True, eq=False)
class Model(Storable):
    """outputs.invert(networks(inputs.apply(columns.features(x)))); for classes, probabilities.

    Its methods take a table of raw rows, whose backend must be active. They have an index for a
    category, and NaN for a gap. Training changes networks in place, so it works on those of
    `with_own_networks`; and it works on features, which `of_features` takes.
    """

    inputs: Transforms
    networks: tuple[Network, ...]  # A committee of one architecture.
    outputs: Transforms
    uncertainty: ErrorBars | None
    columns: Columns
    input_range: np.ndarray | None  # (2, n_features): the least and greatest values in training.
    domain: Domain | None = None  # Imports, and older files, have the range alone.

    @property
    def architecture(self) -> Architecture:
        return self.networks[0].architecture

    @property
    def network(self) -> Network:
        """A committee's members, merged into a new, wider one."""
        return merge(self.networks)

    @property
    def of_features(self) -> "Model":
        """The model that follows the encoding."""
        n_features = self.inputs.n_raw
        columns = replace(self.columns, n_inputs=n_features, input_names=None, encoding=None)
        return replace(self, columns=columns)

    @property
    def column_range(self) -> np.ndarray | None:
        """(2, n_inputs): that of each column's numbers in training, or its categories' indices."""
        if self.input_range is None or (encoding := self.columns.encoding) is None:
            return self.input_range
        ends = self.input_range[:, : encoding.n_columns].copy()
        for each in encoding.categories:
            ends[:, each.column] = 0, max(len(each.labels) - 1, 0)
        return ends

    @property
    def output_parts(self) -> Outputs:
        return Outputs.of(self.outputs)

    @property
    def noise_deviations(self) -> np.ndarray:
        """Each output's, in the user's units or those of its logarithm."""
        variances = self.output_parts.variances(self._error_bars.noise, include_noise=True)
        return np.sqrt(variances) * self.outputs.scale

    @property
    def region(self) -> Region | None:
        """Where it does not extrapolate, if that is known."""
        if self.input_range is None:
            return None
        return Region.around(self.input_range, self.inputs, self.domain, self.columns.measured)

    def predict(self, rows: Array) -> Array:
        """The values or the probabilities, as a float64 table."""
        return self._respond(rows, with_slopes=False)[0]

    def input_jacobian(self, rows: Array) -> Array:
        """Their derivatives, (n_rows, n_outputs, n_inputs)."""
        return self._respond(rows, with_slopes=True)[1]

    def deviations(self, rows: Array, *, include_noise: bool) -> Array:
        """The standard deviations of new readings, or else of the curve, to first order."""
        scaled, spread = self._spread(rows, include_noise)
        return spread * self._output_slopes(scaled)

    def interval(self, rows: Array, z: float, *, include_noise: bool) -> tuple[Array, Array]:
        """`z` deviations to each side, in the units in which the errors are even."""
        scaled, spread = self._spread(rows, include_noise)
        centres, columnwise = self._centres(scaled), self.output_parts.columnwise
        low, high = (columnwise.invert(centres + side * spread) for side in (-z, z))
        return namespace(rows).minimum(low, high), namespace(rows).maximum(low, high)

    def covariances(self, rows: Array, *, include_noise: bool) -> Array:
        """Between the rows, for each output: (n_rows, n_rows, n_outputs)."""
        xp, n_rows = namespace(rows), len(rows)
        scaled, factors, noise = self._factors(rows, "The covariance", n_rows)
        out, parts = xp.empty((n_rows, *noise.shape)), self.output_parts
        for output in range(noise.shape[1]):
            out[..., output] = factors[:, output] @ factors[:, output].T
        out = parts.variances(out, include_noise=False)
        if include_noise:
            out.reshape(n_rows**2, -1)[:: n_rows + 1] += parts.variances(noise, include_noise=True)
        slopes = self._output_slopes(scaled)
        out *= slopes[:, None]
        out *= slopes
        return out

    def suggest(self, rows: Array, count: int) -> np.ndarray:
        """The numbers of the rows that are most worth measuring, the best first."""
        _, factors, noise = self._factors(rows, "Comparing the candidates", MOST_JUDGES)
        return most_informative(move(factors, CPU), move(noise, CPU), count)

    def is_extrapolating(self, rows: Array) -> Array:
        if (region := self.region) is None:
            raise ValueError(
                "The model was imported without the range of its training inputs, so it cannot "
                "tell where it extrapolates. Call fit or partial_fit on its training rows first."
            )
        if (encoding := self.columns.encoding_for(rows)) is None:
            return region.excludes(rows)
        is_rare = (encoding.counts_at(rows) < encoding.least_count).any(axis=1)
        return is_rare | region.excludes(encoding.apply(rows))

    def having_seen(self, rows: Array) -> "Model":
        """The same function, whose range and domain take in these rows of features too."""
        span, domain = input_range(rows), self.domain
        if self.input_range is None:
            return replace(self, input_range=span, domain=Domain.of(self.inputs, rows))
        span = input_range(np.vstack([span, self.input_range]))
        if domain is not None:
            widens = bool((span != self.input_range).any())
            domain = domain.with_rows(self.inputs, rows, are_new=widens)
        return replace(self, input_range=span, domain=domain)

    def with_own_networks(self, device: str) -> "Model":
        """The same function, with copies of the networks that are to work on `device`."""

        def own(network: Network) -> Network:
            network = copy(network)
            network.device, network.weights = device, network.weights
            return network

        bars = self.uncertainty and self.uncertainty.with_networks(own)
        return replace(self, networks=tuple(map(own, self.networks)), uncertainty=bars)

    def one_pass(self, *, with_slopes: bool) -> Pass:
        """The CPU's kernel for the networks and the transforms next to them."""
        ends = self.inputs.fusible[1], self.outputs.fusible[1]
        return committee_pass(self.networks, *ends, with_slopes=with_slopes)

    def before_pass(self, rows: Array) -> Array:
        """What `one_pass` takes."""
        first = self.inputs.fusible[0]
        return first.apply(rows) if first.steps else rows

    def after_pass(self, rows: Array, values: Array, slopes: Array | None) -> tuple[Array, Array]:
        """The results at `rows`, from those of `one_pass`."""
        return self._finish(self.inputs.fusible[0], self.outputs.fusible[0], rows, values, slopes)

    def check_loaded(self) -> None:
        require(len({each.architecture for each in self.networks}) == 1, "the networks differ")
        architecture = self.architecture
        self.inputs.check_loaded()
        self.outputs.check_loaded()
        ends = self.inputs.n_scaled, self.outputs.n_scaled
        fit = ends == (architecture.n_inputs, architecture.n_outputs)
        require(fit and bool(self.outputs.inverse_steps), "the transforms do not fit the network")
        self.columns.check_sizes(self.inputs.n_raw, self.outputs.n_raw)
        if self.uncertainty is not None:
            self.uncertainty.check_sizes(self.networks[0])
        if self.input_range is not None:
            require_array("the inputs' range", self.input_range, (2, self.inputs.n_raw))
        if self.domain is not None:
            self.domain.check_sizes(self.inputs.n_raw)

    @property
    def _error_bars(self) -> ErrorBars:
        if self.uncertainty is None:
            raise ValueError(
                "Error bars come from fit, not from partial_fit by epochs, an import or an "
                "interrupted fit. Call fit, with warm_start=True to keep the weights. A Poisson or "
                "quantile loss gives none: fit two quantiles for a band."
            )
        return self.uncertainty

    def _spread(self, rows: Array, include_noise: bool) -> tuple[Array, Array]:
        """The scaled rows, and the deviations of the scaled outputs there."""
        bars, scaled = self._error_bars, self._scaled(rows)
        variances = bars.variances(self.networks, scaled, include_noise=include_noise)
        if (ignorance := self._ignorance(rows, scaled)) is not None:
            variances = variances + (ignorance * ignorance).sum(axis=2)
        variances = self.output_parts.variances(variances, include_noise=include_noise)
        return scaled, namespace(rows).sqrt(variances)

    def _factors(self, rows: Array, what: str, n_columns: int) -> tuple[Array, Array, Array]:
        """The scaled rows and `ErrorBars.factors`, if there is room for `n_columns` beside them."""
        bars, architecture = self._error_bars, self.architecture
        width = min(architecture.n_weights, MOST_WEIGHTS) + len(self.networks) + n_columns
        backend, needed = select_backend("auto", data=rows), 32 * len(rows) * width
        way_out = "Pass fewer rows."
        require_memory(needed * self.outputs.n_raw, backend.free_bytes(), backend, what, way_out)
        scaled = self._scaled(rows)
        factors, noise = bars.factors(self.networks, scaled)
        if (ignorance := self._ignorance(rows, scaled)) is not None:
            factors = namespace(rows).concatenate([factors, ignorance], axis=2)
        return scaled, factors, noise

    def _scaled(self, rows: Array) -> Array:
        return self.inputs.apply(self.columns.features(rows), self.architecture.dtype)

    def _ignorance(self, rows: Array, scaled: Array) -> Array | None:
        """More `ErrorBars.factors`, if any cell is a category or a gap that training never had.

        It may be like any typical value, so they are the changes that those make.
        """
        if (encoding := self.columns.encoding_for(rows)) is None:
            return None
        xp, is_unknown = namespace(rows), encoding.counts_at(rows) == 0
        if not len(some := xp.flatnonzero(is_unknown.any(axis=1))):
            return None
        centres, typical = committee_outputs(self.networks, scaled[some]), encoding.typical
        factors = xp.zeros((len(rows), centres.shape[1], len(typical)))
        for k, values in enumerate(typical):
            guesses = self._scaled(xp.where(is_unknown[some], xp.asarray(values), rows[some]))
            factors[some, :, k] = committee_outputs(self.networks, guesses) - centres
        return factors / len(typical) ** 0.5

    def _centres(self, scaled: Array) -> Array:
        return self.output_parts.values(committee_outputs(self.networks, scaled))

    def _output_slopes(self, scaled: Array) -> Array:
        if self.outputs.logarithm is None:  # They do not depend on the values.
            return self.output_parts.slopes(namespace(scaled).ones((1, self.outputs.n_raw)))
        return self.output_parts.slopes(self._centres(scaled))

    def _respond(self, rows: Array, *, with_slopes: bool) -> tuple[Array, Array]:
        # The CPU's pass finds any gap as it goes, so plain numbers need no look beforehand.
        if self.columns.is_plain and (results := self._in_one_pass(rows, with_slopes)):
            return results
        if (encoding := self.columns.encoding_for(rows)) is None:
            return self._by_layers(rows, with_slopes)
        features = encoding.apply(rows)
        results = self._in_one_pass(features, with_slopes) or self._by_layers(features, with_slopes)
        return results[0], encoding.pull_back(results[1], rows) if with_slopes else None

    def _in_one_pass(self, rows: Array, with_slopes: bool) -> tuple[Array, Array] | None:
        """None if it is work for a GPU, or the features are not all finite."""
        first = self.networks[0]
        backend = select_backend(first.device, data=rows, multiply_adds=len(rows) * first.n_weights)
        if backend is CPU:
            n_results = len(rows) * self.outputs.n_raw * (1 + with_slopes * rows.shape[1])
            way_out = "Pass fewer rows at a time."
            require_memory(8 * n_results, CPU.free_bytes(), CPU, "The result", way_out)
            table = np.ascontiguousarray(self.before_pass(rows))
            if (results := self.one_pass(with_slopes=with_slopes).at_rows(table)) is not None:
                return self.after_pass(rows, results[0], results[1] if with_slopes else None)
        return None

    def _by_layers(self, rows: Array, with_slopes: bool) -> tuple[Array, Array]:
        scaled = self.inputs.apply(rows, self.architecture.dtype)
        values = committee_outputs(self.networks, scaled)  # The networks name any bad entry.
        slopes = committee_slopes(self.networks, scaled) if with_slopes else None
        return self._finish(self.inputs, self.outputs, rows, values, slopes)

    def _finish(
        self, inputs: Transforms, outputs: Transforms, rows: Array, values: Array, slopes: Array
    ) -> tuple[Array, Array]:
        """Carry results through the transforms that they have yet to meet."""
        if inputs.steps and slopes is not None:
            slopes = inputs.pull_back(slopes, rows)
        if outputs.steps:
            values, slopes = outputs.invert_with_slopes(values, slopes)
        classes = self.columns.classes
        return (values, slopes) if classes is None else classes.probabilities(values, slopes)
