"""The estimators keep scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_iris
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpu_mlp import MLPClassifier, MLPClassifierCV, MLPRegressor, MLPRegressorCV
from gpu_mlp.solvers import LM


@parametrize_with_checks(
    [
        MLPRegressor(),
        MLPClassifier(),
        MLPRegressorCV([2, 4], alphas=["auto", 0.1], cv=3, max_iter=15),
        MLPClassifierCV([2, 4], alphas=[0.1, 1], cv=3, max_iter=10),
    ]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("kind", "load", "least_score"),
    [(MLPRegressor, load_diabetes, 0.35), (MLPClassifier, load_iris, 0.9)],
)
def test_grid_search_over_a_pipeline_in_two_processes(kind, load, least_score):
    X, y = load(return_X_y=True)
    pipeline = make_pipeline(PCA(), kind(4, solver=LM(), random_state=0))
    grid = {f"{kind.__name__.lower()}__solver__schedule": ["classic", "nielsen"]}

    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, error_score="raise").fit(X, y)

    assert search.best_score_ > least_score
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
