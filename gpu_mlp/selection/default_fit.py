"""The default fit: held-out rows choose how to train, and are then trained on too."""

from dataclasses import replace

from gpu_mlp.selection import policy
from gpu_mlp.selection.by_evidence import fit_by_evidence, suits_evidence
from gpu_mlp.selection.candidates import Decay
from gpu_mlp.selection.guard import Guard
from gpu_mlp.selection.on_folds import fit_by_race, fit_for_best_steps
from gpu_mlp.selection.on_hold_out import stop_then_polish
from gpu_mlp.selection.recipe import Fit, fit_plainly
from gpu_mlp.selection.splitting import held_rows


def fit_guarded(guard: Guard) -> Fit:
    return _with_held_rows(guard) or _fit_closely(guard)


def _with_held_rows(guard: Guard) -> Fit | None:
    """None, if no rows can be spared."""
    rows, may_choose = guard.task.data, guard.freedom.decay
    least_rows = policy.LEAST_ROWS if rows.classes is None else policy.LEAST_LABELLED
    if len(rows) < least_rows or rows.n_groups < policy.LEAST_GROUPS:
        return None
    if suits_evidence(guard):
        return fit_by_evidence(guard)
    if len(rows) <= policy.RACE_ROWS or (may_choose and rows.n_groups < policy.FEW_GROUPS):
        return fit_by_race(guard) if may_choose else fit_for_best_steps(guard)
    training, held = rows.split(held_rows(rows, guard.fraction, 0))
    return None if held is None else stop_then_polish(guard, training, held)


def _fit_closely(guard: Guard) -> Fit:
    """Under any solver, evidence would take a handful of rows for noise, so its decay is capped."""
    candidate, has_evidence = guard.starter.given, guard.task.objective.evidence is not None
    if has_evidence and not candidate.is_plain and not guard.starter.warm:
        candidate = replace(candidate, decay=Decay.LIGHT)
    fit = fit_plainly(candidate.task(guard.task, 1), guard.members(candidate))
    return replace(fit, decay=candidate.decay)
