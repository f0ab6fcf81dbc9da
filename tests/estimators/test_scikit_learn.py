"""The estimators keep scikit-learn's conventions."""

import pickle

import joblib
import numpy as np
import pytest
from sklearn import neural_network
from sklearn.datasets import load_diabetes, load_iris
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpu_mlp import MLPClassifier, MLPClassifierCV, MLPRegressor, MLPRegressorCV
from gpu_mlp.solvers import LM


@parametrize_with_checks([MLPRegressor(2, alpha=0.01, max_iter=15, early_stopping=False)])
def test_scikit_learns_own_checks_of_a_plain_fit(estimator, check):
    check(estimator)


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_a_notebook_can_show_an_estimator_before_and_after_fitting():
    model = MLPClassifier(2, max_iter=1, early_stopping=False)
    assert "MLPClassifier" in model._repr_html_()
    assert "classes_" in model.fit(*load_iris(return_X_y=True))._repr_html_()


def test_what_programs_read_from_scikit_learns_mlp_is_there(capsys):
    X, y = load_iris(return_X_y=True)
    options = {"hidden_layer_sizes": [5, 4], "solver": "adam", "max_iter": 3, "random_state": 0}
    with pytest.warns(ConvergenceWarning):
        theirs = neural_network.MLPClassifier(**options).fit(X, y)
    ours = MLPClassifier(**options, early_stopping=False, verbose=True).fit(X, y)
    for name in ("n_layers_", "out_activation_", "n_iter_", "n_features_in_", "classes_"):
        assert np.array_equal(getattr(ours, name), getattr(theirs, name))
    for name in ("coefs_", "intercepts_"):
        assert [each.shape for each in getattr(ours, name)] == [
            each.shape for each in getattr(theirs, name)
        ]
    assert ours.loss_ == ours.loss_curve_[2]
    assert ours.predict_log_proba(X) == pytest.approx(np.log(ours.predict_proba(X)))
    assert "3/3" in capsys.readouterr().err
    assert ours.set_params(warm_start=True, max_iter=2).fit(X[:100], y[:100]).n_iter_ == 2
    assert (len(ours.loss_curve_), ours.predict_proba(X).shape) == (5, (150, 3))


def test_a_larger_alpha_shrinks_the_weights_and_shuffling_is_seeded():
    X, y = load_diabetes(return_X_y=True)

    def weights(**options):
        model = MLPRegressor(4, solver="sgd", max_iter=5, early_stopping=False, random_state=0)
        return model.set_params(**options).fit(X, y).network_.weights

    lengths = [np.linalg.norm(weights(alpha=alpha)) for alpha in (0, 1, 10)]
    assert lengths == sorted(lengths, reverse=True)
    assert np.array_equal(weights(), weights())
    assert not np.allclose(weights(), weights(shuffle=False))


def test_loaded_by_joblib_as_a_read_only_map_it_trains_on(tmp_path):
    X, y = load_diabetes(return_X_y=True)
    model = MLPRegressor(4, random_state=0).partial_fit(X, y)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert np.array_equal(loaded.partial_fit(X, y).predict(X), model.partial_fit(X, y).predict(X))
