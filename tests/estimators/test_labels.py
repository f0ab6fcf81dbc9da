"""Labelled data in another order gives what plain arrays in the right order give, or an error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score

from gpu_mlp import (
    MLPClassifier,
    MLPRegressor,
    NARXRegressor,
    Range,
    Smoothness,
    diagnose,
    grow,
    load,
    plot,
    prune,
)

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 3)), [f"run {k}" for k in range(40)], list("abc"))
Y = pd.DataFrame({"p": np.sin(X.a) + X.b, "q": 100 * X.c})
WEIGHTS, GROUPS = pd.Series(RNG.uniform(size=40), X.index), pd.Series(np.arange(40) // 3, X.index)


def small(kind=MLPRegressor, **settings):
    return kind(2, max_iter=4, random_state=0, device="cpu", **settings)


def shuffled(table, seed=1):
    return table.sample(frac=1, random_state=seed)


def weights_of(model):
    return model.network_.weights


@pytest.mark.parametrize("inputs", [X, X.to_numpy(), X.reset_index(drop=True)])
def test_weights_and_groups_follow_the_first_index_with_their_labels(inputs):
    arrays = X.to_numpy(), Y.to_numpy(), WEIGHTS.to_numpy()
    expected = small(early_stopping=True).fit(*arrays, groups=GROUPS.to_numpy())
    targets = shuffled(Y) if inputs is X else Y
    actual = small(early_stopping=True)
    actual.fit(inputs, targets, shuffled(WEIGHTS, 2), groups=shuffled(GROUPS, 3))
    assert_array_equal(weights_of(actual), weights_of(expected))


USES = {
    "score": lambda model, y: model.score(X, y),
    "warm": lambda model, y: weights_of(model.set_params(warm_start=True).fit(X, y)),
    "partial_fit": lambda model, y: weights_of(model.partial_fit(X, y)),
    "y_val": lambda model, y: model.fit(X, Y, X_val=X, y_val=y).validation_curve_,
    "prune": lambda model, y: weights_of(prune(model, X, y, n_weights=12)),
    "grow": lambda model, y: weights_of(grow(model, X, y, max_units=3)),
    "diagnose": lambda model, y: diagnose(model, X, y).loo_residuals,
    "plot": lambda model, y: (
        plot.predicted_against_measured(model, X, y).collections[0].get_offsets()
    ),
}


@pytest.mark.parametrize("use", USES)
def test_targets_go_by_their_rows_and_columns_labels(use):
    expected = USES[use](small().fit(X, Y), Y.to_numpy())
    assert_array_equal(USES[use](small().fit(X, Y), shuffled(Y)[["q", "p"]]), expected)


def test_a_classifier_goes_by_labels():
    for y, reordered in ((Y > 0, shuffled(Y > 0)[["q", "p"]]), (Y.p > 0, shuffled(Y.p > 0))):
        model = small(MLPClassifier).fit(X, y)
        assert model.score(X, reordered, shuffled(WEIGHTS)) == model.score(X, y.values, WEIGHTS)


def test_names_of_polars_columns_and_of_a_series_survive_a_file(tmp_path):
    targets = pytest.importorskip("polars").DataFrame(Y.to_dict("list"))
    small().fit(X, targets).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert model.score(X, targets.select("q", "p")) == model.score(X, Y.to_numpy())
    assert small().fit(X, Y.q).model_.columns.output_names.tolist() == ["q"]


def test_other_labels_leave_the_rows_in_their_places():
    numbered = shuffled(X.reset_index(drop=True))[:30]
    y = pd.Series(numbered.a.to_numpy())
    expected = weights_of(small().fit(numbered, y.to_numpy()))
    for targets in (y, y.set_axis(numbered.index + 1), y.set_axis([y.index, y.index])):
        assert_array_equal(weights_of(small().fit(numbered, targets)), expected)
    assert_array_equal(
        cross_val_score(small(), numbered, y, cv=2),
        cross_val_score(small(), numbered, y.to_numpy(), cv=2),
    )
    model = small().fit(X, Y)
    assert model.score(X, Y.set_axis(["p", "new"], axis=1)) == model.score(X, Y)


def test_what_the_labels_cannot_settle_is_refused():
    counted, repeating = (X.set_axis(each) for each in (range(40), np.arange(40) // 2))
    for inputs, y in ((counted, shuffled(counted.a)), (shuffled(counted), counted.a)):
        with pytest.raises(ValueError, match=r"reset.*y\.loc\[X\.index\].*y\.to_numpy"):
            small().fit(inputs, y)
    with pytest.raises(ValueError, match=r"y_val has the same index labels as X_val.*repeat"):
        small().fit(repeating, repeating.a, X_val=repeating, y_val=shuffled(repeating.a))
    with pytest.raises(ValueError, match=r"\['q', 'r'\], but .* \['p', 'q'\]"):
        small().fit(X, Y).score(X, Y.set_axis(["q", "r"], axis=1))


def test_a_series_goes_into_a_function_by_name():
    function, row = small().fit(X, Y).as_function(), X.iloc[0]
    assert_array_equal(function(row[["b", "c", "a"]]), function(row.to_numpy()))
    assert_array_equal(function(row.reset_index(drop=True)), function(row.to_numpy()))
    with pytest.raises(ValueError, match=r"x has the labels \['b', 'a', 'z'\]"):
        function(row.set_axis(list("baz")))


def test_narx_refuses_series_in_two_orders():
    u, y = X.a, Y.p
    model = NARXRegressor(2, 1, small(), windows=[]).fit(u, y)
    for call in (model.fit, model.partial_fit, model.predict, model.score):
        with pytest.raises(ValueError, match=r"another order.*sort_index"):
            call(u, y[::-1])
    with pytest.raises(ValueError, match="y_init has the same index labels"):
        model.simulate(u, y[1::-1])
    with pytest.raises(ValueError, match="another order"):
        model.forecast(y[29::-1], 10, u)
    assert_array_equal(model.simulate(u, y[:2]), model.simulate(u.values, y.values[:2]))


@pytest.mark.parametrize("setting", ["output_weight", "hints", "penalty"])
def test_settings_that_are_pandas_objects_go_by_label_in_a_file_too(setting, rng, tmp_path):
    X = pd.DataFrame(rng.normal(size=(20, 2)) * [1, 9], columns=["a", "b"])
    Y = pd.DataFrame({"p": np.sin(X.a), "q": X.a * X.b})

    def fitted(form):
        value = {
            "output_weight": form(pd.Series({"p": 1.0, "q": 0.01})),
            "hints": [Range(0, 0.1, points=form(X[:5]))],
            "penalty": Smoothness(strength=1.0, points=form(X[:5])),
        }[setting]
        options = {"max_iter": 2, "early_stopping": False, "random_state": 0, setting: value}
        return MLPRegressor(2, **options).fit(X, Y)

    expected = fitted(np.asarray).predict(X)
    model = fitted(lambda given: given[given.keys()[::-1]])
    assert np.array_equal(model.predict(X), expected)
    model.save(tmp_path / "model.npz")
    assert np.array_equal(load(tmp_path / "model.npz").fit(X, Y).predict(X), expected)


def test_dates_can_be_groups(rng):
    X, days = rng.normal(size=(30, 1)), np.arange(30) // 3
    by_number, by_date = (
        MLPRegressor(1, max_iter=2, random_state=0).fit(X, X[:, 0], groups=each).predict(X)
        for each in (days, pd.Series(pd.to_datetime(days, unit="D")))
    )
    assert np.array_equal(by_number, by_date)
