"""What `NARXRegressor` and `StateSpaceRegressor` both promise."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import dlti, lfilter

from bench.plants import TUNED
from gpu_mlp import MLPRegressor, NARXRegressor, StateSpaceRegressor, WildValueWarning, plot, prune
from gpu_mlp.estimators.dynamic import training
from gpu_mlp.estimators.dynamic.screening import without_wild_values
from gpu_mlp.estimators.dynamic.series import Channels, Experiment
from gpu_mlp.io import to_casadi, to_onnx
from tests.estimators.dynamic.plants import (
    LINEAR,
    POLES,
    ZEROS,
    error_of,
    linear_plant,
    narx,
    saturating_plant,
    state_space,
)
from tests.reference import assert_close
from tests.tiers import slow_except

both = pytest.mark.parametrize("make", [narx, state_space])
SMALL = MLPRegressor(3, shortcut=True, max_iter=8)


def held_out_errors(model):
    """The model's, a linear model's and the mean's, as the summary gives them."""
    found = re.search(r"RMSE (\S+) +linear (\S+) +mean (\S+)", model.summary())
    return tuple(map(float, found.groups()))


@both
def test_the_summary_gives_errors_in_the_users_units(make):
    u, y = linear_plant(1000, noise=0.5)
    ours, linear, mean = held_out_errors(make().fit(u, 10 * y))
    assert ours == linear == pytest.approx(5, rel=0.15)
    assert mean == pytest.approx(10 * np.sqrt(np.mean((y[800:] - y[:800].mean()) ** 2)), rel=0.01)


@both
def test_a_network_that_overfits_gives_way_to_the_linear_model(make):
    overfitting = MLPRegressor(12, shortcut=True, alpha=0, max_iter=10)
    model = make(estimator=overfitting).fit(*linear_plant(200, noise=0.5))
    assert "linear, since nothing beat that" in model.summary()
    assert error_of(model, *linear_plant(200, seed=1)) < 0.1


@both
def test_the_summary_says_when_nothing_beats_the_mean(make, rng):
    u, y = rng.normal(size=(2, 200))
    y[1:160] += 3 * u[:159]
    assert "beats the mean" in make().fit(u, y).summary()
    assert "beats the mean" not in make().fit(*linear_plant(200)).summary()


@both
def test_wild_values_are_left_out(make):
    u, y = linear_plant(400, noise=0.01)
    y[100] = u[250] = -9999
    with pytest.warns(WildValueWarning, match="row 100 has -9999 in y; row 250 has -9999 in u"):
        model = make().fit(u, y)
    assert model.discounted_rows_.tolist() == [100, 250]
    assert error_of(model, *linear_plant(200, seed=1)) < 0.05
    keeping = make(estimator=MLPRegressor((), wild_values="keep")).fit(u, y)
    assert len(keeping.discounted_rows_) == 0


def test_a_pulse_that_the_plant_answers_is_not_wild():
    u = linear_plant(400)[0]
    u[200] = 5000
    assert len(narx().fit(u, lfilter([0, 1], [1, -0.01], u)).discounted_rows_) == 0


@both
def test_error_bars_grow_as_a_disturbed_plants_do(make, rng):
    u, disturbance = rng.normal(size=(2, 2000))
    y = lfilter([0, 1], [1, -0.95], u + 0.3 * disturbance)
    model = make(1).fit(u, y)
    run, std = model.simulate(u[:400], y[:100], return_std=True)
    expected = 0.3 * np.sqrt(np.cumsum(0.95 ** (2 * np.arange(300))))

    assert not std[:100].any()
    assert std[-1] > 1.5 * std[100]
    assert (np.diff(std) >= 0).all()
    assert (abs(np.log(std[100:] / expected)) < np.log(2.2)).all()
    assert_array_equal(
        model.forecast(y[:100], 300, u[:400], return_std=True), [run[100:], std[100:]]
    )


def test_a_model_from_a_stream_has_no_error_bars():
    u, y = linear_plant(60)
    model = narx().fit(u, y).partial_fit(u, y)
    assert "not known" in model.summary()
    with pytest.raises(ValueError, match="Call fit"):
        model.simulate(u, y[:2], return_std=True)


@both
def test_linearise_gives_a_linear_plants_impulse_response(make):
    u, y = linear_plant(300)
    matrices = make().fit(10 * u + 3, 100 * y - 7).linearise(5.0)
    (response,) = dlti(*matrices).impulse(n=30)[1]
    assert_allclose(response[:, 0], 10 * lfilter(ZEROS, POLES, np.eye(30)[0]), atol=1e-4)


@both
def test_linearise_gives_the_gain_at_the_operating_point(make):
    u = np.random.default_rng(0).uniform(-2, 2, 400)
    model = make(1, MLPRegressor(3, shortcut=True)).fit(u, lfilter([0, 1], [1, -0.5], np.tanh(u)))
    for level in (0.0, 1.0):
        for A, B, C, D in (model.linearise(level), model.linearise(level, 2 * np.tanh(level))):
            gain = C @ np.linalg.solve(np.eye(len(A)) - A, B) + D
            assert gain.item() == pytest.approx(2 / np.cosh(level) ** 2, rel=0.05)


def test_an_integrator_is_linearised_only_at_a_given_output():
    u = linear_plant(200)[0]
    model = narx(1).fit(u, lfilter([0, 1], [1, -1], u))
    with pytest.raises(ValueError, match="Pass y too"):
        model.linearise(1.0)
    with pytest.raises(ValueError, match="2 samples"):
        model.linearise([1.0, 2.0])
    assert abs(np.linalg.eigvals(model.linearise(0.0, 3.0).A)).max() == pytest.approx(1)


@both
def test_ctrl_c_in_any_run_leaves_the_best_model_so_far(make, monkeypatch):
    u, y = linear_plant(400)
    y, optimise, errors = np.tanh(y / 3), training.optimise, []

    def interrupted(*arguments, **keywords):
        results = optimise(*arguments, **keywords)
        if next(runs) == len(errors):
            raise KeyboardInterrupt
        return results

    monkeypatch.setattr(training, "optimise", interrupted)
    for _ in range(4):
        model, runs = make(estimator=SMALL), iter(range(99))
        with pytest.raises(KeyboardInterrupt):
            model.fit(u, y)
        assert model.score(u, y) > 0.7
        errors.append(model.validation_errors_[model.window_])
    assert errors == pytest.approx(sorted(errors, reverse=True))
    assert errors[-1] < errors[0]


@both
def test_a_nonlinear_integrator_holds_far_from_where_it_was_fitted(make):
    (u, _), (u_test, _) = linear_plant(500), linear_plant(200, seed=1)
    y, y_test = (lfilter([0, 1], [1, -1], each + 0.3 * np.tanh(2 * each)) for each in (u, u_test))
    model = make(1, MLPRegressor(3, shortcut=True)).fit(u, y)
    near, far = (model.simulate(u_test, y_test[:50] + offset) - offset for offset in (0, 500))
    assert "linear, since" not in model.summary()
    assert_allclose(far, near, atol=1e-3)
    assert_allclose(near, y_test, atol=0.1)


def test_narx_finds_its_lags_and_the_dead_time():
    model = narx("auto").fit(*linear_plant(1000, noise=0.05, delay=20))
    assert {21, 22} <= set(model.input_lags_[:, 1]) <= set(range(19, 26))
    u, y = linear_plant(200, seed=1, delay=20)
    assert error_of(model, u, y) < 0.01
    assert_allclose(model.simulate(u, y[:2])[100:], y[100:], atol=0.1)  # Fewer than its lags.


def test_a_linear_narx_model_takes_no_decay_that_makes_it_worse():
    u, y = linear_plant(300, noise=0.5)
    default, plain = (
        narx(estimator=each).fit(u, y) for each in (LINEAR, MLPRegressor((), alpha=0))
    )
    assert held_out_errors(default)[0] <= 1.001 * held_out_errors(plain)[0]


def test_auto_lags_are_two_in_a_stream():
    model = NARXRegressor(estimator=LINEAR).partial_fit(*linear_plant(30))
    assert model.output_lags_[:, 1].tolist() == model.input_lags_[:, 1].tolist() == [1, 2]


@pytest.mark.slow
def test_nearly_equal_lags_do_not_spoil_a_fit():
    (u, y, _), (u_test, _, y_test) = TUNED["stage"]._replace(n_samples=6000).records()
    model = NARXRegressor(4, 4, MLPRegressor(shortcut=True), random_state=0).fit(u, y)
    ours, linear, mean = held_out_errors(model)
    assert ours <= linear < mean / 3
    assert error_of(model, u_test[:1000], y_test[:1000]) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("kind", [NARXRegressor, StateSpaceRegressor])
@pytest.mark.parametrize("name", ["heater", "hysteresis"])
def test_the_defaults_on_simulated_plants(kind, name):
    (u, y, _), (u_test, measured, y_test) = TUNED[name].records()
    run, std = kind(random_state=0).fit(u, y).simulate(u_test, measured[:50], return_std=True)
    assert np.std((run - y_test)[50:]) < 0.04 * y.std()  # A linear model has over 0.2.
    assert np.mean((abs(run - measured) < 1.96 * std)[50:]) > 0.85


@pytest.mark.parametrize("seed", slow_except([1], range(1, 5)))
def test_a_record_of_40_samples_may_have_two_lags(seed):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-2, 2, 400)
    y = lfilter([0, 1], [1, -1.2, 0.5], np.tanh(u)) + 0.05 * rng.normal(size=400)
    assert NARXRegressor(random_state=0).fit(u[:40], y[:40]).score(u[40:], y[40:]) > 0.85


def test_a_lag_of_a_season_costs_no_eigenvalues(monkeypatch):
    sizes, eigvals = [], np.linalg.eigvals
    monkeypatch.setattr(np.linalg, "eigvals", lambda A: sizes.append(len(A)) or eigvals(A))
    u, y = linear_plant(900)
    for longest in 9, 450:
        settings = MLPRegressor(1, shortcut=True, max_iter=1)
        NARXRegressor([1, 2, longest], 2, settings, windows=[8], random_state=0).fit(u, y)
    assert set(sizes) == {9}


@pytest.mark.parametrize("make", slow_except([narx], [narx, state_space]))
def test_its_own_limits_take_the_place_of_its_estimators(make, capsys):
    theirs = MLPRegressor((), max_time=1e3, verbose=False)
    model = make(estimator=theirs, max_time=500, verbose=True, device="cpu").fit(*linear_plant(200))
    assert (model.estimator_.max_time, model.estimator_.device) == (500, "cpu")
    assert type(model).__name__ in capsys.readouterr().err
    assert theirs.max_time == 1e3
    with pytest.raises(TypeError, match="validation_errors_"):
        plot.history(model)


def test_a_stream_keeps_those_limits():
    model, (u, y) = narx(max_time=500), linear_plant(120)
    assert model.partial_fit(u, y).partial_fit(u, y).estimator_.max_time == 500


@pytest.mark.parametrize("make", [narx, state_space])
def test_text_in_a_series_is_refused_with_the_way_out(make):
    u, y = linear_plant(200)
    with pytest.raises(ValueError, match="encode text"):
        make().fit(pd.DataFrame({"u": u, "gear": np.where(u > 0, "high", "low")}), y)


@pytest.mark.parametrize("make", [narx, state_space])
@pytest.mark.parametrize("setting", [{"target_transform": "log"}, {"warm_start": True}])
def test_logarithms_and_warm_starts_are_refused(make, setting):
    with pytest.raises(ValueError, match=f"cannot use its estimator's {min(setting)}: leave"):
        make(estimator=MLPRegressor(**setting)).fit(*linear_plant(200))


@pytest.mark.slow
@pytest.mark.parametrize("make", [narx, state_space])
def test_a_step_in_casadi_and_onnx_is_that_of_the_static_model(make, rng, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = make(estimator=MLPRegressor(2, shortcut=True, max_iter=2)).fit(*saturating_plant(300))
    for refused in to_casadi, partial(to_onnx, path=tmp_path / "f.onnx"):
        with pytest.raises(TypeError, match="a dynamic model's estimator_"):
            refused(model)
    with pytest.raises(TypeError, match="takes a fitted MLPRegressor"):
        prune(model, *saturating_plant(300))
    step = model.estimator_
    X = rng.uniform(*step.input_range_, (5, step.n_features_in_))
    to_onnx(step, tmp_path / "f.onnx")
    (by_onnx,) = onnxruntime.InferenceSession(tmp_path / "f.onnx").run(None, {"X": X})
    assert_close(by_onnx, step.predict(X), 1e-5)
    assert_close(np.array(to_casadi(step)(X.T)).T, step.predict(X), 1e-11)


def test_the_jacobian_of_a_run_from_one_sample_counts_the_input_that_held_before_it():
    u, y = linear_plant(300, noise=0.01)
    model = NARXRegressor(estimator=MLPRegressor(()), windows=[8], random_state=0).fit(u, y)
    run, jacobian = model.simulate_with_jacobian(u[:6], y[:1])
    changes = [model.simulate(u[:6] + unit, y[:1]) - run for unit in np.eye(6)]  # It is linear.
    assert model.max_lag_ > 1
    assert_close(jacobian, np.transpose(changes), 1e-9)


def test_error_bars_widen_outside_the_outputs_training_range():
    u, y = linear_plant(300, noise=0.05)
    model = narx().fit(u, y)
    inside, outside = (model.simulate(np.full(30, x), y[:2], return_std=True)[1] for x in (0, 9))
    assert outside[-1] > 3 * inside[-1]


def test_the_output_at_a_wild_input_is_left_out_too():
    u, y = linear_plant(300)
    u[100], y[100] = -9999, y[100] + 1  # The logger failed, though only one value shows it.
    channels = Channels(1), Channels(1)
    with pytest.warns(WildValueWarning):
        (kept,), rows = without_wild_values([Experiment(u[:, None], y[:, None])], *channels)
    assert rows == (100,) == tuple(np.flatnonzero(np.isnan(kept.y)))
    assert kept.u[100] == pytest.approx((u[99] + u[101]) / 2)
