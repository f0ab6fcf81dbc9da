"""Sampled and streamed fits, with the features that a default fit may put into a model."""

import numpy as np
import pytest

from gpu_mlp import MLPRegressor
from gpu_mlp.data.streaming import layout
from gpu_mlp.objective.row_sampler import RowSampler
from gpu_mlp.solvers import LM
from tests.kinds_of_table import Table, beams, spectra
from tests.reference import assert_close

QUICK = {"max_iter": 12, "random_state": 0}


@pytest.fixture
def draws(small_samples, monkeypatch):
    sizes, draw = [], RowSampler.draw
    monkeypatch.setattr(RowSampler, "draw", lambda self, n: sizes.append(n) or draw(self, n))
    yield
    assert sizes, "nothing was sampled"


def line(**settings):
    exact = {"alpha": 0, "early_stopping": False, "tol": 1e-12, "random_state": 0}
    return MLPRegressor((), solver=LM(sample=True), **exact | settings)


@pytest.mark.parametrize("n_networks", [1, 2])
def test_sampling_with_categories_gaps_and_a_logged_target(draws, rng, n_networks):
    X, sag = beams(rng, 600)
    X[::9, 1] = np.nan
    table = Table(X, sag, woods=2).typed()
    terms = np.column_stack([np.nan_to_num(X[:, :2]), np.isnan(X[:, 1]), X[:, [2]] == [0, 1, 2]])
    model = line(target_transform="log", n_networks=n_networks, wild_values="keep").fit(table, sag)
    assert_close(np.log(model.predict(table)), terms @ np.linalg.lstsq(terms, np.log(sag))[0], 1e-6)


def test_sampling_with_slopes(draws, rng):
    x, y, slopes = rng.normal(size=(3, 600))
    x, y = ((each - each.mean()) / each.std() for each in (x, x + y))  # So that both count alike.
    model = line().fit(x[:, None], y, slopes=slopes)
    assert model.coefs_[0].item() == pytest.approx((x @ y + slopes.sum()) / (x @ x + 600), rel=1e-6)


def test_sampling_in_a_warm_start(draws, rng):
    X = rng.normal(size=(1200, 2))
    y, terms = X @ [1, 2] + rng.normal(size=1200), np.column_stack([X, np.ones(1200)])
    model = line(warm_start=True).fit(X[:600], y[:600]).fit(X[600:], y[600:])
    assert_close(model.predict(X), terms @ np.linalg.lstsq(terms, y)[0], 1e-5)


def power_law(rng):
    X, sag = beams(rng, 80)
    return X[:, :2], sag * (1 + X[:, 2]), lambda model: model.input_scaling_.logged[0]


def curves(rng):
    X = rng.uniform(1, 2, (60, 2))
    Y = np.sin(X[:, :1] + np.linspace(0, 2, 20)) * X[:, 1:]
    return X, Y, lambda model: model.network_.layer_sizes[-1] < 20


def many_inputs(rng):
    table = spectra(rng)
    return table.numbers, table.y, lambda model: model.network_.layer_sizes[0] < 105


@pytest.mark.slow
@pytest.mark.parametrize("kind", [power_law, curves, many_inputs])
def test_streamed_rows_get_the_transforms_that_they_get_in_memory(mapped, rng, kind, monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_BYTES", 200_000)
    X, y, has_transform = kind(rng)
    streamed, in_memory = (MLPRegressor(**QUICK).fit(each, y) for each in (mapped(X), X))
    assert has_transform(streamed)
    assert_close(streamed.input_scaling_.apply(X), in_memory.input_scaling_.apply(X), 1e-8)
    assert_close(streamed.target_scaling_.scale, in_memory.target_scaling_.scale, 1e-8)
    assert streamed.score(X, y) > max(in_memory.score(X, y) - 0.01, 0.95)


@pytest.mark.slow
def test_a_model_with_gaps_predicts_a_map_but_does_not_train_on_one(mapped, rng):
    X = rng.normal(size=(300, 2))
    y, whole = X.sum(axis=1), X.copy()
    X[::7, 0] = np.nan
    model = MLPRegressor(1, max_iter=2, warm_start=True, random_state=0)
    with pytest.raises(ValueError, match="Only a table in memory may have text or gaps"):
        model.fit(mapped(X), y)
    assert_close(model.fit(X, y).predict(mapped(X)), model.predict(X), 1e-13)
    with pytest.raises(ValueError, match="only from a table in the host's memory"):
        model.fit(mapped(whole), y)


def test_slopes_are_not_streamed(mapped, rng):
    X = rng.normal(size=(30, 2))
    with pytest.raises(ValueError, match="slopes need X in memory"):
        MLPRegressor().fit(mapped(X), X[:, 0], slopes=X)
