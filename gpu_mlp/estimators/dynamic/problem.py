"""What one fit of a dynamic model is given, and the structures that it may try."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.record import Record
from gpu_mlp.estimators.dynamic.series import Channels, Experiment
from gpu_mlp.estimators.dynamic.system import DynamicSystem
from gpu_mlp.estimators.dynamic.template import Scales, hidden_layers, new_network
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.network.free_run import run_freely
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import layers_of
from gpu_mlp.objective.spec import ObjectiveSpec

SHORT_RECORD = 2500
MOST_ENTRIES = 10**7  # In the rows of a size that a search tries. It holds all sizes at once.


@dataclass(frozen=True, eq=False)
class Measurements:
    """Checked experiments, whose outputs may have gaps, and the settings of their fit."""

    template: MLPRegressor
    spec: FitSpec
    seed: int
    inputs: Channels
    outputs: Channels
    experiments: list[Experiment]
    validation_fraction: float
    discounted_rows: tuple[int, ...] = ()

    @cached_property
    def scales(self) -> Scales:
        return Scales.of(self.experiments, self.spec)

    @cached_property
    def training(self) -> list[Experiment]:
        """The scaled samples before the held-out ones, with any gaps filled."""
        n_left, parts = self.n_samples - self.n_held, []
        for each in self.experiments:
            if n_left > 0:
                filled = self.scales.apply(each[:n_left]).filled()
                parts.append(Experiment(filled.u, np.nan_to_num(filled.y)))
            n_left -= len(each)
        return parts

    @property
    def n_samples(self) -> int:
        return sum(map(len, self.experiments))

    @property
    def is_short(self) -> bool:
        """Whether the held-out samples are too few to trust alone."""
        return self.n_samples <= SHORT_RECORD

    @property
    def n_targets(self) -> int:
        return self.n_samples * self.outputs.count

    @property
    def n_held(self) -> int:
        return min(round(self.validation_fraction * self.n_samples), self.n_samples - 1)

    @property
    def longest(self) -> int:
        return max(map(len, self.experiments))


class Split(NamedTuple):
    """A structure's records. With too few rows to hold any out, all three are the same."""

    whole: Record
    training: Record
    held: Record

    @classmethod
    def of(cls, whole: Record, n_held: int, fold: int = 0) -> "Split":
        return cls(whole, *whole.split(n_held, whole.lead, fold))

    @property
    def holds_out(self) -> bool:
        return self.held is not self.whole


@dataclass(frozen=True, eq=False)
class Structure(ABC):
    """A choice of what the networks read and feed back, with the rows as they then see them."""

    measurements: Measurements
    lags: Lags
    rows: Split
    objective: ObjectiveSpec  # But for its decay and its windows.

    @abstractmethod
    def system(self, networks: Sequence[Network], alpha: float) -> DynamicSystem: ...

    @abstractmethod
    def conditioning(self) -> tuple[np.ndarray, np.ndarray]:
        """A matrix that whitens the networks' inputs, and each output's usual change in a step."""

    def on_fold(self, fold: int) -> Self:
        """The same, with an earlier block of rows held out."""
        return replace(self, rows=Split.of(self.rows.whole, self.measurements.n_held, fold))

    def with_units(self, linear: Network, rng: np.random.Generator) -> Network:
        """The same function, as the shortcut beside random hidden units that feed nothing yet."""
        given, ((matrix, biases),) = self.measurements, layers_of(linear)
        n_outputs, n_inputs = matrix.shape
        layers = hidden_layers(given.spec, n_inputs, n_outputs, given.n_targets)
        spec = replace(given.spec, shortcut=True)
        network = new_network(spec, (n_inputs, *layers, n_outputs), rng)
        last, last_biases = layers_of(network)[-1]
        last[:], last_biases[:] = 0, biases
        network.weights[network.architecture.links[-1].matrix_slice] = matrix.ravel()
        return network

    def lead(self, window: int | None) -> int:
        """That of the training runs."""
        return 0

    def started(self, network: Network, runs: Record, *, to_train: bool = False) -> Record:
        """The runs, each with its initial state in its first row."""
        return runs

    def following(self, outputs: np.ndarray) -> Self:
        """The structure for a network that has these outputs in training."""
        return self

    def run(self, network: Network, runs: Record) -> np.ndarray:
        """The network's outputs over `started` runs."""
        with np.errstate(all="ignore"):
            return run_freely(network, runs.X, self.lags.feedback(runs.lengths))

    def errors(self, network: Network, runs: Record) -> np.ndarray:
        return runs.errors(self.run(network, self.started(network, runs)))

    def forecast_errors(self, network: Network, runs: Record) -> np.ndarray:
        """The same, with each run started just as the fitted model will start one."""
        return self.errors(network, runs)
