"""`from_sklearn`."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neural_network, preprocessing
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gpu_mlp.io.foreign import Dense, Estimator, Foreign, as_estimator, followed_by
from gpu_mlp.model.transforms import Standardisation


def from_sklearn(estimator: BaseEstimator) -> Estimator:
    """Import a fitted scikit-learn MLP, together with the scalers around it.

    It may end a `Pipeline` of `StandardScaler`, `MinMaxScaler`, `MaxAbsScaler` and `RobustScaler`
    steps, and be inside a `TransformedTargetRegressor` with those or ``func=np.log``. The result
    takes the same raw data, and has ``warm_start=True``, so that `fit` trains on.
    """
    mlp, input_steps, target_steps = _unwrap(estimator)
    check_is_fitted(mlp)
    exponential = mlp.out_activation_ == "exp"  # Under the Poisson loss.
    if exponential and target_steps:
        raise ValueError(
            "loss='poisson' on transformed targets cannot be represented. "
            "Import the `regressor_`, and transform its predictions yourself."
        )
    activations = [mlp.activation] * (len(mlp.coefs_) - 1)
    activations.append("identity" if exponential else mlp.out_activation_)
    layers = list(map(Dense, (matrix.T for matrix in mlp.coefs_), mlp.intercepts_, activations))
    targets = Standardisation.identity(mlp.n_outputs_)
    if target_steps and _is_logarithm(target_steps[0]):
        exponential, target_steps = True, target_steps[1:]
    foreign = Foreign(
        layers,
        _scaling(Standardisation.identity(mlp.n_features_in_), input_steps),
        _scaling(targets, target_steps),
        input_names=getattr([*input_steps, mlp][0], "feature_names_in_", None),
        flat=True,
        log_targets=exponential,
        loss="poisson" if mlp.out_activation_ == "exp" else "auto",
    )
    multilabel = mlp.out_activation_ == "logistic" and mlp.n_outputs_ > 1
    return as_estimator(foreign, None if multilabel else getattr(mlp, "classes_", None))


def _unwrap(
    estimator: BaseEstimator,
) -> tuple[BaseEstimator, list[BaseEstimator], list[BaseEstimator]]:
    """The MLP, and the steps that its inputs and its targets pass through, in order."""
    match estimator:
        case neural_network.MLPRegressor() | neural_network.MLPClassifier():
            return estimator, [], []
        case Pipeline():
            mlp, inputs, targets = _unwrap(estimator[-1])
            return mlp, _steps(estimator[:-1]) + inputs, targets
        case TransformedTargetRegressor():
            check_is_fitted(estimator)
            mlp, inputs, targets = _unwrap(estimator.regressor_)
            return mlp, inputs, _steps(estimator.transformer_) + targets
    raise TypeError(
        f"Cannot import a {type(estimator).__module__}.{type(estimator).__name__}. Pass "
        "scikit-learn's MLPRegressor or MLPClassifier, alone or in a Pipeline or a "
        "TransformedTargetRegressor. From a search, pass its best_estimator_."
    )


def _steps(transformer: BaseEstimator) -> list[BaseEstimator]:
    """The steps that do something, with nested pipelines flattened."""
    match transformer:
        case Pipeline():
            return [step for _, each in transformer.steps for step in _steps(each)]
        case None | "passthrough" | preprocessing.FunctionTransformer(func=None):
            return []
    return [transformer]


def _is_logarithm(step: BaseEstimator) -> bool:
    return isinstance(step, preprocessing.FunctionTransformer) and (
        (step.func, step.inverse_func) == (np.log, np.exp)
    )


def _scaling(scaling: Standardisation, steps: list[BaseEstimator]) -> Standardisation:
    for step in steps:
        scaling = followed_by(scaling, *_offset_and_scale(step))
    return scaling


def _offset_and_scale(step: BaseEstimator) -> tuple[ArrayLike, ArrayLike]:
    match None if getattr(step, "clip", False) else step:
        case preprocessing.StandardScaler():
            return step.mean_ if step.with_mean else 0, step.scale_ if step.with_std else 1
        case preprocessing.RobustScaler():
            return (
                step.center_ if step.with_centering else 0,
                step.scale_ if step.with_scaling else 1,
            )
        case preprocessing.MinMaxScaler():
            scale = 1 / step.scale_.astype(np.float64)
            return step.data_min_ - step.feature_range[0] * scale, scale
        case preprocessing.MaxAbsScaler():
            return 0, step.scale_
    raise ValueError(
        f"The step {step!r} cannot be represented: only StandardScaler, MinMaxScaler, MaxAbsScaler "
        "and RobustScaler can, without clipping, and np.log as the targets' first step. "
        "Import what follows that step, and apply the step yourself."
    )
