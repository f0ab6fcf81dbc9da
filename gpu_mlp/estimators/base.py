"""Fitting, as the regressor and the classifier share it."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Backend
from gpu_mlp.data.memory import require_memory
from gpu_mlp.data.streaming.table import Table
from gpu_mlp.estimators.parameters import as_layers
from gpu_mlp.estimators.reading import ReadingMLP
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.tasks import new_task
from gpu_mlp.estimators.warm_start import refuse_changes
from gpu_mlp.formulas.activations import condensed, find_hidden_activations
from gpu_mlp.network.network import Network
from gpu_mlp.objective.penalties import input_range
from gpu_mlp.selection.criteria import optimal_validation_share
from gpu_mlp.selection.guard import fit_guarded
from gpu_mlp.selection.recipe import Fit, fit_holding_out, fit_plainly, fit_with_stop
from gpu_mlp.selection.splitting import Sample
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import Solver
from gpu_mlp.training.checkpoints import Checkpoints, checkpointing


class BaseMLP(ReadingMLP):
    """Starts networks, or carries on with them, and fits them."""

    input_range_: np.ndarray | None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Fit the model. If that fails, the estimator is left as it was.

        After Ctrl-C, it has the best weights so far.

        Parameters
        ----------
        X : array or DataFrame of shape (n_rows, n_features)
            A large `numpy.memmap` is streamed. Dask data stays on its workers.
        y : array of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array of shape (n_rows,), optional
            An integer weight counts as that many copies of the row.
        groups : array of shape (n_rows,), optional
            Rows with the same label are held out together or not at all.
        X_val, y_val : arrays, optional
            Your own validation rows. They only decide when to stop.
        """
        if X_val is not None and not self.early_stopping:
            raise ValueError("X_val only decides when to stop. Drop it, or allow early_stopping.")

        def fit_copy(model: Self, home: Backend) -> None:
            fresh = not (model.warm_start and hasattr(model, "networks_"))
            given = model._read_sample(home, model._open(X), y, sample_weight, fresh=fresh)
            with (
                checkpointing(model.checkpoint, model.checkpoint_interval) as checkpoints,
                ExitStack() as stack,
            ):
                if checkpoints is not None and model.random_state is None:
                    model._seed = checkpoints.recall("seed", model._seed)
                sample = model._canonical(given, groups, home)
                if fresh:
                    model._set_up(sample, given, groups, checkpoints)
                else:
                    model._carry_on(sample)
                if not model.shuffle and not isinstance(sample.inputs, Table):
                    sample = sample[home.xp.argsort(sample.positions)]
                task = model._task(sample, model.solver).with_run(checkpoint=checkpoints)
                del given, sample  # Training needs only the scaled copy.
                held = model._read_held(home, model._open(X_val), y_val)
                task = stack.enter_context(task.uploaded(model.networks_))
                try:
                    fit = model._fit(task, held, grouped=groups is not None)
                except KeyboardInterrupt:
                    self.__dict__ = model._interrupted(task).__dict__
                    raise
                model._keep(fit.best(task) if model.combine == "best" else fit, task)
                model._conclude(model._settled(task), fit)

        return self._change(X, y, fit_copy)

    @abstractmethod
    def _output_activation(self) -> str: ...

    @abstractmethod
    def _scale_targets(self, sample: Sample) -> Scaling: ...

    @abstractmethod
    def _error(self, network: Network, sample: Sample) -> float:
        """What a user calls the error, for a network in place of this model's, on scaled rows."""

    def _conclude(self, task: Task, fit: Fit) -> None:
        """Work out what only a finished fit has. The task has the decay that was settled on."""

    def _change(self, X: Any, y: Any, change: Callable[[Self, Backend], None]) -> Self:
        """Change a copy, on the device that holds X, and keep it only if that succeeds."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        self._check_parameters()
        select_backend(self.device, data=X)
        model, home = copy(self), select_backend("auto", data=X)
        with home.activate():
            change(model, home)
        self.__dict__ = model.__dict__
        return self

    def _fit(self, task: Task, held: Sample | None, *, grouped: bool) -> Fit:
        networks, fraction = self.networks_, self.validation_fraction
        if isinstance(fraction, str):
            fraction = optimal_validation_share(networks[0].n_weights)
        if held is not None:
            return fit_with_stop(task, networks, held)
        if self.early_stopping == "auto":
            return fit_guarded(task, networks, fraction, self._stand_in, grouped=grouped)
        if self.early_stopping:
            if (fit := fit_holding_out(task, networks, fraction)) is None:
                raise ValueError(
                    "early_stopping=True found no rows or groups that it could hold out. "
                    "Pass more data, X_val and y_val, or early_stopping=False."
                )
            return fit
        return fit_plainly(task, networks)

    def _fit_one_epoch(self, home: Backend, X: Any, y: Any, sample_weight: Any) -> None:
        fresh = not hasattr(self, "networks_")
        sample = self._read_sample(home, X, y, sample_weight, fresh=fresh)
        if fresh:
            self._start(sample[sample.weights > 0])
        else:
            self._carry_on(sample if sample_weight is None else sample[sample.weights > 0])
        task = self._task(sample, "adam" if self.solver == "auto" else self.solver)
        self._keep(Fit(self.networks_, task.train(self.networks_, max_iter=1)), task)

    def _set_up(
        self, sample: Sample, given: Sample, groups: Any, checkpoints: Checkpoints | None
    ) -> None:
        """Start a fresh fit. `sample` is the distinct rows of those `given`."""
        self._start(sample)

    def _start(self, sample: Sample) -> None:
        """Choose the scalings, and start new networks."""
        self.input_scaling_ = Scaling.fitted(self.scaling, sample.inputs, sample.weights)
        self.target_scaling_ = self._scale_targets(sample)
        natural = "float32" if sample.inputs.dtype == np.float32 else "float64"
        dtype = natural if str(self.dtype) == "auto" else self.dtype
        first = self._new_network(0, dtype)
        require_memory(
            40 * self.n_networks * first.n_weights, CPU.free_bytes(), CPU,
            f"{self.n_networks:,} x {first.n_weights:,} weights",
            "Use fewer networks, or narrower layers.",
        )  # fmt: skip
        networks = [first, *(self._new_network(k, dtype) for k in range(1, self.n_networks))]
        self._adopt(networks, input_range(sample.inputs))

    def _new_network(self, member: int, dtype: Any) -> Network:
        hidden, activation, output, shortcut, *_ = self._wanted_shape()
        return Network(
            [self.input_scaling_.n_scaled, *hidden, len(self.target_scaling_.offset)],
            activation,
            output,
            shortcut=shortcut,
            init="nguyen_widrow",
            dtype=dtype,
            device=self.device,
            random_state=[self._seed, member],
        )

    def _stand_in(self, fold: int) -> Network:
        """A network that starts as this model's do: afresh, or from the fitted weights."""
        if self._is_untrained:
            return self._new_network(fold, self.networks_[0].architecture.dtype)
        return deepcopy(self.networks_[fold % len(self.networks_)])

    def _adopt(self, networks: list[Network], input_range: np.ndarray | None) -> None:
        """Make these the fitted networks, with no history. The scalings are set apart."""
        self.networks_, self.input_range_ = networks, input_range
        for name in ("pruning_path_", "growth_path_"):
            self.__dict__.pop(name, None)
        self.n_features_in_ = len(self.input_scaling_.offset)
        self._shape = *self._wanted_shape(), self._starting_settings()
        self._states: Any = None
        self._is_untrained = True
        self.mask_: np.ndarray | None = None
        self.loss_curve_ = np.empty(0)
        # The decay, and how it was applied. Imported networks are taken to have had none.
        self.alpha_, self._decay_biases, self._output_weight = 0.0, False, self.output_weight
        self._forget_conclusions()

    def _forget_conclusions(self) -> None:
        """Drop what `_conclude` worked out."""

    def _carry_on(self, sample: Sample) -> None:
        """Keep the scalings and the weights."""
        refuse_changes(self)
        known: list[np.ndarray] = [] if self.input_range_ is None else [self.input_range_]
        self.input_range_ = input_range(np.vstack([input_range(sample.inputs), *known]))
        self.networks_, self._is_untrained = list(map(copy, self.networks_)), False
        for network in self.networks_:
            network.device, network.weights = self.device, network.weights

    def _wanted_shape(self) -> tuple[Any, ...]:
        activation = condensed(find_hidden_activations(self.activation, 1))
        return self._hidden_layers(), activation, self._output_activation(), self.shortcut

    def _hidden_layers(self) -> tuple[int, ...]:
        return as_layers(self.hidden_layer_sizes)

    def _wanted_alpha(self) -> float | str:
        return self.alpha

    def _task(self, sample: Sample, solver: str | Solver) -> Task:
        """The job of training on raw rows, from where the last one left off."""
        task = new_task(self, self._scaled(sample), sample.inputs, solver, self._wanted_alpha())
        if task.evidence is not None:
            task = replace(task, alpha=self.alpha_)
        return task.with_run(random_state=self._seed, resume=self._states)

    def _settled(self, task: Task) -> Task:
        """The task with the decay and the outputs' weights that the fitted networks have."""
        settled = replace(task, alpha=self.alpha_, evidence=None, output_weight=self._output_weight)
        return settled.with_loss(decay_biases=self._decay_biases)

    def _task_on(self, home: Backend, X: Any, y: Any, sample_weight: Any) -> Task:
        """The job of working on a fitted model by LM, without its limits and its callback."""
        check_is_fitted(self)
        sample = self._read_sample(home, X, y, sample_weight, fresh=False)
        quiet = copy(self).set_params(batch_size="auto", learning_rate_init="auto")
        task = quiet._task(self._canonical(sample, None, home), "lm")
        return replace(task, run={"memory_limit": self.memory_limit})

    def _interrupted(self, task: Task) -> Self:
        """The networks were trained in place, but their history is lost."""
        self.validation_curve_: np.ndarray | None = None
        self._states, self.n_iter_ = None, 0
        self.stop_reason_, self.solver_, self.device_ = "interrupted", task.solver.name, self.device
        self._forget_conclusions()
        return self

    def _keep(self, fit: Fit, task: Task) -> None:
        reasons, first = {each.stop_reason for each in fit.results}, fit.results[0]
        if "non_finite" in reasons:
            raise ValueError("The loss overflows. Use scaling=True, or smaller sample weights.")
        if "diverged" in reasons:
            message = (
                f"{first.solver!r} diverged; its best weights were kept. Lower learning_rate_init."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        settled = fit.settled(task)
        self.networks_ = fit.networks
        self._states = [None if each.state.spent else each.state for each in fit.results]
        self.alpha_, self._output_weight = float(settled.alpha), settled.output_weight
        self._decay_biases = settled.loss.get("decay_biases", False)
        self.loss_curve_ = np.concatenate([self.loss_curve_, first.loss_curve])
        self.validation_curve_ = first.validation_curve
        self.n_iter_, self.stop_reason_ = first.n_iter, first.stop_reason
        self.solver_, self.device_ = first.solver, first.device
        self._forget_conclusions()
