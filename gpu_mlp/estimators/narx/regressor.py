"""`NARXRegressor`."""

import warnings
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from gpu_mlp import storage
from gpu_mlp.checks import check_count, check_fraction
from gpu_mlp.estimators import saving
from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.narx.lags import LagChoice, Lags
from gpu_mlp.estimators.narx.online import (
    Stream,
    as_samples,
    learn,
    refuse_ambiguous_start,
    refuse_decay,
)
from gpu_mlp.estimators.narx.series import (
    Channels,
    Experiment,
    pair_up,
    read_experiment,
    read_inputs,
    read_long_enough,
    require_one_order,
    require_outputs,
    require_samples,
)
from gpu_mlp.estimators.narx.shooting import (
    Candidate,
    Shooting,
    Windows,
    choose,
    plan_stages,
    record_task,
)
from gpu_mlp.estimators.narx.simulation import RUNAWAY, DivergenceError, run_jacobian
from gpu_mlp.estimators.narx.system import System
from gpu_mlp.estimators.narx.template import (
    new_template,
    scaled_record,
    start_model,
    value_range,
    with_settings,
)
from gpu_mlp.estimators.reading import UserData
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.fitting.spec import RandomState
from gpu_mlp.fitting.starting import choose_seed
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.training.checkpoints import checkpointing
from gpu_mlp.training.progress_bar import ProgressBar

Series = np.ndarray | list[np.ndarray]  # A list, for several experiments.


class NARXRegressor(storage.Storable, RegressorMixin, BaseEstimator):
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
        The settings of f. By default, a committee of 5 networks with the shortcut. Unless its
        layers are named they have 10 units, or fewer where the lags are many for the samples.
        Its ``max_iter`` is for each stage, and its ``hints`` speak of the regressors.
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

    estimator_ = FittedAttribute("estimator")
    output_lags_ = FittedAttribute("lags.outputs")
    input_lags_ = FittedAttribute("lags.inputs")
    max_lag_ = FittedAttribute("lags.longest")
    n_inputs_ = FittedAttribute("inputs.count")
    n_outputs_ = FittedAttribute("outputs.count")
    input_names_ = FittedAttribute("inputs.names")
    output_names_ = FittedAttribute("outputs.names")
    output_range_ = FittedAttribute("output_range")
    window_ = FittedAttribute("window")
    validation_errors_ = FittedAttribute("validation_errors")
    n_iter_ = FittedAttribute("n_iter")

    def __init__(
        self,
        output_lags: LagChoice = 2,
        input_lags: LagChoice = 2,
        estimator: MLPRegressor | None = None,
        *,
        windows: Windows = "auto",
        validation_fraction: float = 0.2,
        random_state: RandomState = None,
    ) -> None:
        self.output_lags = output_lags
        self.input_lags = input_lags
        self.estimator = estimator
        self.windows = windows
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def fit(self, u: UserData, y: UserData = None) -> Self:
        """Fit the model to inputs and outputs. If that fails, it is left as it was.

        After Ctrl-C, it has the best of the stages that had ended, if any had.
        """
        check_fraction("validation_fraction", self.validation_fraction)
        template = new_template(self.estimator, self.random_state)
        spec, pairs = template._spec(), pair_up(u, y)
        inputs, outputs, lags = self._channels_and_lags(*pairs[0])
        experiments = [
            read_long_enough(u, y, inputs, outputs, label, lags.longest) for u, y, label in pairs
        ]
        with (
            checkpointing(spec.checkpoint, spec.checkpoint_interval) as checkpoints,
            ProgressBar(type(self).__name__, template.verbose) as bar,
        ):
            seed = choose_seed(spec, checkpoints=checkpoints)
            start = _untrained(template, seed, inputs, outputs, lags, experiments)
            spec = replace(spec, publish=lambda fitted: self._holding(start.holding(fitted)))
            networks = list(start.model.networks)
            if checkpoints is not None:
                checkpoints.hand_down(networks)
            record, objective = scaled_record(spec, start.model, lags, experiments)
            windows = plan_stages(self.windows, lags, record)
            task = record_task(spec, start.fitted, record, objective, closes_loop=len(windows) > 1)
            task = task.with_run(checkpoints=checkpoints, progress_bar=bar)
            shooting = Shooting(spec, task, lags, windows)
            try:
                best = shooting.fit(networks, record, self.validation_fraction)
            except KeyboardInterrupt:
                if shooting.stages:
                    self._fitted = _trained(start, choose(shooting.stages), shooting)
                raise
        if shooting.error(best.networks, record) > RUNAWAY * max(np.ptp(record.Y), 1):
            warnings.warn(
                "The model diverges on its own training data, so only `predict` is sound. "
                "Try a larger alpha, other lags, or windows that grow more slowly.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self._fitted = _trained(start, best, shooting)
        return self

    def partial_fit(self, u: UserData, y: UserData = None, *, new_experiment: bool = False) -> Self:
        """Learn from the next samples of a stream, one step ahead, by recursive least squares.

        One sample may be a number, or after the first call a flat array of its channels. Samples
        follow on from the last call's, unless that was `fit`, or they begin a `new_experiment`.
        """
        require_outputs("y", y)
        if self.__sklearn_is_fitted__():
            system = self._carried_on()
            inputs, outputs, lags = system.inputs, system.outputs, system.lags
        else:
            refuse_ambiguous_start(u=u, y=y)
            system, (inputs, outputs, lags) = None, self._channels_and_lags(u, y, "")
        u, y = as_samples("u", u, inputs.count), as_samples("y", y, outputs.count)
        samples = read_experiment(u, y, inputs, outputs, "")
        if len(samples) == 0:
            raise ValueError("y has no samples. Pass at least one.")
        stream = Stream(settling=()) if system is None else system.stream
        unlearnt, following = stream.extended(samples, lags.longest, new_experiment=new_experiment)
        if system is None or stream.settling is not None:
            template = new_template(self.estimator, self.random_state)
            refuse_decay(spec := template._spec())
            seed = choose_seed(spec)
            system = _untrained(template, seed, inputs, outputs, lags, unlearnt)
        spec = replace(
            system.estimator._spec(), publish=lambda fitted: self._holding(system.holding(fitted))
        )
        model, states = learn(spec, system.fitted, lags, unlearnt, following.states)
        self._fitted = replace(
            system.holding(system.fitted._replace(model=model)),
            output_range=value_range(np.concatenate([system.output_range, samples.y])),
            stream=replace(following, states=states),
        )
        return self

    def predict(self, u: UserData, y: UserData = None) -> Series:
        """Each sample of `y`, predicted from the measured ones before it.

        The result is as long as `y`. Its first `max_lag_` samples have no past, and are copied.
        """
        system = self.system_
        return self._for_each(lambda *pair: system.one_step_ahead(system.read(*pair)), u, y, "y")

    def simulate(self, u: UserData, y_init: UserData) -> Series:
        """A free run, as long as `u`, that begins with the `max_lag_` or more samples `y_init`.

        Raises `DivergenceError` if it leaves all bounds.
        """
        self._require_inputs()
        return self._for_each(lambda *pair: self._run(*pair)[0].y, u, y_init, "y_init")

    def forecast(self, y: UserData, steps: int, u: UserData = None) -> Series:
        """The `steps` samples that follow `y`. Any inputs `u` must span `y` and those steps."""
        check_is_fitted(self)
        check_count("steps", steps)

        def continuation(u: UserData, y: UserData, label: str) -> np.ndarray:
            require_one_order(u, y, "y", label)
            past = self._fitted.outputs.read(f"y{label}", y)
            require_samples(f"y{label}", past, self.max_lag_, self.max_lag_)
            inputs = read_inputs(f"u{label}", u, self._fitted.inputs, len(past) + steps)
            if len(inputs) != len(past) + steps:
                raise ValueError(
                    f"u{label} has {len(inputs):,} samples, but must span the {len(past):,} of "
                    f"y{label} and the {steps:,} steps. Pass {len(past) + steps:,}."
                )
            return self._fitted.free_run(inputs, past)[len(past) :]

        return self._for_each(continuation, u, y, "y")

    def simulate_with_jacobian(
        self, u: UserData, y_init: UserData
    ) -> tuple[np.ndarray, np.ndarray]:
        """One experiment's `simulate`, and its derivatives by `u`, of shape y.shape + u.shape."""
        self._require_inputs()
        run, n_given = self._run(u, y_init, "")
        jacobian = run_jacobian(self._fitted.model, self._fitted.lags, run, n_given)
        y = self._shaped(run.y)
        return y, jacobian.reshape(y.shape + np.shape(u))

    def score(self, u: UserData, y: UserData = None) -> float:
        """R² of a free run from the first `max_lag_` samples; minus infinity if it diverges."""
        start, experiments = self.max_lag_, [self._fitted.read(*pair) for pair in pair_up(u, y)]
        try:
            runs = [self._fitted.free_run(each.u, each.y[:start])[start:] for each in experiments]
        except DivergenceError:
            return -np.inf
        measured = np.concatenate([each.y[start:] for each in experiments])
        return float(r2_score(measured, np.concatenate(runs)))

    def save(self, path: storage.FilePath, *, error_bars: bool = True) -> None:
        """Write one .npz file for `gpu_mlp.load`. If that fails, an earlier file is left whole.

        The model has no error bars, so `error_bars` makes no difference.
        """
        check_is_fitted(self)
        saving.save(self, path)

    @property
    def system_(self) -> System:
        check_is_fitted(self)
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _to_record(self) -> storage.Record:
        return {"parameters": saving.storable_parameters(self), "system": self._fitted}

    @classmethod
    def _from_record(cls, record: storage.Record, supplied: storage.Supplied) -> Self:
        loaded = cls(**record["parameters"])
        loaded._fitted = record["system"]
        loaded._fitted.check_loaded()
        return loaded

    def _channels_and_lags(
        self, u: UserData, y: UserData, label: str
    ) -> tuple[Channels, Channels, Lags]:
        inputs, outputs = Channels.of(f"u{label}", u), Channels.of(f"y{label}", y)
        lags = Lags.parse(self.output_lags, self.input_lags, inputs.count, outputs.count)
        return inputs, outputs, lags

    def _holding(self, system: System) -> Self:
        twin = copy(self)
        twin._fitted = system
        return twin

    def _carried_on(self) -> System:
        """Take up settings that have changed since the last call, or refuse them."""
        system = self._fitted
        lags = Lags.parse(self.output_lags, self.input_lags, self.n_inputs_, self.n_outputs_)
        if not all(map(np.array_equal, vars(lags).values(), vars(system.lags).values())):
            raise ValueError("The lags changed after the last fit. Undo that, or call fit.")
        return replace(system, estimator=with_settings(system.estimator, self.estimator))

    def _require_inputs(self) -> None:
        if self.n_inputs_ == 0:
            raise ValueError("The model has no inputs to simulate. Use forecast(y, steps).")

    def _run(self, u: UserData, y_init: UserData, label: str) -> tuple[Experiment, int]:
        """The free run, and the number of samples that were given."""
        require_one_order(u, y_init, "y_init", label)
        inputs = self._fitted.inputs.read(f"u{label}", u)
        given = self._fitted.outputs.read(f"y_init{label}", y_init)
        require_samples(f"y_init{label}", given, self.max_lag_, self.max_lag_)
        if len(given) >= len(inputs):
            raise ValueError(
                f"y_init{label} has {len(given):,} samples and u{label} has {len(inputs):,}, which "
                f"leaves none to simulate. Both start at the same time: pass y[:{self.max_lag_}], "
                "and the inputs of the whole run."
            )
        return Experiment(inputs, self._fitted.free_run(inputs, given)), len(given)

    def _for_each(
        self,
        outputs_of: Callable[[UserData, UserData, str], np.ndarray],
        u: UserData,
        y: UserData,
        name: str,
    ) -> Series:
        """The outputs for one experiment, or a list of them for a list."""
        pairs = pair_up(u, y, name)
        results = [self._shaped(outputs_of(*pair)) for pair in pairs]
        return results if pairs[0][2] else results[0]

    def _shaped(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0] if self._fitted.outputs.flat else outputs


def _untrained(
    template: MLPRegressor,
    seed: int,
    inputs: Channels,
    outputs: Channels,
    lags: Lags,
    experiments: Sequence[Experiment],
) -> System:
    start = start_model(template._spec(), lags, experiments, outputs.flat, seed)
    output_range = value_range(np.concatenate([each.y for each in experiments]))
    return System(template._holding(start), lags, inputs, outputs, output_range)


def _trained(start: System, best: Candidate, shooting: Shooting) -> System:
    model, continuation, history = start.fitted
    model = replace(model, networks=tuple(best.networks))
    return replace(
        start.holding(Fitted(model, replace(continuation, alpha=best.alpha), history)),
        window=best.window,
        n_iter=shooting.n_iter,
        validation_errors={stage.window: stage.error for stage in shooting.stages},
    )
