"""Many inputs or outputs are fitted through a few, and only where that loses nothing."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from gpu_mlp import MLPRegressor, Monotonic, diagnose, load
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.few_inputs import choose_directions
from gpu_mlp.fitting.few_outputs import choose_components
from gpu_mlp.fitting.spectrum import RIDGES, Spectrum
from gpu_mlp.io import to_c, to_onnx
from gpu_mlp.selection import policy
from tests.io import models
from tests.io.compiled import Compiled

TIMES = np.linspace(0.1, 2, 60)


def cooling(X):
    return 20 + (50 + 30 * X[:, [0]]) * np.exp(-(0.5 + X[:, [1]]) * TIMES)


def scaled(X, Y):
    X, Y = ((each - each.mean(axis=0)) / each.std(axis=0) for each in (X, Y.reshape(len(X), -1)))
    return Data(X, Y, groups=np.arange(len(X)))


@pytest.fixture(scope="module")
def curves():
    """A model of noisy curves, and new rows."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(460, 2))
    Y = cooling(X) + 0.5 * rng.normal(size=(460, 60))
    return (
        MLPRegressor(max_iter=40, n_networks=1, random_state=0).fit(X[:60], Y[:60]),
        X[60:],
        Y[60:],
    )


def test_curves_go_through_components_and_have_honest_bars(curves):
    model, X, Y = curves
    assert model.network_.layer_sizes[-1] <= 4
    assert np.std(model.predict(X) - cooling(X)) < 0.25
    low, high = model.predict_interval(X)
    assert 0.93 < np.mean((low < Y) & (high > Y)) < 0.985
    assert np.median(model.noise_std_) == pytest.approx(0.5, rel=0.2)
    assert np.median(model._fitted.history.assessment.typical) == pytest.approx(0.55, rel=0.2)
    deviations = model.predict(X[:5], return_std=True)[1]
    covariances = model.predict(X[:5], return_cov=True)[1]
    assert_allclose(np.diagonal(covariances).T, deviations**2)
    assert diagnose(model, X, Y).loo_residuals.std() == pytest.approx(0.5, rel=0.2)


def test_components_go_wherever_the_model_goes(curves, device, tmp_path):
    model, X = curves[0], curves[1][:4]
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz").set_params(device=device)
    assert_allclose(loaded.predict(X, return_std=True), model.predict(X, return_std=True))
    slopes = models.slopes(model.predict, X, [1e-5] * 2)
    assert_allclose(loaded.input_jacobian(X), slopes, rtol=1e-5, atol=1e-6)
    assert_allclose(
        model.as_function().value_and_jacobian(X[0])[1], slopes[0], rtol=1e-5, atol=1e-6
    )
    assert model.coefs_[-1].shape[1] == len(model.intercepts_[-1]) == 60


def test_components_are_exported(curves, tmp_path):
    model, X = curves[0], curves[1][:4]
    compiled = Compiled(to_c(model, tmp_path))
    assert_allclose(compiled.predict(X), model.predict(X), rtol=1e-12)
    assert_allclose(compiled.jacobian(X), model.input_jacobian(X), rtol=1e-9, atol=1e-9)
    to_onnx(model, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(None, {"X": X})[0], model.predict(X), rtol=1e-5)


@pytest.mark.slow
def test_a_warm_start_takes_curves_of_a_new_shape_and_new_hints(curves):
    model, X, Y = curves
    more = deepcopy(model).set_params(warm_start=True).fit(X[:10], Y[:10])
    assert np.std(more.predict(X) - cooling(X)) < 0.25
    far = X[:80] + np.array([1, 0])
    rippled = cooling(far) + 10 * X[:80, [0]] * np.sin(9 * TIMES)
    assert np.std(more.fit(far, rippled).predict(far) - rippled) < 0.7
    frozen = deepcopy(model).set_params(warm_start=True, frozen_layers=[0], hints=Monotonic(0))
    with pytest.raises(ValueError, match="through a few components"):
        frozen.fit(X, Y)


def test_outputs_with_a_flat_spectrum_are_not_taken_for_noise(rng):
    X = rng.uniform(size=(400, 1))
    waves = np.sin(np.pi * X * np.arange(1, 81))
    assert choose_components(scaled(X, waves), 400).n_out == policy.MOST_WIDTH
    assert choose_components(scaled(X, waves[:, :40]), 400) is None
    X = rng.normal(size=(400, 70))
    assert choose_components(scaled(X, X @ rng.normal(size=(70, 90))), 400) is None


def test_the_share_that_a_line_explains_is_scikit_learns(rng):
    rows = scaled(X := rng.normal(size=(50, 80)), X[:, :9].sum(axis=1) + rng.normal(size=50))
    share = Spectrum.of(rows.inputs).linear_share(rows.inputs, rows.targets)
    line = RidgeCV(50 * RIDGES).fit(rows.inputs, rows.targets)
    assert share == pytest.approx(1 + line.best_score_)


def test_the_inputs_that_matter_are_found_and_a_dense_effect_is_kept(rng):
    X = rng.normal(size=(800, 300))
    y = X[:, 7] ** 2 + np.sin(2 * X[:, 20]) + 2 * X[:, 100] * X[:, 299] + rng.normal(size=800) / 5
    taken = set(choose_directions(scaled(X, y)).argmax(axis=0))
    assert {7, 20, 100, 299} <= taken
    assert len(taken) <= 6
    assert choose_directions(scaled(X, y + X.sum(axis=1) / 10)) is None
    assert choose_directions(scaled(X, rng.normal(size=800))) is None


@pytest.mark.slow
def test_a_wide_table_is_fitted_through_its_factors_and_columns(rng):
    factors, X = rng.uniform(-1, 1, size=(900, 2)), rng.normal(size=(900, 200))
    X[:, :150] = X[:, :150] / 4 + factors @ rng.normal(size=(2, 150))
    y = np.sin(2 * factors[:, 0]) * (1 + factors[:, 1]) + np.tanh(X[:, 170])
    y += 0.05 * rng.normal(size=900)
    model = MLPRegressor(random_state=0).fit(X[:300], y[:300])
    assert model.network_.layer_sizes[0] <= 32
    assert model.score(X[300:], y[300:]) > 0.98
    assert model.input_relevance_.argmax() == 170
    low, high = model.predict_interval(X[300:])
    assert np.mean((low < y[300:]) & (y[300:] < high)) > 0.9


def test_conjugate_gradients_race_where_no_matrix_is_affordable(rng, monkeypatch):
    monkeypatch.setattr(policy, "MOST_OVERRUN", 0)
    monkeypatch.setattr(policy, "ITERATIVE", replace(policy.ITERATIVE, hidden=(6,)))
    X = rng.normal(size=(700, 8))
    y = np.tanh(X.sum(axis=1)) + 0.05 * rng.normal(size=700)
    model = MLPRegressor(random_state=0).fit(X[:400], y[:400])
    assert model.solver_ == "hessian_free"
    assert model.score(X[400:], y[400:]) > 0.95
