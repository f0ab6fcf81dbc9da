"""Data as users hold it, through every entry point: the clean result, or a clear message."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from gpu_mlp import (
    MLPClassifier,
    MLPRegressor,
    MLPRegressorCV,
    NARXRegressor,
    Network,
    diagnose,
    grow,
    prune,
    train,
)
from tests.reference import assert_close

# Small integers, which every type holds exactly. The last column is a flag.
X = np.random.default_rng(0).integers([0, 0, 0], [40, 40, 2], size=(30, 3)).astype(float)
y = np.round(X[:, 0] - (X[:, 1] - 20) ** 2 / 10 + 9 * X[:, 2])
NAMES = ["a", "b", "flag"]
QUICK = {"max_iter": 3, "random_state": 0, "dtype": "float64"}


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def in_pandas(array, kinds=None):
    if array.ndim == 1:  # Labels that are neither positions nor the frame's.
        return pd.Series(array, index=np.arange(len(array), 0, -1)).astype(
            kinds[0] if kinds else float
        )
    return pd.DataFrame(array, columns=NAMES).astype(
        dict(zip(NAMES, kinds or [float] * 3, strict=True))
    )


def in_torch(array):
    return pytest.importorskip("torch").tensor(array, requires_grad=True)


FORMS = {
    "list": np.ndarray.tolist,
    "integer": lambda array: array.astype(np.int16),
    "float16": lambda array: array.astype(np.float16),
    "big-endian": lambda array: array.astype(">f8"),
    "object": lambda array: array.astype(object),
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "strided": lambda array: array[::-1].repeat(2, axis=0)[::-2],
    "pandas": in_pandas,
    "nullable": lambda array: in_pandas(array, ["Int64", "Float32", "boolean"]),
    "Boolean": lambda array: in_pandas(array, [int, float, bool]),
    "Polars": lambda array: (
        pl.Series(array)
        if array.ndim == 1
        else pl.DataFrame(array, NAMES).cast({"a": pl.Int32, "flag": pl.Boolean})
    ),
    "PyTorch": in_torch,
}


def through_a_network(X, y, weights):
    network = Network([3, 2, 1], random_state=0)
    train(network, X, y, max_iter=2, sample_weight=weights, X_val=X, Y_val=y)
    derivatives = network.jacobian(X), network.input_jacobian(X), *network.normal_equations(X, y)
    return network.predict(X), network.loss_and_gradient(X, y)[1], *derivatives


def through_a_regressor(X, y, weights):
    model = MLPRegressor(2, **QUICK).fit(X, y, weights, groups=y, X_val=X, y_val=y)
    return (
        *model.predict(X, return_std=True),
        model.input_jacobian(X),
        diagnose(model, X, y, weights).leverage,
        prune(model, X, y, n_weights=10, sample_weight=weights).predict(X),
        grow(model, X, y, max_units=2).predict(X),
        model.partial_fit(X, y, weights).predict(X),
    )


def through_a_classifier(X, y, weights):
    return [
        MLPClassifier(2, early_stopping=False, **QUICK).fit(X, weights, weights).predict_proba(X)
    ]


def through_a_search(X, y, weights):
    return [MLPRegressorCV([1], alphas=[1, 2], cv=2, **QUICK).fit(X, y, weights).predict(X)]


def through_time(X, y, weights):
    model = NARXRegressor(1, 1, MLPRegressor(2, shortcut=True, **QUICK), windows=[4]).fit(X, y)
    return model.predict(X, y), model.simulate(X, y[:1])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "use",
    [through_a_network, through_a_regressor, through_a_classifier, through_a_search, through_time],
)
def test_every_form_gives_the_clean_result_and_is_left_alone(use, form):
    clean = X, y, 1 + np.arange(30.0) % 3
    given = [FORMS[form](each.copy()) for each in clean]
    before = copy.deepcopy(given)

    for actual, expected in zip(use(*given), use(*clean), strict=True):
        assert_close(actual, expected, 1e-9)
    for each, earlier in zip(given, before, strict=True):
        assert str(each) == str(earlier)
        assert np.all(np.array(each == earlier))


def with_column(values):
    return in_pandas(X).assign(b=values)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (sparse.csr_array(X), "toarray"),
        (with_column(["open", *range(29)]), "open"),
        (with_column(pd.date_range("2026-01-01", periods=30)), "dates|datetime|Timestamp"),
        (X.astype("datetime64[s]"), "dates|datetime"),
        (pl.DataFrame({"a": np.arange(30).astype("datetime64[ms]"), "b": y, "flag": y}), "dates"),
        (X + 1j, "[Cc]omplex"),
        (np.ma.masked_less(X, 5), "masked"),
        (X[:0], "0 sample|no rows"),
        (X.T, "inconsistent numbers|shape"),
    ],
    ids=[
        "sparse",
        "text",
        "dates",
        "datetime64",
        "Polars dates",
        "complex",
        "masked",
        "empty",
        "transposed",
    ],
)
def test_what_is_not_a_table_of_numbers_is_named(table, message):
    for fit in (
        MLPRegressor().fit,
        MLPClassifier().fit,
        lambda *data: train(Network([3, 1]), *data),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            fit(table, y > 0)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (with_column(pd.array([None, *range(29)], "Int64")), "NaN|missing"),
        (pl.DataFrame({"a": [None, *range(29)], "b": y, "flag": y}), "NaN"),
        (with_column("open"), "open"),
    ],
    ids=["NA", "null", "text"],
)
def test_a_bare_network_takes_no_gaps_or_text(table, message):
    with pytest.raises(ValueError, match=message):
        train(Network([3, 1]), table, y > 0)


@pytest.mark.parametrize("form", ["pandas", "Polars"])
def test_reordered_columns_are_caught(form):
    frame = FORMS[form](X)
    model, reordered = MLPRegressor(2, **QUICK).fit(frame, y), frame[NAMES[::-1]]
    for use in (model.predict, model.input_jacobian, lambda rows: prune(model, rows, y)):
        with pytest.raises(ValueError, match="same order"):
            use(reordered)


def test_labels_of_any_kind_come_back_as_they_were():
    flags = X[:, 2].astype(int)
    kinds = (
        np.array(["off", "on"])[flags],
        pd.Series(flags).map({0: "é", 1: "x"}).astype("category"),
    )
    for labels in (*kinds, flags == 1, 2 * flags - 1, pl.Series(kinds[0])):
        model = MLPClassifier(2, alpha=0.01, early_stopping=False, random_state=0).fit(X, labels)
        assert model.predict(X).tolist() == list(labels)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: np.c_[X, np.full(len(X), 0.1), X[:, 0]],
        lambda X: X * [1e-10, 1e10, 1],
        lambda X: X + np.array([1.8e9, 1.8e15, 0]),
    ],
    ids=["constant and twin", "units", "timestamps"],
)
def test_awkward_columns_cost_no_accuracy(change):
    mean, std = (
        MLPRegressor(6, random_state=0).fit(change(X), y).predict(change(X), return_std=True)
    )
    assert abs(mean - y).max() < 1.5
    assert std.max() < 3


def test_one_row_a_constant_target_and_more_columns_than_rows(rng):
    for rows, targets in ((X[:1], y[:1]), (X, np.full(30, -1e9))):
        mean, std = MLPRegressor(random_state=0).fit(rows, targets).predict(rows, return_std=True)
        assert mean == pytest.approx(targets, rel=1e-6)
        assert np.isfinite(std).all()
    factor = rng.normal(size=(140, 1))
    wide = factor + 0.3 * rng.normal(size=(140, 200))
    model = MLPRegressor(4, random_state=0).fit(wide[:40], factor[:40])
    assert model.predict(wide).shape == (140, 1)
    assert model.score(wide[40:], factor[40:]) > 0.85
