"""From the candidates that a fit ends with to the system that its estimator holds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpu_mlp.checks import warn
from gpu_mlp.estimators.dynamic.error_bars import measure_spread
from gpu_mlp.estimators.dynamic.record import Record
from gpu_mlp.estimators.dynamic.report import Report
from gpu_mlp.estimators.dynamic.simulation import RUNAWAY
from gpu_mlp.estimators.dynamic.system import DynamicSystem
from gpu_mlp.estimators.dynamic.training import Candidate, Trainer


class Contest(NamedTuple):
    """Two models with the same rows held out."""

    chosen: Candidate
    linear: Candidate


class Outcome(NamedTuple):
    linear: Candidate
    chosen: Candidate  # Over all the contests, its held-out error is no more than that one's.
    final: Candidate  # The same, once it has trained on all the rows.
    other_folds: Sequence[Contest] = ()


def so_far(trainer: Trainer, candidate: Candidate) -> DynamicSystem:
    structure = candidate.structure
    return replace(
        structure.system(candidate.networks, candidate.alpha),
        window=candidate.window,
        n_iter=trainer.n_iter,
        validation_errors=trainer.errors | {candidate.window: candidate.error},
        discounted_rows=structure.measurements.discounted_rows,
    )


def finished(trainer: Trainer, outcome: Outcome) -> DynamicSystem:
    """The system, with its report."""
    linear, chosen, final, other_folds = outcome
    rows, given = final.structure.rows, final.structure.measurements
    scale = given.scales.outputs.scale
    if trainer.error(final, rows.whole) > RUNAWAY * max(np.ptp(np.nan_to_num(rows.whole.Y)), 1):
        warn(
            "The model diverges on its own training data, so only `predict` is sound. "
            "Try a larger alpha, other lags, or windows that grow more slowly.",
            ConvergenceWarning,
        )

    contests = [Contest(chosen, linear), *other_folds]

    def pooled(side: int, errors_of: Callable[[Candidate, Record], np.ndarray]) -> np.ndarray:
        """Each output's RMSE, with the folds weighted alike."""
        squares = []
        for candidate in (contest[side] for contest in contests):
            runs = trainer.judging_runs(candidate.structure.rows.held)
            with np.errstate(all="ignore"):
                sums = np.square(errors_of(candidate, runs), dtype=np.float64).sum(axis=0)
                squares.append(np.where(np.isnan(sums), np.inf, sums) / runs.counted.sum(axis=0))
        return scale * np.sqrt(np.mean(squares, axis=0))

    runs = trainer.judging_runs(rows.held)
    held, whole, of_linear = [
        (partial(candidate.structure.forecast_errors, candidate.network), record)
        for candidate, record in zip(
            (chosen, final, linear),
            (rows.held, rows.whole, linear.structure.rows.whole),
            strict=True,
        )
    ]
    report = Report(
        min(len(contests) * given.n_held, given.n_samples) if rows.holds_out else 0,
        max(runs.lengths) - runs.lead,
        pooled(0, _errors_of_model),
        pooled(1, _errors_of_model),
        pooled(0, _errors_of_mean),
        chosen is linear,
        measure_spread(held, whole, of_linear, scale),
    )
    return replace(so_far(trainer, final), report=report)


def _errors_of_model(candidate: Candidate, runs: Record) -> np.ndarray:
    return candidate.structure.errors(candidate.network, runs)


def _errors_of_mean(candidate: Candidate, runs: Record) -> np.ndarray:
    return runs.errors(np.nanmean(candidate.structure.rows.training.Y, axis=0, keepdims=True))
