"""Fitted models of every kind that an export must carry, and what each should compute."""

from copy import deepcopy
from dataclasses import replace
from math import exp, log, sqrt

import numpy as np
import pandas as pd

from gpu_mlp import Activation, MLPClassifier, MLPRegressor, Network
from gpu_mlp.fitting.scaling import input_transforms
from gpu_mlp.formulas.activations import ACTIVATIONS
from gpu_mlp.formulas.arithmetic import clip
from gpu_mlp.model.transforms import Standardisation, Transforms

AWKWARD_NAMES = ['a "b" \\', "*/ oops /* ??/", "two\nlines", "$x^$ {0} %s", "température 温度7"]
HIDDEN_ACTIVATIONS = [name for name in ACTIVATIONS if name != "softmax"]


def patchwork(v):
    """All of the formulas' subset that no built-in activation uses."""
    if v > 1 and not v > 2:
        return sqrt(v), 0.5 / sqrt(v), 0.0
    if -2 < v < -1:
        return max(v, -9) ** 3, 3 * v**2, 0.0
    double = -0.5  # A C keyword.
    negative = v < 0
    if negative or v == 7:
        double *= exp(v)
        return double, double, double
    y = log(1 + v) + (v >= 3) - clip(v, 4, 5) * (v != 9)
    return (y, 1 / (1 + v), 0.0) if v <= 4 else (-1, 0, 0)


PATCHWORK = Activation("patch */ work", patchwork)


def network_of(activation, output="identity", sizes=(3, 5, 4, 2), **settings):
    network = Network(sizes, activation, output, device="cpu", **settings)
    network.weights = np.random.default_rng(1).normal(size=network.n_weights)
    return network


def table(n_rows=40):
    """A timestamp, a tiny quantity and an ordinary one."""
    return np.random.default_rng(2).normal(size=(n_rows, 3)) * [3e3, 1e-6, 1] + [1.7e9, 0, 5]


def fitted(kind, y, X=None, **settings):
    """One step fixes the scalings. Random weights then make every weight matter."""
    model = kind((5, 4), max_iter=1, early_stopping=False, alpha=0, device="cpu", **settings)
    model.fit(table() if X is None else X, y)
    model.network_.weights = np.random.default_rng(3).normal(size=model.network_.n_weights)
    return model


def regressor(X=None, flat=False, **settings):
    Y = np.random.default_rng(4).normal(size=(40, 2)) * [10, 1e-3] + [300, 0]
    return fitted(MLPRegressor, Y[:, 0] if flat else Y, X, **settings)


def classifier(labels, X=None, **settings):
    return fitted(MLPClassifier, np.resize(labels, 40), X, **settings)


def with_parts(estimator, **parts):
    return estimator._holding(estimator._fitted._replace(model=replace(estimator.model_, **parts)))


def with_log_targets(logged=True):
    scaling = Standardisation(np.array([5.0, -3.0]), np.array([0.3, 0.1]))
    return with_parts(regressor(), outputs=Transforms.of(scaling, logged=logged))


def with_some_logarithms():
    """Of one input, beside a timestamp and before whitening, and of one output."""
    model, logged = with_log_targets(np.array([False, True])), np.array([False, False, True])
    inputs = input_transforms("whiten", table(), np.ones(40), logged=logged)
    return with_parts(model, inputs=inputs)


def whitened():
    X = table()
    X[:, 2] = 1e6 * X[:, 1]  # Whitening drops a direction.
    return regressor(X, scaling="whiten", shortcut=True)


def committee(model):
    members = [deepcopy(model.network_) for _ in range(3)]
    for seed, member in enumerate(members):
        member.weights = np.random.default_rng(seed).normal(size=member.n_weights)
    model = with_parts(model, networks=tuple(members))
    continuation = replace(model._fitted.continuation, solver_states=None, memory=None)
    return model._holding(model._fitted._replace(continuation=continuation))


def pruned(share):
    model = regressor(shortcut=True)
    weights = model.network_.weights
    weights[np.random.default_rng(5).uniform(size=len(weights)) < share] = 0
    return model


def multilabel():
    model = classifier([0, 1, 2])
    network = model.network_
    logistic = ACTIVATIONS["logistic"]
    network.architecture = replace(network.architecture, output_activation=logistic)
    columns = model.model_.columns
    classes = replace(columns.classes, multilabel=True)
    return with_parts(model, columns=replace(columns, classes=classes))


def awkwardly_named():
    X = pd.DataFrame(np.random.default_rng(6).normal(size=(40, 5)), columns=AWKWARD_NAMES)
    return classifier(AWKWARD_NAMES, X), X


ESTIMATORS = {
    "regressor": regressor,
    "flat": lambda: regressor(flat=True),
    "log": with_log_targets,
    "some_logarithms": with_some_logarithms,
    "whitened": whitened,
    "unlike_layers": lambda: committee(regressor(activation=["softplus", "tanh"])),
    "committee": lambda: committee(regressor(shortcut=True)),
    "pruned": lambda: pruned(0.5),
    "empty": lambda: pruned(1),
    "two_classes": lambda: classifier([False, True]),
    "three_classes": lambda: classifier([7, 8, 11]),
    "classifier_committee": lambda: committee(classifier(["a", "b", "c"])),
    "two_by_squared_error": lambda: classifier([0.0, 1.0], loss="squared_error"),
    "three_by_squared_error": lambda: classifier([0, 1, 2], loss="squared_error"),
    "multilabel": multilabel,
}


def outputs(model, X):
    """What Python predicts, with a column for each output or class."""
    predict = getattr(model, "predict_proba", model.predict)
    return predict(X).reshape(len(X), -1)


def slopes(function, X, steps):
    """Central differences, of shape (n_rows, n_outputs, n_inputs)."""
    columns = []
    for i, step in enumerate(np.diag(steps)):
        above, below = X + step, X - step
        columns.append((function(above) - function(below)) / (above - below)[:, [i]])
    return np.stack(columns, axis=2)


def relative_error(actual, expected):
    """The largest error, as a share of its own output's largest value."""
    assert actual.shape == expected.shape
    return (abs(actual - expected) / np.maximum(abs(expected).max(axis=0), 1e-300)).max()
