"""The default fit where it samples the rows: rare ones still count."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from gpu_mlp import MLPClassifier, MLPRegressor, load
from gpu_mlp.selection import on_hold_out

pytestmark = pytest.mark.slow
N_ROWS = 60_000


def regressor(**settings):
    return MLPRegressor(device="cpu", random_state=0, **settings)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_a_narrow_peak(rng):
    def surface(X):
        return np.sin(3 * X[:, 0]) + X[:, 1] + np.exp(-((X - 0.6) ** 2).sum(axis=1) / 2e-4)

    X = rng.uniform(size=(N_ROWS, 2))  # The peak is over half its height in 26 of these.
    model = regressor().fit(X, surface(X) + 0.01 * rng.normal(size=N_ROWS))

    near = 0.6 + 0.01 * rng.normal(size=(200, 2))
    assert rmse(model, near, surface(near)) < 0.05


def test_a_class_of_one_row_in_a_thousand(rng):
    def labels(X):
        return np.where(((X - 0.3) ** 2).sum(axis=1) < 0.001 / np.pi, 2, X[:, 0] > X[:, 1] ** 2)

    X, new = rng.uniform(size=(2, N_ROWS, 2))
    predicted = MLPClassifier(device="cpu", random_state=0).fit(X, labels(X)).predict(new)

    found, true = predicted == 2, labels(new) == 2
    assert (found & true).sum() > 0.8 * max(found.sum(), true.sum())


def test_a_heavy_weight(rng):
    X = rng.uniform(-1, 1, size=(N_ROWS, 2))
    y, weights = X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=N_ROWS), np.ones(N_ROWS)
    X[5], y[5], weights[5] = 0.9, 0.5, N_ROWS  # Its neighbours say 0.81.

    model = regressor().fit(X, y, sample_weight=weights)

    assert model.predict(X[5:6]) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_sorted_file(rng, tmp_path, streamed):
    X = rng.uniform(-1, 1, size=(N_ROWS, 2))
    X = X[np.argsort(X[:, 0])]
    clean = np.sin(4 * X[:, 0]) * X[:, 1]
    np.save(tmp_path / "X.npy", X)
    rows = np.load(tmp_path / "X.npy", mmap_mode="r") if streamed else X

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpu_mlp.data.streaming.opening.LARGE_BYTES", 0)
        model = regressor().fit(rows, clean + 0.1 * rng.normal(size=N_ROWS))

    for part in np.array_split(np.arange(N_ROWS), 10):
        assert rmse(model, X[part], clean[part]) < 0.01


def test_noise_stops_the_fit_early_with_honest_error_bars(tmp_path):
    X, y = make_friedman1(N_ROWS + 5000, noise=1, random_state=0)
    clean = make_friedman1(N_ROWS + 5000, random_state=0)[1]

    model = regressor().fit(X[:N_ROWS], y[:N_ROWS])

    assert model.n_iter_ < 60
    # W weights fitted to N rows err by about sqrt(W / N) of the noise, which is 0.07.
    assert rmse(model, X[N_ROWS:], clean[N_ROWS:]) < 0.07
    low, high = model.predict_interval(X[N_ROWS:])
    assert np.mean((low < y[N_ROWS:]) & (y[N_ROWS:] < high)) == pytest.approx(0.95, abs=0.015)
    model.save(tmp_path / "model")
    again = load(tmp_path / "model").set_params(warm_start=True).fit(X[:N_ROWS], y[:N_ROWS])
    assert rmse(again, X[N_ROWS:], clean[N_ROWS:]) < 0.07


@pytest.mark.parametrize("has_detail", [False, True])
def test_the_wide_network_is_tried_only_where_detail_is_left(rng, monkeypatch, has_detail):
    tried = []
    monkeypatch.setattr(on_hold_out, "_fit_wide", lambda *_: tried.append(True))
    X = rng.normal(size=(N_ROWS, 8))
    n_waves = 60 if has_detail else 1
    waves = np.sin(X @ rng.normal(0, 0.7, (8, n_waves)) + rng.uniform(0, 6, n_waves))

    regressor().fit(X, waves.sum(axis=1) / np.sqrt(n_waves) + 0.3 * rng.normal(size=N_ROWS))

    assert bool(tried) == has_detail
