"""What the estimators of dynamic models share: reading series, the course of a fit, and runs."""

from abc import abstractmethod
from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self, cast

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from gpu_mlp import storage
from gpu_mlp.checks import check_count, check_fraction
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.dynamic.linearisation import Linearisation, linearise
from gpu_mlp.estimators.dynamic.outcome import Outcome, finished, so_far
from gpu_mlp.estimators.dynamic.problem import Measurements
from gpu_mlp.estimators.dynamic.record import Windows
from gpu_mlp.estimators.dynamic.screening import without_wild_values
from gpu_mlp.estimators.dynamic.series import (
    Channels,
    Experiment,
    as_samples,
    pair_up,
    read_controls,
    read_experiment,
    require_one_order,
    require_samples,
)
from gpu_mlp.estimators.dynamic.simulation import DivergenceError
from gpu_mlp.estimators.dynamic.system import DynamicSystem
from gpu_mlp.estimators.dynamic.template import new_template
from gpu_mlp.estimators.dynamic.training import Trainer
from gpu_mlp.estimators.estimator import FitHolder
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.estimators.scoring import r_squared
from gpu_mlp.fitting.spec import RandomState, is_auto
from gpu_mlp.fitting.starting import choose_seed
from gpu_mlp.training.checkpoints import checkpointing
from gpu_mlp.training.progress_bar import ProgressBar

OWN_SETTINGS = "device", "max_time", "random_state", "verbose"

Series = np.ndarray | list[np.ndarray]  # A list, for several experiments.
Pairs = list[tuple[UserData, UserData, str]]  # As `pair_up` gives them.


@dataclass(eq=False, repr=False, kw_only=True)
class DynamicRegressor[System: DynamicSystem](RegressorMixin, FitHolder):
    """Its parameters, and one `DynamicSystem`."""

    windows: Windows = "auto"
    validation_fraction: float = 0.2
    device: str = "auto"
    max_time: float | None = None
    random_state: RandomState = None
    verbose: bool | str = "auto"
    if TYPE_CHECKING:  # Neither is a field here.
        estimator: MLPRegressor | None = field(init=False)
        _fitted: System = field(init=False)
    _settings: ClassVar[Set[str]]  # Those that it takes from its estimator.

    estimator_ = FittedAttribute("estimator")
    max_lag_ = FittedAttribute("n_initial")
    n_inputs_ = FittedAttribute("inputs.count")
    n_outputs_ = FittedAttribute("outputs.count")
    input_names_ = FittedAttribute("inputs.names")
    output_names_ = FittedAttribute("outputs.names")
    output_range_ = FittedAttribute("output_range")
    window_ = FittedAttribute("window")
    validation_errors_ = FittedAttribute("validation_errors")
    discounted_rows_ = FittedAttribute("discounted_rows", lambda rows: np.array(rows, int))
    n_iter_ = FittedAttribute("n_iter")

    def fit(self, u: UserData, y: UserData = None) -> Self:
        """Fit the model to inputs and outputs. If that fails, it is left as it was.

        After Ctrl-C, it has the best model so far, if there was any.
        """
        check_fraction("validation_fraction", self.validation_fraction)
        template = self._template()
        spec, (inputs, outputs, experiments) = template._spec(), self._read(pair_up(u, y))
        discounted: tuple[int, ...] = ()
        if spec.wild_values != "keep":
            experiments, discounted = without_wild_values(experiments, inputs, outputs)
        with (
            checkpointing(spec.checkpoint, spec.checkpoint_interval) as checkpoints,
            ProgressBar(type(self).__name__, template.verbose) as bar,
        ):
            seed, fraction = choose_seed(spec, checkpoints=checkpoints), self.validation_fraction
            given = Measurements(
                template, spec, seed, inputs, outputs, experiments, fraction, discounted
            )
            trainer = Trainer(given, self._holding, checkpoints, bar)
            try:
                self._fitted = cast(System, finished(trainer, self._identify(given, trainer)))
            except KeyboardInterrupt:
                if trainer.best is not None:
                    self._fitted = cast(System, so_far(trainer, trainer.best))
                raise
        return self

    def predict(self, u: UserData, y: UserData = None) -> Series:
        """Each sample of `y`, predicted from the measured ones before it.

        The result is as long as `y`. Its first `max_lag_` samples have no past, and are copied.
        """
        system, pairs = self.system_, pair_up(u, y)
        return self._like(pairs, [system.one_step_ahead(system.read(*pair)) for pair in pairs])

    def simulate(
        self, u: UserData, y_init: UserData, *, return_std: bool = False
    ) -> Series | tuple[Series, Series]:
        """A free run, as long as `u`, that begins with the samples `y_init`: `max_lag_` or more.

        With `return_std`, also the standard deviation of the reading at each sample.
        Raises `DivergenceError` if it leaves all bounds.
        """
        self._require_inputs()
        pairs = pair_up(u, y_init, "y_init")
        return self._runs([self._read_run(*pair) for pair in pairs], pairs, return_std)

    def forecast(
        self, y: UserData, steps: int, u: UserData = None, *, return_std: bool = False
    ) -> Series | tuple[Series, Series]:
        """The `steps` samples that follow `y`. Any inputs `u` must span `y` and those steps.

        With `return_std`, also the standard deviation of the reading at each.
        """
        system = self.system_
        check_count("steps", steps)

        def read(u: UserData, y: UserData, label: str) -> tuple[np.ndarray, np.ndarray]:
            past = self._read_given(u, y, "y", label)
            inputs = read_controls(f"u{label}", u, system.inputs, len(past) + steps)
            if len(inputs) != len(past) + steps:
                raise ValueError(
                    f"u{label} has {len(inputs):,} samples, but must span the {len(past):,} of "
                    f"y{label} and the {steps:,} steps. Pass {len(past) + steps:,}."
                )
            return inputs, past

        pairs = pair_up(u, y)
        return self._runs([read(*pair) for pair in pairs], pairs, return_std, slice(-steps, None))

    def simulate_with_jacobian(
        self, u: UserData, y_init: UserData
    ) -> tuple[np.ndarray, np.ndarray]:
        """One experiment's `simulate`, and its derivatives by `u`, of shape y.shape + u.shape.

        They hold fixed any hidden state that was estimated from the given samples.
        """
        self._require_inputs()
        run, jacobian = self._fitted.free_run_with_jacobian(*self._read_run(u, y_init, ""))
        y = self._shaped(run)
        return y, jacobian.reshape(y.shape + np.shape(u))

    def linearise(self, u: UserData = None, y: UserData = None) -> Linearisation:
        """The matrices A, B, C and D, in your units, where the inputs and outputs hold steady.

        `u` and `y` are one sample each. With no `y`, it is the model's own steady state at `u`.
        """
        system = self.system_
        if u is not None or system.inputs.count:
            u = read_controls("u", as_samples("u", u, system.inputs.count), system.inputs, 1)
        if y is not None:
            outputs = replace(system.outputs, takes_gaps=False)
            y = outputs.read("y", as_samples("y", y, outputs.count))
        for name, table in ("u", u), ("y", y):
            if table is not None and len(table) != 1:
                raise ValueError(f"{name} has {len(table):,} samples. Pass the one that holds.")
        return linearise(system, np.empty(0) if u is None else u[0], None if y is None else y[0])

    def initial_state(self, u: UserData, y: UserData) -> np.ndarray:
        """The array from which the exported C carries on after these samples of one experiment."""
        system = self.system_
        past = read_experiment(u, y, system.inputs, system.outputs, "")
        require_samples("y", past.y, system.least_given, system.n_initial)
        given = system.start(past.u, past.y)
        return np.hstack([given.y, given.u])[::-1][: system.lags.longest].ravel()

    def score(self, u: UserData, y: UserData = None) -> float:
        """R² of a free run from the first `max_lag_` samples; minus infinity if it diverges."""
        start, experiments = self.max_lag_, [self._fitted.read(*pair) for pair in pair_up(u, y)]
        try:
            runs = [self._fitted.free_run(each.u, each.y[:start])[start:] for each in experiments]
        except DivergenceError:
            return -np.inf
        measured = np.concatenate([each.y[start:] for each in experiments])
        return r_squared(measured, np.concatenate(runs), None, allow_missing=True)

    @property
    def system_(self) -> System:
        check_is_fitted(self)
        return self._fitted

    @abstractmethod
    def _default_estimator(self) -> MLPRegressor: ...

    @abstractmethod
    def _read(self, pairs: Pairs) -> tuple[Channels, Channels, list[Experiment]]:
        """The inputs' channels, the outputs', and the experiments to fit."""

    @abstractmethod
    def _identify(self, given: Measurements, trainer: Trainer) -> Outcome: ...

    def _template(self) -> MLPRegressor:
        estimator = self._default_estimator() if self.estimator is None else self.estimator
        return new_template(type(self).__name__, estimator, self._overrides, self._settings)

    @property
    def _overrides(self) -> dict[str, object]:
        """Those of its own settings that are set, and so take the place of its estimator's."""
        own = {name: getattr(self, name) for name in OWN_SETTINGS}
        return {name: each for name, each in own.items() if each is not None and not is_auto(each)}

    def _summary(self) -> str:
        return self._fitted.summary()

    def _fit_to_record(self) -> storage.Record:
        return {"system": self._fitted}

    @staticmethod
    def _fit_from_record(record: storage.Record) -> DynamicSystem:
        return record["system"]

    def _require_inputs(self) -> None:
        if self.n_inputs_ == 0:
            raise ValueError("The model has no inputs to simulate. Use forecast(y, steps).")

    def _read_given(self, u: UserData, y: UserData, name: str, label: str) -> np.ndarray:
        require_one_order(u, y, name, label)
        given = self._fitted.outputs.read(f"{name}{label}", y)
        require_samples(f"{name}{label}", given, self._fitted.least_given, self.max_lag_)
        return given

    def _read_run(self, u: UserData, y_init: UserData, label: str) -> tuple[np.ndarray, np.ndarray]:
        """The inputs of a free run, and its given samples."""
        inputs = self._fitted.inputs.read(f"u{label}", u)
        given = self._read_given(u, y_init, "y_init", label)
        if len(given) >= len(inputs):
            raise ValueError(
                f"y_init{label} has {len(given):,} samples and u{label} has {len(inputs):,}, which "
                f"leaves none to simulate. Both start at the same time: pass y[:{self.max_lag_}], "
                "and the inputs of the whole run."
            )
        return inputs, given

    def _runs(
        self,
        starts: list[tuple[np.ndarray, np.ndarray]],
        pairs: Pairs,
        return_std: bool,
        kept: slice = slice(None),
    ) -> Series | tuple[Series, Series]:
        """Free runs, each on its inputs and from its given samples."""
        runs = [self._fitted.free_run(*start) for start in starts]
        results = self._like(pairs, [run[kept] for run in runs])
        if not return_std:
            return results
        spreads = map(self._fitted.deviations, runs, (len(given) for _, given in starts))
        return results, self._like(pairs, [each[kept] for each in spreads])

    def _like(self, pairs: Pairs, tables: list[np.ndarray]) -> Series:
        """The outputs for one experiment, or a list of them for a list."""
        results = list(map(self._shaped, tables))
        return results if pairs[0][2] else results[0]

    def _shaped(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0] if self._fitted.outputs.flat else outputs
