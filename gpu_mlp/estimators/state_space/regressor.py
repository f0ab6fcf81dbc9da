"""`StateSpaceRegressor`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from gpu_mlp.checks import check_count
from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.dynamic.base import DynamicRegressor, Pairs
from gpu_mlp.estimators.dynamic.dead_time import dead_time_choices
from gpu_mlp.estimators.dynamic.outcome import Outcome
from gpu_mlp.estimators.dynamic.problem import Measurements
from gpu_mlp.estimators.dynamic.record import plan_windows
from gpu_mlp.estimators.dynamic.search import Search
from gpu_mlp.estimators.dynamic.series import Channels, Experiment, read_experiment
from gpu_mlp.estimators.dynamic.template import COMMON_SETTINGS
from gpu_mlp.estimators.dynamic.training import Trainer
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.estimators.state_space.structure import linear_starts
from gpu_mlp.estimators.state_space.system import StateSpace
from gpu_mlp.fitting.spec import is_auto
from gpu_mlp.solvers import LM


@dataclass(eq=False, repr=False)
class StateSpaceRegressor(DynamicRegressor[StateSpace]):
    """A dynamic model with hidden states x, trained to run freely::

        x[t + 1], y[t] = f(x[t], u[t - dead_time])

    Its data and its methods are those of `NARXRegressor`, but for `partial_fit`. NaN in `y` is a
    sample that was not measured. A run's first state is estimated from its first samples.

    Parameters
    ----------
    n_states : int or "auto", default="auto"
        "auto" lets held-out free runs choose, up to 32.
    estimator : MLPRegressor, optional
        The settings of f, which is one network and always has the shortcut. With no hidden layer,
        the model is linear.
    dead_time : int, list of int, or "auto", default="auto"
        The samples by which the inputs are delayed, or each of them is.
    windows : sequence of int or None, or "auto", default="auto"
        The lengths of the free runs to train on, in turn. None is a whole experiment.
    validation_fraction : float, default=0.2
        The last samples are held out to make all choices. The model then trains on them too.
        With 0, the training samples make them.
    device, max_time, random_state, verbose
        As for `MLPRegressor`. Any that is set takes the place of the estimator's own.

    Attributes
    ----------
    estimator_ : MLPRegressor
        f, from the state and the delayed inputs to the next state and the outputs.
    n_states_ : int
    dead_time_ : ndarray of shape (n_inputs,)
    max_lag_ : int
        The samples from which a first state is estimated. Fewer serve, less well.
    n_inputs_, n_outputs_, output_range_, discounted_rows_, window_, validation_errors_, n_iter_
        As for `NARXRegressor`.
    """

    n_states: int | str = "auto"
    estimator: MLPRegressor | None = None
    _: KW_ONLY
    dead_time: int | Sequence[int] | str = "auto"

    _settings = COMMON_SETTINGS

    n_states_ = FittedAttribute("n_hidden")
    dead_time_ = FittedAttribute("lags.inputs", lambda table: table[:, 1])

    def _default_estimator(self) -> MLPRegressor:
        return MLPRegressor(shortcut=True)

    def _read(self, pairs: Pairs) -> tuple[Channels, Channels, list[Experiment]]:
        u, y, label = pairs[0]
        inputs = Channels.of(f"u{label}", u)
        outputs = replace(Channels.of(f"y{label}", y), takes_gaps=True)
        experiments = [read_experiment(u, y, inputs, outputs, label) for u, y, label in pairs]
        counts = sum((~np.isnan(each.y)).sum(axis=0) for each in experiments)
        for name, count in zip(outputs.titles("y"), np.atleast_1d(counts), strict=True):
            if count == 0:
                raise ValueError(f"{name} has no measured sample. Pass some, or leave it out.")
        return inputs, outputs, [each for each in experiments if len(each)]

    def _identify(self, given: Measurements, trainer: Trainer) -> Outcome:
        solver = given.spec.solver
        if not (isinstance(solver, LM) or solver in ("auto", "lm")):
            raise ValueError("StateSpaceRegressor trains by LM alone. Leave solver out.")
        if not is_auto(self.n_states):
            check_count('n_states, unless it is "auto",', self.n_states)
        trainer.windows = plan_windows(self.windows, given.inputs.count > 0, given.longest)
        if not trainer.windows:
            raise ValueError(
                "Hidden states are learnt only in free runs. Pass at least one of `windows`, and "
                "experiments of several samples."
            )
        n_states = None if isinstance(self.n_states, str) else self.n_states
        ladders = [linear_starts(trainer, given, n_states, each) for each in self._delays(given)]
        search = Search(trainer, ladders)
        best, others = search.linear, []
        if given.spec.open_layers or given.spec.hidden_layer_sizes:
            raced = search.race()
            rival = search.converged(raced) if raced.score < best.score else raced
            if rival.error < best.error or (
                others := search.second_opinion(rival, search.trial_on)
            ):
                best = rival
        return Outcome(search.linear, best, search.on_all_rows(best), others)

    def _delays(self, given: Measurements) -> list[np.ndarray]:
        """The dead times to try."""
        n_inputs, delays = given.inputs.count, self.dead_time
        if is_auto(delays):
            return dead_time_choices(given.training)
        listed = np.full(n_inputs, delays) if np.ndim(delays) == 0 else np.asarray(delays)
        if listed.shape != (n_inputs,) or listed.dtype.kind not in "iu" or (listed < 0).any():
            raise ValueError(
                f"dead_time must be 'auto', a count of samples, or one for each of the {n_inputs} "
                f"inputs; not {delays!r}."
            )
        return [listed.astype(int)]
