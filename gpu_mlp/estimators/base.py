"""What the regressor and the classifier share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gpu_mlp.backends.dispatch import gpu_holding, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.checks import check_choice, check_number
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.estimators.splitting import Sample, canonical_sample, hold_out
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.model.arrays import as_array, as_weights, check_finite, move
from gpu_mlp.model.network import Network
from gpu_mlp.solvers import Solver, find_solver
from gpu_mlp.training.history import Iteration
from gpu_mlp.training.train import train

LEAST_UNITS_TO_HOLD_OUT = 50  # With fewer, a hold-out is too small to trust and too dear to spare.
PATIENCE = 15  # Steps. The validation loss often rises for a while as the damping falls.

PARAMETERS = """
    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(32,)
    activation : str or Activation, default="tanh"
        As for `Network`.
    solver : str or Solver, default="auto"
        "lm", "auto" (which is LM), or an object such as ``gpu_mlp.solvers.LM(geodesic=False)``.
    alpha : float or "auto", default="auto"
        Weight decay, on the scaled data: alpha / 2 times the squared weights is added to the loss
        summed over rows. Biases are exempt.
    max_iter : int or "auto", default="auto"
        Accepted steps; "auto" is the solver's own limit.
    tol : float, default=1e-6
        Stop when 5 steps running each change the loss by at most this fraction.
    early_stopping : bool or "auto", default="auto"
        Hold rows out, stop when their loss no longer falls, and keep the best weights. "auto" does
        so from 50 distinct rows, or groups, on. `X_val`, if given, serves instead.
    validation_fraction : float, default=0.15
    n_iter_no_change : int or "auto", default="auto"
        Steps to wait for a better validation loss; "auto" is 15.
    scaling : bool, default=True
        Standardise the inputs, and a regressor's targets.
    shortcut : bool, default=False
        Add a linear map from the inputs straight to the outputs.
    device : str, default="auto"
        "cpu", "cuda", "cuda:1", or "auto" for the GPU where there is one and the job repays it.
    dtype : {"auto", "float64", "float32"}, default="auto"
        "auto" is float64 unless X is float32.
    max_time : float, optional
        Seconds.
    memory_limit : int, optional
        Bytes of working memory for training.
    callback : callable, optional
        Called with an `Iteration` after each accepted step. A true result stops the fit.
    random_state : int or RandomState, optional
        Seeds the starting weights and the hold-out.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    network_ : Network
        It works in scaled units: see `input_scaling_` and `target_scaling_`.
    coefs_, intercepts_, shortcut_coef_
        Read-only copies of the weights, in scikit-learn's shapes and the user's units.
    loss_curve_, validation_curve_ : ndarray
        The loss after each accepted step, in scaled units; the second is None with no hold-out.
    n_iter_, stop_reason_, solver_, device_
"""


class BaseMLP(BaseEstimator, ABC):
    """Validates, scales and splits the data, and trains a `Network` on it."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__doc__ = (cls.__doc__ or "").replace("{parameters}", PARAMETERS.strip())

    def __init__(
        self,
        hidden_layer_sizes: Any = (32,),
        activation: str | Activation = "tanh",
        *,
        solver: str | Solver = "auto",
        alpha: float | str = "auto",
        max_iter: int | str = "auto",
        tol: float = 1e-6,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.15,
        n_iter_no_change: int | str = "auto",
        scaling: bool = True,
        shortcut: bool = False,
        device: str = "auto",
        dtype: Any = "auto",
        max_time: float | None = None,
        memory_limit: int | None = None,
        callback: Callable[[Iteration], Any] | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.scaling = scaling
        self.shortcut = shortcut
        self.device = device
        self.dtype = dtype
        self.max_time = max_time
        self.memory_limit = memory_limit
        self.callback = callback
        self.random_state = random_state
        self.verbose = verbose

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
        self._check_parameters(y, X_val, y_val)
        select_backend(self.device, data=X)
        fitted, home = copy(self), select_backend("auto", data=X)
        with home.activate():
            fitted._fit(home, X, y, sample_weight, groups, X_val, y_val)
        self.__dict__ = fitted.__dict__
        return self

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
    def _output_activation(self) -> str: ...

    @abstractmethod
    def _scale_targets(self, sample: Sample) -> Scaling: ...

    @abstractmethod
    def _classes_of(self, sample: Sample) -> Array | None:
        """Each row's class, if there are classes."""

    @abstractmethod
    def _default_alpha(self, validated: bool) -> float: ...

    def _check_parameters(self, y: Any, X_val: Any, y_val: Any) -> None:
        """Check what `Network` and `train` do not."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if self.alpha != "auto":
            check_number("alpha", self.alpha)
        check_choice("early_stopping", self.early_stopping, ("auto", True, False))
        check_choice("scaling", self.scaling, (True, False))
        check_number("validation_fraction", self.validation_fraction, positive=True)
        if self.validation_fraction >= 1:
            raise ValueError(
                f"validation_fraction must be below 1, not {self.validation_fraction}."
            )
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass X_val and y_val together, or neither.")
        if X_val is not None and not self.early_stopping:
            raise ValueError("X_val only decides when to stop. Drop it, or allow early_stopping.")

    def _fit(
        self, home: Backend, X: Any, y: Any, sample_weight: Any, groups: Any, X_val: Any, y_val: Any
    ) -> None:
        seed = int(check_random_state(self.random_state).randint(2**31))
        sample = self._read_sample(home, X, y, sample_weight, groups, seed)
        self.network_ = network = self._new_network(sample, seed)
        dtype = network.architecture.dtype
        self.input_scaling_ = (
            Scaling.standardising(sample.inputs, sample.weights)
            if self.scaling
            else Scaling.identity(sample.inputs.shape[1])
        )
        self.target_scaling_ = self._scale_targets(sample)
        sample = replace(
            sample,
            inputs=self.input_scaling_.apply(sample.inputs, dtype),
            targets=self.target_scaling_.apply(sample.targets, dtype),
        )
        sample, validation = self._split(home, sample, X_val, y_val)

        total_weight, solver = float(sample.weights.sum()), find_solver(self.solver)
        if validation:
            solver = solver.for_early_stopping(total_weight)
        # The default follows the mean row weight, so that the weights' units do not matter.
        auto_alpha = self._default_alpha(bool(validation)) * total_weight / len(sample.weights)
        alpha = auto_alpha if self.alpha == "auto" else float(self.alpha)
        patience = PATIENCE if self.n_iter_no_change == "auto" else self.n_iter_no_change
        result = train(
            network, sample.inputs, sample.targets, solver,
            sample_weight=sample.weights, weight_decay=alpha / (2 * total_weight),
            max_iter=self.max_iter, tol=self.tol, n_iter_no_change=patience,
            max_time=self.max_time, memory_limit=self.memory_limit,
            callback=self.callback, verbose=self.verbose, **validation,
        )  # fmt: skip
        if result.stop_reason == "non_finite":
            raise ValueError(
                f"The loss overflows {dtype}. Use scaling=True, or smaller sample weights."
            )
        self.loss_curve_, self.validation_curve_ = result.loss_curve, result.validation_curve
        self.n_iter_, self.stop_reason_ = result.n_iter, result.stop_reason
        self.solver_, self.device_ = result.solver, result.device

    def _read_sample(
        self, home: Backend, X: Any, y: Any, sample_weight: Any, groups: Any, seed: int
    ) -> Sample:
        inputs = self._read_inputs(X, reset=True)
        targets = self._encode_targets(y, home, reset=True)
        check_consistent_length(inputs, targets, groups)
        weights = home.xp.ones(len(inputs))
        if sample_weight is not None:
            weights = as_weights("sample_weight", sample_weight, [weights.shape], home, np.float64)[
                0
            ]
        if not weights.any():
            raise ValueError("sample_weight is zero for every row. Give some row a weight.")
        if groups is not None:
            labels = (
                np.asarray(groups)
                if gpu_holding(groups) is None
                else as_array("groups", groups).get()
            )
            groups = move(np.unique(labels, return_inverse=True)[1].reshape(len(inputs)), home)
        return canonical_sample(inputs, targets, weights, groups, seed)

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

    def _new_network(self, sample: Sample, seed: int) -> Network:
        hidden = self.hidden_layer_sizes
        natural_dtype = "float32" if sample.inputs.dtype == np.float32 else "float64"
        return Network(
            [
                sample.inputs.shape[1],
                *([hidden] if isinstance(hidden, Integral) else hidden),
                sample.targets.shape[1],
            ],
            self.activation,
            self._output_activation(),
            shortcut=self.shortcut,
            init="nguyen_widrow",
            dtype=natural_dtype if str(self.dtype) == "auto" else self.dtype,
            device=self.device,
            random_state=seed,
        )

    def _split(
        self, home: Backend, sample: Sample, X_val: Any, y_val: Any
    ) -> tuple[Sample, dict[str, Any]]:
        """The training rows, and `train`'s keywords for the validation rows."""
        dtype = sample.inputs.dtype
        if X_val is not None:
            inputs = self.input_scaling_.apply(self._read_inputs(X_val, reset=False), dtype)
            targets = self.target_scaling_.apply(
                self._encode_targets(y_val, home, reset=False), dtype
            )
            return sample, {"X_val": inputs, "Y_val": targets}
        too_few = self.early_stopping == "auto" and sample.n_units < LEAST_UNITS_TO_HOLD_OUT
        if too_few or not self.early_stopping:
            return sample, {}
        sample, held = hold_out(sample, self.validation_fraction, self._classes_of(sample))
        if held is not None:
            return sample, {
                "X_val": held.inputs,
                "Y_val": held.targets,
                "sample_weight_val": held.weights,
            }
        if self.early_stopping == "auto":
            return sample, {}
        raise ValueError(
            "early_stopping=True found no rows or groups that it could hold out. "
            "Pass more data, X_val and y_val, or early_stopping=False."
        )

    def _outputs(self, X: Any) -> Array:
        """The network's outputs for raw inputs."""
        check_is_fitted(self)
        with select_backend("auto", data=X).activate():
            inputs = self._read_inputs(X, reset=False)
            return self.network_.predict(
                self.input_scaling_.apply(inputs, self.network_.architecture.dtype)
            )

    def _folded(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Every link's matrix and every layer's biases, in the user's units."""
        check_is_fitted(self)
        architecture, weights = self.network_.architecture, self.network_.weights.astype(np.float64)
        inputs, targets = self.input_scaling_, self.target_scaling_
        biases = {layer.target: weights[layer.bias_slice] for layer in architecture.layers}
        output, matrices = architecture.layers[-1].target, []
        for link in architecture.links:
            matrix = weights[link.matrix_slice].reshape(link.n_out, link.n_in).T
            if link.source == 0:
                matrix = matrix / inputs.scale[:, None]
                biases[link.target] -= inputs.offset @ matrix
            matrices.append(matrix * targets.scale if link.target == output else matrix)
        biases[output] = targets.invert(biases[output])
        for array in (*matrices, *biases.values()):
            array.flags.writeable = False
        return matrices, list(biases.values())
