import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gpu_mlp import MLPRegressor, StateSpaceRegressor, load
from gpu_mlp.io import to_c
from gpu_mlp.plot import free_run, residual_correlations
from tests.estimators.dynamic.plants import (
    LINEAR,
    error_of,
    linear_plant,
    saturating_plant,
    state_space,
)
from tests.io.compiled import STRICT, Compiled, run_tool
from tests.reference import assert_close, derivative

U, Y = saturating_plant(120, seed=1)


@pytest.fixture(scope="module")
def model():
    return state_space(2, MLPRegressor(6), dead_time=[0, 3]).fit(*saturating_plant(600))


def test_hidden_units_follow_a_plant_that_a_line_cannot(model):
    line = clone(model).set_params(estimator=LINEAR).fit(*saturating_plant(600))
    assert error_of(model, U, Y) < 0.05 < error_of(line, U, Y) / 4
    assert (model.n_states_, model.dead_time_.tolist()) == (2, [0, 3])
    assert "u1 3" in model.summary()


def test_a_run_is_the_static_model_fed_its_own_states(model):
    state, run = model.initial_state(U[:50], Y[:50])[:2], list(Y[:50])
    for t in range(50, 120):
        state, y = np.split(model.estimator_.predict([[*state, U[t, 0], U[t - 3, 1]]])[0], 2)
        run.append(y)
    assert_allclose(model.simulate(U, Y[:50]), run, rtol=1e-9)
    assert_allclose(model.forecast(Y[:50], 70, U), run[50:], rtol=1e-9)


def test_the_jacobian_by_the_inputs_matches_finite_differences(model):
    def run(nudges):
        later = U[10:18] + U.std(axis=0) * nudges.reshape(8, 2)
        return model.simulate(np.vstack([U[:10], later]), Y[:10]) / Y.std(axis=0)

    jacobian = model.simulate_with_jacobian(U[:18], Y[:10])[1][:, :, 10:]
    expected = derivative(run, np.zeros(16)).reshape(jacobian.shape)
    assert_close(jacobian * U.std(axis=0) / Y.std(axis=0)[:, None, None], expected, 1e-6)


@pytest.mark.parametrize("n_given", [3, 50, 90])
def test_a_linear_plant_and_its_state_are_found_exactly(n_given):
    model = state_space().fit(*linear_plant(300))
    assert error_of(model, *linear_plant(120, seed=1), n_given) < 1e-5


def test_the_order_and_the_dead_time_are_found():
    model = state_space("auto", dead_time="auto").fit(*linear_plant(1000, noise=0.05, delay=20))
    assert model.n_states_ == 2
    assert model.dead_time_.tolist() == [20]
    assert error_of(model, *linear_plant(200, seed=1, delay=20)) < 0.01


def test_experiments_each_have_their_own_state():
    us, ys = zip(*(linear_plant(n, seed=n) for n in (90, 7, 150, 60)), strict=True)
    assert error_of(state_space().fit(us, ys), *linear_plant(120, seed=1)) < 1e-4


def test_gaps_in_the_outputs(rng):
    (u, y), (u_test, y_test) = linear_plant(500), linear_plant(120, seed=1)
    y[rng.uniform(size=500) < 0.3] = y[200:260] = np.nan
    gappy = np.where(np.arange(120) % 3, y_test, np.nan)
    model = state_space().fit(u, y)
    assert_allclose(model.simulate(u_test, gappy[:50])[1:], y_test[1:], atol=0.01)
    assert_allclose(model.predict(u_test, gappy)[1:], y_test[1:], atol=0.01)
    assert model.score(u_test, gappy) > 0.9999


def test_an_integrator():
    u, u_test = linear_plant(600)[0], linear_plant(600, seed=1)[0]
    y, y_test = (lfilter([0, 1], np.poly([1, 0.7]), each) for each in (u, u_test))
    assert error_of(state_space().fit(u, y), u_test, y_test + 50) < 1e-3


def test_a_growing_record_gives_a_model_that_follows_it():
    u = linear_plant(300)[0]
    y = lfilter([0, 1], [1, -1.01], u)
    assert error_of(state_space(1).fit(u, y), u, y) < 0.01


def test_predict_corrects_the_state_as_a_kalman_filter_would(rng):
    u, disturbance = rng.normal(size=(2, 1500))
    y = lfilter([0, 1], [1, -0.95], u + 0.3 * disturbance)
    errors = y - state_space(1).fit(u, y).predict(u, y)
    assert errors[100:].std() == pytest.approx(0.3, rel=0.1)  # A free run has 0.96.


def test_a_series_with_no_inputs():
    y = np.sin(0.3 * np.arange(330)) + 2
    model = state_space(windows="auto").fit(None, y[:300])
    assert_allclose(model.forecast(y[:300], 30), y[300:], atol=1e-4)


def test_constant_channels():
    u, y = linear_plant(200)
    u, y = np.column_stack([u, np.full(200, 3)]), np.column_stack([y, np.full(200, 7)])
    assert_allclose(state_space().fit(u, y).simulate(u, y[:20]), y, atol=1e-3)


@pytest.mark.slow
@pytest.mark.full_precision
def test_a_fit_on_the_gpu_matches_the_cpus(cuda):
    u, y = linear_plant(40)
    y, runs = np.tanh(y / 3), []
    for device in (cuda, "cpu"):
        estimator = MLPRegressor(2, max_iter=2, device=device)
        model = state_space(1, estimator, validation_fraction=0).fit(u, y)
        assert model.estimator_.hidden_layer_sizes_ == (2,)
        runs.append(model.simulate(u, y[:8]))
    assert_allclose(*runs, atol=1e-6)


def test_a_loaded_model_is_the_same(model, tmp_path):
    model.save(tmp_path / "plant.npz")
    loaded = load(tmp_path / "plant.npz")
    assert loaded.summary() == model.summary()
    assert_array_equal(loaded.predict(U, Y), model.predict(U, Y))
    assert_array_equal(*(each.simulate(U, Y[:9], return_std=True) for each in (loaded, model)))


def test_a_crashed_fit_opens_as_a_model_and_ends_as_an_unbroken_one(tmp_path):
    file, steps, data = tmp_path / "fit.npz", [], saturating_plant(200)

    def crash(step):
        steps.append(step)
        if len(steps) == 3:
            raise RuntimeError

    unbroken = state_space(2, MLPRegressor(3, max_iter=4), dead_time=[0, 3]).fit(*data)
    model = clone(unbroken).set_params(
        estimator__checkpoint=file, estimator__checkpoint_interval=0, estimator__callback=crash
    )
    with pytest.raises(RuntimeError):
        model.fit(*data)
    assert load(file).score(U, Y) > 0.8
    assert_array_equal(model.fit(*data).simulate(U, Y[:9]), unbroken.simulate(U, Y[:9]))


def test_the_c_follows_readings_and_runs_freely_as_python_does(model, tmp_path):
    export, y = to_c(model, tmp_path, "plant"), Y.copy()
    run_tool("g++", "-x", "c++", *STRICT, "-fsyntax-only", export.source)
    y[60, 0] = np.nan
    code, state, run = Compiled(export), model.initial_state(U[:50], y[:50]), y.copy()
    for t in range(50, 120):
        code.symbol("observe" if t < 70 else "step")(state.ctypes, U[t].ctypes, run[t].ctypes)
    assert_allclose(run[70:], model.simulate(U, y[:70])[70:], rtol=1e-9)

    def step(values):
        following, outputs = values[:-2].copy(), np.empty(2)
        code.symbol("step")(following.ctypes, values[-2:].ctypes, outputs.ctypes)
        return np.append(following[:2], outputs)

    jacobian = np.full((4, len(state) + 2), np.nan)
    code.symbol("step_jacobian")(state.ctypes, U[0].ctypes, jacobian.ctypes)
    assert_close(jacobian, derivative(step, np.append(state, U[0])), 1e-6)


def test_the_plots(model):
    pytest.importorskip("matplotlib.pyplot")
    y = np.where(np.arange(120)[:, None] == 70, np.nan, Y)
    drawn = [panel.lines[1].get_ydata() for panel in free_run(model, U, y)]
    assert_allclose(drawn, model.simulate(U, y[: model.max_lag_]).T)
    for panel in residual_correlations(model, U, y).flat:
        assert (abs(panel.containers[0].datavalues) <= 1).all()


def test_columns_keep_their_names():
    u, y = (pd.DataFrame({name: each}) for name, each in zip("vh", linear_plant(99), strict=True))
    model = state_space().fit(u, y)
    assert "  h  RMSE" in model.summary()
    with pytest.raises(ValueError, match=r"Pass \['v'\]"):
        model.simulate(y, y[:9])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_states": 0}, "n_states"),
        ({"n_states": "many"}, "n_states"),
        ({"n_states": 90}, "too few.* for 90 states"),
        ({"dead_time": -1}, "dead_time must be"),
        ({"dead_time": [1, 2, 3]}, "each of the 2 inputs"),
        ({"dead_time": 500}, "lower n_states or dead_time"),
        ({"windows": ()}, "only in free runs"),
        ({"estimator": MLPRegressor(n_networks=3)}, "cannot use its estimator's n_networks"),
        ({"estimator": MLPRegressor(solver="adam")}, "LM alone"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        StateSpaceRegressor(**settings).fit(U, Y)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((U[:4], Y[:4]), "too few"),
        (([], []), "no measured sample"),
        ((U, Y * [1, np.nan]), "y1 has no measured sample"),
        ((U * [np.nan, 1], Y), "u contains NaN at sample 0"),
        ((U, Y * np.inf), "y contains infinity"),
    ],
)
def test_bad_data(data, message):
    model = StateSpaceRegressor()
    with pytest.raises(ValueError, match=message):
        model.fit(*data)
    with pytest.raises(NotFittedError):
        model.summary()


@pytest.mark.slow
def test_a_model_of_a_short_record_runs_from_anywhere_in_it(reference_data):
    path = reference_data("series/cascaded_tanks.csv")
    u, y = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1)).T
    model = StateSpaceRegressor(random_state=0).fit(u, y)
    assert min(model.score(u[start:], y[start:]) for start in range(0, 800, 80)) > 0.8
