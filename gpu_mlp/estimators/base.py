"""What the regressor and the classifier share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gpu_mlp.backends.dispatch import CPU, gpu_holding, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.checks import check_choice
from gpu_mlp.estimators.folding import fold
from gpu_mlp.estimators.parameters import MLPParameters
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.splitting import Sample, canonical_sample, hold_out
from gpu_mlp.formulas.activations import find_activation
from gpu_mlp.model.arrays import as_array, as_weights, check_finite, move
from gpu_mlp.model.network import Network
from gpu_mlp.model.surgery import merge
from gpu_mlp.solvers import LM, Solver
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.train import train

LEAST_UNITS_TO_HOLD_OUT = 50  # With fewer, a hold-out is too small to trust and too dear to spare.
LM_PATIENCE = 15  # Steps. The validation loss often rises for a while as the damping falls.


class BaseMLP(MLPParameters, ABC):
    """Validates, scales and splits the data, and trains a `Network` on it."""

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

        Parameters
        ----------
        X : array or DataFrame of shape (n_rows, n_features)
        y : array of shape (n_rows,), or (n_rows, n_outputs) for a regressor
        sample_weight : array of shape (n_rows,), optional
            An integer weight counts as that many copies of the row.
        groups : array of shape (n_rows,), optional
            Rows with the same label are held out together or not at all.
        X_val, y_val : arrays, optional
            Your own validation rows. They only decide when to stop.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass X_val and y_val together, or neither.")
        if X_val is not None and not self.early_stopping:
            raise ValueError("X_val only decides when to stop. Drop it, or allow early_stopping.")

        def fit_copy(model: Self, home: Backend) -> None:
            fresh = not (model.warm_start and hasattr(model, "networks_"))
            sample = model._read_sample(home, X, y, sample_weight, fresh=fresh)
            check_consistent_length(sample.inputs, groups)
            sample = canonical_sample(sample, _group_numbers(groups, home), model._seed)
            sample = model._set_up(sample) if fresh else model._carry_on(sample)
            sample, validation = model._split(home, sample, X_val, y_val)
            if not model.shuffle:
                sample = sample[home.xp.argsort(sample.positions)]
            model._train(sample, model.solver, model.max_iter, validation)

        return self._change(X, y, fit_copy)

    @property
    def network_(self) -> Network:
        """The network, in scaled units. A committee's members are merged into a new, wider one."""
        return merge(self.networks_)

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's matrix, (n_in, n_out), with the scaling folded in."""
        return self._folded()[0][: len(self.network_.architecture.layers)]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases, with the scaling folded in."""
        return self._folded()[1]

    @property
    def shortcut_coef_(self) -> np.ndarray | None:
        """The shortcut's matrix, (n_features, n_outputs), with the scaling folded in."""
        matrices = self._folded()[0]
        return matrices[-1] if self.network_.architecture.shortcut else None

    @abstractmethod
    def _encode_targets(self, y: Any, home: Backend, *, reset: bool) -> Array:
        """The targets as a table of numbers, on the device that holds X."""

    @abstractmethod
    def _loss_and_output(self) -> tuple[str, str]:
        """The names of the loss and of the output activation."""

    @abstractmethod
    def _scale_targets(self, sample: Sample) -> Scaling: ...

    @abstractmethod
    def _classes_of(self, sample: Sample) -> Array | None:
        """Each row's class, if there are classes."""

    @abstractmethod
    def _default_alpha(self, validated: bool) -> float: ...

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

    def _fit_one_epoch(self, home: Backend, X: Any, y: Any, sample_weight: Any) -> None:
        fresh = not hasattr(self, "networks_")
        sample = self._read_sample(home, X, y, sample_weight, fresh=fresh)
        sample = self._set_up(sample[sample.weights > 0]) if fresh else self._carry_on(sample)
        self._train(sample, "adam" if self.solver == "auto" else self.solver, 1, {})

    def _read_sample(
        self, home: Backend, X: Any, y: Any, sample_weight: Any, *, fresh: bool
    ) -> Sample:
        if fresh:
            self._seed = int(check_random_state(self.random_state).randint(2**31))
        inputs = self._read_inputs(X, reset=fresh)
        targets = self._encode_targets(y, home, reset=fresh)
        check_consistent_length(inputs, targets)
        weights = home.xp.ones(len(inputs))
        if sample_weight is not None:
            weights = as_weights("sample_weight", sample_weight, [weights.shape], home, np.float64)[
                0
            ]
        if not weights.any():
            raise ValueError("sample_weight is zero for every row. Give some row a weight.")
        positions = home.xp.arange(len(inputs))
        return Sample(inputs, targets, weights, positions, positions)

    def _read_inputs(self, X: Any, *, reset: bool) -> Array:
        if gpu_holding(X) is None:
            return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32])
        inputs = as_array("X", X)
        if inputs.ndim != 2 or inputs.size == 0:
            raise ValueError(
                f"X has shape {inputs.shape}. Pass at least one row of (n_rows, n_features)."
            )
        check_finite("X", inputs, select_backend("auto", data=X))
        return validate_data(self, inputs, reset=reset, skip_check_array=True)

    def _set_up(self, sample: Sample) -> Sample:
        """Choose the scalings, start a new network, and return the sample scaled."""
        self.input_scaling_ = Scaling.fitted(self.scaling, sample.inputs, sample.weights)
        self.target_scaling_ = self._scale_targets(sample)
        hidden, activation, output, shortcut, *_ = self._wanted_shape()
        natural_dtype = "float32" if sample.inputs.dtype == np.float32 else "float64"
        network = Network(
            [self.input_scaling_.n_scaled, *hidden, sample.targets.shape[1]],
            activation,
            output,
            shortcut=shortcut,
            init="nguyen_widrow",
            dtype=natural_dtype if str(self.dtype) == "auto" else self.dtype,
            device=self.device,
            random_state=self._seed,
        )
        ends = sample.inputs.min(axis=0), sample.inputs.max(axis=0)
        self._adopt([network], np.array([move(end, CPU) for end in ends], np.float64))
        return self._scaled(sample)

    def _adopt(self, networks: list[Network], input_range: np.ndarray | None) -> None:
        """Make these the fitted networks, with no history. The scalings are set apart."""
        self.networks_, self.input_range_ = networks, input_range
        self.n_features_in_ = len(self.input_scaling_.offset)
        self._shape = self._wanted_shape()
        self._state: Any = None
        self.loss_curve_ = np.empty(0)

    def _carry_on(self, sample: Sample) -> Sample:
        """Keep the scalings and the weights, and return the sample scaled."""
        if self._wanted_shape() != self._shape:
            raise ValueError(
                "The layers, activation, shortcut or kind of output changed since the last fit, "
                "so it cannot carry on. Restore them, or call fit with warm_start=False."
            )
        self.networks_ = deepcopy(self.networks_)
        self.network_.device = self.device
        return self._scaled(sample)

    def _wanted_shape(self) -> tuple[Any, ...]:
        sizes = self.hidden_layer_sizes
        hidden = (sizes,) if isinstance(sizes, Integral) else tuple(sizes)
        return hidden, find_activation(self.activation), self._loss_and_output()[1], self.shortcut

    def _scaled(self, sample: Sample) -> Sample:
        dtype = self.network_.architecture.dtype
        inputs = self.input_scaling_.apply(sample.inputs, dtype)
        return replace(
            sample, inputs=inputs, targets=self.target_scaling_.apply(sample.targets, dtype)
        )

    def _split(
        self, home: Backend, sample: Sample, X_val: Any, y_val: Any
    ) -> tuple[Sample, dict[str, Any]]:
        """The training rows, and `train`'s keywords for the validation rows."""
        held: Sample | None = None
        if X_val is not None:
            held = self._scaled(self._read_sample(home, X_val, y_val, None, fresh=False))
        elif self.early_stopping and (
            self.early_stopping != "auto" or sample.n_units >= LEAST_UNITS_TO_HOLD_OUT
        ):
            sample, held = hold_out(sample, self.validation_fraction, self._classes_of(sample))
            if held is None and self.early_stopping != "auto":
                raise ValueError(
                    "early_stopping=True found no rows or groups that it could hold out. "
                    "Pass more data, X_val and y_val, or early_stopping=False."
                )
        if held is None:
            return sample, {}
        return sample, {
            "X_val": held.inputs,
            "Y_val": held.targets,
            "sample_weight_val": held.weights,
        }

    def _train(
        self, sample: Sample, name: str | Solver, max_iter: int | str, validation: dict[str, Any]
    ) -> None:
        total_weight, n_rows = float(sample.weights.sum()), len(sample.weights)
        solver = self._with_rate(
            find_solver(name, self.network_.architecture, n_rows, self.batch_size)
        )
        if validation:
            solver = solver.for_early_stopping(total_weight)
        alpha, patience = self.alpha, self.n_iter_no_change
        if (
            alpha == "auto"
        ):  # It follows the mean row weight, so that the weights' units do not matter.
            alpha = (
                solver.takes_weight_decay
                * self._default_alpha(bool(validation))
                * total_weight
                / n_rows
            )
        if patience == "auto" and isinstance(solver, LM):
            patience = LM_PATIENCE
        result = train(
            self.network_, sample.inputs, sample.targets, solver,
            loss=self._loss_and_output()[0], loss_scale=self.loss_scale, mask=self._mask(),
            sample_weight=sample.weights, weight_decay=float(alpha) / (2 * total_weight),
            max_iter=max_iter, batch_size=self.batch_size, shuffle=self.shuffle,
            random_state=self._seed, resume=self._state, tol=self.tol, n_iter_no_change=patience,
            max_time=self.max_time, memory_limit=self.memory_limit,
            callback=self.callback, verbose=self.verbose, **validation,
        )  # fmt: skip
        if result.stop_reason == "non_finite":
            raise ValueError("The loss overflows. Use scaling=True, or smaller sample weights.")
        if result.stop_reason == "diverged":
            message = (
                f"{solver.name!r} diverged; its best weights were kept. Lower learning_rate_init."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        self.loss_curve_ = np.concatenate([self.loss_curve_, result.loss_curve])
        self.validation_curve_, self._state = result.validation_curve, result.state
        self.n_iter_, self.stop_reason_ = result.n_iter, result.stop_reason
        self.solver_, self.device_ = result.solver, result.device

    def _with_rate(self, solver: Solver) -> Solver:
        if self.learning_rate_init == "auto":
            return solver
        if not hasattr(solver, "learning_rate"):
            raise ValueError(
                f"The {solver.name!r} solver has no learning rate. Drop learning_rate_init, or "
                "choose a solver that has one, such as 'adam' or 'sgd'."
            )
        return copy(solver).set_params(learning_rate=self.learning_rate_init)

    def _mask(self) -> np.ndarray | None:
        if len(self.frozen_layers) == 0:
            return None
        architecture = self.network_.architecture
        layers, mask = architecture.layers, np.ones(architecture.n_weights, bool)
        for index in self.frozen_layers:
            check_choice("frozen layer", index, range(-len(layers), len(layers)))
            # The shortcut comes last, and belongs to the output layer.
            end = None if layers[index] is layers[-1] else layers[index].bias_slice.stop
            mask[layers[index].weights : end] = False
        return mask

    def _outputs(self, X: Any) -> Array:
        """The network's outputs for raw inputs."""
        check_is_fitted(self)
        with select_backend("auto", data=X).activate():
            inputs = self._read_inputs(X, reset=False)
            return self.network_.predict(
                self.input_scaling_.apply(inputs, self.network_.architecture.dtype)
            )

    def _folded(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        check_is_fitted(self)
        return fold(self.network_, self.input_scaling_, self._output_scaling())

    def _output_scaling(self) -> Scaling:
        """What turns the last layer's v into the user's units."""
        return self.target_scaling_


def _group_numbers(groups: Any, home: Backend) -> Array | None:
    if groups is None:
        return None
    labels = (
        np.asarray(groups) if gpu_holding(groups) is None else move(as_array("groups", groups), CPU)
    )
    return move(np.unique(labels, return_inverse=True)[1].reshape(len(labels)), home)
