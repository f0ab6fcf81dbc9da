"""System identification with hidden states."""

from gpu_mlp.estimators.state_space.regressor import StateSpaceRegressor

__all__ = ["StateSpaceRegressor"]
