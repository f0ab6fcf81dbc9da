"""What a fit to equations leaves: a model like any other, and how far to trust it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.arrays import move
from gpu_mlp.fitting.equations.attempt import Attempt
from gpu_mlp.fitting.equations.solving import NOISE_SHARE, SOLVED, SolutionSearch
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.fitted import History
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Standardisation, Transforms
from gpu_mlp.objective.evaluation import normal_equations
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.selection.curvature import inverse_root
from gpu_mlp.storage import require, require_array

MOST_MISFIT = 0.5  # Of readings, beside the size of what they read.
# Two starts must differ by this much, and by so many times their residuals, to be two solutions.
APART, APART_IN_RESIDUALS = 1e-3, 1e4


class Solution(NamedTuple):
    model: Model
    history: History
    names: tuple[str, ...]  # Of the user's equations, of any implied ones, and of the readings.
    noisy: np.ndarray  # For each of those.
    residuals: np.ndarray
    n_equations: int  # The user's.
    parameter_names: tuple[str, ...]
    estimates: np.ndarray
    standard_errors: np.ndarray
    undetermined: tuple[str, ...] = ()  # Unknowns for which another start found other values.

    @classmethod
    def so_far(cls, attempt: Attempt) -> "Solution":
        """With nothing said of it that would take more work to find."""
        system, units = attempt.system, attempt.units
        n_inputs, n_outputs = system.box.shape[1], len(system.unknowns)
        model = Model(
            Transforms.of(Standardisation(units.input_offset, units.input_scale)),
            (attempt.plain_network(),),
            Transforms.of(Standardisation(units.output_offset, units.output_scale)),
            None,
            Columns(
                n_inputs, n_outputs, np.array(system.variables, object), n_outputs == 1,
                output_names=np.array(system.unknowns, object),
            ),
            system.box,
        )  # fmt: skip
        extras = attempt.network.weights[attempt.network.architecture.n_link_weights :]
        return cls(
            model,
            History(),
            tuple(each.name for each in system.constraints),
            np.array([each.noisy for each in system.constraints]),
            np.array([each.residual for each in attempt.verdicts]),
            system.n_equations,
            system.parameters,
            units.parameters(extras)[0],
            np.full(len(extras), np.nan),
        )

    @classmethod
    def of(cls, search: SolutionSearch) -> "Solution":
        best, losses = search.best, np.array(search.losses)
        history = History(
            losses, n_iter=len(losses), stop_reason=search.stop_reason or "interrupted",
            solver="lm", device=best.placement.backend.name,
        )  # fmt: skip
        found = cls.so_far(best)
        deviations = _parameter_std(best) if len(found.estimates) else found.standard_errors
        return found._replace(
            history=history, standard_errors=deviations, undetermined=_undetermined(search)
        )

    @property
    def failures(self) -> list[str]:
        """In words, each equation that does not hold, and any readings that are not explained."""
        misfit = min(float(np.linalg.norm(self.residuals[self.noisy])), MOST_MISFIT)
        limits = np.where(self.noisy, MOST_MISFIT, max(SOLVED, 2 * NOISE_SHARE * misfit))
        return [
            f"{name} is off by {residual:.1e} of its size"
            for name, residual, limit in zip(self.names, self.residuals, limits, strict=True)
            if not residual <= limit
        ]

    def check_loaded(self) -> None:
        self.model.check_loaded()
        self.history.check_loaded()
        require_array("the equations' kinds", self.noisy, (len(self.names),), np.bool_)
        require_array("the residuals", self.residuals, (len(self.names),))
        require_array("the parameters", self.estimates, (len(self.parameter_names),))
        require_array("the parameters' errors", self.standard_errors, self.estimates.shape)
        require(all(isinstance(each, str) for each in self.names), "a name is not text")


def _parameter_std(attempt: Attempt) -> np.ndarray:
    """From the curvature, with each set of readings weighted by its own noise.

    The network's weights are free in it, so it covers whatever the conditions leave open.
    """
    conditions, n_extra = list(attempt.conditions()), attempt.network.architecture.n_extra
    ratios = []  # Of each set's proper weight to that in training.
    for k, (constraint, verdict) in enumerate(
        zip(attempt.system.constraints, attempt.verdicts, strict=True)
    ):
        if constraint.noisy:
            spare = max(1 - n_extra / len(verdict.rows), 1e-6)
            noise = verdict.gain * np.hypot(verdict.residual, attempt.residual) / np.sqrt(spare)
            ratios.append((k, 1 / (noise * conditions[k].weight + 1e-300)))
    common = max((ratio for _, ratio in ratios), default=1 / (attempt.residual + 1e-300))
    for k, ratio in ratios:
        conditions[k] = replace(conditions[k], weight=conditions[k].weight * ratio / common)
    objective = ObjectiveSpec(SquaredError(), conditions=tuple(conditions))
    matrix = move(normal_equations(attempt.network, attempt.anchor, objective)[0], CPU)
    columns = inverse_root(matrix)[0][:, -n_extra:]
    slopes = attempt.units.parameters(attempt.network.weights[-n_extra:])[1]
    return abs(slopes) * np.linalg.norm(columns, axis=0) / common


def _undetermined(search: SolutionSearch) -> tuple[str, ...]:
    best, rival = search.best, search.rival
    if rival is None or best.misfit > 0:
        return ()
    gaps = (best.predict(search.probes) - rival.predict(search.probes)) / best.output_units[1]
    least = max(APART, APART_IN_RESIDUALS * max(best.residual, rival.residual))
    is_apart = np.sqrt(np.mean(gaps**2, axis=0)) > least
    return tuple(name for name, flag in zip(best.system.unknowns, is_apart, strict=True) if flag)
