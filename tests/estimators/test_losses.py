"""The estimators under losses other than squares, and with layers that differ."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.linear_model import PoissonRegressor

from gpu_mlp import (
    MLPClassifier,
    MLPRegressor,
    Poisson,
    Quantile,
    SquaredError,
    diagnose,
    load,
    prune,
)
from tests.reference import assert_close


@pytest.fixture
def counts(rng):
    X = rng.uniform(-1, 1, (300, 2))
    return X, rng.poisson(np.exp(1 + 2 * X[:, 0] - X[:, 1])).astype(float)


def test_with_no_hidden_layer_poisson_is_scikit_learns(counts, device):
    options = {"alpha": 0, "early_stopping": False, "device": device, "random_state": 0}
    model = MLPRegressor((), loss="poisson", **options).fit(*counts)
    oracle = PoissonRegressor(alpha=0, tol=1e-10).fit(*counts)
    assert (counts[1] == 0).any()
    assert_close(model.predict(counts[0]), oracle.predict(counts[0]), 1e-5)
    assert_close(model.coefs_[0][:, 0], oracle.coef_, 1e-5)


@pytest.mark.parametrize("level", [0, 9])
def test_the_default_fit_finds_a_rate(rng, level):
    X = rng.uniform(-1, 1, (400, 1))
    rate = np.exp(level + 1 + np.sin(3 * X[:, 0]))
    model = MLPRegressor(4, loss=Poisson(), random_state=0).fit(X, rng.poisson(rate))
    assert abs(model.predict(X) / rate - 1).mean() < 0.1


def test_a_poisson_model_is_pruned_by_its_error_in_counts(counts):
    model = MLPRegressor(2, loss="poisson", max_iter=10, random_state=0).fit(*counts)
    small = prune(model, *counts, n_weights=8)
    rmse = np.sqrt(np.mean((small.predict(counts[0]) - counts[1]) ** 2))
    assert small.pruning_path_[-1][1] == pytest.approx(rmse)
    assert diagnose(model, *counts).leverage is None


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_quantile_has_its_share_of_the_targets_under_it(rng, share, tmp_path):
    X = rng.uniform(0, 1, (600, 1))
    y = 1000 + 50 * (np.sin(4 * X[:, 0]) + (0.2 + X[:, 0]) * rng.normal(size=600))
    MLPRegressor(3, loss=Quantile(share), random_state=0).fit(X, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.loss == Quantile(share)
    for half in (X[:, 0] < 0.5, X[:, 0] >= 0.5):
        assert (y < model.predict(X))[half].mean() == pytest.approx(share, abs=0.05)
    with pytest.raises(ValueError, match="quantile loss gives none"):
        model.predict(X, return_std=True)


@dataclass(frozen=True)
class Uncentred(SquaredError):
    allows_shift = False


def test_the_targets_are_scaled_only_as_the_loss_allows(counts):
    scaling = MLPRegressor(1, loss=Uncentred(), max_iter=1).fit(*counts).target_scaling_
    assert (scaling.offset, scaling.scale) == (0, pytest.approx(np.sqrt(np.mean(counts[1] ** 2))))


@pytest.mark.parametrize(
    ("model", "shift", "message"),
    [
        (MLPRegressor(loss="poisson"), -1, "y has negative entries"),
        (MLPRegressor(loss="poisson", target_transform="log"), 1, "Drop target_transform"),
        (MLPRegressor(loss="quantile", error_bars=True), 0, "no error bars"),
        (MLPRegressor(loss=Quantile(), loss_scale=2), 0, "leave loss_scale out"),
        (MLPClassifier(loss=Poisson()), 0, "cannot fit by Poisson"),
    ],
)
def test_what_a_loss_cannot_do_is_refused(counts, model, shift, message):
    with pytest.raises(ValueError, match=message):
        model.fit(counts[0], counts[1] + shift)


def test_a_warm_start_refuses_another_link(counts):
    model = MLPRegressor(1, max_iter=1, warm_start=True).fit(*counts)
    with pytest.raises(ValueError, match="loss changed"):
        model.set_params(loss="huber").fit(*counts).set_params(loss="poisson").fit(*counts)


def test_each_hidden_layer_has_its_own_activation(counts, tmp_path):
    X, y = counts
    MLPRegressor((3, 2), ["relu", "tanh"], max_iter=2, warm_start=True).fit(X, y).save(
        tmp_path / "m"
    )
    model = load(tmp_path / "m").fit(X, y)
    (A, B, C), (a, b, c) = model.coefs_, model.intercepts_
    assert_close((np.tanh((X @ A + a).clip(0) @ B + b) @ C + c)[:, 0], model.predict(X), 1e-10)


def test_a_loss_scale_that_would_do_nothing_is_pointed_out():
    with pytest.warns(UserWarning, match="loss_scale does nothing under 'squared_error'"):
        MLPRegressor(1, loss_scale=3, max_iter=1).fit([[0], [1]], [0, 1])
