"""A model that carries on keeps what its earlier rows taught, unless the new ones contradict it."""

from copy import deepcopy

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression, Ridge

from gpu_mlp import MLPClassifier, MLPRegressor, MLPRegressorCV, Range, load
from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.data.arrays import move
from gpu_mlp.io import from_sklearn
from gpu_mlp.model.density import MOST_CELLS, Density
from tests.reference import assert_close

WARM = {"warm_start": True, "random_state": 0}
LINE = {"hidden_layer_sizes": (), "alpha": 3.0, "scaling": False, "early_stopping": False, **WARM}


def surface(X):
    return np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1]


def rows(rng, count, low=-1.5, high=1.5, noise=0.1):
    X = rng.uniform([low, -1], [high, 1], (count, 2))
    return X, surface(X) + noise * rng.normal(size=count)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def assert_honest(model, X, y):
    mean, std = model.predict(X, return_std=True)
    assert np.mean(abs(mean - y) < 1.96 * std) > 0.85
    assert np.median(std) < 2 * rmse(model, X, y)


@pytest.fixture
def line(rng):
    X = rng.normal(size=(90, 3))
    return X, X @ [1, -2, 0.5] + 4 + rng.normal(size=90)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("n_networks", [1, 2])
def test_a_line_carried_on_is_ridge_regression_on_all_the_rows(line, device, method, n_networks):
    X, y = map(select_backend(device).xp.asarray, line)
    model = MLPRegressor(n_networks=n_networks, **LINE).fit(X[:60], y[:60])
    for part in (slice(60, 61), slice(61, 75), slice(75, 90)):
        getattr(model, method)(X[part], y[part])
    assert_close(move(model.predict(X), CPU), Ridge(3.0).fit(*line).predict(line[0]), 1e-5)


def test_its_error_bars_have_the_curvature_of_all_the_rows_each_once(line, tmp_path):
    X, y = line
    MLPRegressor(**LINE).fit(X[:60], y[:60]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    for part in (slice(40, 80), slice(70, 90), slice(10), slice(10)):
        model.partial_fit(X[part], y[part])
    root, design = model.model_.uncertainty.curvature.root, np.c_[X, np.ones(90)]
    assert_close(np.linalg.inv(root.T @ root), design.T @ design + np.diag([3, 3, 3, 0]), 1e-6)
    # A step takes the rows that come again for an even share of the earlier curvature.
    assert_close(model.predict(X), Ridge(3.0).fit(X, y).predict(X), 1e-2)
    assert "On 30 held-out rows" in model.summary()


def test_a_linear_classifier_carried_on_is_near_logistic_regression_on_all_the_rows(rng):
    X = rng.normal(size=(600, 2))
    y = X @ [1.5, -1] + rng.logistic(size=600) > 0
    model = MLPClassifier(**LINE).fit(X[:500], y[:500]).partial_fit(X[500:], y[500:])
    expected = LogisticRegression(alpha=3, tol=1e-10).fit(X, y).predict_proba(X)
    assert_close(model.predict_proba(X), expected, 2e-3)


@pytest.mark.parametrize(
    ("options", "later"),
    [
        ({}, {}),
        ({}, {"frozen_layers": [0]}),
        ({"n_networks": 3}, {}),
        ({"dtype": "float32", "scaling": "whiten"}, {}),
        ({"loss": "huber"}, {}),
        ({"solver": "lbfgs"}, {}),
        ({"solver": "adam", "learning_rate_init": 0.02, "max_iter": 300}, {}),
    ],
    ids=str,
)
def test_a_few_more_rows_spoil_neither_the_model_nor_its_error_bars(rng, options, later):
    model, fresh = MLPRegressor(8, **WARM, **options).fit(*rows(rng, 300)), rows(rng, 1000)
    before = rmse(model, *fresh)
    for _ in range(3):
        model.set_params(**later).fit(*rows(rng, 6))
    assert rmse(model, *fresh) < 1.15 * before
    assert_honest(model, *fresh)


SETTINGS = {
    "poisson": ({"loss": "poisson"}, lambda y: np.exp(y / 2)),
    "quantile": ({"loss": "quantile"}, None),
    "log": ({"target_transform": "log"}, lambda y: np.exp(y / 2)),
    "two targets": ({"output_weight": [1, 2]}, lambda y: np.c_[y, 100 * y]),
    "hints": ({"hints": Range(-4, 4)}, None),
    "smoothness": ({"penalty": "smoothness_2"}, None),
    "stop": ({"early_stopping": True}, None),
    "shortcut": ({"shortcut": True, "solver": "hessian_free"}, None),
}


@pytest.mark.parametrize(("options", "change"), SETTINGS.values(), ids=SETTINGS)
def test_it_remembers_under_other_objectives(rng, options, change):
    def changed(X, y):
        return X, change(y) if change else y

    model, fresh = MLPRegressor(6, **WARM, **options), changed(*rows(rng, 500))
    before = model.fit(*changed(*rows(rng, 200))).score(*fresh)
    for batch in rows(rng, 8), rows(rng, 25, 1, 3.2):
        model.fit(*changed(*batch))
    assert model.score(*fresh) > before - 0.03


def test_missing_labels_groups_and_validation_rows_are_carried_on_with(rng):
    X = rng.uniform(-1, 1, (700, 2))
    Y = 1.0 * (X > 0)
    gapped = np.where(np.arange(1400).reshape(-1, 2) % 7, Y, np.nan)
    model = MLPClassifier(3, allow_missing=True, **WARM).fit(X[:100], gapped[:100])
    for part in slice(100, 110), slice(110, 200):
        groups = np.arange(700)[part] // 2
        model.fit(X[part], gapped[part], groups=groups, X_val=X[200:220], y_val=Y[200:220])
    assert model.score(X[220:], Y[220:]) > 0.93


@pytest.mark.parametrize("change", [0, 3])
def test_the_gpu_carries_on_as_the_cpu_does(rng, cuda, change):
    first = MLPRegressor(2, max_iter=3, early_stopping=False, device="cpu", **WARM)
    first.fit(*rows(rng, 30))
    X, y = rows(rng, 4, 1, 2)
    expected = deepcopy(first).partial_fit(X, y + change).predict(X, return_std=True)
    X, y = map(select_backend(cuda).xp.asarray, (X, y))
    found = first.set_params(device=cuda).partial_fit(X, y + change).predict(X, return_std=True)
    assert_close([move(each, CPU) for each in found], np.array(expected), 1e-4)


def test_an_import_is_not_spoilt_by_a_few_rows_but_can_be_recalibrated(rng):
    theirs = neural_network.MLPRegressor(
        hidden_layer_sizes=10, activation="tanh", solver="lbfgs", tol=1e-3, random_state=0
    )
    model, (X, y), few = from_sklearn(theirs.fit(*rows(rng, 300))), rows(rng, 500), rows(rng, 12)
    assert rmse(deepcopy(model).fit(*few).fit(*few), X, y) < 1.2 * rmse(model, X, y)
    assert model.fit(X[:30], y[:30] + 2).score(X, y + 2) > 0.9


def test_a_search_carries_on_too(rng):
    model = MLPRegressorCV([6], alphas=[0.01, 1], cv=2, **WARM).fit(*rows(rng, 200))
    assert rmse(model.fit(*rows(rng, 5)).partial_fit(*rows(rng, 1)), *rows(rng, 1000)) < 0.125


def test_a_model_saved_without_its_curvature_still_remembers(rng, tmp_path):
    MLPRegressor(8, **WARM).fit(*rows(rng, 300)).save(tmp_path / "model", error_bars=False)
    assert rmse(load(tmp_path / "model").fit(*rows(rng, 8)), *rows(rng, 1000)) < 0.125


def test_batches_add_up_to_nearly_one_fit_of_them_all(rng):
    model, fresh = MLPRegressor(8, **WARM).fit(*rows(rng, 60)), rows(rng, 1000, noise=0)
    before = rmse(model, *fresh)
    for _ in range(30):
        model.partial_fit(*rows(rng, 15))
    assert rmse(model, *fresh) < 0.6 * before
    assert model.noise_std_ == pytest.approx(0.1, rel=0.25)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_rows_from_next_door_are_learnt_and_the_old_ground_is_kept(rng, noise):
    model = MLPRegressor(12, **WARM).fit(*rows(rng, 300, -1.5, 0.5, noise))
    model.fit(*rows(rng, 100, 0.5, 1.3, noise))
    for ends in (-1.5, 0.5), (0.5, 1.3):
        assert rmse(model, *rows(rng, 500, *ends, 0)) < 0.01 + noise
    mean, std = model.predict((fresh := rows(rng, 500, -1.5, 1.3, noise))[0], return_std=True)
    assert np.mean(abs(mean - fresh[1]) < 1.96 * std) > 0.85


def test_a_far_wider_range_is_learnt_with_the_named_layers(rng):
    near, far = rng.uniform(0, 0.5, (100, 1)), rng.uniform(0.5, 20, (300, 1))
    model = MLPRegressor(12, **WARM)
    for X in near, far:
        model.fit(X, np.cos(X[:, 0]) + 0.05 * rng.normal(size=len(X)))
    X = np.vstack([near, far])
    assert rmse(model, X, np.cos(X[:, 0])) < 0.03
    assert (model.hidden_layer_sizes_, model.activation_) == ((12,), "tanh")
    assert np.array_equal(model.input_range_[:, 0], [X.min(), X.max()])
    assert "On 60 held-out rows" in model.summary()
    assert_honest(model, X, np.cos(X[:, 0]) + 0.05 * rng.normal(size=400))


def test_small_batches_may_creep_far_out_of_the_first_range(rng):
    def batch(count, low, high):
        X = rng.uniform(low, high, (count, 1))
        return X, np.cos(2 * X[:, 0]) + 0.05 * rng.normal(size=count)

    model = MLPRegressor(24, **WARM).fit(*batch(60, 0, 1))
    for low in np.arange(1, 7, 0.4):
        model.partial_fit(*batch(12, low, low + 0.4))
    fresh = batch(1000, 0, 7)
    assert model.score(*fresh) > 0.9
    assert_honest(model, *fresh)


def test_a_far_wider_range_leaves_frozen_layers_frozen(rng):
    model = MLPRegressor(4, **WARM).fit(*rows(rng, 60, 0, 0.3))
    hidden = model.coefs_[0]
    assert np.array_equal(model.set_params(frozen_layers=[0]).fit(*rows(rng, 60)).coefs_[0], hidden)


@pytest.mark.parametrize("keeps_the_first", [False, True])
def test_a_model_that_saw_only_noise_takes_up_what_more_rows_show(rng, keeps_the_first):
    (X, y), fresh = rows(rng, 308), rows(rng, 500, noise=0)
    y[:8] = rng.normal(size=8)
    model = MLPRegressor(8, **WARM).fit(X[:8], y[:8])
    first = 0 if keeps_the_first else 8
    assert model.fit(X[first:], y[first:]).score(*fresh) > 0.97


def test_an_input_that_was_switched_off_can_come_back(rng):
    X = rng.uniform(-1, 1, (500, 2))
    X[:200, 1] *= 1e-3
    y = surface(X) + 0.05 * rng.normal(size=500)
    model = MLPRegressor(8, **WARM).fit(X[:200], y[:200]).fit(X[200:], y[200:])
    assert rmse(model, X, surface(X)) < 0.03


def test_a_logged_column_may_later_hold_zero_or_less(rng):
    X = 10 ** rng.uniform(-3, 1, (60, 1))
    model = MLPRegressor(max_iter=20, **WARM).fit(X, X[:, 0] ** 1.5)
    assert model.target_scaling_.logged.all()
    model.partial_fit([[0.0], [-0.1]], [0.0, 0.0])
    assert model.score(X, X[:, 0] ** 1.5) > 0.98
    assert abs(model.predict([[-0.1]])) < 0.5


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(("count", "frozen"), [(20, [0]), (150, [])])
def test_rows_of_a_changed_system_overrule_the_earlier_ones(rng, method, count, frozen):
    model = MLPRegressor(8, **WARM).fit(*rows(rng, 600)).set_params(frozen_layers=frozen)
    (X, y), (fresh, answers) = rows(rng, count), rows(rng, 1000)
    assert getattr(model, method)(X, 1.5 * y + 1).score(fresh, 1.5 * answers + 1) > 0.93
    assert_honest(model, fresh, 1.5 * answers + 1)


@pytest.mark.parametrize("count", [1, 6])
def test_a_wild_value_among_a_few_new_rows_is_left_out(rng, count):
    model, (X, y) = MLPRegressor(8, **WARM).fit(*rows(rng, 200)), rows(rng, count)
    y[-1] = -9999
    with pytest.warns(UserWarning, match="-9999 in y"):
        assert model.partial_fit(X, y).discounted_rows_.tolist() == [count - 1]
    assert rmse(model, *rows(rng, 1000)) < 0.125


def test_one_stray_row_overrules_nothing(rng):
    model, (X, y) = MLPRegressor(8, **WARM).fit(*rows(rng, 300)), rows(rng, 10)
    y[0] += 2
    assert rmse(model.fit(X, y), *rows(rng, 1000)) < 0.125


@pytest.mark.parametrize("options", [{}, {"n_networks": 2}, {"solver": "lbfgs"}], ids=str)
def test_rows_of_one_class_do_not_make_a_classifier_forget_the_others(options):
    X, y = make_blobs(900, centers=[[0, 0], [3, 0], [0, 3]], random_state=0)
    model = MLPClassifier(4, **WARM, **options).fit(X[:200], y[:200])
    before, ones = model.score(X[500:], y[500:]), 200 + np.flatnonzero(y[200:500] == 1)[:30]
    assert model.fit(X[ones], y[ones]).score(X[500:], y[500:]) > before - 0.02


def test_a_classifier_follows_labels_that_have_changed():
    X, y = make_blobs(900, centers=[[0, 0], [4, 0], [0, 4]], random_state=0)
    model, moved = MLPClassifier(4, **WARM).fit(X[:400], y[:400]), (y + 1) % 3
    assert model.fit(X[400:500], moved[400:500]).score(X[500:], moved[500:]) > 0.9


def test_epochs_over_the_fitted_rows_go_on_learning_where_the_fit_was_cut_short(rng):
    X, y = rows(rng, 200)
    model = MLPRegressor(8, max_iter=2, early_stopping=False, **WARM).fit(X, y)
    for part in 4 * np.split(np.arange(200), 4):
        model.partial_fit(X[part], y[part])
    assert rmse(model, X, y) < 0.15


def test_a_stream_outgrows_the_scaling_of_its_first_call(rng):
    model = MLPRegressor(8, learning_rate_init=0.01, random_state=0)
    model.partial_fit(*rows(rng, 30, 0, 0.01))
    for _ in range(40):
        model.partial_fit(*rows(rng, 50))
    assert model.score(*rows(rng, 500)) > 0.9


@pytest.mark.parametrize("is_fitted", [False, True])
def test_partial_fit_keeps_a_checkpoint(rng, tmp_path, is_fitted):
    model, seen = MLPRegressor(2, **WARM), []
    if is_fitted:
        model.fit(*rows(rng, 30))
    path, batch = tmp_path / "progress", rows(rng, 5)
    expected = deepcopy(model).partial_fit(*batch).predict(batch[0])
    model.set_params(checkpoint=path, callback=lambda step: seen.append(path.exists()))
    assert np.array_equal(model.partial_fit(*batch).predict(batch[0]), expected)
    assert set(seen) == {True}
    assert not path.exists()


def test_an_epoch_names_the_settings_that_it_cannot_act_on(rng):
    with pytest.warns(UserWarning, match="early_stopping=True and error_bars=True"):
        MLPRegressor(2, early_stopping=True, error_bars=True).partial_fit(*rows(rng, 5))


def test_a_density_keeps_the_moments_of_its_rows_but_no_row(rng):
    X = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 3)) * [1e-6, 1, 1e6]
    density = Density.of(X[:100], np.ones(100))
    for part in np.split(X[100:], [1, 2, 100, 200, 299]):
        density = density.joined(Density.of(part, np.ones(len(part))))
    shares, units = density.weights / 400, X.std(axis=0)
    means, axes = (density.means - X.mean(axis=0)) / units, density.axes / units
    covariance = np.einsum("c,cki,ckj", shares, axes, axes) + means.T @ (shares[:, None] * means)
    assert_close(covariance, np.corrcoef(X.T), 1e-10)
    assert len(shares) <= MOST_CELLS
    assert density.counts.min() >= 8


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_streamed_rows_are_added_as_those_in_memory_are(line, tmp_path, solver):
    X, y = np.tile(line[0], (40, 1)) + np.linspace(0, 0.1, 3600)[:, None], np.tile(line[1], 40)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = MLPRegressor(solver=solver, memory_limit=40_000, **LINE)
    for part in slice(1800), slice(1800, None), slice(1800, None):
        model.fit(mapped[part], y[part])
    assert_close(model.predict(X), Ridge(3.0).fit(X, y).predict(X), 1e-2)


@pytest.mark.slow
def test_the_error_bars_narrow_where_later_rows_widen_the_range(rng):
    def rows(low, high, count):
        X = rng.uniform(low, high, (count, 1))
        return X, X[:, 0] + 0.02 * rng.normal(size=count)

    model = MLPRegressor(2, max_iter=20, random_state=0).fit(*rows(0, 1, 80))
    model.partial_fit(*rows(1, 1.4, 15))
    assert model.predict([[1.35]], return_std=True)[1] < 0.05
