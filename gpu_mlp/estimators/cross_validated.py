"""`MLPRegressorCV` and `MLPClassifierCV`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np

from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.base import as_layers
from gpu_mlp.estimators.classifier import MLPClassifier
from gpu_mlp.estimators.parameters import CV_PARAMETERS
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.fitting.spec import CrossValidation, FitSpec

Candidates = int | Iterable[int | Iterable[int]]

LAYERS, ALPHAS = ((8,), (32,)), ("auto", 1e-3, 1e-2, 0.1, 1, 10)


@dataclass(eq=False, repr=False)
class CrossValidated:
    """It comes before the plain estimator, whose parameters it changes. A `ClassVar` drops one."""

    hidden_layer_sizes: Candidates = LAYERS
    _: KW_ONLY
    alphas: float | str | Iterable[float | str] = ALPHAS
    cv: object = 5
    alpha: ClassVar[str] = "auto"
    early_stopping: ClassVar[str] = "auto"
    validation_fraction: ClassVar[float] = 0.15

    cv_results_ = FittedAttribute("history.cv_results", optional=True)

    def _spec(self) -> FitSpec:
        """With its search. `partial_fit` does none, and takes the first candidates."""
        spec = super()._spec()  # type: ignore[misc]
        sizes, alphas = self.hidden_layer_sizes, self.alphas
        if isinstance(sizes, tuple) and len(sizes) > 1 and not any(map(np.iterable, sizes)):
            raise ValueError(
                f"hidden_layer_sizes={sizes} could be one candidate or several. "
                f"Pass [{sizes}] for one, or {list(sizes)} for several."
            )
        layers = [as_layers(each) for each in as_layers(sizes)]
        is_one = isinstance(alphas, str) or not np.iterable(alphas)
        search = CrossValidation(layers, [alphas] if is_one else list(alphas), self.cv)  # type: ignore[arg-type, list-item]
        return replace(spec, hidden_layer_sizes=layers[0], alpha=search.alphas[0], search=search)


@dataclass(eq=False, repr=False)
class MLPRegressorCV(CrossValidated, MLPRegressor):  # type: ignore[misc]
    __doc__ = (
        f"`MLPRegressor`, with its size and penalty chosen by cross-validation.\n{CV_PARAMETERS}"
    )


@dataclass(eq=False, repr=False)
class MLPClassifierCV(CrossValidated, MLPClassifier):  # type: ignore[misc]
    __doc__ = (
        f"`MLPClassifier`, with its size and penalty chosen by cross-validation.\n{CV_PARAMETERS}"
    )
