"""`NARXRegressor`."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.dynamic.base import DynamicRegressor, Pairs
from gpu_mlp.estimators.dynamic.lags import LagChoice, Lags
from gpu_mlp.estimators.dynamic.outcome import Outcome
from gpu_mlp.estimators.dynamic.problem import Measurements
from gpu_mlp.estimators.dynamic.series import (
    Channels,
    Experiment,
    as_samples,
    read_experiment,
    read_long_enough,
    require_outputs,
)
from gpu_mlp.estimators.dynamic.template import COMMON_SETTINGS, Scales, value_range
from gpu_mlp.estimators.dynamic.training import Trainer
from gpu_mlp.estimators.narx.identification import identify, usual_lags
from gpu_mlp.estimators.narx.online import Stream, learn, refuse_ambiguous_start, refuse_decay
from gpu_mlp.estimators.narx.system import NARXSystem
from gpu_mlp.estimators.narx.template import start_model
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.fitting.spec import is_auto
from gpu_mlp.fitting.starting import choose_seed, refuse_changes

DEFAULT_COMMITTEE = 5  # Single networks sometimes diverge on new inputs.


@dataclass(eq=False, repr=False)
class NARXRegressor(DynamicRegressor[NARXSystem]):
    """A dynamic model, trained to run freely on its own outputs::

        y[t] = f(y[t - 1], y[t - 2], ..., u[t - 1], u[t - 2], ...)

    A series has a row for each sample, and a column for each channel if there are several. A list
    of arrays is separate experiments, and gives a list of results. With no inputs, `u` is None.

    Parameters
    ----------
    output_lags, input_lags : int, list of int, list of lists, or "auto", default="auto"
        n means the lags 1 to n; a list gives the lags themselves, and a list of lists gives them
        for each channel. An input may have lag 0. "auto" lets held-out free runs choose, and finds
        any dead time; under `hints`, and for a model that starts with `partial_fit`, it is 2.
    estimator : MLPRegressor, optional
        The settings of f. By default, a committee of 5 networks with the shortcut. Unless its
        layers are named they have 10 units, or fewer where the lags are many for the samples.
        Its ``max_iter`` is for each stage, and its ``hints`` speak of the regressors.
    windows : sequence of int or None, or "auto", default="auto"
        After the open loop, each of these is a stage of closed-loop training, on free runs of so
        many steps. None is a whole experiment. With none at all, only the open loop is trained.
        "auto" is (32, 128, 1024), or (8,) for a series with no inputs.
    validation_fraction : float, default=0.2
        The last samples are held out, and the model that simulates them best is kept, even a
        linear one. It then trains on them too. With 0, all are judged on the training samples.
    device, max_time, random_state, verbose
        As for `MLPRegressor`. Any that is set takes the place of the estimator's own.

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
    discounted_rows_ : ndarray of int
        The samples that had a wild value, counted through all the experiments.
    window_ : int or None
        That of the stage that was kept; 1 is the open loop.
    validation_errors_ : dict
        For each stage's window, the held-out free run's RMSE, in scaled units.
    n_iter_ : int
    """

    output_lags: LagChoice = "auto"
    input_lags: LagChoice = "auto"
    estimator: MLPRegressor | None = None

    _settings = COMMON_SETTINGS | {"n_networks", "shuffle", "hints"}

    output_lags_ = FittedAttribute("lags.outputs")
    input_lags_ = FittedAttribute("lags.inputs")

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
            system = self._untrained(inputs, outputs, lags, unlearnt)
        spec = replace(
            system.estimator._spec(), publish=lambda fitted: self._holding(system.holding(fitted))
        )
        model, states = learn(spec, system.fitted, lags, unlearnt, following.states)
        self._fitted = replace(
            system.holding(system.fitted._replace(model=model)),
            output_range=value_range(np.concatenate([system.output_range, samples.y])),
            stream=replace(following, states=states),
            report=None,  # It is of other weights.
        )
        return self

    def _default_estimator(self) -> MLPRegressor:
        return MLPRegressor(shortcut=True, n_networks=DEFAULT_COMMITTEE)

    def _read(self, pairs: Pairs) -> tuple[Channels, Channels, list[Experiment]]:
        inputs, outputs, lags = self._channels_and_lags(*pairs[0])
        experiments = [
            read_long_enough(u, y, inputs, outputs, label, lags.longest) for u, y, label in pairs
        ]
        return inputs, outputs, experiments

    def _identify(self, given: Measurements, trainer: Trainer) -> Outcome:
        return identify(given, trainer, self.output_lags, self.input_lags, self.windows)

    def _untrained(
        self, inputs: Channels, outputs: Channels, lags: Lags, experiments: Sequence[Experiment]
    ) -> NARXSystem:
        """The start of a stream."""
        template = self._template()
        refuse_decay(spec := template._spec())
        scales, n_samples = Scales.of(experiments, spec), sum(map(len, experiments))
        start = start_model(spec, lags, scales, n_samples, outputs.flat, choose_seed(spec))
        return NARXSystem(template._holding(start), lags, inputs, outputs, scales.output_range)

    def _channels_and_lags(
        self, u: UserData, y: UserData, label: str
    ) -> tuple[Channels, Channels, Lags]:
        inputs, outputs = Channels.of(f"u{label}", u), Channels.of(f"y{label}", y)
        lags = usual_lags(self.output_lags, self.input_lags, inputs.count, outputs.count)
        return inputs, outputs, lags

    def _carried_on(self) -> NARXSystem:
        """Take up settings that have changed since the last call, or refuse them."""
        system = self._fitted
        choices = self.output_lags, self.input_lags
        lags = usual_lags(*choices, self.n_inputs_, self.n_outputs_)
        tables = zip(choices, vars(lags).values(), vars(system.lags).values(), strict=True)
        if not all(is_auto(choice) or np.array_equal(*both) for choice, *both in tables):
            raise ValueError("The lags changed after the last fit. Undo that, or call fit.")
        # This runs for every sample of a stream, which `get_params` would be too slow for.
        given = vars(self.estimator or self._default_estimator()) | self._overrides
        held = vars(system.estimator)
        names = self._settings - {"random_state"}
        if not (changed := {name: given[name] for name in names if given[name] is not held[name]}):
            return system
        updated = copy(system.estimator).set_params(**changed)
        refuse_changes(updated._spec(), updated._fitted, "call fit")
        return replace(system, estimator=updated)
