"""`partial_fit`, warm starts, frozen layers, and the options that only some solvers need."""

import pickle
from copy import copy
from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from gpu_mlp import MLPClassifier, MLPRegressor, MLPRegressorCV, Network, prune, train
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.selection import task
from gpu_mlp.solvers import ExtendedBP
from tests.reference import assert_close


@pytest.fixture
def data(rng):
    X = rng.uniform(-2, 2, size=(200, 2))
    return X, np.sin(X[:, 0]) * X[:, 1]


@pytest.mark.parametrize("solver", ["auto", "lrls", "lbfgs"])
def test_partial_fits_equal_one_long_fit_even_through_pickle(data, solver):
    options = {"hidden_layer_sizes": 5, "shuffle": False, "random_state": 0, "tol": 0}
    whole = MLPRegressor(
        solver=solver.replace("auto", "adam"), max_iter=4, early_stopping=False, **options
    ).fit(*data)
    model = MLPRegressor(solver=solver, **options)
    for _ in range(4):
        model = pickle.loads(pickle.dumps(model.partial_fit(*data)))
    assert_close(model.predict(data[0]), whole.predict(data[0]), 1e-9)
    assert len(model.loss_curve_) == 4


def test_lrls_learns_a_row_at_a_time_and_keeps_the_first_scaling(data):
    X, y = data
    model = MLPRegressor(12, solver="lrls", random_state=0).partial_fit(X[:20], y[:20])
    for row in range(20, 200):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    assert model.score(X, y) > 0.9
    assert_close(model.input_scaling_.offset, X[:20].mean(axis=0), 1e-13)
    assert np.array_equal(model.input_range_, [X.min(axis=0), X.max(axis=0)])


def test_a_fresh_fit_forgets_the_pruning(data):
    small = prune(MLPRegressor(2, max_iter=3, random_state=0).fit(*data), *data, n_weights=8)
    assert not hasattr(small.fit(*data), "pruning_path_")


def test_a_classifier_is_told_its_classes_first():
    X, y = load_iris(return_X_y=True)
    model = MLPClassifier(learning_rate_init=0.02, random_state=0)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    model.partial_fit(X[:100], y[:100], classes=[0, 1, 2])
    for _ in range(30):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.9
    with pytest.raises(ValueError, match=r"no classes \[3\]"):
        model.partial_fit(X, y + 1)


def test_frozen_layers_recalibrate_the_rest(data):
    X, y = data
    model = MLPRegressor(12, warm_start=True, early_stopping=False, random_state=0).fit(X, y)
    hidden = model.coefs_[0]
    model.set_params(frozen_layers=[0]).fit(X[:40], 2 * y[:40] + 1)
    assert np.array_equal(model.coefs_[0], hidden)
    assert model.score(X, 2 * y + 1) > 0.999


def test_a_warm_start_refuses_another_shape_and_keeps_the_model(data):
    model = MLPRegressor(3, warm_start=True, max_iter=2, random_state=0).fit(*data)
    expected = model.predict(data[0])
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(hidden_layer_sizes=4).fit(*data)
    assert np.array_equal(model.predict(data[0]), expected)


@pytest.mark.parametrize(
    "change",
    [{"n_networks": 3}, {"combine": "mean"}, {"scaling": True}, {"dtype": "float32"}],
    ids=str,
)
def test_carrying_on_refuses_a_setting_that_it_would_ignore(data, change):
    model = MLPRegressor(2, n_networks=2, combine="best", scaling=False, max_iter=2)
    model.set_params(warm_start=True).fit(*data).set_params(dtype=float).fit(*data)
    for fit in (model.set_params(**change).fit, model.partial_fit):
        with pytest.raises(ValueError, match=f"since {next(iter(change))} changed"):
            fit(*data)


def test_a_warm_start_refuses_candidates_that_it_would_not_try(data):
    model = MLPRegressorCV([2], alphas=[0.1], cv=2, max_iter=2, warm_start=True).fit(*data)
    with pytest.raises(ValueError, match="alphas changed"):
        model.fit(*data).set_params(alphas=[1]).fit(*data)


def test_max_time_covers_a_whole_search(data, monkeypatch):
    monkeypatch.setattr(task, "optimise", spy := Mock(wraps=task.optimise))
    MLPRegressorCV([1, 2], alphas=["auto", 1], cv=2, max_iter=1, max_time=6e6).fit(*data)
    calls = [call.args for call in spy.call_args_list]
    # The error bars fit a small network of their own afterwards, by another loss.
    runs = [run for _, _, objective, run in calls if objective.loss.name == "squared_error"]
    # Each takes an even share of what is left, and next to nothing has been spent.
    shares = [(run.deadline - runs[0].started) / 6e6 for run in runs]
    assert shares[:4] == pytest.approx([1 / 5, 1 / 4, 1 / 3, 1 / 2], rel=1e-3)
    assert max(shares[4:]) == shares[-1] == pytest.approx(1)  # The last fit may take several runs.


def test_a_fitted_model_moves_to_a_new_device(data, machine):
    model = MLPRegressor(2, max_iter=1, early_stopping=False, device="cpu").fit(*data)
    earlier = copy(model)
    assert model.set_params(device="cuda").network_.device == "cuda"
    assert earlier.network_.device == "cpu"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("warm_start", "False"),
        ("shortcut", "no"),
        ("frozen_layers", 0),
        ("frozen_layers", [0, 1]),
        ("penalty", None),
        ("memory_limit", "1GB"),
        ("alpha", np.ones(2)),
    ],
)
def test_a_careless_setting_is_named(data, name, value):
    with pytest.raises(ValueError, match=name):
        MLPRegressor(**{name: value}).fit(*data)


def test_whitening_decorrelates_drops_twins_and_folds_away(data):
    X = np.column_stack([data[0] @ [[1, 5], [0, 0.1]] + 50, 3 * data[0][:, 0]])
    model = MLPRegressor(4, scaling="whiten", max_iter=3, random_state=0).fit(X, data[1])
    white = model.input_scaling_.apply(X, np.dtype(float))
    assert_close(np.cov(white.T, bias=True), np.eye(2), 1e-9)
    assert abs(white.mean(axis=0)).max() < 1e-9
    hidden = np.tanh(X @ model.coefs_[0] + model.intercepts_[0])
    assert_close((hidden @ model.coefs_[1] + model.intercepts_[1])[:, 0], model.predict(X), 1e-10)


def test_squared_error_classifiers_aim_short_of_the_asymptotes():
    X, y = np.eye(3), [0, 1, 2]
    model = MLPClassifier((), loss="squared_error", alpha=0, random_state=0).fit(X, y)
    assert_close(
        model.network_.predict(model.input_scaling_.apply(X, np.dtype(float))), 0.1 + 0.8 * X, 1e-4
    )
    assert_close(model.predict_proba(X), X, 1e-3)


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_a_robust_loss_beats_squared_error_on_outliers(data, loss):
    X, y = data
    spoilt = y + 8 * (np.arange(200) % 15 == 0)
    robust, plain = (
        MLPRegressor(12, loss=each, random_state=0).fit(X, spoilt).score(X, y)
        for each in (loss, "auto")
    )
    assert plain < 0.8 < 0.97 < robust


def test_a_committee_keeps_one_shape_under_a_solver_that_removes_units(data):
    solver = ExtendedBP(gain_decay=1e-2)
    model = MLPRegressor(12, solver=solver, n_networks=3, early_stopping=False, random_state=0)
    assert model.fit(*data).coefs_[0].shape == (2, 36)


def test_delta_bar_delta_refuses_evidence_on_any_number_of_rows(data):
    with pytest.raises(ValueError, match="cannot take evidence"):
        train(Network([2, 1]), *data, "delta_bar_delta", evidence=True)


def test_outliers_too_gross_for_huber_are_announced(data, device):
    X, y = data[0][:30], np.append(data[1][:29], -9999)
    arrays = map(select_backend(device).xp.asarray, (X, y))
    model = MLPRegressor(1, loss="huber", alpha=0, max_iter=1, early_stopping=False)
    with pytest.warns(UserWarning, match="use loss='cauchy'"):
        model.set_params(wild_values="keep").fit(*arrays)


@pytest.mark.parametrize("code", [-9999, 1e20])
def test_cauchy_ignores_codes_for_missing_values(rng, code):
    X = rng.uniform(-2, 2, (300, 1))
    y = np.sin(2 * X[:, 0]) + 0.05 * rng.normal(size=300)
    y[:15] = code
    model = MLPRegressor(5, loss="cauchy", wild_values="keep", random_state=0).fit(X, y)
    assert np.abs(model.predict(X) - np.sin(2 * X[:, 0])).mean() < 0.03


def test_divergence_is_announced(data):
    with pytest.warns(ConvergenceWarning, match="diverged.*learning_rate_init"):
        model = MLPRegressor(solver="sgd", learning_rate_init=50, random_state=0).fit(*data)
    assert model.stop_reason_ == "diverged"
    assert model.score(*data) > -10


def test_a_rate_for_a_solver_without_one_is_refused(data):
    with pytest.raises(ValueError, match="'lm' solver has no learning rate"):
        MLPRegressor(learning_rate_init=0.1).fit(*data)


@pytest.mark.slow
def test_ctrl_c_in_a_fresh_fit_keeps_the_model_that_knows_the_earlier_rows(rng):
    def interrupt(step):
        raise KeyboardInterrupt

    X = rng.uniform(-1, 1, (40, 1))
    model = MLPRegressor(2, max_iter=10, warm_start=True, random_state=0).fit(X, np.sin(X[:, 0]))
    before, far = model.predict(X), X + 4
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callback=interrupt).fit(far, np.sin(far[:, 0]))
    assert np.array_equal(model.predict(X), before)


def test_the_classes_of_a_first_batch_may_be_on_a_gpu(cuda, rng):
    with (backend := select_backend(cuda)).activate():
        X, y, classes = map(backend.xp.asarray, (rng.normal(size=(4, 1)), [0, 1, 1, 0], [0, 1, 2]))
        model = MLPClassifier(1, random_state=0).partial_fit(X, y, classes)
        assert model.partial_fit(X, y, classes).classes_.tolist() == [0, 1, 2]
