"""A fitted NARX model."""

from dataclasses import dataclass, field

import numpy as np

from gpu_mlp.estimators.dynamic.series import Experiment
from gpu_mlp.estimators.dynamic.system import DynamicSystem
from gpu_mlp.estimators.narx.online import Stream
from gpu_mlp.storage import require, require_array


@dataclass(frozen=True, eq=False)
class NARXSystem(DynamicSystem):
    """Its state is the last samples themselves."""

    stream: Stream = field(default_factory=Stream)
    chose_lags: bool = False  # A program then cannot know how many samples to start a run from.

    @property
    def n_initial(self) -> int:
        return self.lags.longest

    @property
    def least_given(self) -> int:
        return min(self.n_initial, 1) if self.chose_lags else self.n_initial

    def with_states(self, given: Experiment) -> np.ndarray:
        return given.y

    def one_step_ahead(self, experiment: Experiment) -> np.ndarray:
        predictions = self.estimator.predict(self.lags.regressors(experiment))
        given = experiment.y[: self.lags.longest]
        return np.concatenate([given, predictions.reshape(-1, self.outputs.count)])

    def structure(self) -> dict[str, str]:
        return {
            "Output lags": _in_words(self.lags.outputs, self.outputs.titles("y")),
            "Input lags": _in_words(self.lags.inputs, self.inputs.titles("u")),
        }

    def check_loaded(self) -> None:
        super().check_loaded()
        require(self.n_hidden == 0, "the lags do not fit the network")
        for samples in filter(None, [self.stream.tail, *(self.stream.settling or ())]):
            require_array("a stream's inputs", samples.u, (len(samples), self.inputs.count))
            require_array("a stream's outputs", samples.y, (None, self.outputs.count))


def _in_words(table: np.ndarray, names: list[str]) -> str:
    parts = []
    for channel, name in enumerate(names):
        if lags := table[table[:, 0] == channel, 1].tolist():
            is_range = len(lags) > 2 and lags[-1] - lags[0] == len(lags) - 1
            words = f"{lags[0]} to {lags[-1]}" if is_range else ", ".join(map(str, lags))
            parts.append(f"{name} {words}")
    return "; ".join(parts)
