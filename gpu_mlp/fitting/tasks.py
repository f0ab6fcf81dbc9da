"""From a `FitSpec` and raw rows to a `Task`, in the units of a model's networks."""

from collections.abc import Mapping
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
from gpu_mlp.data.arrays import as_weights, move, namespace, sum_rows
from gpu_mlp.data.streaming.table import Table, rowwise
from gpu_mlp.fitting.spec import FitSpec, TrainingSet
from gpu_mlp.model.fitted import Continuation, Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Standardisation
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
from gpu_mlp.selection.splitting import Sample, canonical_sample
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


def new_task(spec: FitSpec, start: Fitted, rows: Sample, solver: str | Solver) -> Task:
    """The job of training on raw `rows`, from where the last one left off."""
    model, continuation, _ = start
    sample, architecture, n_rows = (
        scaled_rows(spec, model, rows),
        model.architecture,
        len(rows.weights),
    )
    alpha = spec.alpha if continuation.searched_alpha is None else continuation.searched_alpha
    streamed = isinstance(sample.inputs, Table)
    method = find_solver(solver, architecture, n_rows, spec.batch_size, streamed=streamed)
    method = _with_rate(method, spec)
    named, extra = None, [*as_penalties(spec.hints)]
    if isinstance(spec.penalty, str):
        check_choice("penalty", spec.penalty, NAMED_PENALTIES)
        named = NAMED_PENALTIES[spec.penalty]
    else:
        extra += as_penalties(spec.penalty)
    total_weight, evidence = float(sample.weights.sum()), None
    if alpha == "auto" and named is not None:
        alpha = 2 * total_weight * named.strength
    elif alpha == "auto" and method.takes_evidence:
        cautious = cautious_evidence(architecture, sample, spec.loss)
        alpha, evidence = (
            continuation.alpha,
            cautious if spec.early_stopping else EvidenceSettings(),
        )
    elif alpha == "auto":
        alpha = PLAIN_ALPHA * method.takes_weight_decay
    output_weight = None
    if spec.output_weight is not None:
        shapes: list[tuple[int, ...]] = [(architecture.n_outputs,)]
        (output_weight,) = as_weights("output_weight", spec.output_weight, shapes, CPU, float)
    loss = {
        "loss": spec.loss,
        "loss_scale": spec.loss_scale,
        "mask": _mask(spec, architecture, continuation.mask),
        "penalties": [_in_scaled_units(each, model, rows.inputs) for each in extra],
    }
    passed_on = (
        "max_iter", "batch_size", "shuffle", "tol", "n_iter_no_change", "max_time", "memory_limit",
        "callback", "verbose",
    )  # fmt: skip
    run = {name: getattr(spec, name) for name in passed_on}
    run |= {"random_state": continuation.seed, "resume": continuation.solver_states}
    return Task(sample, method, alpha, evidence, named, output_weight, loss, run)


def settled_task(task: Task, fitted: Fitted) -> Task:
    """The task with the decay and the outputs' weights that the fitted networks have."""
    last = fitted.continuation
    settled = replace(task, alpha=last.alpha, evidence=None, output_weight=last.output_weight)
    return settled.with_loss(decay_biases=last.decay_biases)


def with_decay_of(settled: Task, continuation: Continuation) -> Continuation:
    """What `settled_task` reads back."""
    return replace(
        continuation,
        alpha=float(settled.alpha),
        decay_biases=settled.loss.get("decay_biases", False),
        output_weight=settled.output_weight,
    )


def revision_task(spec: FitSpec, data: TrainingSet, fitted: Fitted) -> Task:
    """The job of working on a fitted model by LM, without its limits and its callback."""
    rows = canonical_sample(data.rows, None, fitted.continuation.seed)
    task = new_task(replace(spec, batch_size="auto", learning_rate_init="auto"), fitted, rows, "lm")
    return replace(task, run={"memory_limit": spec.memory_limit})


def scaled_rows(spec: FitSpec, model: Model, rows: Sample) -> Sample:
    """The rows as the networks take them, with any class weights."""
    dtype, weights = model.architecture.dtype, rows.weights
    if spec.class_weight is not None:
        if rows.classes is None or model.columns.classes is None:
            raise ValueError("class_weight is for classes. Weight labels with output_weight.")
        factors = _class_factors(spec.class_weight, model.columns.classes.labels, rows)
        weights = weights * rowwise(getitem, namespace(weights).asarray(factors), rows.classes)
    inputs, targets = (
        model.inputs.apply(rows.inputs, dtype),
        model.outputs.apply(rows.targets, dtype),
    )
    return replace(rows, inputs=inputs, targets=targets, weights=weights)


def _class_factors(
    class_weight: Mapping[object, float] | str, labels: np.ndarray, rows: Sample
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
    if not isinstance(penalty, Hint):
        if isinstance(penalty, OutputPenalty) and penalty.points is not None:
            return replace(penalty, points=inputs.apply(penalty.given_points(raw_inputs)))
        return penalty
    if isinstance(penalty, Monotonic) and isinstance(penalty.feature, str):
        names = [] if columns.input_names is None else list(columns.input_names)
        check_choice("feature", penalty.feature, names or range(columns.n_inputs))
        penalty = replace(penalty, feature=names.index(penalty.feature))
    stencil, targets = penalty.stencil(raw_inputs, columns.n_outputs), model.outputs.standardisation
    bounds, total = stencil.bounds, stencil.coefficients[0].sum()
    if isinstance(penalty, Odd) and np.isfinite(bounds[0, logged]).any():
        raise ValueError("Positive targets cannot be odd. Drop the hint, or target_transform.")
    if stencil.logits and columns.classes is not None:
        targets = Standardisation.identity(columns.n_outputs)
    if total:  # A bound on a value; those on differences are 0 with or without a logarithm.
        with np.errstate(divide="ignore"):
            bounds = np.where(logged, np.log(bounds.clip(0)), bounds)
    points = inputs.apply(stencil.points.reshape(-1, columns.n_inputs))
    return replace(
        stencil,
        points=points.reshape(*stencil.coefficients.shape, -1),
        bounds=(bounds - total * targets.offset) / targets.scale,
    )
