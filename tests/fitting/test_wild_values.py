"""Wild values are left out and named; heavy tails, peaks and regimes are kept."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from gpu_mlp import MLPClassifier, MLPRegressor, WildValueWarning, diagnose, grow, prune

pytestmark = pytest.mark.filterwarnings("error::gpu_mlp.WildValueWarning")
QUICK = {"hidden_layer_sizes": 3, "max_iter": 4, "early_stopping": False, "random_state": 0}


@pytest.fixture
def table(rng):
    X = rng.uniform(1, 3, size=(300, 3))
    return X, 10 + X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=300)


@pytest.mark.parametrize(
    ("column", "rows", "value"),
    [
        (1, [7], -999),
        (2, [0, 299], 1e30),
        (0, range(5, 300, 10), -9999),
        (3, [41], 150),
        (3, [8, 90], -99),
    ],
    ids=["one code", "a fill value", "many codes", "a slipped point", "two targets"],
)
def test_the_fit_is_that_without_the_wild_rows(table, column, rows, value):
    spoilt, rows = np.column_stack(table), list(rows)
    spoilt[rows, column] = value
    with pytest.warns(WildValueWarning, match=f"row {rows[0]} has"):
        model = MLPRegressor(**QUICK).fit(spoilt[:, :3], spoilt[:, 3])
    clean = MLPRegressor(**QUICK).fit(*(np.delete(each, rows, axis=0) for each in table))
    assert model.discounted_rows_.tolist() == rows
    assert np.array_equal(model.predict(table[0]), clean.predict(table[0]))


def test_the_warning_names_the_column_and_the_way_out(table):
    frame = pd.DataFrame(table[0], columns=["flow", "head", "speed"])
    frame.loc[12, "head"] = -9999
    with pytest.warns(
        WildValueWarning, match="row 12 has -9999 in input 'head'.*wild_values='keep'"
    ):
        assert "Rows left out: 12" in MLPRegressor(**QUICK).fit(frame, table[1]).summary()
    assert len(MLPRegressor(wild_values="keep", **QUICK).fit(frame, table[1]).discounted_rows_) == 0


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.lognormal(0, 2, n),
        lambda rng, n: rng.standard_t(2, n),
        lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.05),
        lambda rng, n: 1.0 * (np.arange(n) == 3),
        lambda rng, n: rng.normal(size=n) + 1000 * (np.arange(n) % 10 == 0),
    ],
    ids=["lognormal", "student", "rare claims", "one flag", "a second regime"],
)
def test_true_tails_are_kept(rng, draw):
    for n_rows in 40, 300, 3000:
        X = np.column_stack([draw(rng, n_rows), rng.normal(size=n_rows)])
        assert len(MLPRegressor(**QUICK).fit(X, draw(rng, n_rows)).discounted_rows_) == 0


def test_targets_that_the_inputs_explain_are_kept(rng):
    X = rng.uniform(size=(1000, 2))
    on_plateau = np.argsort(np.hypot(*(X - 0.5).T))[:6]
    y = 0.01 * rng.normal(size=1000) + np.isin(np.arange(1000), on_plateau)
    assert len(MLPRegressor(**QUICK).fit(X, y).discounted_rows_) == 0


def test_extreme_inputs_that_mark_a_rare_class_are_kept(table):
    X, labels = table[0], np.arange(300) % 2
    X[:3, 0], labels[:3] = [900, 1000, 1100], 2
    assert len(MLPClassifier(**QUICK).fit(X, labels).discounted_rows_) == 0


def test_pruning_growing_and_diagnosing_leave_out_what_the_fit_did(rng):
    X = rng.uniform(-1, 1, (60, 1))
    truth = np.tanh(2 * X[:, 0])
    y = np.where(np.arange(60) == 5, -9999, truth + 0.01 * rng.normal(size=60))
    with pytest.warns(WildValueWarning) as caught:
        model = MLPRegressor(2, max_iter=20, random_state=0).fit(X, y)
    assert caught[0].filename == __file__
    for revise in partial(prune, n_weights=6), partial(grow, max_units=3):
        with pytest.warns(WildValueWarning):
            assert abs(revise(model, X, y).predict(X) - truth).max() < 0.03
    with pytest.warns(WildValueWarning):
        diagnosis = diagnose(model, X, y)
    assert np.flatnonzero(np.isnan(diagnosis.loo_residuals)).tolist() == [5]
    assert diagnosis.loo_rmse < 0.02
