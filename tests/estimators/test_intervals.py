"""Intervals, covariances, suggestions, relevance and the summary."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from gpu_mlp import MLPClassifier, MLPRegressor, load
from tests.reference import assert_close


@pytest.fixture
def line(rng):
    """A least-squares line, and the inverse of its normal equations times its noise."""
    X = rng.normal(size=(40, 2))
    y, design = X @ [1, -2] + rng.normal(size=40), np.c_[X, np.ones(40)]
    noise = np.linalg.lstsq(design, y)[1][0] / (40 - 3)
    model = MLPRegressor((), alpha=0, early_stopping=False).fit(X, y)
    return model, noise * np.linalg.inv(design.T @ design), noise


@pytest.fixture(scope="module")
def pump():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, size=(90, 3)), columns=["speed", "flow", "colour"])
    Y = pd.DataFrame({"head": np.sin(2 * X.speed) + X.flow / 3, "power": 50 * X.speed**2})
    return MLPRegressor(random_state=0).fit(X, Y + [0.02, 1] * rng.normal(size=Y.shape)), X


def test_a_lines_covariance_and_interval_are_the_textbooks(line, rng):
    (model, of_weights, noise), new = line, 2 * rng.normal(size=(5, 2))
    curve = np.c_[new, np.ones(5)] @ of_weights @ np.c_[new, np.ones(5)].T
    mean, covariance = model.predict(new, return_cov=True)
    assert_close(covariance, curve + noise * np.eye(5), 1e-7)
    assert_close(model.predict(new, return_cov=True, include_noise=False)[1], curve, 1e-7)
    expected = norm.interval(0.8, mean, np.sqrt(covariance.diagonal()))
    assert_close(np.array(model.predict_interval(new, 0.8)), np.array(expected), 1e-12)


def test_each_suggestion_most_lowers_a_lines_variance(line, rng):
    (model, of_weights, noise), new = line, 3 * rng.normal(size=(30, 2))
    rows, precision, expected = np.c_[new, np.ones(30)], np.linalg.inv(of_weights), []
    for _ in range(4):
        options = [precision + np.outer(row, row) / noise for row in rows]
        left = np.array([np.trace(rows @ np.linalg.solve(each, rows.T)) for each in options])
        left[expected] = np.inf
        expected.append(left.argmin())
        precision = options[expected[-1]]
    assert model.suggest(new, 4).tolist() == expected


def test_a_committees_covariances_hold_its_variances_and_survive_a_file(pump, tmp_path):
    model, X = pump
    new = 1.5 * X[:20]
    std, covariances = model.predict(new, True)[1], model.predict(new, return_cov=True)[1]
    assert_close(np.sqrt(covariances.diagonal()).T, std, 1e-10)
    assert np.linalg.eigvalsh(covariances.T).min() > 0
    model.save(tmp_path / "pump.npz")
    loaded = load(tmp_path / "pump.npz")
    assert np.array_equal(loaded.predict(new, True)[1], std)
    assert loaded.summary() == model.summary()


def test_a_logged_targets_interval_is_even_in_its_logarithm(rng):
    x = rng.uniform(size=(60, 1))
    y = np.exp(3 * x[:, 0] + rng.normal(size=60))
    model = MLPRegressor(2, target_transform="log", max_iter=10, random_state=0).fit(x, y)
    (low, high), (median, std) = model.predict_interval(x), model.predict(x, True)
    assert_close(np.sqrt(low * high), median, 1e-12)
    assert_close(np.log(high / median), norm.ppf(0.975) * std / median, 1e-12)


def test_a_lines_relevance_is_its_standardised_slopes(rng):
    X = rng.normal(size=(50, 3)) * [1, 100, 0.01]
    y = X @ [3, -0.01, 0]
    for scaling in True, "whiten":
        model = MLPRegressor((), alpha=0, scaling=scaling, early_stopping=False).fit(X, y)
        assert_close(model.input_relevance_, [3, 0.01, 0] * X.std(axis=0) / y.std(), 1e-6)


def test_the_summary_names_what_matters_and_how_far_off_it_is(pump):
    model, lines = pump[0], pump[0].summary().splitlines()
    assert f"{model.activation_} units" in lines[0]
    assert "speed" in next(line for line in lines if line.startswith("Relevance")).split()[1]
    assert model.input_relevance_[2] < 0.03 * model.input_relevance_[0]
    errors = {line.split()[0]: float(line.split()[2]) for line in lines[-2:]}
    assert errors == pytest.approx({"head": 0.02, "power": 1}, rel=0.4)


def test_a_summary_says_when_nothing_was_held_out(rng):
    X = rng.normal(size=(60, 2))
    model = MLPClassifier(2, max_iter=5, random_state=0)
    assert model.fit(X, X[:, 0] > 0).summary().endswith("% wrong")
    assert "not known" in model.set_params(early_stopping=False).fit(X, X[:, 0] > 0).summary()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, X: model.predict_interval(X, 95), "level must be at least 0 and below 1"),
        (lambda model, X: model.predict(X, True, return_cov=True), "return_std or return_cov"),
        (lambda model, X: model.suggest(X, 4), "more than the 3 candidates"),
    ],
)
def test_bad_requests_are_refused(line, call, message):
    with pytest.raises(ValueError, match=message):
        call(line[0], np.ones((3, 2)))


def test_a_covariance_that_cannot_fit_is_refused(line):
    with pytest.raises(MemoryError, match="The covariance needs.*Pass fewer rows"):
        line[0].predict(np.zeros((10**6, 2)), return_cov=True)


def test_a_logged_targets_covariances_are_symmetric(rng):
    X = rng.uniform(0, 3, (30, 1))
    model = MLPRegressor(1, target_transform="log", max_iter=5, random_state=0)
    model.fit(X, np.exp(X[:, 0] + 0.1 * rng.normal(size=30)))
    covariances = model.predict(X[:5], return_cov=True)[1]
    np.testing.assert_allclose(covariances, covariances.T, rtol=1e-10)
