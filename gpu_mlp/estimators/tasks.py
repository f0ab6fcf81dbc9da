"""From an estimator's parameters and its scaled rows to a `Task`."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_choice
from gpu_mlp.data.arrays import as_weights
from gpu_mlp.data.streaming.table import Table
from gpu_mlp.estimators.fitted import FittedMLP
from gpu_mlp.objective.hints import Hint, Monotonic, Odd
from gpu_mlp.objective.penalties import (
    OutputPenalty,
    Penalty,
    Smoothness,
    WeightElimination,
    as_penalties,
)
from gpu_mlp.objective.spec import EvidenceSettings
from gpu_mlp.selection.guard import cautious_evidence
from gpu_mlp.selection.splitting import Sample
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import Solver
from gpu_mlp.training.choice import find_solver

NAMED_PENALTIES: dict[str, Penalty | None] = {
    "weight_decay": None,
    "weight_elimination": WeightElimination(),
    "smoothness_1": Smoothness(1),
    "smoothness_2": Smoothness(2),
}
PLAIN_ALPHA = 1e-4  # "auto", where there is no evidence.


def new_task(
    model: FittedMLP, sample: Sample, raw_inputs: Array, solver: str | Solver, alpha: float | str
) -> Task:
    """`sample` is scaled. Hints are in the user's units, and so are posed on `raw_inputs`."""
    architecture, n_rows = model.networks_[0].architecture, len(sample.weights)
    streamed = isinstance(sample.inputs, Table)
    method = find_solver(solver, architecture, n_rows, model.batch_size, streamed=streamed)
    method = _with_rate(method, model)
    named, extra = None, [*as_penalties(model.hints)]
    if isinstance(model.penalty, str):
        check_choice("penalty", model.penalty, NAMED_PENALTIES)
        named = NAMED_PENALTIES[model.penalty]
    else:
        extra += as_penalties(model.penalty)
    total_weight, evidence = float(sample.weights.sum()), None
    if alpha == "auto" and named is not None:
        alpha = 2 * total_weight * named.strength
    elif alpha == "auto" and method.takes_evidence:
        cautious = cautious_evidence(architecture, sample, model.loss)
        alpha, evidence = 0, cautious if model.early_stopping else EvidenceSettings()
    elif alpha == "auto":
        alpha = PLAIN_ALPHA * method.takes_weight_decay
    output_weight = None
    if model.output_weight is not None:
        shapes: list[tuple[int, ...]] = [(architecture.n_outputs,)]
        (output_weight,) = as_weights("output_weight", model.output_weight, shapes, CPU, float)
    loss = {
        "loss": model.loss,
        "loss_scale": model.loss_scale,
        "mask": _mask(model, architecture),
        "penalties": [_in_scaled_units(each, model, raw_inputs) for each in extra],
    }
    passed_on = (
        "max_iter", "batch_size", "shuffle", "tol", "n_iter_no_change", "max_time", "memory_limit",
        "callback", "verbose",
    )  # fmt: skip
    run = {name: getattr(model, name) for name in passed_on}
    return Task(sample, method, alpha, evidence, named, output_weight, loss, run)


def _with_rate(solver: Solver, model: FittedMLP) -> Solver:
    if model.learning_rate_init == "auto":
        return solver
    if not hasattr(solver, "learning_rate"):
        raise ValueError(
            f"The {solver.name!r} solver has no learning rate. Drop learning_rate_init, or "
            "choose a solver that has one, such as 'adam' or 'sgd'."
        )
    return copy(solver).set_params(learning_rate=model.learning_rate_init)


def _mask(model: Any, architecture: Architecture) -> np.ndarray | None:
    """The weights that are neither pruned nor frozen."""
    if len(model.frozen_layers) == 0:
        return model.mask_
    layers = architecture.layers
    mask = np.ones(architecture.n_weights, bool) if model.mask_ is None else model.mask_.copy()
    for index in model.frozen_layers:
        check_choice("frozen layer", index, range(-len(layers), len(layers)))
        # The shortcut comes last, and belongs to the output layer.
        end = None if layers[index] is layers[-1] else layers[index].bias_slice.stop
        mask[layers[index].weights : end] = False
    if not mask.any():
        raise ValueError("frozen_layers leaves no weights to train. Free a layer.")
    return mask


def _in_scaled_units(penalty: Penalty, model: FittedMLP, raw_inputs: Array) -> Penalty:
    inputs, targets, exact = model.input_scaling_, model.target_scaling_, np.dtype(np.float64)
    if not isinstance(penalty, Hint):
        if isinstance(penalty, OutputPenalty) and penalty.points is not None:
            return replace(penalty, points=inputs.apply(penalty.given_points(raw_inputs), exact))
        return penalty
    if isinstance(penalty, Monotonic) and isinstance(penalty.feature, str):
        names = list(getattr(model, "feature_names_in_", ()))
        check_choice("feature", penalty.feature, names or range(raw_inputs.shape[1]))
        penalty = replace(penalty, feature=names.index(penalty.feature))
    if isinstance(penalty, Odd) and targets.log:
        raise ValueError("Positive targets cannot be odd. Drop the hint, or target_transform.")
    stencil = penalty.stencil(raw_inputs, len(targets.offset))
    targets = model._output_scaling() if stencil.logits else targets
    bounds, total = stencil.bounds, stencil.coefficients[0].sum()
    if targets.log and total:  # A bound on a value; those on differences are 0 either way.
        with np.errstate(divide="ignore"):
            bounds = np.log(bounds.clip(0))
    points = inputs.apply(stencil.points.reshape(-1, raw_inputs.shape[1]), exact)
    return replace(
        stencil,
        points=points.reshape(*stencil.coefficients.shape, -1),
        bounds=(bounds - total * targets.offset) / targets.scale,
    )
