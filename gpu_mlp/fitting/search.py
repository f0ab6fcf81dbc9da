"""Choosing the layers and `alpha` by cross-validation. The folds share one scaling."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import move, namespace
from gpu_mlp.data.data import Data
from gpu_mlp.data.memory import require_memory
from gpu_mlp.data.placement import Placement
from gpu_mlp.fitting.spec import CrossValidation, FitSpec, TrainingSet
from gpu_mlp.fitting.starting import start_afresh
from gpu_mlp.fitting.tasks import new_task, placed
from gpu_mlp.model.fitted import Fitted, History, Layers
from gpu_mlp.selection.candidates import Starter
from gpu_mlp.selection.cross_validation import cross_validate
from gpu_mlp.selection.task import Task
from gpu_mlp.training.checkpoints import Checkpoints
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.optimise import choose_device


class FoldWeights(NamedTuple):
    """Raw rows; and how often each fold trains on each, and validates on it."""

    rows: Data
    training: Array
    validation: Array


class Score(NamedTuple):
    """A row of `cv_results_`."""

    hidden_layer_sizes: Layers
    alpha: float | str
    fold_losses: np.ndarray
    loss: float


def search_then_start(
    spec: FitSpec, data: TrainingSet, rows: Data, seed: int, checkpoints: Checkpoints | None
) -> tuple[Fitted, Placement]:
    """An untrained model of the best candidate, and the device of the whole fit.

    `rows` are the distinct ones of the data.
    """
    search = spec.search
    assert search is not None
    folds = _folds(search, data, rows)
    starts = [
        start_afresh(replace(spec, hidden_layer_sizes=layers), rows, data.columns, seed)
        for layers in search.layers
    ]
    runs = [(start, alphas) for start in starts for alphas in _alpha_batches(search)]
    placement = _device_for(spec, starts, len(folds.training) * len(search.alphas), rows)
    scores = []
    for done, (start, alphas) in enumerate(runs):
        task = new_task(replace(spec, alpha=alphas[0]), start, folds.rows, spec.solver)
        n_left = len(runs) - done + 1  # With the last fit.
        task = task.with_run(checkpoints=checkpoints).with_share_of_time(1 / n_left)
        scores += _scores(task, placement, start, alphas, folds)
    best = scores[np.nan_to_num([each.loss for each in scores], nan=np.inf).argmin()]
    model, continuation, _ = starts[search.layers.index(best.hidden_layer_sizes)]
    results = {name: [getattr(each, name) for each in scores] for name in Score._fields}
    continuation = replace(continuation, searched_alpha=best.alpha)
    return Fitted(model, continuation, History(cv_results=results)), placement


def _device_for(spec: FitSpec, starts: list[Fitted], n_networks: int, rows: Data) -> Placement:
    """The one that suits the largest candidate."""
    largest = max((each.model.networks[0] for each in starts), key=lambda each: each.n_weights)
    solver = find_solver(spec.solver, largest.architecture, len(rows), spec.batch_size)
    return choose_device([largest] * n_networks, rows.inputs, spec.run_spec(solver, 0))


def _alpha_batches(search: CrossValidation) -> list[list[float | str]]:
    """The fixed ones train in one call; "auto" may need evidence, and so has its own."""
    fixed = [alpha for alpha in search.alphas if alpha != "auto"]
    automatic: list[float | str] = ["auto"] * ("auto" in search.alphas)
    return [batch for batch in (automatic, fixed) if batch]


def _scores(
    task: Task, placement: Placement, start: Fitted, alphas: list[float | str], folds: FoldWeights
) -> list[Score]:
    if alphas[0] != "auto":
        task = task.with_objective(alpha=np.array(alphas, float))
    weights = task.data.weights  # With any class weights.
    training, validation = folds.training * weights, folds.validation * weights
    with placement.backend.activate():
        task = placed(task, start.model.networks, placement)
        starter = Starter(start.model.networks, start.continuation.seed)
        new_network = partial(starter.network, starter.given)
        losses = cross_validate(task, new_network, training, validation)
    shares, layers = move(validation.sum(axis=1), CPU), start.model.architecture.sizes[1:-1]
    return [
        Score(layers, alpha, row, float(row @ shares / shares.sum()))
        for alpha, row in zip(alphas, losses, strict=True)
    ]


def _folds(search: CrossValidation, data: TrainingSet, rows: Data) -> FoldWeights:
    xp, cv = namespace(rows.inputs), search.cv
    if isinstance(cv, Integral) or (isinstance(cv, str) and cv == "loo"):
        n_folds = rows.n_groups if cv == "loo" else min(int(cv), rows.n_groups)
        if n_folds < 2:
            raise ValueError(
                f"cv={cv!r} with n_samples={rows.n_groups} distinct rows or groups gives "
                "under 2 folds. Pass more of either."
            )
        _check_room(n_folds * len(search.alphas), rows)
        held = xp.arange(n_folds)[:, None] == _dealt(rows) % n_folds
        return FoldWeights(rows, ~held, held)
    given, n_rows = data.rows, len(data.rows)
    labels = move(given.targets if given.classes is None else given.classes, CPU)
    groups = None if given.groups is None else move(given.groups, CPU)
    splits = list(check_cv(cv).split(np.zeros((n_rows, 1)), labels, groups))
    _check_room(len(splits) * len(search.alphas), given)
    counts = np.array(
        [
            [np.bincount(np.arange(n_rows)[part], minlength=n_rows) for part in split]
            for split in splits
        ]
    ).reshape(-1, 2, n_rows)
    if not splits or not (counts @ move(given.weights, CPU)).all():
        raise ValueError("cv must give folds that each have rows of positive weight on both sides.")
    return FoldWeights(given, xp.asarray(counts[:, 0].copy()), xp.asarray(counts[:, 1].copy()))


def _check_room(n_networks: int, rows: Data) -> None:
    n_rows = len(rows)
    require_memory(
        64 * n_networks * n_rows, CPU.free_bytes(), CPU,
        f"Cross-validating {n_networks:,} networks on {n_rows:,} rows",
        "Use fewer folds; gpu_mlp.diagnose approximates leave-one-out from one fit.",
    )  # fmt: skip


def _dealt(rows: Data) -> Array:
    """Each row's group, renumbered class by class, so that dealing them out stratifies."""
    if rows.classes is None:
        return rows.groups
    xp = namespace(rows.groups)
    firsts = xp.searchsorted(rows.groups, xp.arange(rows.n_groups))
    return xp.argsort(xp.argsort(rows.classes[firsts], kind="stable"))[rows.groups]
