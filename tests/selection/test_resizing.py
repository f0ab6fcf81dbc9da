"""Pruning and growing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from bench.accuracy import MONKS, pruned_monk
from gpu_mlp import MLPClassifier, MLPRegressor, Network, grow, prune
from gpu_mlp.network import surgery
from gpu_mlp.selection.curvature import inverse_root
from gpu_mlp.selection.pruning import remove_weight, saliencies
from tests.reference import assert_close, make_data

PLAIN = {"early_stopping": False, "random_state": 0}


@pytest.fixture
def two_units(rng):
    X = rng.normal(size=(300, 4))
    return X, np.tanh(2 * X[:, 0]) - 2 * np.tanh(X[:, 1] - 1) + 0.02 * rng.normal(size=300)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_the_worked_example():
    hessian, weights = np.array([[2.0, 1], [1, 2]]), np.array([1, 0.5])
    inverse = np.linalg.inv(hessian)
    assert saliencies("obd", weights, hessian) == pytest.approx([1, 0.25])
    assert saliencies("obs", weights, inverse) == pytest.approx([0.75, 0.1875])
    moved, left = remove_weight(weights, inverse, 1)
    assert moved - weights == pytest.approx([0.25, -0.5])
    assert left == pytest.approx(np.diag([0.5, 0]))


def test_the_inverse_agrees_with_the_recursive_one(rng):
    jacobian, recursive = rng.normal(size=(30, 6)), np.eye(6) / 1e-3
    for row in jacobian:
        recursive -= np.outer(recursive @ row, recursive @ row) / (30 + row @ recursive @ row)
    root = inverse_root(jacobian.T @ jacobian / 30 + 1e-3 * np.eye(6))[0]
    assert_close(root.T @ root, recursive, 1e-10)


def test_a_surgeons_step_on_a_linear_model_is_a_refit(rng):
    X, y = rng.normal(size=(40, 4)) @ rng.normal(size=(4, 4)), rng.normal(size=40)
    fitted, refit = (
        LinearRegression(fit_intercept=False).fit(rows, y).coef_ for rows in (X, X[:, 1:])
    )
    assert_close(remove_weight(fitted, np.linalg.inv(X.T @ X), 0)[0], np.r_[0, refit], 1e-10)


@settings(max_examples=25)
@given(st.lists(st.integers(1, 4), min_size=3, max_size=5), st.booleans(), st.integers(0, 99))
def test_surgery_keeps_the_function(sizes, shortcut, seed):
    rng = np.random.default_rng(seed)
    activations = ["logistic", "softplus", "tanh"][: len(sizes) - 2]
    network = Network(sizes, activations, shortcut=shortcut, random_state=seed)
    X, _ = make_data(network, 5, rng)
    network.weights = network.weights * (rng.uniform(size=network.n_weights) < 0.5)
    expected, count = network.predict(X), np.count_nonzero(network.weights)
    surgery.remove_idle_units(network, surgery.silence_dead_units(network))
    assert np.count_nonzero(network.weights) <= count
    surgery.add_unit(network, len(sizes) - 3, rng)
    np.testing.assert_allclose(network.predict(X), expected, atol=1e-14)


def test_a_new_layer_changes_the_outputs_by_its_gain_squared(rng):
    X, changes = rng.normal(size=(20, 2)), []
    for activation, gain in (("tanh", 0.01), ("tanh", 0.001), ("relu", 0.01)):
        network = Network([2, 4, 2], activation, random_state=0)
        before = network.predict(X)
        surgery.add_layer(network, gain)
        changes.append(abs(network.predict(X) - before).max())
    assert network.layer_sizes == (2, 4, 4, 2)
    assert changes == pytest.approx([100 * changes[1], changes[1], 0], rel=0.01)
    assert changes[0] < 1e-4


@pytest.mark.parametrize("method", ["obs", "obd"])
def test_pruning_to_an_error_finds_the_units_that_made_the_data(two_units, method):
    model = MLPRegressor(8, random_state=0).fit(*two_units)
    expected = model.predict(two_units[0])

    small = prune(model, *two_units, method, max_error=0.022)

    assert small.hidden_layer_sizes == (2,)
    assert small.mask_.sum() == small.pruning_path_[-1][0] <= 7
    assert rmse(small, *two_units) == pytest.approx(small.pruning_path_[-1][1])
    assert rmse(small, *two_units) <= 0.022
    assert not small.coefs_[0][2:].any()
    assert small.predict(two_units[0], return_std=True)[1] == pytest.approx(0.02, abs=0.006)
    assert np.array_equal(model.predict(two_units[0]), expected)
    small.set_params(warm_start=True).fit(*two_units)
    assert np.array_equal(small.network_.weights != 0, small.mask_)


def test_pruning_to_a_count_and_by_default(two_units):
    model = MLPRegressor((4, 2), n_networks=2, max_iter=40, **PLAIN).fit(*two_units)
    assert 17 <= np.count_nonzero(prune(model, *two_units, n_weights=20).network_.weights) <= 20
    small = prune(model, *two_units)
    assert small.mask_.sum() < small.pruning_path_[0][0] / 1.5
    assert rmse(small, *two_units) < 0.03


def test_pruning_is_alike_on_a_gpu(cuda, two_units):
    X, y = two_units[0][:24, :2], two_units[1][:24] > 1
    cpu, gpu = (
        prune(
            MLPClassifier(2, alpha=1, max_iter=9, device=each, **PLAIN).fit(X, y), X, y, n_weights=8
        )
        for each in ("cpu", cuda)
    )
    assert_close(gpu.predict_proba(X), cpu.predict_proba(X), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("number", MONKS)
def test_the_monks_networks_shrink_to_the_published_sizes(reference_data, number):
    folder = reference_data(f"monks/monks-{number}.train.csv").parent
    assert pruned_monk(number, folder) == pytest.approx(MONKS[number][3:], abs=5e-4)


def test_growing_stops_near_the_true_size_or_at_the_goal(two_units):
    seed = MLPRegressor(1, **PLAIN).fit(*two_units)
    grown = grow(seed, *two_units)
    assert grown.hidden_layer_sizes in ((2,), (3,))
    assert len(grown.growth_path_) == grown.hidden_layer_sizes[0] + 3
    assert rmse(grown, *two_units) < 0.021 < 0.2 < rmse(seed, *two_units)
    assert len(grow(seed, *two_units, goal=0.05).growth_path_) == 2


def test_a_layer_is_added_when_units_run_out(rng):
    X = rng.uniform(-2, 2, size=(400, 2))
    y = np.tanh(3 * (np.tanh(2 * X[:, 0]) + np.tanh(2 * X[:, 1]) - 1))
    seed = MLPRegressor(1, **PLAIN).fit(X[:300], y[:300])
    grown = grow(seed, X[:300], y[:300], max_units=2, max_layers=2, X_val=X[300:], y_val=y[300:])
    assert grown.hidden_layer_sizes == (2, 2)
    assert rmse(grown, X[300:], y[300:]) < 0.01


@pytest.mark.parametrize(
    ("resize", "keywords", "message"),
    [
        (prune, {"method": "magnitude"}, "Unknown method"),
        (prune, {"n_weights": 0}, "positive integer"),
        (prune, {"max_error": 1e-9}, "before any pruning"),
        (grow, {}, "with a hidden layer"),
    ],
)
def test_bad_requests_are_refused(two_units, resize, keywords, message):
    with pytest.raises(ValueError, match=message):
        resize(MLPRegressor((), **PLAIN).fit(*two_units), *two_units, **keywords)
    with pytest.raises(ValueError, match="not fitted"):
        resize(MLPRegressor(), *two_units)


def test_a_default_fit_that_chose_a_line_can_grow(rng):
    X = rng.uniform(-1, 1, size=(200, 2))
    y = X @ [1, 2] + 0.1 * rng.normal(size=200)
    line = MLPRegressor(random_state=0).fit(X, y)
    assert line.hidden_layer_sizes_ == ()

    grown = grow(line, X, y, max_units=2)

    assert grown.growth_path_[0][0] == (1,)
    assert np.std(grown.predict(X) - X @ [1, 2]) < 0.06
