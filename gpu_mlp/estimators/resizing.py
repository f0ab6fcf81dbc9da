"""`prune` and `grow`."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gpu_mlp.backends.protocol import Backend
from gpu_mlp.checks import check_choice, check_count, check_kind, check_number
from gpu_mlp.estimators.base import BaseMLP
from gpu_mlp.estimators.cross_validated import CrossValidated
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import remove_idle_units, silence_dead_units
from gpu_mlp.selection.growing import Grower
from gpu_mlp.selection.pruning import METHODS, Pruner
from gpu_mlp.selection.recipe import Fit
from gpu_mlp.selection.splitting import Sample
from gpu_mlp.selection.task import Task, mean_squares, squared_errors

Model = TypeVar("Model", bound=BaseMLP)


def prune(
    model: Model,
    X: Any,
    y: Any,
    method: str = "obs",
    *,
    n_weights: int | None = None,
    max_error: float | None = None,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
) -> Model:
    """A new fitted estimator with fewer weights, retrained by LM after each removal.

    Biases are pruned too, dead units are removed, and a committee becomes one network. With neither
    goal, it stops before the training loss has risen by a tenth.

    Parameters
    ----------
    model : a fitted MLPRegressor or MLPClassifier
    X, y, sample_weight : its training rows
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

    def change(result: Any, home: Backend) -> None:
        task, held = _job(result, home, X, y, sample_weight, X_val, y_val)
        task = result._settled(task)
        pruner = Pruner(
            task, method, lambda each: model._error(each, held or task.sample), n_weights, max_error
        )
        network, path = pruner.run(result.network_)
        remove_idle_units(network, silence_dead_units(network))
        _install(result, network, task, held, network.weights != 0)
        result.pruning_path_ = path

    return _copied(model)._change(X, y, change)


def grow(
    model: Model,
    X: Any,
    y: Any,
    *,
    max_units: int = 64,
    max_layers: int | None = None,
    goal: float | None = None,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
) -> Model:
    """A new fitted estimator, grown by a unit each time that LM levels off, while that helps.

    After three units that do not help, it adds a layer if it may, and else returns the best size.

    Parameters
    ----------
    model : a fitted MLPRegressor or MLPClassifier, with one network and at least one hidden layer
    X, y, sample_weight : its training rows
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

    def change(result: Any, home: Backend) -> None:
        task, held = _job(result, home, X, y, sample_weight, X_val, y_val)
        network = result.networks_[0]
        if len(result.networks_) > 1 or len(network.layer_sizes) < 3:
            raise ValueError(
                "grow starts from one network with a hidden layer. "
                "Fit one with n_networks=1 and, say, hidden_layer_sizes=1."
            )
        # Evidence starts afresh at each size: too small a network mistakes signal for noise.
        task = replace(task, alpha=0 if task.evidence else task.alpha).with_loss(mask=None)
        grower = Grower(
            task, held, lambda each: model._error(each, held or task.sample),
            max_units, max_layers or 1, goal, np.random.default_rng(result._seed),
        )  # fmt: skip
        fit, path = grower.run(network)
        _install(result, fit.networks[0], fit.settled(task), held, None)
        result.growth_path_ = path

    return _copied(model)._change(X, y, change)


def _copied(model: Model) -> Model:
    check_kind("Resizing", model, BaseMLP, "a fitted MLPRegressor or MLPClassifier")
    return copy(model)


def _job(
    model: BaseMLP, home: Backend, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any
) -> tuple[Task, Sample | None]:
    if len(model.frozen_layers):
        raise ValueError("Resizing retrains every layer. Call set_params(frozen_layers=()) first.")
    return model._task_on(home, X, y, sample_weight), model._read_held(home, X_val, y_val)


def _install(
    model: BaseMLP, network: Network, task: Task, held: Sample | None, mask: np.ndarray | None
) -> None:
    """Make `network` the model's only one."""
    hidden = network.layer_sizes[1:-1]
    if isinstance(model, CrossValidated):
        model.hidden_layer_sizes_ = hidden
    else:
        model.hidden_layer_sizes = hidden
    if not isinstance(model.activation, str | Activation):  # A layer may have been added.
        model.activation = network.activations
    history, model.n_networks = model.loss_curve_, 1
    model._adopt([deepcopy(network)], model.input_range_)
    model.mask_, model.loss_curve_ = mask, history
    model.alpha_, model._output_weight = float(task.alpha), task.output_weight
    model._decay_biases = task.loss.get("decay_biases", False)
    errors = None if held is None else mean_squares(squared_errors(network, held))
    model._conclude(task.with_loss(mask=mask), Fit([network], [], held_out_errors=errors))
