"""Saving, and one step in C."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import clone

from gpu_mlp import MLPRegressor, Monotonic, NARXRegressor, load
from gpu_mlp.io import to_c, to_onnx
from tests import reference
from tests.io.compiled import STRICT, Compiled, run_tool
from tests.reference import assert_close

VERSION_1 = Path(__file__).parents[2] / "saved" / "version_1"
U = np.random.default_rng(0).normal(size=(90, 2))
Y = np.column_stack([np.convolve(np.tanh(U[:, 0]), [0, 1, 0.5, 0.2])[:90], 100 + U.cumsum(0)[:, 1]])


def fitted(output_lags=((1, 3), (1,)), input_lags=((0, 1), (2,)), u=U, y=Y):
    estimator = MLPRegressor(2, shortcut=True, n_networks=2, max_iter=3)
    return NARXRegressor(output_lags, input_lags, estimator, windows=[8], random_state=0).fit(u, y)


def test_a_loaded_model_runs_and_learns_on_to_the_same_bits(tmp_path):
    frame = pd.DataFrame(U, columns=["valve", "pump"])
    model = fitted(u=frame).partial_fit(frame[:9], Y[:9])
    model.save(tmp_path / "plant.npz")
    loaded = load(tmp_path / "plant.npz")
    assert vars(loaded).keys() == vars(model).keys()
    runs = (
        each.partial_fit(frame[9:20], Y[9:20]).simulate(frame[:30], Y[:3])
        for each in (model, loaded)
    )
    assert np.array_equal(*runs)


def test_a_version_1_file_opens_whole():
    loaded, expected = load(VERSION_1 / "narx.npz"), np.load(VERSION_1 / "narx_run.npy")
    assert_close(loaded.simulate(U, Y[:3]), expected, 1e-10)
    assert vars(loaded).keys() == vars(fitted()).keys()


@pytest.mark.parametrize(
    "options",
    [{}, {"output_lags": 1, "input_lags": 1, "u": None}, {"output_lags": 0, "input_lags": [0]}],
    ids=["uneven", "no inputs", "no state"],
)
def test_steps_in_c_are_the_free_run(tmp_path, options):
    model, u = fitted(**options), U[:, : 0 if "u" in options else 2].copy()
    export, start = to_c(model, tmp_path, "plant"), model.max_lag_
    run_tool("g++", "-x", "c++", *STRICT, "-fsyntax-only", export.source)
    code, state, run = Compiled(export), np.full(start * (2 + u.shape[1]), np.nan), Y[:20].copy()

    def step(values):
        y, state, now = (
            np.empty(2),
            values[: start * (2 + u.shape[1])].copy(),
            values[len(values) - u.shape[1] :],
        )
        code.symbol("step")(state.ctypes, now.ctypes, y.ctypes)
        return y

    for t in range(20):
        code.symbol("observe" if t < start else "step")(state.ctypes, u[t].ctypes, run[t].ctypes)
    jacobian = np.full((2, len(state) + u.shape[1]), np.nan)
    code.symbol("step_jacobian")(state.ctypes, u[20].ctypes, jacobian.ctypes)

    if u.size:
        expected = model.simulate(U[:20], Y[:start]) if start else model.predict(U[:20], Y[:20])
    else:
        expected = np.vstack([Y[:start], model.forecast(Y[:start], 20 - start)])
    assert_close(run, expected, 1e-12)
    assert_close(jacobian, reference.derivative(step, np.append(state, u[20])), 1e-7)


def test_onnx_points_to_the_static_model(tmp_path):
    with pytest.raises(TypeError, match="estimator_"):
        to_onnx(fitted(), tmp_path / "plant.onnx")


def test_a_crashed_fit_opens_as_a_model_and_ends_as_an_unbroken_one(tmp_path):
    file, steps = tmp_path / "fit.npz", []

    def crash(step):
        steps.append(step.get_model())
        if len(steps) == 15:
            raise RuntimeError

    unbroken = fitted()
    model = clone(unbroken).set_params(
        estimator__checkpoint=file, estimator__checkpoint_interval=0, estimator__callback=crash
    )
    with pytest.raises(RuntimeError):
        model.fit(U, Y)
    for so_far in (load(file), steps[-1]):
        assert so_far.predict(U, Y).shape == Y.shape
    assert np.array_equal(model.fit(U, Y).simulate(U, Y[:3]), unbroken.simulate(U, Y[:3]))
    assert not file.exists()


def test_a_hint_holds_through_the_closed_loop(rng):
    u = rng.normal(size=120)
    y = lfilter([0, 1], [1, -0.5], u)
    falling = Monotonic(1, increasing=False, strength=100)  # Against the data: u[t - 1] raises y.
    slopes = []
    for hints in (None, falling):
        estimator = MLPRegressor((), hints=hints, alpha=0, max_iter=10)
        model = NARXRegressor(1, 1, estimator, windows=[8], random_state=0).fit(u, y)
        slopes.append(model.estimator_.coefs_[0][1, 0])
    assert slopes == pytest.approx([1, 0], abs=0.01)
