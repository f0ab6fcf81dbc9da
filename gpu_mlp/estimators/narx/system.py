"""A fitted dynamic model: a static one from regressors to outputs, and the lags around it."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpu_mlp.estimators.narx.lags import Lags
from gpu_mlp.estimators.narx.online import Stream
from gpu_mlp.estimators.narx.series import Channels, Experiment, read_long_enough
from gpu_mlp.estimators.narx.shooting import OPEN_LOOP
from gpu_mlp.estimators.narx.simulation import free_run
from gpu_mlp.estimators.reading import UserData
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.storage import Storable, require, require_array


@dataclass(frozen=True, eq=False)
class System(Storable):
    """All that a fit leaves a `NARXRegressor`, whose attributes describe these fields."""

    estimator: MLPRegressor
    lags: Lags
    inputs: Channels
    outputs: Channels
    output_range: np.ndarray
    stream: Stream = field(default_factory=Stream)
    window: int | None = OPEN_LOOP
    n_iter: int = 0
    validation_errors: dict[int | None, float] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        return self.estimator.model_

    @property
    def fitted(self) -> Fitted:
        return self.estimator._fitted

    def holding(self, fitted: Fitted) -> "System":
        return replace(self, estimator=self.estimator._holding(fitted))

    def read(self, u: UserData, y: UserData, label: str = "") -> Experiment:
        return read_long_enough(u, y, self.inputs, self.outputs, label, self.lags.longest)

    def one_step_ahead(self, experiment: Experiment) -> np.ndarray:
        predictions = self.estimator.predict(self.lags.regressors(experiment))
        given = experiment.y[: self.lags.longest]
        return np.concatenate([given, predictions.reshape(-1, self.outputs.count)])

    def free_run(self, u: np.ndarray, y_init: np.ndarray) -> np.ndarray:
        return free_run(self.model, self.lags, u, y_init, self.output_range)

    def check_loaded(self) -> None:
        lags, columns = self.lags, self.model.columns
        for table, channels in ((lags.outputs, self.outputs), (lags.inputs, self.inputs)):
            require_array("a table of lags", table, (None, 2), np.signedinteger)
            fit = (table >= 0).all() and (table[:, 0] < channels.count).all()
            require(bool(fit), "the lags do not fit the channels")
        ends = len(lags.outputs) + len(lags.inputs), self.outputs.count
        require(ends == (columns.n_inputs, columns.n_outputs), "the lags do not fit the network")
        require_array("the outputs' range", self.output_range, (2, self.outputs.count))
        for samples in filter(None, [self.stream.tail, *(self.stream.settling or ())]):
            require_array("a stream's inputs", samples.u, (len(samples), self.inputs.count))
            require_array("a stream's outputs", samples.y, (None, self.outputs.count))
