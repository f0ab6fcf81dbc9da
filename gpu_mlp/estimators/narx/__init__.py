"""Time series and system identification."""

from gpu_mlp.estimators.dynamic.simulation import DivergenceError
from gpu_mlp.estimators.narx.regressor import NARXRegressor

__all__ = ["DivergenceError", "NARXRegressor"]
