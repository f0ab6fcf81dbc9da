"""Pictures that judge a fitted dynamic model on one experiment. They need Matplotlib."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.signal import correlate

from gpu_mlp.checks import check_count, check_kind
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.dynamic.base import DynamicRegressor
from gpu_mlp.estimators.dynamic.simulation import DivergenceError
from gpu_mlp.estimators.dynamic.system import DynamicSystem
from gpu_mlp.plot.canvas import VERBATIM

NORMAL_95 = 1.96


def free_run(
    model: DynamicRegressor, u: UserData, y: UserData, *, axes: ArrayLike | None = None
) -> np.ndarray:
    """Draw each measured output, and the model's free run from its first samples.

    `axes` has one entry for each output. Returns the axes.
    """
    system = _system_of(model)
    experiment, start, note = system.read(u, y), model.max_lag_, "free run"
    try:
        run = system.free_run(experiment.u, experiment.y[:start])
    except DivergenceError as error:
        run, note = error.outputs, f"free run, diverges at step {error.step}"
    panels = _panels(axes, model.n_outputs_, 1)[:, 0]
    names = system.outputs.titles("y")
    for panel, name, measured, simulated in zip(panels, names, experiment.y.T, run.T, strict=True):
        panel.plot(measured, color="0.6", label="measured")
        limits = panel.get_ylim()
        panel.plot(simulated, label=note)
        panel.set_xlabel("sample")
        panel.set_ylabel(name, **VERBATIM)
        if len(simulated) < len(measured):
            panel.set_ylim(limits)
        else:
            rmse = np.sqrt(np.nanmean((simulated - measured)[start:] ** 2))
            panel.set_title(f"RMSE {rmse:.3g}")
    panels[0].legend()
    return panels


def residual_correlations(
    model: DynamicRegressor,
    u: UserData,
    y: UserData,
    *,
    max_lag: int = 25,
    axes: ArrayLike | None = None,
) -> np.ndarray:
    """Draw each output's one-step errors' correlation with their own past, and with each input.

    Bars outside the 95% band of white noise show what the model has missed. A positive lag looks
    into the past. `axes` is (n_outputs, 1 + n_inputs). Returns the axes.
    """
    system = _system_of(model)
    check_count("max_lag", max_lag)
    experiment, start = system.read(u, y), model.max_lag_
    residuals = (experiment.y - system.one_step_ahead(experiment))[start:]
    max_lag, band = min(max_lag, len(residuals) - 1), NORMAL_95 / np.sqrt(len(residuals))
    past, both_ways = np.arange(1, max_lag + 1), np.arange(-max_lag, max_lag + 1)
    names = system.inputs.titles("u")
    inputs = [(*each, both_ways) for each in zip(names, experiment.u[start:].T, strict=True)]

    panels = _panels(axes, model.n_outputs_, 1 + model.n_inputs_)
    outputs = system.outputs.titles("y")
    for row, output, errors in zip(panels, outputs, residuals.T, strict=True):
        for panel, (name, other, lags) in zip(
            row, [("their past", errors, past), *inputs], strict=True
        ):
            panel.axhspan(-band, band, color="0.9")
            panel.bar(lags, _correlations(errors, other, lags), width=0.5)
            panel.set(xlabel="lag", ylabel="correlation")
            panel.set_title(f"Errors in {output}, with {name}", **VERBATIM)
    return panels


def _system_of(model: DynamicRegressor) -> DynamicSystem:
    check_kind(
        "This plot", model, DynamicRegressor, "a fitted NARXRegressor or StateSpaceRegressor"
    )
    return model.system_


def _correlations(later: np.ndarray, earlier: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """The correlation of later[t] with earlier[t - lag]; 0 if either is constant."""
    later, earlier = (np.nan_to_num(each - np.nanmean(each)) for each in (later, earlier))
    size = np.linalg.norm(later) * np.linalg.norm(earlier)
    return correlate(later, earlier)[len(earlier) - 1 + lags] / (size or 1)


def _panels(axes: ArrayLike | None, n_rows: int, n_columns: int) -> np.ndarray:
    if axes is not None:
        if np.size(axes) != n_rows * n_columns:
            raise ValueError(
                f"This plot has {n_rows} x {n_columns} panels, but axes has {np.size(axes)}. "
                "Pass that many, or None."
            )
        return np.reshape(axes, (n_rows, n_columns))
    from matplotlib import pyplot

    size = max(8, 4 * n_columns), 3 * n_rows
    return pyplot.subplots(n_rows, n_columns, squeeze=False, figsize=size, layout="constrained")[1]
