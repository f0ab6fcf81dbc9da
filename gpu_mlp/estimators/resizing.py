"""`prune` and `grow`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from gpu_mlp.checks import check_choice, check_count, check_kind, check_number
from gpu_mlp.data.data import Data
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.fitting.assessment import assessed
from gpu_mlp.fitting.scaling import transforms_for_loss
from gpu_mlp.fitting.starting import fixed_settings
from gpu_mlp.fitting.tasks import revision_task, scaled_rows, settled_task, with_decay_of
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.model.fitted import Fitted, Layers
from gpu_mlp.model.model import Model
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import remove_idle_units, silence_dead_units
from gpu_mlp.selection.candidates import Candidate, Decay, Starter
from gpu_mlp.selection.growing import Grower
from gpu_mlp.selection.pruning import METHODS, Pruner
from gpu_mlp.selection.recipe import Check, Fit
from gpu_mlp.selection.task import Task


def prune[Estimator: BaseMLP](
    model: Estimator,
    X: UserData,
    y: UserData,
    method: str = "obs",
    *,
    n_weights: int | None = None,
    max_error: float | None = None,
    sample_weight: UserData = None,
    slopes: UserData = None,
    X_val: UserData = None,
    y_val: UserData = None,
) -> Estimator:
    """A new fitted estimator with fewer weights, retrained by LM after each removal.

    Biases are pruned too, dead units are removed, and a committee becomes one network: where the
    fit chose it by itself, its first member. With neither goal, it stops before the training loss
    has risen by a tenth.

    Parameters
    ----------
    model : a fitted MLPRegressor or MLPClassifier
    X, y, sample_weight, slopes : its training rows
    method : {"obs", "obd"}, default="obs"
        Optimal Brain Surgeon, or Optimal Brain Damage, which reads only the curvature's diagonal.
    n_weights : int, optional
        Stop when at most this many are left.
    max_error : float, optional
        Keep a regressor's RMSE, or a classifier's share of mistakes, at or under this.
    X_val, y_val : arrays, optional
        Measure that error on these rows, rather than on X and y.

    The result's `mask_` marks the weights that are left, and its `pruning_path_` lists their count
    and the error after each removal.
    """
    check_choice("method", method, METHODS)
    if n_weights is not None:
        check_count("n_weights", n_weights)
    if max_error is not None:
        check_number("max_error", max_error)
    _check_estimator(model)
    with _job(model, X, y, sample_weight, slopes, X_val, y_val) as (task, held, error):
        task = settled_task(task, model._fitted)
        # Merged, a committee that the fit chose can have tens of thousands of weights.
        start = model.network_ if model._fitted.is_requested_committee else model.networks_[0]
        network, path = Pruner(task, method, error, n_weights, max_error).run(start)
        remove_idle_units(network, silence_dead_units(network))
        return _resized(model, network, task, held, network.weights != 0, pruning_path=path)


def grow[Estimator: BaseMLP](
    model: Estimator,
    X: UserData,
    y: UserData,
    *,
    max_units: int = 64,
    max_layers: int | None = None,
    goal: float | None = None,
    sample_weight: UserData = None,
    slopes: UserData = None,
    X_val: UserData = None,
    y_val: UserData = None,
) -> Estimator:
    """A new fitted estimator, grown by a unit each time that LM levels off, while that helps.

    After three units that do not help, it adds a layer if it may, and else returns the best size.

    Parameters
    ----------
    model : a fitted MLPRegressor or MLPClassifier, with one network and at least one hidden layer
        Where the fit chose a committee by itself, the first member grows. Where it chose a line,
        one new unit takes its place.
    X, y, sample_weight, slopes : its training rows
    max_units : int, default=64
        In each hidden layer.
    max_layers : int, optional
        Hidden layers. By default, as many as it has.
    goal : float, optional
        Stop once a regressor's RMSE, or a classifier's share of mistakes, is at most this.
    X_val, y_val : arrays, optional
        Judge each size, and the goal, on these rows. Without them, sizes are judged by BIC.

    The result's `growth_path_` lists the hidden layers and the error of each size tried.
    """
    check_count("max_units", max_units)
    if max_layers is not None:
        check_count("max_layers", max_layers)
    if goal is not None:
        check_number("goal", goal)
    _check_estimator(model)
    network, seed = model.networks_[0], model._fitted.continuation.seed
    if model._fitted.is_requested_committee:
        raise ValueError("grow starts from one network. Fit one with n_networks=1.")
    if len(network.layer_sizes) < 3:
        if not (spec := model._spec()).hidden_layer_sizes:
            raise ValueError(
                "grow starts from a network with a hidden layer. Pass, say, hidden_layer_sizes=1."
            )
        network = Starter([network], seed).network(Candidate((1,), spec.activation, Decay.GIVEN), 0)
    with _job(model, X, y, sample_weight, slopes, X_val, y_val) as (task, held, error):
        # Evidence starts afresh at each size: too small a network mistakes signal for noise.
        if (evidence := task.objective.evidence) is not None:
            task = task.with_objective(alpha=0, evidence=replace(evidence, per_input=False))
        task = task.with_objective(decay_shares=None, mask=None)
        rng = np.random.default_rng(seed)
        fit, path = Grower(task, held, error, max_units, max_layers or 1, goal, rng).run(network)
        return _resized(model, fit.networks[0], fit.settled, held, None, growth_path=path)


def _check_estimator(estimator: BaseMLP) -> None:
    check_kind("Resizing", estimator, BaseMLP, "a fitted MLPRegressor or MLPClassifier")
    if len(estimator._spec().frozen_layers):
        raise ValueError("Resizing retrains every layer. Call set_params(frozen_layers=()) first.")


@contextmanager
def _job(
    estimator: BaseMLP,
    X: UserData,
    y: UserData,
    sample_weight: UserData,
    slopes: UserData,
    X_val: UserData,
    y_val: UserData,
) -> Iterator[tuple[Task, Data | None, Callable[[Network], float]]]:
    """The task with its device active, any validation rows, and the error that goals speak of."""
    spec, model = estimator._spec(), estimator.model_
    with estimator._beside(X, y) as home:
        data, _ = estimator._reread(home, X, y, sample_weight, slopes, X_val, y_val)
        task, held = revision_task(spec, data, estimator._fitted), None
        if data.held is not None:
            held = scaled_rows(spec, model, data.held).to(task.data.placement)
        with task.data.backend.activate():
            yield task, held, partial(_error, model, spec.loss, task.data if held is None else held)


def _error(model: Model, loss: Loss, rows: Data, network: Network) -> float:
    """The RMSE or the share of mistakes on scaled rows, with `network` in place of the model's."""
    outputs, classes = network.predict(rows.inputs), model.columns.classes
    if classes is None:
        targets = transforms_for_loss(model.outputs, loss).invert(rows.targets)
        return rows.mean_of((model.outputs.invert(outputs) - targets) ** 2) ** 0.5
    if classes.is_exclusive:
        return rows.mean_of((outputs.argmax(axis=1) != rows.classes)[:, None])
    return rows.mean_of((outputs > 0.5) != (rows.targets > 0.5))


def _resized[Estimator: BaseMLP](
    estimator: Estimator,
    network: Network,
    task: Task,
    held: Data | None,
    mask: np.ndarray | None,
    *,
    pruning_path: list[tuple[int, float]] | None = None,
    growth_path: list[tuple[Layers, float]] | None = None,
) -> Estimator:
    """A new estimator, whose only network is `network` and whose parameters describe it."""
    result = copy(estimator).set_params(n_networks=1)
    if estimator._spec().search is None:
        result.hidden_layer_sizes = network.layer_sizes[1:-1]
    if not isinstance(result.activation, str | Activation):  # A layer may have been added.
        result.activation = network.activations
    elif result.activation == "auto" and network.activations:
        result.activation = network.activations[0].name
    spec, (model, continuation, history) = result._spec(), estimator._fitted
    memory = continuation.memory and continuation.memory.without_curvature()
    continuation = replace(
        continuation, settings=fixed_settings(spec), solver_states=None, mask=mask, memory=memory
    )
    fitted = Fitted(
        replace(model, networks=(network,), uncertainty=None),
        with_decay_of(task, continuation),
        replace(history, pruning_path=pruning_path, growth_path=growth_path),
    )
    task = task.with_objective(mask=mask)
    fit = Fit(task, [network], [], checks=[] if held is None else [Check([network], task, held)])
    return result._holding(assessed(spec, fitted, fit, warm=False))
