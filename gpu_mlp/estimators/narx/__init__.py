"""Time series and system identification."""

from gpu_mlp.estimators.narx.regressor import NARXRegressor
from gpu_mlp.estimators.narx.simulation import DivergenceError

__all__ = ["DivergenceError", "NARXRegressor"]
