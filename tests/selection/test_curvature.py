"""Error bars, leverage and criteria against linear regression's closed forms."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from gpu_mlp import MLPClassifier, MLPRegressor, diagnose, information_criteria, rows_needed
from gpu_mlp.selection import error_bars
from gpu_mlp.selection.criteria import optimal_validation_share
from tests.reference import assert_close

PLAIN = {"early_stopping": False, "tol": 0, "random_state": 0}


@pytest.fixture
def line(rng):
    X = rng.normal(size=(25, 3))
    return X, X @ [1, -2, 0.5] + 3 + rng.normal(size=25)


def test_published_values():
    assert information_criteria(10, 100, 5) == pytest.approx((-220.2585, -207.2327), abs=1e-4)
    assert information_criteria(10, 100, 5, cross_entropy=True) == (20, 10 + 5 * np.log(100))
    assert rows_needed(50, 0.1) == 500


@pytest.mark.parametrize("n_weights", [10, 100, 1000])
def test_the_optimal_share_to_hold_out_is_amaris(n_weights):
    published_formula = (np.sqrt(2 * n_weights - 1) - 1) / (2 * (n_weights - 1))
    assert optimal_validation_share(n_weights) == pytest.approx(published_formula)


def test_a_linear_models_error_bars_are_the_textbooks(device, line, rng):
    (X, y), new = line, 3 * rng.normal(size=(7, 3))
    model = MLPRegressor((), alpha=0, device=device, **PLAIN).fit(1000 * X, y)
    design, rows = np.c_[X, np.ones(25)], np.c_[new, np.ones(7)]
    noise = np.linalg.lstsq(design, y)[1][0] / (25 - 4)
    curve = noise * np.diag(rows @ np.linalg.inv(design.T @ design) @ rows.T)

    assert_close(model.predict(1000 * new, return_std=True)[1], np.sqrt(noise + curve), 1e-8)
    assert_close(model.predict(1000 * new, True, include_noise=False)[1], np.sqrt(curve), 1e-8)
    assert model.noise_std_ == pytest.approx(np.sqrt(noise))


def test_leave_one_out_of_a_linear_model_is_exact(line, rng):
    weights = rng.uniform(0.5, 2, 25)
    model = MLPRegressor((), alpha=3, scaling=False, **PLAIN).fit(*line, weights)
    refitted = cross_val_predict(
        Ridge(3), *line, cv=LeaveOneOut(), params={"sample_weight": weights}
    )

    diagnosis = diagnose(model, *line, weights)

    assert_close(diagnosis.loo_residuals, line[1] - refitted, 1e-6)
    assert diagnosis.loo_rmse == pytest.approx(np.sqrt(np.mean((line[1] - refitted) ** 2)))
    assert diagnosis.leverage.sum() == pytest.approx(diagnosis.effective_weights)
    assert diagnosis.rows_needed(0.1) == 40


def test_the_criteria_prefer_the_true_size(rng):
    x = rng.uniform(-3, 3, size=(200, 1))
    y = np.tanh(2 * x[:, 0] - 2) - np.tanh(2 * x[:, 0] + 2) + 0.1 * rng.normal(size=200)
    for kind, target in ((MLPRegressor, y), (MLPClassifier, y + rng.normal(size=200) / 2 > -1)):
        fits = (kind(size, alpha=1e-3, max_iter=60, **PLAIN).fit(x, target) for size in (1, 2, 20))
        assert np.argmin([diagnose(model, x, target).bic for model in fits]) == 1


def test_intervals_cover_each_output_and_widen_away_from_the_data(rng):
    def measure(n_rows):
        x = rng.uniform(-2, 2, size=(n_rows, 1))
        return x, np.hstack([np.sin(2 * x), x**2]) + rng.normal(size=(n_rows, 2)) * [0.01, 1]

    model, (x, Y) = MLPRegressor(10, random_state=0).fit(*measure(300)), measure(4000)
    mean, std = model.predict(x, return_std=True)

    assert np.mean(abs(Y - mean) < 1.96 * std, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)
    assert model.noise_std_ == pytest.approx([0.01, 1], rel=0.15)
    assert np.std(mean[:, 0] - np.sin(2 * x[:, 0])) < 0.004
    assert model.predict([[4]], return_std=True)[1][0, 0] > 5 * std[:, 0].mean()


def test_a_cheap_fit_of_many_weights_builds_the_whole_matrix_only_on_request(line):
    model = MLPRegressor(200, solver="adam", max_iter=2, **PLAIN)
    for wanted, size in ("auto", 200 + 1), (True, 5 * 200 + 1):
        model.set_params(error_bars=wanted).fit(*line)
        assert model.model_.uncertainty.curvature.root.shape == (size, size)
        assert (model.predict(line[0], True)[1] > 0).all()


def test_without_a_matrix_a_committee_gives_the_bars(line):
    model = MLPRegressor(3, alpha=0.01, max_iter=5, scaling=False, error_bars=False, **PLAIN)
    with pytest.raises(ValueError, match="error_bars=True"):
        model.fit(*line).predict(line[0], return_std=True)
    members = [
        each.predict(line[0])[:, 0] for each in model.set_params(n_networks=4).fit(*line).networks_
    ]
    spread = model.predict(line[0], return_std=True, include_noise=False)[1]
    assert_close(spread, np.std(members, axis=0, ddof=1), 1e-12)
    with pytest.raises(ValueError, match="not from partial_fit"):
        MLPRegressor(3).partial_fit(*line).predict(line[0], return_std=True)


def test_past_the_matrixs_limit_the_last_layer_gives_honest_bars(rng, monkeypatch):
    monkeypatch.setattr(error_bars, "MOST_WEIGHTS", 5)
    X = rng.uniform(-2, 2, size=(2080, 2))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=2080)
    model = MLPRegressor(12, random_state=0).fit(X[:80], y[:80])
    mean, std = model.predict(X[80:], return_std=True)
    assert model.model_.uncertainty.curvature.root.shape == (13, 13)
    assert 0.9 < np.mean(abs(mean - y[80:]) < 1.96 * std) < 0.995
