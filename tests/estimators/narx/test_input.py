"""Untidy input gives the same result as clean input; bad input, an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from gpu_mlp import MLPClassifier, NARXRegressor
from tests.estimators.narx.plants import quick, simple_plant

u, y = (np.round(100 * each) for each in simple_plant(60))
two = np.column_stack([u, u[::-1]])


def with_gap(series, value=np.nan):
    return np.where(np.arange(len(series)) == 17, value, series)


@pytest.fixture(scope="module")
def model():
    return quick().fit(u, y)


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: values.tolist(),
        lambda values: values.astype(np.int16),
        lambda values: values.astype(np.float32),
        lambda values: np.asfortranarray(values.repeat(2, axis=0))[::2],
        lambda values: pd.DataFrame(values) if values.ndim == 2 else pd.Series(values),
        lambda values: pd.DataFrame(values).astype("Int64").squeeze(axis=1),
    ],
    ids=["list", "integer", "float32", "strided", "pandas", "nullable"],
)
def test_any_container_gives_the_same(convert):
    expected = quick().fit(two, y).simulate(two, y[:2])
    actual = quick().fit(convert(two), convert(y)).simulate(convert(two), convert(y[:2]))
    assert_array_equal(actual, expected)


def test_experiments_as_arrays_lists_or_series():
    expected = quick().fit([u[:25], u[25:]], [y[:25], y[25:]]).predict(u, y)
    for convert in (list, pd.Series):
        halves = ([convert(each[:25]), convert(each[25:])] for each in (u, y))
        assert_array_equal(quick().fit(*halves).predict(u, y), expected)


def test_arrays_on_a_gpu(model, backend):
    actual = model.simulate(backend.xp.asarray(u), backend.xp.asarray(y[:2]))
    assert_array_equal(actual, model.simulate(u, y[:2]))


def test_columns_must_keep_their_order():
    table = pd.DataFrame(two, columns=["pump", "valve"])
    with pytest.raises(ValueError, match=r"Pass \['pump', 'valve'\], in that order"):
        quick().fit(table, y).simulate(table[["valve", "pump"]], y[:2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((u[:2], y[:2]), "y has 2 samples, but with lags up to 2 it needs at least 3"),
        (([u, u[:1]], [y, y[:1]]), r"y\[1\] has 1 samples"),
        (([], []), "y has 0 samples"),
        ((two.T, two.T), "transposed"),
        ((u[:50], y), "u has 50 samples, but y has 60"),
        (([u, u], [y, y[1:]]), r"u\[1\] has 60 samples, but y\[1\] has 59"),
        (([u, u], y), "list of 2 experiments"),
        (([u, two], [y, y]), r"u\[1\] has shape \(60, 2\)"),
        ((u, with_gap(y)), "y contains NaN at sample 17 .* list of experiments"),
        ((u, np.ma.masked_invalid(with_gap(y)).astype(np.float32)), "masked entries"),
        ((with_gap(u, np.inf), y), "u contains infinity at sample 17"),
        ((u, y[:, None, None]), r"y has shape \(60, 1, 1\)"),
        ((u, y.astype(str)), "must hold real numbers"),
        ((y,), r"y is missing.*pass \(None, y\)"),
        ((list(two), y), "could be 60 experiments of 2 samples, or 60 samples of 2 channels"),
        ((None, two.T.tolist()), "could be 2 experiments of 60 samples"),
    ],
)
def test_bad_data(data, message):
    model = quick()
    with pytest.raises(ValueError, match=message):
        model.fit(*data)
    with pytest.raises(NotFittedError):
        model.simulate(u, y[:2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"output_lags": [0, 1]}, "at least 1, as an output cannot depend on itself"),
        ({"input_lags": [-1]}, "at least 0"),
        ({"input_lags": [1, 1]}, "distinct"),
        ({"input_lags": [[1], [2]]}, "2 channels, but the data has 1"),
        ({"output_lags": 1.5}, "cannot take 1.5"),
        ({"output_lags": -1}, "cannot take -1"),
        ({"output_lags": 10**12}, "output_lags reach"),
        ({"output_lags": 0, "input_lags": []}, "nothing to see"),
        ({"windows": 32}, "windows must be"),
        ({"windows": (128, 32)}, "growing"),
        ({"windows": (None, 32)}, "growing"),
        ({"windows": "long"}, "windows must be"),
        ({"validation_fraction": 1}, "validation_fraction"),
        ({"estimator__scaling": "whiten"}, "scaling for NARXRegressor"),
        ({"estimator__target_transform": "log"}, "cannot use its estimator's target_transform"),
        ({"estimator__warm_start": True}, "cannot use its estimator's warm_start"),
        ({"estimator__early_stopping": True}, "early_stopping for NARXRegressor"),
        ({"estimator__alpha": -1}, "alpha"),
        ({"estimator__loss": "cross_entropy"}, "Unknown loss"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        quick().set_params(**settings).fit(u, y)


def test_the_estimator_must_be_a_regressor():
    with pytest.raises(TypeError, match="must be a gpu_mlp.MLPRegressor"):
        NARXRegressor(estimator=MLPClassifier()).fit(u, y)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("simulate", (u, y[:1]), "y_init has 1 samples, but .* at least 2"),
        ("simulate", (u, y), r"leaves none to simulate.*y\[:2\]"),
        ("simulate", (u, two[:2]), r"y_init has shape \(2, 2\)"),
        ("simulate", (u, [0, np.nan]), "y_init contains NaN at sample 1"),
        ("simulate", (u, None), "y_init is missing"),
        ("simulate", (None, y[:2]), "u is None"),
        ("simulate", (two, y[:2]), r"u has shape \(60, 2\)"),
        ("predict", (u[:2], y[:2]), "at least 3"),
        ("forecast", (y, 5), "u is None"),
        ("forecast", (y, 5, u[:5]), "Pass 65"),
        ("forecast", (y, 0, u), "steps must be a positive integer"),
    ],
)
def test_bad_calls(model, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(*arguments)


def test_a_model_with_no_inputs_takes_none():
    model = quick().fit(None, y)
    with pytest.raises(ValueError, match="Use forecast"):
        model.simulate(u, y[:2])
    with pytest.raises(ValueError, match="the model has no inputs"):
        model.predict(u, y)
