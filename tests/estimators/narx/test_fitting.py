import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares
from scipy.signal import lfilter, lfiltic
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from bench.identification import free_run_error, swing
from gpu_mlp import MLPRegressor, NARXRegressor
from gpu_mlp.estimators.dynamic.record import Record
from gpu_mlp.estimators.dynamic.training import Candidate
from gpu_mlp.estimators.narx.shooting import choose
from tests.estimators.narx.plants import (
    INPUT_LAGS,
    OUTPUT_LAGS,
    coupled_plant,
    quick,
    simple_plant,
)


def linear(*lags, **keywords):
    estimator = MLPRegressor((), alpha=0, max_iter=100, tol=1e-12)
    return NARXRegressor(*lags, estimator, validation_fraction=0, random_state=0, **keywords)


def coefficients(model):
    return np.r_[model.estimator_.coefs_[0][:, 0], model.estimator_.intercepts_[0]]


def test_a_linear_model_is_arx_in_the_open_loop_and_output_error_in_the_closed(rng):
    u = rng.normal(size=300)
    y = lfilter([0, 1], [1, -1.5, 0.7], u) + 0.5 * rng.normal(size=300)
    arx = np.linalg.lstsq(np.column_stack([y[1:-1], y[:-2], u[1:-1], np.ones(298)]), y[2:])[0]

    def errors(parameters):
        a1, a2, b, c = parameters
        poles = [1, -a1, -a2]
        return lfilter([1], poles, b * u[1:-1] + c, zi=lfiltic([1], poles, y[1::-1]))[0] - y[2:]

    output_error = least_squares(errors, arx, xtol=1e-14, ftol=1e-14).x
    assert abs(arx - output_error).max() > 0.1
    assert_allclose(coefficients(linear(2, 1, windows=()).fit(u, y)), arx, atol=1e-6)
    assert_allclose(coefficients(linear(2, 1, windows=[None]).fit(u, y)), output_error, atol=1e-6)


def test_lags_never_cross_from_one_experiment_to_the_next(rng):
    us, poles = [rng.normal(size=n) for n in (3, 40, 7, 19)], [1, -1.2, 0.5]
    ys = [lfilter([0, 2], poles, u, zi=20 * rng.normal(size=2))[0] for u in us]

    model = linear(2, 1).fit(us, ys)

    assert_allclose(coefficients(model), [1.2, -0.5, 2, 0], atol=1e-6)
    assert max(model.validation_errors_.values()) < 1e-6


def test_several_inputs_and_outputs():
    model = NARXRegressor(OUTPUT_LAGS, INPUT_LAGS, random_state=0)
    assert model.fit(*coupled_plant(400)).score(*coupled_plant(200, seed=1)) > 0.999


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-2)])
@pytest.mark.full_precision
def test_a_fit_on_the_gpu_matches_the_cpus(cuda, dtype, tolerance):
    u, y = simple_plant(50)
    ours, theirs = (
        quick(device=device, dtype=dtype, max_iter=2, alpha=0.1).fit(u, y)
        for device in (cuda, "cpu")
    )
    assert ours.validation_errors_ == pytest.approx(theirs.validation_errors_, rel=tolerance)
    assert_allclose(ours.simulate(u, y[:2]), theirs.simulate(u, y[:2]), atol=tolerance)


@pytest.mark.slow
def test_a_series_with_no_inputs():
    y = [0.3, 0.2]
    for _ in range(800):  # The Henon map.
        y.append(1 - 1.4 * y[-1] ** 2 + 0.3 * y[-2])
    model = quick(hidden_layer_sizes=5, max_iter=60, windows=(3,)).fit(None, y[:400])
    assert np.std(model.predict(None, y[400:])[2:] - y[402:]) < 0.02
    model.set_params(estimator__alpha=0).fit(None, y[:400])
    assert_allclose(model.forecast(y[:400], 4), y[400:404], atol=1e-3)


def test_with_no_output_lags_there_is_no_loop_to_close(rng):
    u = rng.normal(size=50)
    model = linear(0, [0]).fit(u, 3 * u + 1)
    assert list(model.validation_errors_) == [1]
    assert_allclose(model.simulate(u, []), 3 * u + 1, atol=1e-6)


def test_under_output_noise_the_default_halves_the_open_loops_error():
    (u, _, measured), (u_test, y_test, _) = swing(1000, seed=0), swing(1000, seed=1)
    closed = NARXRegressor(2, 2, random_state=0).fit(u, measured)
    opened = NARXRegressor(2, 2, windows=(), random_state=0).fit(u, measured)
    assert len(closed.estimator_.networks_) == 5
    assert closed.window_ > opened.window_ == 1
    errors = [free_run_error(model, u_test, y_test, 2) for model in (closed, opened)]
    assert errors[0] <= errors[1] / 2


@pytest.mark.slow
def test_the_cascaded_tanks(reference_data):
    path = reference_data("series/cascaded_tanks.csv")
    u, y, *test = np.loadtxt(path, delimiter=",", skiprows=1).T
    small = MLPRegressor(4, shortcut=True, alpha=0.3)
    models = (NARXRegressor(8, 8, small, random_state=seed).fit(u, y) for seed in range(5))
    assert np.median([free_run_error(model, *test, 8) for model in models]) <= 0.30
    assert free_run_error(NARXRegressor(8, 8, random_state=0).fit(u, y), *test, 8) < 0.75


def test_a_short_noisy_series_is_not_overfitted(reference_data):
    y = np.loadtxt(reference_data("series/sunspots.csv"), delimiter=",", skiprows=1)[:, 1]
    models = NARXRegressor(9, windows=(5,), random_state=0), linear(9, 0, windows=())
    ours, autoregression = (
        np.std((model.fit(None, y[:221]).predict(None, y) - y)[221:]) for model in models
    )
    assert ours < 1.1 * autoregression


@pytest.mark.parametrize(
    ("errors", "kept"),
    [
        ([1, 0.5, 0.6], 128),
        ([1, 0.5, 0.9], 32),
        ([1, 0.9, 1.1], 32),
        ([1, 1.1, np.inf], 1),
        ([np.inf, np.inf, np.inf], 1),
    ],
)
def test_which_stage_is_kept(errors, kept):
    stages = [
        Candidate(None, [], w, 0, error) for w, error in zip((1, 32, 128), errors, strict=True)
    ]
    assert choose(stages).window == kept


@given(
    lengths=st.lists(st.integers(1, 200), min_size=1, max_size=5),
    window=st.none() | st.integers(1, 100),
    fraction=st.floats(0, 0.9),
)
def test_windows_and_the_hold_out_keep_to_time_and_to_experiments(lengths, window, fraction):
    owners = np.repeat(np.arange(len(lengths)), lengths)
    record = Record(np.arange(len(owners)), owners[:, None], lengths)
    training, held = record.split(round(fraction * len(owners)))
    if held is not record:
        assert_array_equal(np.r_[training.X, held.X], record.X)
    for part in (training, held):
        runs = part.cut(window)
        assert_array_equal(runs.X, part.X)
        for piece in np.split(runs.Y[:, 0], runs.starts[1:]):
            assert len(set(piece)) == 1
            assert len(piece) <= (window or 200)


def test_units_do_not_matter():
    u, y = simple_plant(120)
    plain, shifted = quick().fit(u, y), quick().fit(1e-6 * u, 1e3 * y + 1e8)
    run = shifted.simulate(1e-6 * u, 1e3 * y[:2] + 1e8)
    assert_allclose((run - 1e8) / 1e3, plain.simulate(u, y[:2]), atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_decay_does_not_flatten_a_mild_nonlinearity(seed):
    u, y = simple_plant(200, seed)
    model = NARXRegressor(2, 2, random_state=seed).fit(u, y)
    assert free_run_error(model, *simple_plant(200, seed=9), 2) < 0.01  # A linear model has 0.2.


def test_constant_channels():
    u, y = simple_plant(120)
    u, y = np.column_stack([u, np.full(120, 3)]), np.column_stack([y, np.full(120, 7)])
    run = quick(max_iter=30, hidden_layer_sizes=10).fit(u, y).simulate(u, y[:2])
    assert_allclose(run, y, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"solver": "lrls"}, {"solver": "bfgs"}, {"loss": "huber"}])
def test_other_solvers_and_losses(settings):
    model = quick(max_iter=30, hidden_layer_sizes=10, **settings).fit(*simple_plant(200))
    assert model.score(*simple_plant(100, seed=1)) > 0.99


def test_max_time_is_for_the_whole_fit():
    model = quick(max_time=1e-6, windows=(4, 8)).fit(*simple_plant(100))
    assert list(model.validation_errors_) == [1]


def test_a_model_that_cannot_run_freely_warns():
    # The growth outweighs the rest, whose free run then overflows before LM can take a step.
    experiments = [2.0 ** np.arange(20), np.ones(2000)]
    with pytest.warns(ConvergenceWarning, match="diverges on its own training data"):
        linear(1, 0, windows=[None]).fit(None, experiments)


def test_a_failed_fit_leaves_the_model_whole():
    u, y = simple_plant(100)
    model = quick().fit(u, y)
    before = model.simulate(u, y[:2])

    def fail(iteration):
        raise RuntimeError

    with pytest.raises(RuntimeError):
        model.set_params(output_lags=5, estimator__callback=fail).fit(u, -y)
    assert_array_equal(model.simulate(u, y[:2]), before)


def test_a_grid_search_over_lags():
    search = GridSearchCV(quick(max_iter=15), {"output_lags": [1, 2]}, cv=TimeSeriesSplit(2))
    assert search.fit(*simple_plant(240)).best_params_ == {"output_lags": 2}
    assert not hasattr(search.best_estimator_.estimator, "networks_")


def test_ctrl_c_leaves_the_best_stage_so_far():
    def interrupt_the_second_stage(step):
        starts.append(step.n_iter == 1)
        if sum(starts) == 2:
            raise KeyboardInterrupt

    starts, (u, y) = [], simple_plant(100)
    model = quick(alpha=0.01, callback=interrupt_the_second_stage)
    with pytest.raises(KeyboardInterrupt):
        model.fit(u, y)
    assert list(model.validation_errors_) == [model.window_]
    assert model.score(u, y) > 0.9


def test_by_default_a_series_with_no_inputs_runs_in_short_windows():
    model, (u, y) = quick(windows="auto", max_iter=1), simple_plant(100)
    assert list(model.fit(u, y).validation_errors_) == [1, 32, 128]
    assert list(model.fit(None, y).validation_errors_) == [1, 8]
