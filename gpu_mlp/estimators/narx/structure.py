"""A choice of lags, and linear models to start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice

import numpy as np

from gpu_mlp.estimators.dynamic.basis import whitening_of
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.problem import Measurements, Split, Structure
from gpu_mlp.estimators.dynamic.template import linear_network, regress
from gpu_mlp.estimators.dynamic.training import Candidate
from gpu_mlp.estimators.narx.system import NARXSystem
from gpu_mlp.estimators.narx.template import scaled_record, start_model
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.network.network import Network

LEAST_DEVIATION = 1e-5
MOST_ROWS = 20_000  # From which a linear start is found.


@dataclass(frozen=True, eq=False)
class Lagged(Structure):
    untrained: Fitted
    is_chosen: bool  # By the fit, and not by the user.

    @classmethod
    def of(cls, given: Measurements, lags: Lags, *, is_chosen: bool) -> "Lagged":
        spec, flat = given.spec, given.outputs.flat
        untrained = start_model(spec, lags, given.scales, given.n_samples, flat, given.seed)
        usable = [each for each in given.experiments if len(each) > lags.longest]
        record, objective = scaled_record(spec, untrained.model, lags, usable)
        return cls(given, lags, Split.of(record, given.n_held), objective, untrained, is_chosen)

    def system(self, networks: Sequence[Network], alpha: float) -> NARXSystem:
        given, (model, continuation, history) = self.measurements, self.untrained
        if len(networks[0].layer_sizes) < len(model.architecture.sizes):
            # It keeps the layers that were asked for, which `partial_fit` can then use.
            rng = np.random.default_rng(given.seed)
            networks = [self.with_units(networks[0], rng) for _ in model.networks]
        model = replace(model, networks=tuple(islice(cycle(networks), len(model.networks))))
        estimator = given.template._holding(
            Fitted(model, replace(continuation, alpha=alpha), history)
        )
        channels = given.inputs, given.outputs, given.scales.output_range
        return NARXSystem(estimator, self.lags, *channels, chose_lags=self.is_chosen)

    def conditioning(self) -> tuple[np.ndarray, np.ndarray]:
        return self._conditioning

    def linear_start(self) -> Candidate:
        """Least squares, one step ahead."""
        network = linear_network(self.measurements.spec, *regress(*self._sample))
        return Candidate(self, [network])

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        record = self.rows.training
        rows = np.flatnonzero(record.counted.all(axis=1))
        rows = rows[:: -(-len(rows) // MOST_ROWS)]
        return record.X[rows].astype(np.float64), record.Y[rows].astype(np.float64)

    @cached_property
    def _conditioning(self) -> tuple[np.ndarray, np.ndarray]:
        Y = self.rows.training.Y
        changes = np.sqrt(np.nanmean(np.diff(Y, axis=0, prepend=Y[:1]) ** 2, axis=0))
        changes = changes.astype(np.float64).clip(LEAST_DEVIATION, 1)
        return whitening_of(self._sample[0], changes.min()), changes
