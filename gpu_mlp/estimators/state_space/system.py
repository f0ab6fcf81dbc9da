"""A fitted state-space model."""

from dataclasses import dataclass

import numpy as np

from gpu_mlp.estimators.dynamic.record import Record
from gpu_mlp.estimators.dynamic.series import Experiment
from gpu_mlp.estimators.dynamic.system import DynamicSystem
from gpu_mlp.estimators.state_space.observer import observe, settle
from gpu_mlp.estimators.state_space.states import StatePrior, initial_states
from gpu_mlp.storage import require, require_array


@dataclass(frozen=True, eq=False)
class StateSpace(DynamicSystem):
    """Its static model leads from the state and the delayed inputs to the next state and y."""

    prior: StatePrior
    gain: np.ndarray  # (n_states, n_outputs): of the observer.
    n_fitted: int  # The first state is fitted to so many samples.

    @property
    def n_initial(self) -> int:
        return self.lags.longest + self.n_fitted

    @property
    def least_given(self) -> int:
        return 1

    def with_states(self, given: Experiment) -> np.ndarray:
        model, lags, size, first = self.model, self.lags, self.n_hidden, self.lags.longest
        outputs = np.zeros((len(given), model.columns.n_outputs))
        raw, y = lags.regressors(Experiment(given.u, outputs)), given.y[first:]
        X = model.inputs.apply(raw[: self.n_fitted], np.dtype(np.float64))
        Y = (y[: len(X)] - model.outputs.offset[size:]) / model.outputs.scale[size:]
        run, end = Record(X, Y, [len(X)]), first + len(X)
        X[:1, :size] = initial_states(model.network, lags, self.prior, run, len(X))
        outputs[first:end] = settle(model, self.gain, run)
        if end < len(given):
            later = raw[len(X) :, size:], y[len(X) :]
            with np.errstate(all="ignore"):
                outputs[end:] = observe(model, self.gain, outputs[end - 1, :size], *later)
        outputs[:first] = outputs[first]
        return outputs

    def one_step_ahead(self, experiment: Experiment) -> np.ndarray:
        expected = self.with_states(experiment)
        return self._measured(expected, len(experiment), experiment.y[: self.n_initial])

    def structure(self) -> dict[str, str]:
        delays = zip(self.inputs.titles("u"), self.lags.inputs[:, 1], strict=True)
        return {
            "States": str(self.n_hidden),
            "Dead time": ", ".join(f"{name} {delay}" for name, delay in delays if delay),
        }

    def check_loaded(self) -> None:
        super().check_loaded()
        size = self.n_hidden
        is_usual = self.lags.outputs.tolist() == [[state, 1] for state in range(size)]
        require(is_usual and size > 0 and self.n_fitted > 0, "the states do not fit the network")
        require_array("the observer's gain", self.gain, (size, self.outputs.count))
        self.prior.check_sizes(size)
