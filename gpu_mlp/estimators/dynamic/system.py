"""A fitted dynamic model: a static one from regressors to outputs, and the lags around it.

The static model's outputs are any hidden states, and then the measured outputs.
"""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Self

import numpy as np

from gpu_mlp.checks import listed
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.record import OPEN_LOOP
from gpu_mlp.estimators.dynamic.report import Report
from gpu_mlp.estimators.dynamic.series import Channels, Experiment, held_back, read_long_enough
from gpu_mlp.estimators.dynamic.simulation import DivergenceError, free_run, run_jacobian
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.model.summary import describe_networks, labelled
from gpu_mlp.storage import Storable, require, require_array


@dataclass(frozen=True, eq=False)
class DynamicSystem(Storable, ABC):
    """All that a fit leaves its estimator, whose attributes describe these fields."""

    estimator: MLPRegressor
    lags: Lags
    inputs: Channels
    outputs: Channels
    output_range: np.ndarray
    _: KW_ONLY
    window: int | None = OPEN_LOOP
    n_iter: int = 0
    validation_errors: dict[int | None, float] = field(default_factory=dict)
    report: Report | None = None  # Imports, streams, older files and unfinished fits have none.
    discounted_rows: tuple[int, ...] = ()

    @property
    def model(self) -> Model:
        return self.estimator.model_

    @property
    def fitted(self) -> Fitted:
        return self.estimator._fitted

    @property
    def n_hidden(self) -> int:
        return self.model.columns.n_outputs - self.outputs.count

    @property
    @abstractmethod
    def n_initial(self) -> int:
        """The samples from which a run is meant to start."""

    @property
    @abstractmethod
    def least_given(self) -> int:
        """The fewest from which it can."""

    @abstractmethod
    def with_states(self, given: Experiment) -> np.ndarray:
        """The static model's outputs at the given samples, of which the last start a run."""

    @abstractmethod
    def one_step_ahead(self, experiment: Experiment) -> np.ndarray: ...

    @abstractmethod
    def structure(self) -> dict[str, str]:
        """Lines for a summary."""

    def holding(self, fitted: Fitted) -> Self:
        return replace(self, estimator=self.estimator._holding(fitted))

    def read(self, u: UserData, y: UserData, label: str = "") -> Experiment:
        return read_long_enough(u, y, self.inputs, self.outputs, label, self.n_initial)

    def start(self, u: np.ndarray, y_init: np.ndarray) -> Experiment:
        """The given samples, with their states. If too few, the first is taken to have held."""
        n_more = max(self.lags.longest + bool(self.n_hidden) - len(y_init), 0)
        given = Experiment(held_back(u[: len(y_init)], n_more), held_back(y_init, n_more))
        return Experiment(given.u, self.with_states(given))

    def free_run(self, u: np.ndarray, y_init: np.ndarray) -> np.ndarray:
        """`y_init`, and then the model's own outputs to the end of `u`."""
        return self._measured(self._run(u, y_init).y, len(u), y_init)

    def free_run_with_jacobian(self, u: np.ndarray, y_init: np.ndarray) -> tuple[np.ndarray, ...]:
        """That run, and d y[t, m] / d u[s, i] as (t, m, s, i). An estimated state is held fixed."""
        run = self._run(u, y_init)
        n_more = len(run) - len(u)
        jacobian = run_jacobian(self.model, self.lags, run, n_more + len(y_init))
        jacobian[:, :, n_more] += jacobian[:, :, :n_more].sum(axis=2)
        return self._measured(run.y, len(u), y_init), jacobian[n_more:, self.n_hidden :, n_more:]

    def deviations(self, run: np.ndarray, n_given: int) -> np.ndarray:
        """Those of the readings along a free run."""
        if self.report is None:
            raise ValueError(
                "Error bars come from a whole fit, and not from partial_fit, an import, an "
                "interrupted fit or a file of an earlier version. Call fit."
            )
        (low, high), scale = self.output_range, self.model.outputs.scale[self.n_hidden :]
        excursions = (abs(run - run.clip(low, high)) / scale)[n_given:].max(axis=1)
        return np.pad(self.report.spread.along(excursions), ((n_given, 0), (0, 0)))

    def summary(self) -> str:
        report, model = self.report, self.model
        is_linear = report is not None and report.is_linear
        lines = {
            "Model": "linear, since nothing beat that" if is_linear else describe_networks(model),
            **self.structure(),
            "Rows left out": listed(map(str, self.discounted_rows)),
        }
        errors = ["Its errors in free runs are not known, since only a whole fit measures them."]
        if report is not None:
            errors = report.lines(self.outputs.titles("y"))
        return "\n".join(labelled(lines) + errors)

    def check_loaded(self) -> None:
        lags, columns, n_hidden = self.lags, self.model.columns, self.n_hidden
        for table, count in ((lags.outputs, columns.n_outputs), (lags.inputs, self.inputs.count)):
            require_array("a table of lags", table, (None, 2), np.signedinteger)
            fit = (table >= 0).all() and (table[:, 0] < count).all()
            require(bool(fit), "the lags do not fit the channels")
        n_regressors = len(lags.outputs) + len(lags.inputs)
        require(
            n_regressors == columns.n_inputs and n_hidden >= 0, "the lags do not fit the network"
        )
        require_array("the outputs' range", self.output_range, (2, self.outputs.count))
        if self.report is not None:
            self.report.check_sizes(self.outputs.count)

    def _run(self, u: np.ndarray, y_init: np.ndarray) -> Experiment:
        given = self.start(u, y_init)
        n_more = len(given) - len(y_init)
        u = held_back(u, n_more)
        try:
            return Experiment(u, free_run(self.model, self.lags, u, given.y, self.output_range))
        except DivergenceError as error:
            step = error.step - n_more
            raise DivergenceError(step, self._measured(error.outputs, step, y_init)) from None

    def _measured(self, outputs: np.ndarray, n_samples: int, y_init: np.ndarray) -> np.ndarray:
        """The last samples of the measured outputs, which begin with `y_init` where it is known."""
        y = outputs[len(outputs) - n_samples :, self.n_hidden :].copy()
        np.copyto(y[: len(y_init)], y_init, where=~np.isnan(y_init))
        return y
