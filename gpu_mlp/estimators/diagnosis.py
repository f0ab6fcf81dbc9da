"""`diagnose`: what the curvature says of a fit, with no further training."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.checks import check_kind
from gpu_mlp.data.arrays import move
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.selection.criteria import rows_needed
from gpu_mlp.selection.curvature import Curvature, criteria_of


@dataclass(frozen=True)
class Diagnosis:
    """All of it takes the network for linear in its weights near the fit, so it is approximate.

    Attributes
    ----------
    n_weights : int
        Those that are neither pruned nor frozen.
    effective_weights : float
        How many of them the data determines.
    aic, bic : float
        From the scaled errors and the effective weights. Between fits to one table, the least wins.
    leverage : ndarray, shaped like y
        How far each prediction follows its own target, from 0 to 1. None for a classifier.
    loo_residuals : ndarray, shaped like y
        Each target minus what a fit without its row would predict. None for a classifier.
    """

    n_weights: int
    effective_weights: float
    aic: float
    bic: float
    leverage: np.ndarray | None = None
    loo_residuals: np.ndarray | None = None

    @property
    def loo_rmse(self) -> float | None:
        """The leave-one-out error, in the targets' units."""
        residuals = self.loo_residuals
        return None if residuals is None else float(np.sqrt(np.nanmean(residuals**2)))

    def rows_needed(self, error: float) -> int:
        """`gpu_mlp.rows_needed`, for this network."""
        return rows_needed(self.n_weights, error)


def diagnose(model: BaseMLP, X: Any, y: Any, sample_weight: Any = None) -> Diagnosis:
    """Diagnose a fitted estimator of one network on its training rows."""
    check_kind("diagnose", model, BaseMLP, "a fitted MLPRegressor or MLPClassifier")
    model, home = copy(model), select_backend("auto", data=X)
    with home.activate():
        task = model._settled(model._task_on(home, X, y, sample_weight))
        network, *others = model.networks_
        if others:
            raise ValueError("diagnose takes one network. Use n_networks=1, or combine='best'.")
        curvature = Curvature.of(network, task)
        gamma = curvature.effective_weights
        diagnosis = Diagnosis(len(curvature.root), gamma, *criteria_of(network, task, gamma))
        if not isinstance(model, MLPRegressor):
            return diagnosis
        rows = model._scaled(model._read_sample(home, X, y, sample_weight, fresh=False))
        by_output = task.output_weights_of(rows)
        leverage = rows.weights[:, None] * curvature.quadratic(network, rows.inputs)
        leverage = move(leverage, CPU) * (1 if by_output is None else move(by_output, CPU))
        targets, outputs = move(rows.targets, CPU), move(network.predict(rows.inputs), CPU)
        left_out = targets - (targets - outputs) / (1 - leverage)
        residuals = model.target_scaling_.invert(targets) - model.target_scaling_.invert(left_out)
        if rows.known is not None:
            residuals[~move(rows.known, CPU)] = np.nan
    return replace(
        diagnosis, leverage=model._shaped(leverage), loo_residuals=model._shaped(residuals)
    )
