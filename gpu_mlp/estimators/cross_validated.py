"""`MLPRegressorCV` and `MLPClassifierCV`."""

from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import check_cv

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_number
from gpu_mlp.data.arrays import move, namespace
from gpu_mlp.data.memory import require_memory
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.classifier import MLPClassifier
from gpu_mlp.estimators.parameters import as_layers
from gpu_mlp.estimators.regressor import MLPRegressor
from gpu_mlp.selection.cross_validation import cross_validate
from gpu_mlp.selection.recipe import Fit, fit_plainly
from gpu_mlp.selection.splitting import Sample
from gpu_mlp.selection.task import Task
from gpu_mlp.training.checkpoints import Checkpoints

CV_PARAMETERS = """
    Parameters
    ----------
    hidden_layer_sizes : sequence, default=((8,), (32,))
        The candidates, such as ``[8, 32, (16, 16)]``.
    alphas : sequence of float or "auto", default=("auto", 1e-3, 1e-2, 0.1, 1, 10)
        The candidates for `alpha`, which is the strength of the named `penalty`.
    cv : int, "loo", a scikit-learn splitter, or pairs of row indices, default=5
        So many folds, or leave-one-out. Both keep rows with equal inputs, or of one group,
        together. A splitter, such as `TimeSeriesSplit`, sees the rows as you gave them.

    The other parameters are the plain estimator's, without `alpha` and those of early stopping.
    `max_time` is shared evenly among the search's runs and the last fit.

    Attributes
    ----------
    hidden_layer_sizes_, alpha_
        What was chosen. The model is fitted to all the rows with them.
    cv_results_ : dict of lists
        For each candidate: "hidden_layer_sizes", "alpha", "fold_losses" and their weighted mean,
        "loss". That is E on the held-out rows, in scaled units, and the least wins.
"""


@dataclass(eq=False, repr=False)
class CrossValidated(BaseMLP):
    """Chooses the layers and `alpha` before a fresh fit. The folds share one scaling."""

    hidden_layer_sizes: Any = ((8,), (32,))
    _: KW_ONLY
    alphas: Any = ("auto", 1e-3, 1e-2, 0.1, 1, 10)
    cv: Any = 5
    alpha: ClassVar[str] = "auto"  # type: ignore[misc]
    early_stopping: ClassVar[str] = "auto"  # type: ignore[misc]
    validation_fraction: ClassVar[float] = 0.15  # type: ignore[misc]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        sizes = self.hidden_layer_sizes
        if isinstance(sizes, tuple) and len(sizes) > 1 and not any(map(np.iterable, sizes)):
            raise ValueError(
                f"hidden_layer_sizes={sizes} could be one candidate or several. "
                f"Pass [{sizes}] for one, or {list(sizes)} for several."
            )
        if not self._size_candidates() or not self._alpha_candidates():
            raise ValueError("hidden_layer_sizes and alphas each need at least one candidate.")
        for alpha in self._alpha_candidates():
            if alpha != "auto":
                check_number("Each of alphas", alpha)

    def _open(self, X: Any) -> Any:
        """The folds need all the rows in memory."""
        return X

    def _starting_settings(self) -> dict[str, Any]:
        candidates = {
            "hidden_layer_sizes": self._size_candidates(),
            "alphas": self._alpha_candidates(),
        }
        return super()._starting_settings() | candidates

    def _size_candidates(self) -> list[tuple[int, ...]]:
        return [as_layers(each) for each in as_layers(self.hidden_layer_sizes)]

    def _alpha_candidates(self) -> list[float | str]:
        return [self.alphas] if isinstance(self.alphas, str) else list(as_layers(self.alphas))

    def _alpha_batches(self) -> list[list[Any]]:
        """The fixed ones train in one call; "auto" may need evidence, and so has its own."""
        candidates = self._alpha_candidates()
        fixed = [alpha for alpha in candidates if alpha != "auto"]
        return [batch for batch in (["auto"] * ("auto" in candidates), fixed) if batch]

    def _timed(self, task: Task) -> Task:
        """The task with its share of `max_time`, which covers the search and the last fit."""
        n_runs = len(self._size_candidates()) * len(self._alpha_batches()) + 1
        return task.with_run(max_time=self.max_time and self.max_time / n_runs)

    def _hidden_layers(self) -> tuple[int, ...]:
        return self.hidden_layer_sizes_

    def _wanted_alpha(self) -> float | str:
        return self._best_alpha

    def _set_up(
        self, sample: Sample, given: Sample, groups: Any, checkpoints: Checkpoints | None
    ) -> None:
        rows, training, validation = self._folds(sample, given, groups)
        results: list[tuple[Any, ...]] = []
        for hidden in self._size_candidates():
            self.hidden_layer_sizes_: tuple[int, ...] = hidden
            self._start(sample)
            results += self._try_alphas(rows, training, validation, checkpoints)
        names = "hidden_layer_sizes", "alpha", "fold_losses", "loss"
        self.cv_results_ = {name: [row[k] for row in results] for k, name in enumerate(names)}
        best = results[np.nan_to_num(self.cv_results_["loss"], nan=np.inf).argmin()]
        self.hidden_layer_sizes_ = best[0]
        self._best_alpha: float | str = best[1]
        self._start(sample)

    def _try_alphas(
        self, rows: Sample, training: Array, validation: Array, checkpoints: Checkpoints | None
    ) -> list[tuple[Any, ...]]:
        """A row of `cv_results_` for each."""
        results = []
        for alphas in self._alpha_batches():
            model = copy(self)
            model._best_alpha = alphas[0]
            task = self._timed(model._task(rows, self.solver)).with_run(checkpoint=checkpoints)
            task = task if alphas[0] == "auto" else replace(task, alpha=np.array(alphas, float))
            weights = task.sample.weights  # With any class weights.
            shares = move((validation * weights).sum(axis=1), CPU)
            losses = cross_validate(task, self._stand_in, training * weights, validation * weights)
            results += [
                (self.hidden_layer_sizes_, alpha, row, float(row @ shares / shares.sum()))
                for alpha, row in zip(alphas, losses, strict=True)
            ]
        return results

    def _folds(self, sample: Sample, given: Sample, groups: Any) -> tuple[Sample, Any, Any]:
        """The rows; and how often each fold trains on each, and validates on it."""
        xp = namespace(sample.inputs)
        if isinstance(self.cv, Integral) or (isinstance(self.cv, str) and self.cv == "loo"):
            n_folds = sample.n_units if self.cv == "loo" else min(int(self.cv), sample.n_units)
            if n_folds < 2:
                raise ValueError(
                    f"cv={self.cv!r} with n_samples={sample.n_units} distinct rows or groups gives "
                    "under 2 folds. Pass more of either."
                )
            self._check_room(n_folds, sample)
            held = xp.arange(n_folds)[:, None] == _dealt(sample) % n_folds
            return sample, ~held, held
        n_rows, labels = (
            len(given.weights),
            given.targets if given.classes is None else given.classes,
        )
        splitter = check_cv(self.cv)
        splits = list(splitter.split(np.zeros((n_rows, 1)), move(labels, CPU), groups))
        self._check_room(len(splits), given)
        counts = np.array(
            [
                [np.bincount(np.arange(n_rows)[part], minlength=n_rows) for part in split]
                for split in splits
            ]
        ).reshape(-1, 2, n_rows)
        if not splits or not (counts @ move(given.weights, CPU)).all():
            raise ValueError(
                "cv must give folds that each have rows of positive weight on both sides."
            )
        return given, xp.asarray(counts[:, 0].copy()), xp.asarray(counts[:, 1].copy())

    def _check_room(self, n_folds: int, rows: Sample) -> None:
        n_networks, n_rows = n_folds * len(self._alpha_candidates()), len(rows.weights)
        require_memory(
            64 * n_networks * n_rows, CPU.free_bytes(), CPU,
            f"Cross-validating {n_networks:,} networks on {n_rows:,} rows",
            "Use fewer folds; gpu_mlp.diagnose approximates leave-one-out from one fit.",
        )  # fmt: skip

    def _fit(self, task: Task, held: Sample | None, *, grouped: bool) -> Fit:
        """As the folds were trained, unless the user's own rows are to stop it."""
        task = self._timed(task) if self._is_untrained else task
        if held is not None:
            return super()._fit(task, held, grouped=grouped)
        return fit_plainly(task, self.networks_)

    def _fit_one_epoch(self, *arguments: Any) -> None:
        if not hasattr(self, "networks_"):
            self.hidden_layer_sizes_ = self._size_candidates()[0]
            self._best_alpha = self._alpha_candidates()[0]
        super()._fit_one_epoch(*arguments)


def _dealt(sample: Sample) -> Array:
    """Each row's unit, renumbered class by class, so that dealing them out stratifies the folds."""
    if sample.classes is None:
        return sample.units
    xp = namespace(sample.units)
    firsts = xp.searchsorted(sample.units, xp.arange(sample.n_units))
    return xp.argsort(xp.argsort(sample.classes[firsts], kind="stable"))[sample.units]


@dataclass(eq=False, repr=False)
class MLPRegressorCV(CrossValidated, MLPRegressor):
    __doc__ = (
        f"`MLPRegressor`, with its size and penalty chosen by cross-validation.\n{CV_PARAMETERS}"
    )


@dataclass(eq=False, repr=False)
class MLPClassifierCV(CrossValidated, MLPClassifier):
    __doc__ = (
        f"`MLPClassifier`, with its size and penalty chosen by cross-validation.\n{CV_PARAMETERS}"
    )
