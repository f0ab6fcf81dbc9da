"""`score` takes whatever `fit` does."""

import numpy as np
import pytest

from gpu_mlp import MLPClassifier, MLPRegressor
from gpu_mlp.backends.dispatch import select_backend

X = np.random.default_rng(0).normal(size=(12, 2))
WEIGHTS = np.arange(1.0, 13)
QUICK = {"hidden_layer_sizes": 2, "max_iter": 1, "random_state": 0}


@pytest.mark.parametrize(
    ("kind", "y"), [(MLPRegressor, X[:, 0]), (MLPClassifier, 1 * (X[:, 0] > 0))]
)
def test_arrays_on_a_gpu_score_as_on_the_host(cuda, kind, y):
    model = kind(**QUICK).fit(X, y)
    on_gpu = map(select_backend(cuda).xp.asarray, (X, y, WEIGHTS))
    assert model.score(*on_gpu) == pytest.approx(model.score(X, y, WEIGHTS))


def test_a_regressor_leaves_missing_targets_out():
    Y = X.copy()
    Y[::3, 1] = np.nan
    model = MLPRegressor(allow_missing=True, **QUICK).fit(X, Y)
    shares = np.nanmean((model.predict(X) - Y) ** 2, axis=0) / np.nanvar(Y, axis=0)
    assert model.score(X, Y) == pytest.approx(1 - shares.mean())


def test_a_classifier_leaves_missing_labels_out():
    model = MLPClassifier(allow_missing=True, **QUICK).fit(X, X > 0)
    Y = model.predict(X).astype(float)
    Y[0], Y[1, 0], Y[2] = np.nan, np.nan, 1 - Y[2]
    assert model.score(X, Y, WEIGHTS) == pytest.approx(1 - 3 / (WEIGHTS.sum() - 1))
