"""Committees, cross-validation, hints, and the kinds of targets and weights."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, LeaveOneOut, TimeSeriesSplit, cross_val_score

from gpu_mlp import (
    Invariant,
    MLPClassifier,
    MLPClassifierCV,
    MLPRegressor,
    MLPRegressorCV,
    Monotonic,
    Odd,
    Range,
    Smoothness,
)
from gpu_mlp.backends.dispatch import select_backend
from tests import reference
from tests.reference import assert_close

PLAIN = {"early_stopping": False, "random_state": 0}


@pytest.fixture
def data(rng):
    X = rng.uniform(-2, 2, size=(60, 2))
    return X, np.sin(X[:, 0]) + X[:, 1] ** 2 + 0.1 * rng.normal(size=60)


def test_a_committee_averages_logits_and_appears_as_one_network(data):
    X, labels = data[0], np.digitize(data[1], [0.5, 2])
    options = {"max_iter": 4, "scaling": False, "shortcut": True, **PLAIN}
    model = MLPClassifier((3, 2), n_networks=3, **options).fit(X, labels)
    logits = [reference.logits(each, each.weights, X) for each in model.networks_]
    assert_close(model.predict_proba(X), softmax(np.mean(logits, axis=0), axis=1), 1e-13)
    assert_close(model.network_.predict(X), model.predict_proba(X), 1e-13)
    assert [matrix.shape for matrix in model.coefs_] == [(2, 9), (9, 6), (6, 3)]
    alone = MLPClassifier((3, 2), **options).fit(X, labels)
    assert_close(model.networks_[0].weights, alone.network_.weights, 1e-9)


def test_the_best_restart_is_kept(data):
    model = MLPRegressor(2, alpha=0, n_networks=6, max_iter=8, scaling=False, **PLAIN)
    losses = [each.loss(*data) for each in model.fit(*data).networks_]
    (best,) = model.set_params(combine="best").fit(*data).networks_
    assert best.loss(*data) == min(losses) < losses[0]


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), GroupKFold(3), "loo"])
def test_cross_validation_of_a_linear_network_is_scikit_learns(data, cv):
    groups, alphas = np.arange(60) % 7 if isinstance(cv, GroupKFold) else None, [0.1, 30, 1000]
    model = MLPRegressorCV([()], alphas=alphas, cv=cv, scaling=False, tol=0).fit(
        *data, groups=groups
    )
    options = {"cv": LeaveOneOut() if cv == "loo" else cv, "scoring": "neg_mean_squared_error"}
    expected = [
        -cross_val_score(Ridge(each), *data, groups=groups, **options) / 2 for each in alphas
    ]
    assert_close(np.sort(model.cv_results_["fold_losses"]), np.sort(expected), 1e-6)
    assert model.alpha_ == alphas[np.argmin(model.cv_results_["loss"])]
    assert_close(model.predict(data[0]), Ridge(model.alpha_).fit(*data).predict(data[0]), 1e-6)


def test_cross_validation_rejects_what_is_too_plain(data):
    for kind, y in ((MLPRegressorCV, data[1]), (MLPClassifierCV, data[1] > 1)):
        model = kind([(), 5], alphas=["auto", 0.03, 100], max_iter=30, random_state=0).fit(
            data[0], y
        )
        assert (model.hidden_layer_sizes_, len(model.cv_results_["loss"])) == ((5,), 6)
        assert model.score(data[0], y) > 0.9
    with pytest.raises(ValueError, match="one candidate or several"):
        MLPRegressorCV((8, 8)).fit(*data)


@pytest.mark.parametrize("solver", ["lm", "lbfgs"])
def test_hints_hold_in_the_users_units(rng, solver):
    def fit(x, y, hint, **options):
        model = MLPRegressor(6, solver=solver, alpha=1e-3, max_iter=150, **PLAIN, **options)
        return model.set_params(hints=hint).fit(x, y)

    x, grid = rng.uniform(5, 200, size=(25, 1)), np.linspace(6, 195, 99)[:, None]
    y = 30 * np.tanh(x[:, 0] / 50)
    mirrored = fit(x, y, Odd(strength=10))
    assert_close(mirrored.predict(-grid), -mirrored.predict(grid), 0.03)
    mirrored = fit(x, y, Invariant(lambda rows: 600 - rows, strength=10))
    assert_close(mirrored.predict(600 - grid), mirrored.predict(grid), 0.03)
    capped = fit(x, y, Range(-5, 25, strength=300), target_transform="log")
    assert capped.predict(grid).max() == pytest.approx(25, abs=0.5)
    frame, new = (pd.DataFrame({"dose": each[:, 0]}) for each in (x, grid))
    y = y + 4 * rng.normal(size=25)
    free, rising = (
        fit(frame, y, hint).predict(new) for hint in (None, Monotonic("dose", strength=10))
    )
    assert np.diff(free).min() < -0.3 < -0.03 < np.diff(rising).min()


def test_penalties_shape_the_fit(data):
    def fit(**options):
        return MLPRegressor(8, max_iter=60, **PLAIN, **options).fit(*data)

    line = Ridge(0).fit(*data).predict(data[0])
    assert_close(fit(penalty="smoothness_2", alpha=1e5).predict(data[0]), line, 0.01)
    assert np.ptp(fit(penalty=Smoothness(1, strength=1e3, points=data[0])).predict(data[0])) < 0.01
    sparse, dense = (
        abs(fit(penalty=name, alpha=0.3).network_.weights)
        for name in ("weight_elimination", "weight_decay")
    )
    assert np.sum(sparse < 0.01) > np.sum(dense < 0.01)


def test_a_log_transform_makes_errors_and_their_bars_relative(rng):
    x = rng.uniform(-3, 3, size=(200, 1))
    y = np.exp(3 * x[:, 0] + 0.05 * rng.normal(size=200))
    model = MLPRegressor(4, target_transform="log", random_state=0).fit(x, y)
    mean, std = model.predict(x, return_std=True)
    assert mean == pytest.approx(np.exp(3 * x[:, 0]), rel=0.05)
    assert std / mean == pytest.approx(0.05, rel=0.25)
    with pytest.raises(ValueError, match="needs positive targets"):
        model.fit(x, y - 1)


def test_missing_targets_are_left_out_on_request(device, data, rng):
    X, Y = data[0], np.c_[data[1], 50 + data[0] @ [1, 2] + rng.normal(size=60)]
    Y[rng.uniform(size=Y.shape) < 0.3] = np.nan
    model = MLPRegressor((), alpha=0, tol=0, max_iter=12, device=device, **PLAIN)
    with pytest.raises(ValueError, match="allow_missing"):
        model.fit(X, Y)
    xp = select_backend(device).xp
    model.set_params(allow_missing=True).fit(xp.asarray(X), xp.asarray(Y))
    for output, y in enumerate(Y.T):
        known = ~np.isnan(y)
        assert_close(model.predict(X)[:, output], Ridge(0).fit(X[known], y[known]).predict(X), 1e-6)


def test_an_output_weight_is_a_lighter_penalty(data):
    X, y = data
    options = {"alpha": 20, "output_weight": [1, 4], "scaling": False, "tol": 0, **PLAIN}
    model = MLPRegressor((), **options).fit(X, np.c_[y, y])
    assert_close(model.coefs_[0].T, Ridge([20, 5]).fit(X, np.c_[y, y]).coef_, 1e-6)


@pytest.mark.parametrize("class_weight", ["balanced", {"high": 5}])
def test_class_weights_are_scikit_learns(data, class_weight):
    X, y = data[0], np.where(data[1] > 2.5, "high", "low")
    model = MLPClassifier((), alpha=1, class_weight=class_weight, scaling=False, tol=0, **PLAIN)
    oracle = LogisticRegression(class_weight=class_weight, tol=1e-10)
    assert_close(model.fit(X, y).predict_proba(X), oracle.fit(X, y).predict_proba(X), 1e-5)


def test_several_labels_are_independent_logistic_regressions(data):
    X, Y = data[0], np.c_[data[1] > 1, data[0][:, 0] > 0.3].astype(float)
    Y[:9, 1] = np.nan
    model = MLPClassifier((), alpha=1, scaling=False, allow_missing=True, tol=0, **PLAIN).fit(X, Y)
    expected = [
        LogisticRegression(tol=1e-10).fit(X[first:], Y[first:, label]).predict_proba(X)[:, 1]
        for label, first in enumerate((0, 9))
    ]
    assert_close(model.predict_proba(X).T, np.array(expected), 1e-5)
    assert np.array_equal(model.predict(X).T, np.array(expected) > 0.5)


@pytest.mark.full_precision
def test_the_guarded_fit_and_its_bars_are_alike_on_a_gpu(cuda, data):
    xp, (X, y) = select_backend(cuda).xp, data
    model = MLPRegressor(2, n_networks=2, hints=Range(0, points=X[:8]), max_iter=4, random_state=0)
    expected = model.fit(X, y).predict(X, return_std=True)
    actual = model.fit(xp.asarray(X), xp.asarray(y)).predict(xp.asarray(X), return_std=True)
    assert_close(np.array([each.get() for each in actual]), np.array(expected), 1e-8)


@pytest.mark.parametrize(
    ("kind", "options", "n_classes"),
    [
        (MLPRegressor, {}, 0),
        (MLPRegressor, {"target_transform": "log", "scaling": "whiten", "n_networks": 2}, 0),
        (MLPClassifier, {"shortcut": True}, 2),
        (MLPClassifier, {"n_networks": 2}, 3),
        (MLPClassifier, {"loss": "squared_error", "alpha": 0.01}, 3),
    ],
)
def test_input_jacobians_and_functions_of_one_row(data, kind, options, n_classes):
    X, y = data[0] * [1, 1000] + [5, 0], data[1] + 3
    y = np.digitize(y, [3.5, 5][: n_classes - 1]) if n_classes else y
    model = kind((4, 3), max_iter=5, **PLAIN, **options).fit(X, y)
    predict = model.predict_proba if n_classes else model.predict
    expected = reference.derivative(lambda shift: predict(X + shift), np.zeros(2))
    function = pickle.loads(pickle.dumps(model.as_function()))

    with ThreadPoolExecutor(4) as pool:
        values, jacobians = zip(*pool.map(function.value_and_jacobian, X.tolist()), strict=True)

    assert_close(model.input_jacobian(X).reshape(expected.shape), expected, 1e-7)
    assert_close(np.array(jacobians), expected, 1e-7)
    assert_close(np.array(values), predict(X), 1e-13)
    assert_close(np.array([function(row) for row in X]), predict(X), 1e-13)
    with pytest.raises(ValueError, match="one flat row of 2"):
        function([1.0])
