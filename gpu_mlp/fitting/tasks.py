"""From a `FitSpec` and raw rows to a `Task`, in the units of a model's networks."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from operator import getitem

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_choice, check_number
from gpu_mlp.data.arrays import as_weights, move, namespace, place, sum_rows
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import MOST_SHARE, Placement
from gpu_mlp.data.streaming.table import rowwise
from gpu_mlp.fitting.reduction import suits_least_squares
from gpu_mlp.fitting.scaling import transforms_for_loss
from gpu_mlp.fitting.spec import FitSpec, TrainingSet, is_auto
from gpu_mlp.fitting.unfinished import model_so_far
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.fitted import Continuation, Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.model.stencils import on_features, scaled_stencil
from gpu_mlp.model.transforms import Standardisation
from gpu_mlp.network.network import Network
from gpu_mlp.objective.hints import Hint, Odd
from gpu_mlp.objective.penalties import (
    DerivativeStencil,
    OutputPenalty,
    Penalty,
    Smoothness,
    WeightElimination,
    as_penalties,
)
from gpu_mlp.objective.spec import EvidenceSettings, ObjectiveSpec
from gpu_mlp.selection import policy
from gpu_mlp.selection.candidates import Starter
from gpu_mlp.selection.splitting import canonical_rows
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import LM, Solver
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.optimise import choose_device
from gpu_mlp.training.spec import RunSpec

NAMED_PENALTIES: dict[str, Penalty | None] = {
    "weight_decay": None,
    "weight_elimination": WeightElimination(),
    "smoothness_1": Smoothness(1),
    "smoothness_2": Smoothness(2),
}
PLAIN_ALPHA = 1e-4  # "auto", where there is no evidence, for rows of unit weight.
RESIDENT_SHARE = 0.25  # Of a GPU's free memory, for the inputs. Splits take copies of them.


def new_task(spec: FitSpec, start: Fitted, rows: Data, solver: str | Solver) -> Task:
    """The job of training on raw `rows`, from where the last one left off, yet to be placed."""
    model, continuation, _ = start
    data, architecture = scaled_rows(spec, model, rows), model.architecture
    method = find_solver(
        solver, architecture, len(data), spec.batch_size, streamed=data.is_streamed
    )
    if isinstance(solver, str) and type(method) is LM:
        method = LM(sample=len(data) > policy.AMPLE_ROWS)
    method, named, evidence, shares = _with_rate(method, spec), None, None, None
    if isinstance(spec.penalty, str):
        check_choice("penalty", spec.penalty, NAMED_PENALTIES)
        named = NAMED_PENALTIES[spec.penalty]
    alpha = spec.alpha if continuation.searched_alpha is None else continuation.searched_alpha
    if alpha == "auto" and named is not None:
        alpha = 2 * float(data.total_weight) * named.strength
    elif alpha == "auto" and method.takes_evidence:
        alpha = continuation.alpha
        factor = policy.first_caution(spec.loss) if spec.early_stopping else 1
        evidence = _evidence(factor, continuation.decay_shares, method)
        shares = continuation.decay_shares if evidence.per_input else None
    elif alpha == "auto":
        alpha = PLAIN_ALPHA * method.takes_weight_decay * float(data.total_weight) / len(data)
    output_weights = None
    if spec.output_weight is not None:
        shapes: list[tuple[int, ...]] = [(architecture.n_outputs,)]
        given = model.columns.by_output("output_weight", spec.output_weight)
        (output_weights,) = as_weights("output_weight", given, shapes, CPU, float)
    objective = ObjectiveSpec(
        spec.loss,
        float(alpha),
        decay_shares=shares,
        evidence=evidence,
        penalties=scaled_penalties(spec, model, rows.inputs),
        output_weights=output_weights,
        mask=_mask(spec, architecture, continuation.mask),
    )
    run = spec.run_spec(method, continuation.seed, partial(model_so_far, spec, start, method))
    return Task(data, objective, run, continuation.solver_states, named)


def freedom_of(spec: FitSpec, task: Task, starter: Starter, columns: Columns) -> policy.Freedom:
    """What a fit may choose. The candidates need LM, its evidence, and standardised data."""
    layers, objective = spec.open_layers, task.objective
    is_guarded = spec.early_stopping == "auto" or (spec.early_stopping and layers)
    has_evidence = objective.evidence is not None and type(task.run.solver) is LM
    is_fixed = starter.warm or objective.mask is not None or not starter.given.hidden
    if is_fixed or not (is_guarded and has_evidence and spec.scaling):
        return policy.Freedom()
    committee = layers and spec.open_committee and spec.combine == "mean"
    has_slopes = task.data.n_slopes > 0
    activation = layers and spec.open_activation
    solver = activation and all(map(is_auto, (spec.solver, spec.max_iter, spec.batch_size)))
    has_components = columns.classes is None and task.data.targets.shape[1] < columns.n_outputs
    has_many_curves = has_components and task.data.n_groups >= policy.MANY_CURVES
    committee, solver = committee and not (has_slopes or has_many_curves), solver and not has_slopes
    flags = committee, solver, columns.has_categories, has_slopes, has_many_curves
    return policy.Freedom(True, layers, activation, *flags)


def placed(task: Task, networks: Sequence[Network], placement: Placement | None = None) -> Task:
    """The task with its rows on the fit's device, which is chosen here unless it is given."""
    placement = placement or choose_device(networks, task.data.inputs, task.run)
    share = RESIDENT_SHARE if placement.full_batch else MOST_SHARE
    return replace(task, data=task.data.to(placement, share))


def settled_task(task: Task, fitted: Fitted) -> Task:
    """The task with the decay and the outputs' weights that the fitted networks have."""
    last = fitted.continuation
    return task.with_objective(
        alpha=last.alpha,
        decay_shares=last.decay_shares,
        evidence=None,
        output_weights=last.output_weight,
        decay_biases=last.decay_biases,
        slope_weight=last.slope_weight or task.objective.slope_weight,
    )


def with_decay_of(settled: Task, continuation: Continuation) -> Continuation:
    """What `settled_task` reads back."""
    objective = settled.objective
    return replace(
        continuation,
        alpha=float(objective.alpha),
        decay_shares=objective.decay_shares,
        decay_biases=objective.decay_biases,
        output_weight=objective.output_weights,
        slope_weight=objective.slope_weight if settled.data.n_slopes else continuation.slope_weight,
    )


def revision_task(spec: FitSpec, data: TrainingSet, fitted: Fitted) -> Task:
    """The job of working on a fitted model by LM, without its limits and its callback."""
    rows = canonical_rows(data.rows, fitted.continuation.seed)
    task = new_task(replace(spec, batch_size="auto", learning_rate_init="auto"), fitted, rows, "lm")
    run = RunSpec(LM(), memory_limit=spec.memory_limit)
    return placed(replace(task, run=run, resume=None), fitted.model.networks)


def scaled_rows(spec: FitSpec, model: Model, rows: Data) -> Data:
    """The rows as the networks take them, with any class weights."""
    architecture, weights = model.architecture, rows.weights
    if model.output_parts.components is not None and not suits_least_squares(spec, rows):
        raise ValueError(
            "The model gives its outputs through a few components, so it cannot take missing "
            "targets, hints, output_weight or another loss. Fit a new model with those."
        )
    if spec.class_weight is not None:
        if rows.classes is None or model.columns.classes is None:
            raise ValueError("class_weight is for classes. Weight labels with output_weight.")
        factors = _class_factors(spec.class_weight, model.columns.classes.labels, rows)
        weights = weights * rowwise(getitem, namespace(weights).asarray(factors), rows.classes)
        if not weights.any():
            raise ValueError("class_weight is zero for every row. Give some class a weight.")
    data = rows.scaled(
        model.inputs, transforms_for_loss(model.outputs, spec.loss), architecture.dtype
    )
    if architecture.dtype == np.float32:  # What was finite may have overflowed.
        for name, table in (("X", data.inputs), ("y", data.targets)):
            place(name, table, data.backend, np.float32)
    if model.columns.classes is None:
        spec.loss.check_targets("y", data.targets, architecture.output_activation)
    return replace(data, row_weights=weights)


def scaled_penalties(spec: FitSpec, model: Model, raw_inputs: Array) -> tuple[Penalty, ...]:
    """The hints, and the penalties that were given as objects."""
    given = as_penalties(spec.hints)
    if not isinstance(spec.penalty, str):
        given += as_penalties(spec.penalty)
    return tuple(_in_scaled_units(each, model, raw_inputs) for each in given)


def _class_factors(
    class_weight: Mapping[object, float] | str, labels: np.ndarray, rows: Data
) -> np.ndarray:
    if isinstance(class_weight, Mapping):
        for label, factor in class_weight.items():
            check_choice("class in class_weight", label, labels.tolist())
            check_number("A class's weight", factor)
        return compute_class_weight(class_weight, classes=labels, y=labels)
    check_choice("class_weight", class_weight, ("balanced",))
    count = partial(np.bincount, minlength=len(labels))
    totals = sum_rows(count, move(rows.classes, CPU), move(rows.weights, CPU))
    return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)


def _evidence(factor: float, shares: np.ndarray | None, solver: Solver) -> EvidenceSettings:
    """Of the kind that left these shares of the decay."""
    if shares is None:
        return EvidenceSettings(factor)
    per_input = type(solver) is LM and not np.isin(shares, (0, 1)).all()
    return EvidenceSettings(factor, per_input=per_input, free_output_biases=True)


def _with_rate(solver: Solver, spec: FitSpec) -> Solver:
    if spec.learning_rate_init == "auto":
        return solver
    if not hasattr(solver, "learning_rate"):
        raise ValueError(
            f"The {solver.name!r} solver has no learning rate. Drop learning_rate_init, or "
            "choose a solver that has one, such as 'adam' or 'sgd'."
        )
    return copy(solver).set_params(learning_rate=spec.learning_rate_init)


def _mask(
    spec: FitSpec, architecture: Architecture, unpruned: np.ndarray | None
) -> np.ndarray | None:
    """The weights that are neither pruned nor frozen."""
    if len(spec.frozen_layers) == 0:
        return unpruned
    layers = architecture.layers
    mask = np.ones(architecture.n_weights, bool) if unpruned is None else unpruned.copy()
    for index in spec.frozen_layers:
        check_choice("frozen layer", index, range(-len(layers), len(layers)))
        # The shortcut comes last, and belongs to the output layer.
        end = None if layers[index] is layers[-1] else layers[index].bias_slice.stop
        mask[layers[index].weights : end] = False
    if not mask.any():
        raise ValueError("frozen_layers leaves no weights to train. Free a layer.")
    return mask


def _in_scaled_units(penalty: Penalty, model: Model, raw_inputs: Array) -> Penalty:
    """Hints, and any penalty's points, are in the user's units."""
    inputs, columns, logged = model.inputs, model.columns, model.outputs.logged
    if isinstance(penalty, OutputPenalty):
        penalty = on_features(penalty, columns, raw_inputs)
    if not isinstance(penalty, Hint):
        if isinstance(penalty, OutputPenalty) and penalty.points is not None:
            return replace(penalty, points=inputs.apply(penalty.given_points(raw_inputs)))
        return penalty
    stencil = scaled_stencil(penalty, model, raw_inputs)
    if isinstance(stencil, DerivativeStencil):  # No transform changes the sign of a slope.
        return stencil
    targets = model.outputs.standardisation
    bounds, total = stencil.bounds, stencil.coefficients[0].sum()
    if isinstance(penalty, Odd) and np.isfinite(bounds[0, logged]).any():
        raise ValueError("Positive targets cannot be odd. Drop the hint, or target_transform.")
    if stencil.logits and columns.classes is not None:
        targets = Standardisation.identity(columns.n_outputs)
    if total:  # A bound on a value; those on differences are 0 with or without a logarithm.
        with np.errstate(divide="ignore"):
            bounds = np.where(logged, np.log(bounds.clip(0)), bounds)
    return replace(stencil, bounds=(bounds - total * targets.offset) / targets.scale)
