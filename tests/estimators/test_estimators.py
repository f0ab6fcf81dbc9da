import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine, make_friedman1
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

from gpu_mlp import MLPClassifier, MLPRegressor
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.data.data import Data
from gpu_mlp.selection.splitting import canonical_rows, held_rows
from tests.reference import assert_close

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


@pytest.fixture
def data(rng):
    X = rng.uniform(-2, 2, size=(120, 2))
    return X, np.sin(X[:, 0]) * X[:, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "dataset", "least_score"),
    [
        (MLPRegressor, make_friedman1(600, random_state=0), 0.99),
        (MLPRegressor, load_diabetes(return_X_y=True, scaled=False), 0.4),
        (MLPClassifier, load_breast_cancer(return_X_y=True), 0.96),
        (MLPClassifier, load_wine(return_X_y=True), 0.95),
    ],
    ids=["friedman", "diabetes", "cancer", "wine"],
)
def test_defaults_generalise_from_raw_data(real_device, kind, dataset, least_score):
    assert (
        cross_val_score(kind(device=real_device, random_state=0), *dataset, cv=3).mean()
        > least_score
    )


def test_tiny_exact_problems_are_fitted():
    assert MLPClassifier(random_state=0).fit(*XOR).predict(XOR[0]).tolist() == XOR[1]
    x = np.linspace(0, 3, 9)[:, None]
    assert_close(MLPRegressor(random_state=0).fit(x, np.sin(x)).predict(x), np.sin(x), 0.01)


def test_alpha_is_ridges_alpha(data):
    model = MLPRegressor((), alpha=30, scaling=False, early_stopping=False, tol=0).fit(*data)
    assert_close(model.coefs_[0][:, 0], Ridge(alpha=30).fit(*data).coef_, 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_units_and_offsets_do_not_matter(data, dtype):
    X, y = data
    moved = X * [1e-200, 1000] + [0, 1.8e9]  # The second column is like a timestamp.
    model = MLPRegressor(5, early_stopping=False, max_iter=5, dtype=dtype, random_state=0)
    expected = model.fit(X, y).predict(X)
    assert_close((model.fit(moved, 1e200 * y).predict(moved)) / 1e200, expected, 1e-4)


def test_row_order_and_repeats_change_no_bit(data, rng):
    X, y = data
    counts = rng.integers(4, size=len(X))
    rows = rng.permutation(np.arange(len(X)).repeat(counts))
    model = MLPRegressor(5, random_state=0)
    assert np.array_equal(
        model.fit(X, y, counts).predict(X), model.fit(X[rows], y[rows]).predict(X)
    )


def test_constant_columns_and_targets_are_harmless(data):
    X = np.column_stack([data[0], np.full(120, 0.1)])
    assert_close(
        MLPRegressor(random_state=0).fit(X, np.full(120, 7.0)).predict(X), np.full(120, 7.0), 1e-3
    )


@pytest.mark.parametrize("hidden", [(), (4,), (4, 3)])
def test_the_folded_weights_reproduce_predict(data, hidden):
    X, Y = 5 * data[0] + 20, np.column_stack([data[1], 100 - data[1] ** 2])
    model = MLPRegressor(hidden, shortcut=True, max_iter=5, random_state=0).fit(X, Y)
    values = X
    for matrix, biases in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        values = np.tanh(values @ matrix + biases)
    outputs = values @ model.coefs_[-1] + model.intercepts_[-1] + X @ model.shortcut_coef_
    assert_close(outputs, model.predict(X), 1e-13)
    assert not model.coefs_[0].flags.writeable


def test_a_hold_out_keeps_groups_and_equal_inputs_together(rng):
    groups = rng.integers(40, size=400)
    X, Y, weights = (
        np.column_stack([groups, rng.normal(size=400)]),
        rng.normal(size=(400, 1)),
        np.ones(400),
    )
    for sample in (
        canonical_rows(Data(X, Y, weights, groups=groups), 0),
        canonical_rows(Data(X[:, :1], Y, weights), 0),
    ):
        training, held = sample.split(held_rows(sample, 0.25, 0))
        assert len(set(held.inputs[:, 0])) == 10
        assert not set(held.inputs[:, 0]) & set(training.inputs[:, 0])
        assert len(training.inputs) + len(held.inputs) == 400


def test_a_class_with_one_row_is_never_held_out(data):
    X, labels = np.vstack([data[0], [[9, 9]]]), [*np.where(data[1] > 0, "up", "down"), "far"]
    for seed in range(6):
        model = MLPClassifier(8, validation_fraction=0.6, alpha=0.01, random_state=seed)
        model.fit(X, labels, [1] * 120 + [50])
        assert model.predict([[9, 9]]) == "far"


def test_the_users_validation_rows_decide_when_to_stop(data, rng):
    X, y = data[0], data[1] + rng.normal(size=120)
    model = MLPRegressor(alpha=0, random_state=0).fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    error = np.mean((model.predict(X[60:]) - y[60:]) ** 2) / (2 * y[:60].var())
    assert model.stop_reason_ == "early_stopping"
    assert error == pytest.approx(model.validation_curve_.min())


@pytest.mark.parametrize("kind", [MLPRegressor, MLPClassifier])
@pytest.mark.full_precision
def test_data_on_the_gpu_gives_the_same_model(cuda, data, kind):
    xp = select_backend(cuda).xp
    X, y, groups = data[0], np.round(data[1]), np.arange(120) // 2
    model = kind(3, max_iter=3, random_state=0)
    expected = model.fit(X, y, np.arange(120) % 3, groups=groups).predict(X)

    model.fit(
        xp.asarray(X), xp.asarray(y), xp.asarray(np.arange(120) % 3), groups=xp.asarray(groups)
    )

    assert model.device_ == "cuda:0"
    assert_close(model.predict(xp.asarray(X)).get(), expected, 1e-9)


def test_a_failed_refit_leaves_the_model_whole(data):
    frame = pd.DataFrame(data[0], columns=["a", "b"])
    model = MLPRegressor(3, max_iter=3, random_state=0).fit(frame, data[1])
    expected = model.predict(frame)
    with pytest.raises(ZeroDivisionError):
        model.set_params(callback=lambda step: 1 / 0).fit(frame[["a"]], data[1])
    assert np.array_equal(model.predict(frame), expected)


@pytest.mark.parametrize(
    ("parameters", "arguments", "error", "message"),
    [
        ({"solver": "trainlm"}, {}, ValueError, "Unknown solver 'trainlm'"),
        ({"alpha": -1}, {}, ValueError, "alpha must be"),
        ({"validation_fraction": 1}, {}, ValueError, "below 1"),
        ({"hidden_layer_sizes": (10**7, 10**7)}, {}, MemoryError, "narrower"),
        ({"memory_limit": 1000}, {}, MemoryError, "raise memory_limit"),
        ({"early_stopping": True}, {"groups": np.zeros(120)}, ValueError, "could hold out"),
        ({}, {"X_val": np.zeros((1, 2))}, ValueError, "together"),
        ({}, {"y": np.full(120, np.nan)}, ValueError, "y contains NaN"),
        ({}, {"X": np.full((120, 2), np.nan)}, ValueError, "X contains NaN"),
        ({}, {"y": np.zeros(3)}, ValueError, "inconsistent numbers of samples"),
    ],
)
def test_bad_input_is_refused(data, parameters, arguments, error, message):
    with pytest.raises(error, match=message):
        MLPRegressor(**parameters).fit(**{"X": data[0], "y": data[1]} | arguments)
