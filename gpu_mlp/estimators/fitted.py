"""The fitted model: networks between two scalings."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import as_array, check_finite, unwrapped
from gpu_mlp.data.streaming.opening import by_blocks, refuse_dask
from gpu_mlp.data.streaming.table import Table, each_block
from gpu_mlp.estimators.folding import fold
from gpu_mlp.estimators.function import ModelFunction
from gpu_mlp.estimators.parameters import MLPParameters
from gpu_mlp.estimators.response import respond
from gpu_mlp.estimators.scaling import Scaling
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import merge

DTYPES = [np.float64, np.float32]  # Any other becomes the first.
CONVERSION = {"dtype": DTYPES, "ensure_all_finite": False}  # `check_finite` names the entry.


class FittedMLP(MLPParameters, ABC):
    """What an estimator offers once it has `networks_` and its scalings."""

    networks_: list[Network]
    input_scaling_: Scaling
    target_scaling_: Scaling
    loss_curve_: np.ndarray
    n_features_in_: int

    @property
    def network_(self) -> Network:
        """The network, in scaled units. A committee's members are merged into a new, wider one."""
        check_is_fitted(self)
        return merge(self.networks_)

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's matrix, (n_in, n_out), with the scaling folded in."""
        return self._folded()[0][: len(self.networks_[0].architecture.layers)]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases, with the scaling folded in."""
        return self._folded()[1]

    @property
    def shortcut_coef_(self) -> np.ndarray | None:
        """The shortcut's matrix, (n_features, n_outputs), with the scaling folded in."""
        matrices = self._folded()[0]
        return matrices[-1] if self.networks_[0].architecture.shortcut else None

    @property
    def n_layers_(self) -> int:
        """As scikit-learn counts them: the inputs, each hidden layer, and the outputs."""
        return len(self.networks_[0].layer_sizes)

    @property
    def out_activation_(self) -> str:
        return self.networks_[0].architecture.output_activation.name

    @property
    def loss_(self) -> float:
        """The last of `loss_curve_`."""
        return float(self.loss_curve_[-1]) if len(self.loss_curve_) else np.nan

    @by_blocks
    def input_jacobian(self, X: Any) -> Array:
        """The derivatives by the inputs, in your units, of shape (n_rows, n_outputs, n_features).

        They are those of a regressor's `predict`, or of a classifier's `predict_proba`.
        """
        with select_backend("auto", data=X).activate():
            return self._value_slopes(*self._respond(X, with_slopes=True))

    def as_function(self) -> ModelFunction:
        """The model as a quick function of one row: ``f(x)``, and ``f.value_and_jacobian(x)``."""
        return ModelFunction(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "networks_")

    @property
    def _has_offset_targets(self) -> bool:
        """Whether it is a classifier that was fitted by squared error."""
        return False

    @abstractmethod
    def _values(self, outputs: Array) -> Array:
        """Predictions or probabilities, as a table, from the networks' unscaled outputs."""

    @abstractmethod
    def _value_slopes(self, outputs: Array, slopes: Array) -> Array:
        """Their derivatives, from those outputs and theirs."""

    def _check_loaded(self) -> None:
        (architecture,) = {network.architecture for network in self.networks_}
        ends = self.input_scaling_.n_scaled, self.target_scaling_.n_scaled
        if ends != (architecture.n_inputs, architecture.n_outputs):
            raise ValueError("the scalings do not fit the network")

    def _read_inputs(self, X: Any, *, reset: bool, finite: bool = True) -> Array:
        if isinstance(X, Table):
            return self._read_table(X, reset=reset)
        home = select_backend("auto", data=X)
        is_simple = is_plain(X) and X.ndim == 2 and not hasattr(self, "feature_names_in_")
        if is_simple and (reset or X.shape[1] == self.n_features_in_):
            inputs = X
            if reset:
                self.n_features_in_ = X.shape[1]
        elif home is CPU:
            refuse_dask(X, f"This use of {type(self).__name__}")
            inputs = validate_data(self, unwrapped("X", X), reset=reset, **CONVERSION)
        else:
            inputs = as_array("X", X)
            if inputs.ndim != 2 or inputs.size == 0:
                raise ValueError(
                    f"X has shape {inputs.shape}. Pass at least one row of (n_rows, n_features)."
                )
            validate_data(self, inputs, reset=reset, skip_check_array=True)
        if finite:
            check_finite("X", inputs, home)
        return inputs

    def _read_table(self, X: Table, *, reset: bool) -> Table:
        def check(block: Any, rows: np.ndarray) -> np.dtype:
            inputs = check_array(block, input_name="X", **CONVERSION)
            check_finite("X", inputs, CPU, rows[0])
            return inputs.dtype

        dtype, *_ = each_block(check, X, X.positions)
        validate_data(self, X if X.header is None else X.header, reset=reset, skip_check_array=True)
        return X.astype(dtype)

    def _respond(self, X: Any, *, with_slopes: bool = False) -> tuple[Array, Array]:
        """The networks' unscaled outputs, and their derivatives, on X's active backend."""
        check_is_fitted(self)
        inputs = self._read_inputs(X, reset=False, finite=False)  # The networks check that.
        scalings = self.input_scaling_, self.target_scaling_
        return respond(self.networks_, *scalings, inputs, with_slopes=with_slopes)

    def _folded(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return fold(self.network_, self.input_scaling_, self._output_scaling())

    def _output_scaling(self) -> Scaling:
        """What turns the last layer's v into the user's units."""
        return self.target_scaling_


def is_plain(data: Any) -> bool:
    """Whether it needs none of scikit-learn's conversions, which outlast a small prediction."""
    return type(data) is np.ndarray and data.size > 0 and data.dtype in DTYPES
