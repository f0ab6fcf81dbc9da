"""What every estimator that holds one `Model` can do with it."""

from typing import Any, Self

from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import move
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.opening import by_blocks
from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.estimator import FitHolder
from gpu_mlp.estimators.inputs import read_raw_rows
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.model.function import ModelFunction
from gpu_mlp.model.hessians import input_hessian
from gpu_mlp.storage import Record


def _activation_names(activations: tuple[Activation, ...]) -> str | tuple[str, ...]:
    names = tuple(each.name for each in activations) or ("identity",)
    return names[0] if len(set(names)) == 1 else names


class ModelHolder(FitHolder):
    """A fit leaves it a named tuple, `_fitted`, which has a `model` and a `history`."""

    model_ = FittedAttribute("model")
    network_ = FittedAttribute("model.network")
    networks_ = FittedAttribute("model.networks", list)
    input_scaling_ = FittedAttribute("model.inputs")
    target_scaling_ = FittedAttribute("model.outputs")
    input_range_ = FittedAttribute("model.column_range")
    hidden_layer_sizes_ = FittedAttribute("model.architecture.sizes", lambda sizes: sizes[1:-1])
    activation_ = FittedAttribute("model.architecture.activations", _activation_names)
    n_features_in_ = FittedAttribute("model.columns.n_inputs")
    feature_names_in_ = FittedAttribute("model.columns.input_names", optional=True)
    loss_curve_ = FittedAttribute("history.loss_curve")
    n_iter_ = FittedAttribute("history.n_iter")
    stop_reason_ = FittedAttribute("history.stop_reason", optional=True)
    solver_ = FittedAttribute("history.solver", optional=True)
    device_ = FittedAttribute("history.device", optional=True)

    @by_blocks
    def input_jacobian(self, X: UserData) -> Array:
        """The derivatives by the inputs, in your units, of shape (n_rows, n_outputs, n_features).

        They are those of a regressor's `predict`, or of a classifier's `predict_proba`. That by a
        category, or at a gap, is 0.
        """
        with select_backend("auto", data=X).activate():
            return self.model_.input_jacobian(self._rows_to_predict(X))

    @by_blocks
    def input_hessian(self, X: UserData) -> Array:
        """Their second derivatives: (n_rows, n_outputs, n_features, n_features)."""
        with (home := select_backend("auto", data=X)).activate():
            model, rows = self.model_, self._rows_to_predict(X, checked=True)
            work = (
                rows.size * rows.shape[1] / 2 * len(model.networks) * model.architecture.n_weights
            )
            backend = select_backend(model.networks[0].device, data=rows, multiply_adds=work)
            return move(input_hessian(model, rows, backend), home)

    @by_blocks
    def is_extrapolating(self, X: UserData) -> Array:
        """For each row, whether it lies where the training rows did not.

        That is outside an input's range, by more than a margin that shrinks as the training rows
        grow in number; or off the span of inputs that were correlated; or at a category or a gap
        that was rare or unseen in training.
        """
        with select_backend("auto", data=X).activate():
            return self.model_.is_extrapolating(self._rows_to_predict(X, checked=True))

    def as_function(self) -> ModelFunction:
        """The model as a quick function of one row: ``f(x)``, and its derivatives."""
        return ModelFunction(self.model_)

    def set_params(self, **parameters: Any) -> Self:
        """As in scikit-learn. A new `device` also applies to a fitted model's predictions."""
        if "device" in parameters and self.__sklearn_is_fitted__():
            select_backend(parameters["device"])
            moved = self.model_.with_own_networks(parameters["device"])
            self._fitted = self._fitted._replace(model=moved)
        return super().set_params(**parameters)

    def _rows_to_predict(self, X: UserData, *, checked: bool = False) -> Array:
        """Unless they are `checked` here, the model finds any bad entry as it goes."""
        return read_raw_rows(type(self).__name__, X, self.model_.columns, checked=checked)

    def _fit_to_record(self) -> Record:
        return self._fitted._asdict()
