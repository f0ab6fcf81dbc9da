"""`diagnose`: what the curvature says of a fit, with no further training."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.checks import check_kind
from gpu_mlp.data.arrays import move
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.fitting.tasks import revision_task, scaled_rows, settled_task
from gpu_mlp.selection.criteria import rows_needed
from gpu_mlp.selection.curvature import criteria_of, curvature_of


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
        How far each prediction follows its own target, from 0 to 1.
    loo_residuals : ndarray, shaped like y
        Each target minus what a fit without its row would predict; NaN if it is missing or wild.
        Both are None for a classifier, and under a Poisson or quantile loss.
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


def diagnose(
    model: BaseMLP,
    X: UserData,
    y: UserData,
    sample_weight: UserData = None,
    *,
    slopes: UserData = None,
) -> Diagnosis:
    """Diagnose a fitted estimator of one network on its training rows.

    Where the fit chose a committee by itself, the first member stands for it.
    """
    check_kind("diagnose", model, BaseMLP, "a fitted MLPRegressor or MLPClassifier")
    network = model.networks_[0]
    if model._fitted.is_requested_committee:
        raise ValueError("diagnose takes one network. Use n_networks=1, or combine='best'.")
    spec, fitted, columns = model._spec(), model._fitted, model.model_.columns
    with model._beside(X, y) as home:
        data, wild = model._reread(home, X, y, sample_weight, slopes)
        task = settled_task(revision_task(spec, data, fitted), fitted)
        curvature = curvature_of(network, task)[0]
        gamma = curvature.effective_weights
        diagnosis = Diagnosis(len(curvature.root), gamma, *criteria_of(network, task, gamma))
        if columns.classes is not None or not spec.has_error_bars:
            return diagnosis
        rows = scaled_rows(spec, fitted.model, data.rows)
        leverage = rows.weights[:, None] * curvature.quadratic(network, rows.inputs)
        leverage = move(leverage, CPU)
        for weights in (rows.target_weights, task.objective.output_weights):
            leverage = leverage if weights is None else leverage * move(weights, CPU)
        targets, outputs = move(rows.targets, CPU), move(network.predict(rows.inputs), CPU)
        left_out = targets - (targets - outputs) / (1 - leverage)
        residuals = move(data.rows.targets, CPU) - fitted.model.outputs.invert(left_out)
        mixed = partial(fitted.model.output_parts.variances, include_noise=False)
        leverage = mixed(leverage) / mixed(np.ones(leverage.shape[1]))
        residuals[list(wild)] = np.nan
        if rows.target_weights is not None:
            residuals[~move(rows.target_weights, CPU)] = np.nan
    return replace(
        diagnosis, leverage=columns.shaped(leverage), loo_residuals=columns.shaped(residuals)
    )
