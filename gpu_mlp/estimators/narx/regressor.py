"""`NARXRegressor`."""

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from gpu_mlp.checks import check_count, check_fraction
from gpu_mlp.estimators.narx.lags import Lags
from gpu_mlp.estimators.narx.online import (
    SETTLING_SAMPLES,
    Stream,
    as_samples,
    learn,
    refuse_ambiguous_start,
)
from gpu_mlp.estimators.narx.series import (
    Channels,
    Experiment,
    pair_up,
    read_experiment,
    read_inputs,
    require_outputs,
    require_samples,
)
from gpu_mlp.estimators.narx.shooting import Record, Shooting, Stage, choose, plan_stages
from gpu_mlp.estimators.narx.simulation import RUNAWAY, DivergenceError, free_run, run_jacobian
from gpu_mlp.estimators.narx.template import (
    new_template,
    scaled_rows,
    start_estimator,
    value_range,
    with_settings,
)
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.estimators.saving import StorableEstimator


class NARXRegressor(RegressorMixin, StorableEstimator):
    """A dynamic model, trained to run freely on its own outputs::

        y[t] = f(y[t - 1], y[t - 2], ..., u[t - 1], u[t - 2], ...)

    A series has a row for each sample, and a column for each channel if there are several. A list
    of arrays is separate experiments, and gives a list of results. With no inputs, `u` is None.

    Parameters
    ----------
    output_lags, input_lags : int, list of int, or list of lists, default=2
        n means the lags 1 to n; a list gives the lags themselves, and a list of lists gives them
        for each channel. An input may have lag 0.
    estimator : MLPRegressor, optional
        The settings of f. By default, a committee of 5 networks of 10 units, with the shortcut.
        Its ``max_iter`` is for each stage.
    windows : sequence of int or None, or "auto", default="auto"
        After the open loop, each of these is a stage of closed-loop training, on free runs of so
        many steps. None is a whole experiment. With none at all, only the open loop is trained.
        "auto" is (32, 128, 1024), or (8,) for a series with no inputs.
    validation_fraction : float, default=0.2
        The last samples are held out, and the stage that simulates them best is kept. It then
        trains on them too. With 0, the stages are judged on the training samples.
    random_state : int or RandomState, optional
        Seeds the starting weights, in place of the estimator's own.

    Attributes
    ----------
    estimator_ : MLPRegressor
        f, from the regressors to the next outputs, all in the user's units.
    output_lags_, input_lags_ : ndarray of shape (n_regressors, 2)
        Each regressor's channel and lag. `estimator_` takes the outputs' first.
    max_lag_ : int
        The samples in an initial state.
    n_inputs_, n_outputs_ : int
    output_range_ : ndarray of shape (2, n_outputs)
    window_ : int or None
        That of the stage that was kept; 1 is the open loop.
    validation_errors_ : dict
        For each stage's window, the held-out free run's RMSE, in scaled units.
    n_iter_ : int
    """

    _stream = Stream()

    def __init__(
        self,
        output_lags: Any = 2,
        input_lags: Any = 2,
        estimator: MLPRegressor | None = None,
        *,
        windows: Sequence[int | None] | str = "auto",
        validation_fraction: float = 0.2,
        random_state: Any = None,
    ) -> None:
        self.output_lags = output_lags
        self.input_lags = input_lags
        self.estimator = estimator
        self.windows = windows
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def fit(self, u: Any, y: Any = None) -> Self:
        """Fit the model to inputs and outputs. If that fails, it is left as it was.

        After Ctrl-C, it has the best of the stages that had ended, if any had.
        """
        check_fraction("validation_fraction", self.validation_fraction)
        model = copy(self)
        model._set_channels(*pair_up(u, y)[0])
        experiments, lags = model._read_long_enough(u, y), model._lags
        model._start(experiments)
        estimator = model.estimator_
        lengths = [len(each) - lags.longest for each in experiments]
        record = Record(*scaled_rows(estimator, lags, experiments), lengths)

        shooting = Shooting(estimator, lags, plan_stages(self.windows, lags, record))
        try:
            best = shooting.fit(record, self.validation_fraction)
        except KeyboardInterrupt:
            if shooting.stages:
                model._keep(choose(shooting.stages), shooting)
                self.__dict__ = model.__dict__
            raise
        model._keep(best, shooting)
        if shooting.error(best.networks, record) > RUNAWAY * max(np.ptp(record.Y), 1):
            warnings.warn(
                "The model diverges on its own training data, so only `predict` is sound. "
                "Try a larger alpha, other lags, or windows that grow more slowly.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.__dict__ = model.__dict__
        return self

    def partial_fit(self, u: Any, y: Any = None, *, new_experiment: bool = False) -> Self:
        """Learn from the next samples of a stream, one step ahead, by recursive least squares.

        One sample may be a number, or after the first call a flat array of its channels. Samples
        follow on from the last call's, unless that was `fit`, or they begin a `new_experiment`.
        """
        require_outputs("y", y)
        model = copy(self)
        if not hasattr(self, "estimator_"):
            refuse_ambiguous_start(u=u, y=y)
            model._set_channels(u, y, "")
            model._stream = Stream(settling=())
        else:
            model._carry_on()
        u, y = as_samples("u", u, model.n_inputs_), as_samples("y", y, model.n_outputs_)
        samples = read_experiment(u, y, model._inputs, model._outputs, "")
        if len(samples) == 0:
            raise ValueError("y has no samples. Pass at least one.")
        model._follow(samples, new_experiment)
        self.__dict__ = model.__dict__
        return self

    def predict(self, u: Any, y: Any = None) -> Any:
        """Each sample of `y`, predicted from the measured ones before it.

        The result is as long as `y`. Its first `max_lag_` samples have no past, and are copied.
        """
        check_is_fitted(self)
        return self._for_each(lambda *pair: self._one_step_ahead(self._read(*pair)), u, y, "y")

    def simulate(self, u: Any, y_init: Any) -> Any:
        """A free run, as long as `u`, that begins with the `max_lag_` or more samples `y_init`.

        Raises `DivergenceError` if it leaves all bounds.
        """
        check_is_fitted(self)
        self._require_inputs()
        return self._for_each(lambda *pair: self._run(*pair)[0].y, u, y_init, "y_init")

    def forecast(self, y: Any, steps: int, u: Any = None) -> Any:
        """The `steps` samples that follow `y`. Any inputs `u` must span `y` and those steps."""
        check_is_fitted(self)
        check_count("steps", steps)

        def continuation(u: Any, y: Any, label: str) -> np.ndarray:
            past = self._outputs.read(f"y{label}", y)
            require_samples(f"y{label}", past, self.max_lag_, self.max_lag_)
            inputs = read_inputs(f"u{label}", u, self._inputs, len(past) + steps)
            if len(inputs) != len(past) + steps:
                raise ValueError(
                    f"u{label} has {len(inputs):,} samples, but must span the {len(past):,} of "
                    f"y{label} and the {steps:,} steps. Pass {len(past) + steps:,}."
                )
            return self._free_run(inputs, past)[len(past) :]

        return self._for_each(continuation, u, y, "y")

    def simulate_with_jacobian(self, u: Any, y_init: Any) -> tuple[np.ndarray, np.ndarray]:
        """One experiment's `simulate`, and its derivatives by `u`, of shape y.shape + u.shape."""
        check_is_fitted(self)
        self._require_inputs()
        run, n_given = self._run(u, y_init, "")
        jacobian, y = run_jacobian(self.estimator_, self._lags, run, n_given), self._shaped(run.y)
        return y, jacobian.reshape(y.shape + np.shape(u))

    def score(self, u: Any, y: Any = None) -> float:
        """R² of a free run from the first `max_lag_` samples; minus infinity if it diverges."""
        check_is_fitted(self)
        experiments, start = self._read_long_enough(u, y), self.max_lag_
        try:
            runs = [self._free_run(each.u, each.y[:start])[start:] for each in experiments]
        except DivergenceError:
            return -np.inf
        measured = np.concatenate([each.y[start:] for each in experiments])
        return float(r2_score(measured, np.concatenate(runs)))

    @property
    def max_lag_(self) -> int:
        return self._lags.longest

    @property
    def _lags(self) -> Lags:
        return Lags(self.output_lags_, self.input_lags_)

    @property
    def _inputs(self) -> Channels:
        return Channels(self.n_inputs_, self.input_names_)

    @property
    def _outputs(self) -> Channels:
        return Channels(self.n_outputs_, self.output_names_)

    def _check_loaded(self) -> None:
        for table, n_channels in (
            (self.output_lags_, self.n_outputs_),
            (self.input_lags_, self.n_inputs_),
        ):
            if table.dtype.kind != "i" or (table < 0).any() or (table[:, 0] >= n_channels).any():
                raise ValueError("the lags do not fit the channels")
        ends = len(self.output_lags_) + len(self.input_lags_), self.n_outputs_
        if ends != (self.estimator_.n_features_in_, len(self.estimator_.target_scaling_.offset)):
            raise ValueError("the lags do not fit the network")

    def _set_channels(self, u: Any, y: Any, label: str) -> None:
        """Take the channels from an experiment, and work out their lags."""
        inputs, outputs = Channels.of(f"u{label}", u), Channels.of(f"y{label}", y)
        self.n_inputs_, self.input_names_ = inputs.count, inputs.names
        self.n_outputs_, self.output_names_ = outputs.count, outputs.names
        self._flat_outputs = outputs.flat
        lags = Lags.parse(self.output_lags, self.input_lags, inputs.count, outputs.count)
        self.output_lags_, self.input_lags_ = lags.outputs, lags.inputs

    def _start(self, experiments: Sequence[Experiment]) -> None:
        template = new_template(self.estimator)
        if self.random_state is not None:
            template.random_state = self.random_state
        self.estimator_ = start_estimator(template, self._lags, experiments, self._flat_outputs)
        self.output_range_ = value_range(np.concatenate([each.y for each in experiments]))

    def _keep(self, best: Stage, shooting: Shooting) -> None:
        self.estimator_._adopt(best.networks, self.estimator_.input_range_)
        self.estimator_.alpha_ = best.alpha
        self.window_, self.n_iter_, self._stream = best.window, shooting.n_iter, Stream()
        self.validation_errors_ = {stage.window: stage.error for stage in shooting.stages}

    def _carry_on(self) -> None:
        """Take up settings that have changed since the last call, or refuse them."""
        lags = Lags.parse(self.output_lags, self.input_lags, self.n_inputs_, self.n_outputs_)
        if not all(map(np.array_equal, vars(lags).values(), vars(self._lags).values())):
            raise ValueError("The lags changed after the last fit. Undo that, or call fit.")
        self.estimator_ = with_settings(self.estimator_, self.estimator)

    def _follow(self, samples: Experiment, new_experiment: bool) -> None:
        stream = self._stream
        tail = None if new_experiment else stream.tail
        fresh, latest = tail is None, samples if tail is None else tail + samples
        unlearnt = [latest]
        if stream.settling is not None:
            earlier = stream.settling
            unlearnt = [*earlier, samples] if fresh else [*earlier[:-1], earlier[-1] + samples]
            self._start(unlearnt)
            settled = sum(map(len, unlearnt)) >= SETTLING_SAMPLES
            stream = Stream(settling=None if settled else tuple(unlearnt))
        self.estimator_, states = learn(self.estimator_, self._lags, unlearnt, stream.states)
        self.output_range_ = value_range(np.concatenate([self.output_range_, samples.y]))
        tail = latest[max(len(latest) - self.max_lag_, 0) :]
        self._stream = replace(stream, tail=tail, states=states)

    def _read(self, u: Any, y: Any, label: str) -> Experiment:
        experiment = read_experiment(u, y, self._inputs, self._outputs, label)
        require_samples(f"y{label}", experiment.y, self.max_lag_ + 1, self.max_lag_)
        return experiment

    def _read_long_enough(self, u: Any, y: Any) -> list[Experiment]:
        return [self._read(*pair) for pair in pair_up(u, y)]

    def _require_inputs(self) -> None:
        if self.n_inputs_ == 0:
            raise ValueError("The model has no inputs to simulate. Use forecast(y, steps).")

    def _run(self, u: Any, y_init: Any, label: str) -> tuple[Experiment, int]:
        """The free run, and the number of samples that were given."""
        inputs = self._inputs.read(f"u{label}", u)
        given = self._outputs.read(f"y_init{label}", y_init)
        require_samples(f"y_init{label}", given, self.max_lag_, self.max_lag_)
        if len(given) >= len(inputs):
            raise ValueError(
                f"y_init{label} has {len(given):,} samples and u{label} has {len(inputs):,}, which "
                f"leaves none to simulate. Both start at the same time: pass y[:{self.max_lag_}], "
                "and the inputs of the whole run."
            )
        return Experiment(inputs, self._free_run(inputs, given)), len(given)

    def _one_step_ahead(self, experiment: Experiment) -> np.ndarray:
        predictions = self.estimator_.predict(self._lags.regressors(experiment))
        given = experiment.y[: self.max_lag_]
        return np.concatenate([given, predictions.reshape(-1, self.n_outputs_)])

    def _free_run(self, u: np.ndarray, y_init: np.ndarray) -> np.ndarray:
        return free_run(self.estimator_, self._lags, u, y_init, self.output_range_)

    def _for_each(
        self, outputs_of: Callable[[Any, Any, str], np.ndarray], u: Any, y: Any, name: str
    ) -> Any:
        """The outputs for one experiment, or a list of them for a list."""
        pairs = pair_up(u, y, name)
        results = [self._shaped(outputs_of(*pair)) for pair in pairs]
        return results if pairs[0][2] else results[0]

    def _shaped(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0] if self._flat_outputs else outputs
