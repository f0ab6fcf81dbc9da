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
from gpu_mlp.data.memory import require_memory
from gpu_mlp.fitting.spec import FitSpec, Search, TrainingSet
from gpu_mlp.fitting.starting import network_for_fold, start_afresh
from gpu_mlp.fitting.tasks import new_task
from gpu_mlp.model.fitted import Fitted, History, Layers
from gpu_mlp.selection.cross_validation import cross_validate
from gpu_mlp.selection.splitting import Sample
from gpu_mlp.training.checkpoints import Checkpoints


class Folds(NamedTuple):
    """Raw rows; and how often each fold trains on each, and validates on it."""

    rows: Sample
    training: Array
    validation: Array


class Score(NamedTuple):
    """A row of `cv_results_`."""

    hidden_layer_sizes: Layers
    alpha: float | str
    fold_losses: np.ndarray
    loss: float


def search_then_start(
    spec: FitSpec, data: TrainingSet, rows: Sample, seed: int, checkpoints: Checkpoints | None
) -> Fitted:
    """An untrained model of the best candidate. `rows` are the distinct ones of the data."""
    assert spec.search is not None

    def start_with(layers: Layers) -> Fitted:
        return start_afresh(replace(spec, hidden_layer_sizes=layers), rows, data.columns, seed)

    folds = _folds(spec.search, data, rows)
    scores = [
        score
        for start in map(start_with, spec.search.layers)
        for alphas in _alpha_batches(spec.search)
        for score in _scores(spec, start, alphas, folds, checkpoints)
    ]
    best = scores[np.nan_to_num([each.loss for each in scores], nan=np.inf).argmin()]
    model, continuation, _ = start_with(best.hidden_layer_sizes)
    results = {name: [getattr(each, name) for each in scores] for name in Score._fields}
    return Fitted(
        model, replace(continuation, searched_alpha=best.alpha), History(cv_results=results)
    )


def share_of_time(spec: FitSpec, search: Search) -> FitSpec:
    """`max_time` covers the search and the last fit."""
    n_runs = len(search.layers) * len(_alpha_batches(search)) + 1
    return replace(spec, max_time=spec.max_time and spec.max_time / n_runs)


def _alpha_batches(search: Search) -> list[list[float | str]]:
    """The fixed ones train in one call; "auto" may need evidence, and so has its own."""
    fixed = [alpha for alpha in search.alphas if alpha != "auto"]
    automatic: list[float | str] = ["auto"] * ("auto" in search.alphas)
    return [batch for batch in (automatic, fixed) if batch]


def _scores(
    spec: FitSpec,
    start: Fitted,
    alphas: list[float | str],
    folds: Folds,
    checkpoints: Checkpoints | None,
) -> list[Score]:
    task = new_task(replace(spec, alpha=alphas[0]), start, folds.rows, spec.solver)
    task = task if alphas[0] == "auto" else replace(task, alpha=np.array(alphas, float))
    weights = task.sample.weights  # With any class weights.
    training, validation = folds.training * weights, folds.validation * weights
    new_network = partial(network_for_fold, start, warm=False)
    losses = cross_validate(
        task.with_run(checkpoint=checkpoints), new_network, training, validation
    )
    shares, layers = move(validation.sum(axis=1), CPU), start.model.architecture.sizes[1:-1]
    return [
        Score(layers, alpha, row, float(row @ shares / shares.sum()))
        for alpha, row in zip(alphas, losses, strict=True)
    ]


def _folds(search: Search, data: TrainingSet, rows: Sample) -> Folds:
    xp, cv = namespace(rows.inputs), search.cv
    if isinstance(cv, Integral) or (isinstance(cv, str) and cv == "loo"):
        n_folds = rows.n_units if cv == "loo" else min(int(cv), rows.n_units)
        if n_folds < 2:
            raise ValueError(
                f"cv={cv!r} with n_samples={rows.n_units} distinct rows or groups gives "
                "under 2 folds. Pass more of either."
            )
        _check_room(n_folds * len(search.alphas), rows)
        held = xp.arange(n_folds)[:, None] == _dealt(rows) % n_folds
        return Folds(rows, ~held, held)
    given, n_rows = data.rows, len(data.rows.weights)
    labels = move(given.targets if given.classes is None else given.classes, CPU)
    groups = None if data.groups is None else move(data.groups, CPU)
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
    return Folds(given, xp.asarray(counts[:, 0].copy()), xp.asarray(counts[:, 1].copy()))


def _check_room(n_networks: int, rows: Sample) -> None:
    n_rows = len(rows.weights)
    require_memory(
        64 * n_networks * n_rows, CPU.free_bytes(), CPU,
        f"Cross-validating {n_networks:,} networks on {n_rows:,} rows",
        "Use fewer folds; gpu_mlp.diagnose approximates leave-one-out from one fit.",
    )  # fmt: skip


def _dealt(sample: Sample) -> Array:
    """Each row's unit, renumbered class by class, so that dealing them out stratifies the folds."""
    if sample.classes is None:
        return sample.units
    xp = namespace(sample.units)
    firsts = xp.searchsorted(sample.units, xp.arange(sample.n_units))
    return xp.argsort(xp.argsort(sample.classes[firsts], kind="stable"))[sample.units]
