"""`is_extrapolating`, on rows whose place is known by construction."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_mlp import MLPClassifier, MLPRegressor, load
from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.data.arrays import move
from gpu_mlp.fitting.scaling import input_transforms
from gpu_mlp.io import to_c
from gpu_mlp.model.domain import Domain, Region
from tests.io.compiled import Compiled
from tests.io.models import with_parts

QUICK = {"max_iter": 1, "early_stopping": False, "alpha": 0, "device": "cpu", "random_state": 0}
PROBES = {
    (0.5, 100.5, 0.5, 7): False,
    (0.05, 100.05, 0.99, 7): False,
    (0.5, 100.5, 1.2, 7): True,  # Outside a range.
    (0.5, 100.5, -0.2, 7): True,
    (0.5, 100.5, 0.5, 7.0001): True,  # The constant has changed.
    (0.2, 100.8, 0.5, 7): True,  # Inside every range, but off the span.
}
ROWS, FLAGS = np.array(list(PROBES)), np.array(list(PROBES.values()))


def plant(n_rows=200):
    """Two inputs that move together, one by itself, and a constant."""
    a, b, noise = np.random.default_rng(0).uniform(size=(3, n_rows))
    return np.c_[a, 100 + a + 0.04 * (noise - 0.5), b, np.full(n_rows, 7)]


def fitted(X, **settings):
    return MLPRegressor(1, **QUICK, **settings).fit(X, X[:, 0])


def region_of(X):
    inputs = input_transforms(True, X, np.ones(len(X)))
    return Region.around(np.array([X.min(axis=0), X.max(axis=0)]), inputs, Domain.of(inputs, X))


def in_c(model, rows, folder, dtype="float64"):
    function = Compiled(to_c(model, folder, dtype=dtype), dtype).symbol("is_extrapolating")
    return np.array([function(row.ctypes) for row in np.ascontiguousarray(rows, dtype)], bool)


@pytest.mark.parametrize("kind", [MLPRegressor, MLPClassifier])
def test_rows_are_flagged_on_either_device_and_after_saving(kind, device, tmp_path):
    backend, X = select_backend(device), plant()
    with backend.activate():
        X, rows = backend.xp.asarray(X), backend.xp.asarray(ROWS)
    model = kind(1, **QUICK | {"device": device}).fit(X, plant()[:, 0] > 0.5)
    model.save(tmp_path / "model.npz")
    flags = load(tmp_path / "model.npz").is_extrapolating(rows)
    assert type(flags) is type(rows)
    assert_array_equal(move(flags, CPU), FLAGS, strict=True)


def test_dask_rows_train_and_are_flagged():
    da = pytest.importorskip("dask.array")
    client = pytest.importorskip("distributed").Client
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with client(processes=False, n_workers=2, threads_per_worker=1, **local):
        flags = fitted(da.from_array(plant(), 70)).is_extrapolating(da.from_array(ROWS, 4))
        assert_array_equal(flags.compute(), FLAGS, strict=True)


@pytest.mark.parametrize("shape", ["uniform", "normal", "factors"])
@pytest.mark.parametrize(("n_rows", "n_inputs"), [(12, 2), (30, 8), (40, 100), (300, 20)])
def test_fresh_rows_are_seldom_flagged(rng, shape, n_rows, n_inputs):
    shares = []
    for _ in range(20):
        X = getattr(rng, "uniform" if shape == "uniform" else "normal")(size=(600, n_inputs))
        if shape == "factors":
            rank = n_inputs // 4 + 1
            X = rng.normal(size=(600, rank)) @ rng.normal(size=(rank, n_inputs)) + 0.1 * X
        shares.append(region_of(X[:n_rows]).excludes(X[n_rows:]).mean())
    assert np.mean(shares) < 0.1


def test_the_corners_of_a_design_are_inside_it(rng):
    region = region_of(rng.uniform(size=(200, 8)))
    assert not region.excludes(rng.choice([0.05, 0.95], (100, 8))).any()


def spectra(rng, n_rows, n_inputs):
    """Mixtures of three peaks; and the same with a fourth, too small to leave any range."""
    place = np.linspace(0, 1, n_inputs)
    peaks = np.exp(-(((place - np.c_[[0.2, 0.5, 0.8]]) / 0.3) ** 2))
    X = rng.uniform(size=(n_rows, 3)) @ peaks + 1e-3 * rng.normal(size=(n_rows, n_inputs))
    return X, X.mean(axis=0) + 0.05 * np.exp(-(((place - 0.4) / 0.1) ** 2))


def test_thousands_of_columns_keep_a_few_axes(rng):
    X, strange = spectra(rng, 400, 3000)
    region = region_of(X)
    assert region.correlations.axes.shape[1] <= 32
    assert region.excludes(np.array([X.mean(axis=0), strange])).tolist() == [False, True]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_later_rows_widen_the_region_and_none_is_forgotten(method):
    X, later = plant(), plant(20) + np.array([0, 0.1, 2, 0])
    model = fitted(X, warm_start=True)
    assert model.is_extrapolating(later).all()
    getattr(model, method)(later, later[:, 0])
    assert not model.is_extrapolating(np.vstack([X, later])).any()
    assert model.is_extrapolating(ROWS[-3:]).all()


def test_more_epochs_on_the_same_rows_keep_the_margins():
    X, model = plant(20), MLPRegressor(1, device="cpu")
    bounds = [model.partial_fit(X, X[:, 0]).model_.region.bounds for _ in range(3)]
    assert_array_equal(bounds[0], bounds[2])


def test_a_model_with_only_a_range_goes_by_it_and_one_with_none_says_so(tmp_path):
    model = with_parts(fitted(plant()), domain=None)
    assert_array_equal(model.is_extrapolating(ROWS), [*FLAGS[:-1], False])
    assert_array_equal(in_c(model, ROWS, tmp_path), [*FLAGS[:-1], False])
    assert model.is_extrapolating(ROWS * np.nan).all()
    with pytest.raises(ValueError, match="imported without the range"):
        with_parts(model, input_range=None).is_extrapolating(ROWS)


def test_a_logged_input_has_its_margin_in_decades(rng, tmp_path):
    a, noise = rng.uniform(size=(2, 200))
    X = np.c_[10 ** (6 * a), a + 0.02 * noise]
    inputs = input_transforms(True, X, np.ones(200), logged=[True, False], floors=np.full(2, 0.5))
    model = fitted(X)
    model = with_parts(model, inputs=inputs, domain=Domain.of(inputs, X))
    rows = np.array([[10, 0.18], [1e3, 0.51], [10, 0.5], [0.6, 0.02], [0, 0.02], [-1, 0.02]])
    assert model.is_extrapolating(rows).tolist() == [False] * 2 + [True] * 4
    assert in_c(model, rows, tmp_path).tolist() == [False] * 2 + [True] * 4


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("wide", [False, True])
def test_c_flags_the_same_rows(rng, dtype, wide, tmp_path):
    X, strange = spectra(rng, 30, 40) if wide else (plant(), ROWS[-1])
    model, shares = fitted(X), np.linspace(0, 1, len(X))[:, None]
    rows = X + shares * (strange - X.mean(axis=0))
    expected = model.is_extrapolating(rows)
    assert 0 < expected.mean() < 1
    assert_array_equal(
        in_c(model, np.vstack([rows, rows[0] * np.nan]), tmp_path, dtype), [*expected, True]
    )


def test_later_rows_never_narrow_the_span_of_correlated_inputs(rng):
    X = rng.normal(size=(200, 1)) + 0.05 * rng.normal(size=(200, 2))
    model = MLPRegressor(1, solver="adam", random_state=0).partial_fit(X, X[:, 0])
    assert model.is_extrapolating([[1, -1]]).all()
    assert not model.partial_fit(np.zeros((3, 2)), np.zeros(3)).is_extrapolating(X).any()
