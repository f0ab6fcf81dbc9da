"""Identification from a stream of samples, one step ahead."""

from copy import copy
from dataclasses import dataclass
from typing import Any

from gpu_mlp.estimators.narx.lags import Lags
from gpu_mlp.estimators.narx.series import Experiment, series_array
from gpu_mlp.estimators.narx.template import scaled_rows
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.solvers import LRLS
from gpu_mlp.solvers.base import ONLINE
from gpu_mlp.storage import Storable
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.train import train_together

# A few samples say little of a signal's scale, so until there are this many, each call starts anew.
SETTLING_SAMPLES = 100
MOST_LIKELY_CHANNELS = 16
DRIFT = 1e-6  # Of a weight's variance in one sample. The solver's own would chase sensor noise.


@dataclass(frozen=True)
class Stream(Storable):
    """What one call of `partial_fit` leaves for the next."""

    tail: Experiment | None = None  # The last samples, for the next ones' lags.
    settling: tuple[Experiment, ...] | None = None  # All samples, until the scaling is fixed.
    states: list[Any] | None = None  # The solver's, for each network.


def refuse_ambiguous_start(**series: Any) -> None:
    """The first call fixes the channels, so it must be clear which axis is which."""
    for name, values in series.items():
        shape: tuple[int, ...] = () if values is None else series_array(name, values).shape
        if len(shape) == 2 and shape[1] > max(shape[0], MOST_LIKELY_CHANNELS) and shape[0] > 1:
            raise ValueError(
                f"{name} has {shape[0]} samples of {shape[1]:,} channels. Time runs down the rows, "
                "and each call takes one experiment. If that shape is right, start with one row."
            )
        if len(shape) == 1 and 1 < shape[0] <= MOST_LIKELY_CHANNELS:
            raise ValueError(
                f"{name} could be one sample of {shape[0]} channels, or {shape[0]} samples of one. "
                f"In the first call, give it the shape (1, {shape[0]}) or ({shape[0]}, 1)."
            )


def as_samples(name: str, values: Any, n_channels: int) -> Any:
    """Where there are several channels, a flat array is one sample of them."""
    if values is None or n_channels < 2 or series_array(name, values).ndim != 1:
        return values
    return values.to_frame().T if hasattr(values, "to_frame") else series_array(name, values)[None]


def learn(
    estimator: MLPRegressor, lags: Lags, experiments: list[Experiment], states: list[Any] | None
) -> tuple[MLPRegressor, list[Any] | None]:
    """A copy of the estimator that has met each sample once, in order; and its solver's states."""
    usable = [each for each in experiments if len(each) > lags.longest]
    if not usable:
        return estimator, states
    estimator = copy(estimator)
    estimator.networks_ = networks = list(map(copy, estimator.networks_))
    X, Y = scaled_rows(estimator, lags, usable)
    solver = estimator.solver
    if solver == "auto":
        solver = LRLS(blocks="network", noise=DRIFT)
    solver = find_solver(solver, networks[0].architecture, len(X), 1)
    if ONLINE not in solver.modes:
        raise ValueError(
            f"The {solver.name!r} solver cannot learn a sample at a time. Give the estimator "
            "solver='auto', 'lrls' or 'igls', or call fit."
        )
    results = train_together(
        networks, X, Y, solver, loss=estimator.loss, loss_scale=estimator.loss_scale,
        max_iter=1, batch_size=1, shuffle=False, resume=states,
        memory_limit=estimator.memory_limit,
    )  # fmt: skip
    if any(result.stop_reason in ("diverged", "non_finite") for result in results):
        raise ValueError(
            f"{solver.name!r} diverged on these samples, so the model is left as it was. "
            "Check them for outliers, or lower the solver's variance or learning rate."
        )
    return estimator, [result.state for result in results]
