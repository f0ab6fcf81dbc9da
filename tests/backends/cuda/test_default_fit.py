"""The whole default fit, from data that is on the GPU, makes the choices that the CPU makes."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from gpu_mlp import MLPClassifier, MLPRegressor, WildValueWarning
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.selection import policy
from tests.reference import assert_close

pytestmark = pytest.mark.full_precision

SETTINGS = {"max_iter": 3, "random_state": 0}
ROUNDING = 1e-6


@pytest.fixture(autouse=True)
def small_race(monkeypatch):
    """Every kind of candidate, but few and narrow networks, or the emulator would take minutes."""

    def narrowed(candidate):
        return replace(candidate, hidden=(3,) * len(candidate.hidden))

    for name in ("REGRESSORS", "CLASSIFIERS"):
        monkeypatch.setattr(policy, name, tuple(map(narrowed, getattr(policy, name))))
    monkeypatch.setattr(policy, "SMOOTHEST", narrowed(policy.SMOOTHEST))
    monkeypatch.setattr(policy, "MOST_FOLDS", 2)
    monkeypatch.setattr(policy, "MOST_MEMBERS", 2)


@pytest.fixture
def on_gpu(cuda):
    return select_backend(cuda).xp.asarray


def fit_both(kind, X, y, on_gpu):
    gpu = kind(**SETTINGS).fit(on_gpu(X), on_gpu(y))
    cpu = kind(**SETTINGS, device="cpu").fit(X, y)
    assert gpu.summary() == cpu.summary().replace("on cpu", "on cuda:0")
    return gpu, cpu


@pytest.mark.slow
def test_a_regressor_of_a_replicated_grid_with_decades_and_a_wild_value(on_gpu, rng):
    grid = np.array(list(product(np.geomspace(1, 1e4, 6), np.linspace(-1, 1, 4))))
    X, new = grid.repeat(2, axis=0), grid[::3] * [1.5, 0.9]
    y = np.log10(X[:, 0]) + X[:, 1] ** 2 + 0.02 * rng.normal(size=len(X))
    y[7] = -9999

    with pytest.warns(WildValueWarning, match="row 7 has -9999 in y"):
        gpu, cpu = fit_both(MLPRegressor, X, y, on_gpu)

    assert list(gpu.discounted_rows_) == [7]
    assert list(gpu.input_scaling_.logged) == [True, False]
    assert np.isfinite(gpu.model_.uncertainty.levels).all(), "the grid should be noticed"
    for ask in (
        lambda model, rows: model.predict(rows, return_std=True),
        lambda model, rows: model.predict(rows, return_cov=True),
        lambda model, rows: model.predict_interval(rows),
    ):
        for actual, expected in zip(ask(gpu, on_gpu(new)), ask(cpu, new), strict=True):
            assert_close(actual.get(), expected, ROUNDING)
    assert np.array_equal(gpu.suggest(on_gpu(new), 3), cpu.suggest(new, 3))


def test_a_classifier_with_a_wild_input(on_gpu, rng):
    X, new = rng.normal(size=(40, 2)), rng.normal(size=(8, 2))
    y = np.digitize(X[:, 0] ** 2 + X[:, 1], [0, 1.2])
    X[7, 1] = 9999

    with pytest.warns(WildValueWarning, match="row 7 has 9999 in input 1"):
        gpu, cpu = fit_both(MLPClassifier, X, y, on_gpu)

    assert_close(gpu.predict_proba(on_gpu(new)).get(), cpu.predict_proba(new), ROUNDING)
    assert np.array_equal(gpu.predict(on_gpu(new)).get(), cpu.predict(new))
