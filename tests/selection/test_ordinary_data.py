"""The default fit is right, and honest, on the kinds of data that users have."""

import warnings
from itertools import product

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LinearRegression

from bench.tables import judge, random_table, ratio_to_plain, rmse
from gpu_mlp import MLPClassifier, MLPRegressor
from gpu_mlp.selection import trials
from tests.tiers import slow_except

slow = pytest.mark.slow


def fit(X, y, **settings):
    return MLPRegressor(random_state=0, **settings).fit(X, y)


def deflection(X):
    """Of a cantilever, from its load, length, width and depth; a fifth input is idle."""
    load, length, width, depth = (1 + X[:, :4]).T
    return load * length**3 / (width * depth**3)


def assert_honest(model, X, y):
    _, coverage, width = judge(model, X, y)
    assert coverage >= 0.85
    assert width <= 3


@pytest.mark.parametrize(
    ("n_rows", "settings"),
    [
        pytest.param(15, {}, marks=slow),
        (40, {}),
        (40, {"hidden_layer_sizes": 10}),
        (40, {"hidden_layer_sizes": 20, "alpha": 0, "early_stopping": False}),
    ],
    ids=["15 rows", "40 rows", "named layers", "no hold-out"],
)
def test_the_bars_of_a_small_design_hold(rng, n_rows, settings):
    new = rng.uniform(size=(1000, 5))
    designs = rng.uniform(size=(3, n_rows, 5))
    runs = [judge(fit(X, deflection(X), **settings), new, deflection(new)) for X in designs]
    _, coverage, width = np.median(runs, axis=0)
    assert coverage >= 0.85
    assert width <= 3


def test_idle_inputs_drop_out_and_the_bars_hold_outside_the_box(rng):
    X, new = rng.uniform(size=(80, 8)), rng.uniform(size=(500, 8))
    X[:, 7] = new[:, 7] = 0.3
    model = fit(X, deflection(X))
    assert rmse(model.predict(new), deflection(new)) < 0.03 * deflection(new).std()
    assert model.input_relevance_[4:].max() < 0.02 * model.input_relevance_[:4].min()
    assert not model.input_jacobian(new)[..., 7].any()
    new[:, 1] += 1.2
    assert judge(model, new, deflection(new))[1] > 0.85


@pytest.mark.parametrize(("levels", "n_inputs"), [(3, 3), pytest.param(5, 2, marks=slow)])
def test_a_grid_is_right_between_its_levels(rng, levels, n_inputs):
    def surface(X):
        return (X**2 * [3, 1, 2][:n_inputs]).sum(axis=1) + np.exp(X[:, 0] * X[:, 1] / 2)

    X = np.array(list(product(np.linspace(-1, 1, levels), repeat=n_inputs)))
    new = rng.uniform(-1, 1, size=(500, n_inputs))
    error, coverage, _ = judge(fit(X, surface(X)), new, surface(new))
    assert error < 0.05 * surface(new).std()
    assert coverage > 0.85
    assert judge(fit(X, surface(X), hidden_layer_sizes=12), new, surface(new))[1] > 0.85


@slow
def test_many_cycles_and_a_narrow_ridge_are_found(rng):
    x = np.linspace(200, 300, 700)[:, None]
    assert fit(x[::2], np.cos(0.7 * x[::2, 0])).score(x[1::2], np.cos(0.7 * x[1::2, 0])) > 0.999
    X = rng.uniform(-1, 1, size=(1500, 2))
    y = np.exp(-(((X[:, 0] - X[:, 1] ** 2) / 0.06) ** 2))
    assert fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.99


def test_many_answers_to_few_settings_count(rng):
    X = rng.integers(0, [4, 3], size=(30_000, 2))
    shares = rng.uniform(0.2, 0.8, size=(4, 3))  # No setting says anything of its neighbours.
    y = rng.random(len(X)) < shares[tuple(X.T)]
    settings = np.argwhere(shares)
    regressor, classifier = fit(X, 1.0 * y), MLPClassifier(random_state=0).fit(X, y)
    assert regressor.predict(settings) == pytest.approx(shares.ravel(), abs=0.04)
    assert classifier.predict_proba(settings)[:, 1] == pytest.approx(shares.ravel(), abs=0.04)
    assert regressor.noise_std_ == pytest.approx(rmse(shares[tuple(X.T)], y), rel=0.05)


@slow
def test_a_logs_drifting_error_is_not_taken_for_signal(rng):
    walks = lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], rng.normal(size=(5000, 4)), axis=0)[500:]
    X, y = walks[:, :3], np.sin(walks[:, 0]) - walks[:, 2] / 2 + 0.25 * walks[:, 3]
    model, line = fit(X[:1500], y[:1500]), LinearRegression().fit(X[:1500], y[:1500])
    assert rmse(model.predict(X[1500:]), y[1500:]) < rmse(line.predict(X[1500:]), y[1500:])
    assert_honest(model, X[1500:], y[1500:])


def test_replicates_that_share_an_error_count_as_one(rng):
    X = rng.uniform(-1, 1, size=(1050, 2))
    y = X[:, 0] * np.exp(X[:, 1]) + 0.2 * rng.normal(size=1050)
    repeated = X[:50].repeat(6, axis=0), y[:50].repeat(6) + 0.01 * rng.normal(size=300)
    model, single = fit(*repeated), fit(X[:50], y[:50])
    assert judge(model, X[50:], y[50:])[0] < 1.1 * judge(single, X[50:], y[50:])[0]
    assert_honest(model, X[50:], y[50:])


@pytest.mark.parametrize("n_rows", [600, pytest.param(6000, marks=slow)])
def test_the_bars_follow_noise_that_varies(rng, n_rows):
    X = rng.uniform(size=(n_rows + 6000, 2))
    y = np.sin(4 * X[:, 0]) + (0.03 + 0.3 * X[:, 1]) * rng.normal(size=len(X))
    model, X, y = fit(X[:n_rows], y[:n_rows], hidden_layer_sizes=6), X[n_rows:], y[n_rows:]
    thirds = (3 * X[:, 1]).astype(int)
    for third in range(3):
        assert 0.9 < judge(model, X[thirds == third], y[thirds == third])[1] < 0.99


def test_a_law_over_decades_is_fitted_in_logarithms(rng):
    reynolds, roughness = 10 ** rng.uniform([3, -5], [7, -2], size=(600, 2)).T
    X, drop = np.c_[reynolds, roughness], reynolds**1.75 * (1 + 30 * np.sqrt(roughness))
    model = fit(X[:150], drop[:150])
    inside = ~model.is_extrapolating(X)
    assert model.predict(X[inside]) == pytest.approx(drop[inside], rel=0.003)
    assert np.isfinite(model.predict([[1e4, 0]])).all()
    assert not fit(
        X[:150], drop[:150], hidden_layer_sizes=4, max_iter=3
    ).input_scaling_.logged.any()


@pytest.mark.parametrize("seed", slow_except([0], range(4)))
def test_an_exact_law_takes_logarithms_even_where_its_large_values_need_none(seed):
    flow, bore = np.random.default_rng(seed).uniform([0, 1], [3, 2], size=(300, 2)).T
    X = np.c_[10**flow, bore]
    model = MLPRegressor(max_iter=30, n_networks=1, random_state=seed).fit(X, (X[:, 0] + 3) * bore)
    assert model.target_scaling_.logged.all()


def test_the_unit_of_the_weights_changes_nothing(rng):
    X = rng.uniform(size=(200, 5))
    for solver in "auto", "adam":
        model = MLPRegressor(6, solver=solver, max_iter=30, random_state=0)
        scores = [
            model.fit(X, deflection(X), np.full(200, unit)).score(X, deflection(X))
            for unit in (1, 1e-7, 1e5)
        ]
        assert np.ptp(scores) < 0.01


def test_an_untrained_network_is_never_returned(monkeypatch):
    X, y = make_blobs(600, 8, centers=12, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert MLPClassifier(max_time=1e-9, random_state=0).fit(X, y).score(X, y) > 0.9

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(trials, "train_leg", interrupt)
    model = MLPClassifier()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@slow
def test_random_tables_are_seldom_fitted_worse_than_by_a_line():
    ratios, coverages = [], []
    for X, y, new, truth in (random_table(seed, most_rows=200) for seed in range(500, 540)):
        error, coverage, _ = judge(fit(X, y), new, truth)
        ratios.append(ratio_to_plain(error, X, y, new, truth))
        coverages.append(coverage)
        assert len(y) < 30 or ratios[-1] < 1.25
    # Nearly all the misses are among tables as small as these, which are half of the whole range.
    assert np.mean(np.array(ratios) < 1.1) >= 0.85
    assert np.mean(np.array(coverages) >= 0.8) >= 0.9
