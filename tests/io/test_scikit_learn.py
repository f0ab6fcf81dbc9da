import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from gpu_mlp.io import from_sklearn, to_c
from tests.io.compiled import Compiled

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(60, 3)) * [1, 2, 0.5] + [3, -1, 0]
Y = np.exp(np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2] / 4]))


def small(kind=MLPRegressor, sizes=(4, 3), activation="tanh", **settings):
    return kind(
        hidden_layer_sizes=sizes, activation=activation, max_iter=3, random_state=0, **settings
    )


REGRESSORS = {
    **{name: small(activation=name) for name in ("identity", "logistic", "tanh", "relu")},
    "no_hidden_layer": small(sizes=()),
    "alone": make_pipeline(small()),
    "standard": make_pipeline(StandardScaler(), small()),
    "uncentred": make_pipeline(StandardScaler(with_mean=False), "passthrough", small()),
    "unscaled": make_pipeline(RobustScaler(with_scaling=False), small()),
    "nested": make_pipeline(
        make_pipeline(MinMaxScaler((-2, 5)), RobustScaler()), make_pipeline(MaxAbsScaler(), small())
    ),
    "targets": TransformedTargetRegressor(
        make_pipeline(StandardScaler(), small()), transformer=MinMaxScaler((-1, 1))
    ),
    "untransformed": TransformedTargetRegressor(small()),
    "log": TransformedTargetRegressor(small(), func=np.log, inverse_func=np.exp),
    "log_then_standard": TransformedTargetRegressor(
        small(), transformer=make_pipeline(FunctionTransformer(np.log, np.exp), StandardScaler())
    ),
}
if "loss" in MLPRegressor().get_params():  # From scikit-learn 1.7.
    REGRESSORS["poisson"] = small(loss="poisson")


@pytest.mark.parametrize("y", [Y, Y[:, 0]], ids=["two_outputs", "flat"])
@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_regressor_predicts_the_same(kind, y):
    theirs = REGRESSORS[kind].fit(X, y)
    assert_allclose(from_sklearn(theirs).predict(X), theirs.predict(X), atol=1e-13, strict=True)


@pytest.mark.parametrize("labels", [["yes", "no"], [5, 3, 9]])
def test_a_classifier_predicts_the_same_and_trains_on(labels):
    y = np.array(labels)[np.digitize(X[:, 0], [2.5, 3.5]) % len(labels)]
    theirs = make_pipeline(StandardScaler(), small(MLPClassifier)).fit(X, y)
    ours = from_sklearn(theirs)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-12)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.set_params(max_iter=15, early_stopping=False, alpha=0).fit(X, y).score(X, y) > 0.9


def test_a_multilabel_classifier_keeps_its_independent_outputs(tmp_path):
    theirs = small(MLPClassifier).fit(X, X.mean(axis=0) < X)
    ours = from_sklearn(theirs)
    assert ours.multilabel_
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-12)
    assert_allclose(Compiled(to_c(ours, tmp_path)).predict(X), theirs.predict_proba(X), rtol=1e-12)


@pytest.mark.parametrize("kind", ["targets", "log"])
def test_training_carries_on_from_the_imported_weights(kind):
    theirs = REGRESSORS[kind].fit(X, Y)
    ours = from_sklearn(theirs).set_params(max_iter=10, early_stopping=False, alpha=0)
    first_layer = ours.coefs_[0]
    ours.set_params(frozen_layers=[0]).fit(X, Y)
    assert_array_equal(ours.coefs_[0], first_layer)
    assert ours.score(X, Y) > theirs.score(X, Y) + 0.1


def test_column_names_are_kept_and_checked():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    ours = from_sklearn(make_pipeline(StandardScaler(), small()).fit(frame, Y))
    assert ours.feature_names_in_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="same order"):
        ours.predict(frame[["c", "b", "a"]])


@pytest.mark.parametrize(
    ("theirs", "error", "message"),
    [
        (Ridge(), TypeError, "Ridge"),
        (make_pipeline(PCA(2), small()), ValueError, r"PCA\(n_components=2\) cannot"),
        (make_pipeline(MinMaxScaler(clip=True), small()), ValueError, "clip=True"),
        (make_pipeline(FunctionTransformer(np.sin), small()), ValueError, "sin"),
        (
            TransformedTargetRegressor(small(), func=np.log1p, inverse_func=np.expm1),
            ValueError,
            "log1p",
        ),
    ],
)
def test_what_cannot_be_represented_is_named(theirs, error, message):
    theirs.fit(X, Y)
    with pytest.raises(error, match=message):
        from_sklearn(theirs)


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        from_sklearn(make_pipeline(StandardScaler(), small()))


@pytest.mark.skipif("poisson" not in REGRESSORS, reason="needs scikit-learn 1.7")
def test_a_poisson_model_trains_on_by_its_own_loss():
    counts = np.arange(len(X)) % 3  # A logarithm could not take the zeros.
    model = from_sklearn(REGRESSORS["poisson"].fit(X, counts))
    assert model.set_params(max_iter=3).fit(X, counts).loss == "poisson"
