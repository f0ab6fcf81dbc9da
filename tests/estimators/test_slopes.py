"""`fit(X, y, slopes=G)`."""

from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import pytest

from gpu_mlp import (
    MLPClassifier,
    MLPRegressor,
    MLPRegressorCV,
    Network,
    diagnose,
    grow,
    load,
    prune,
)
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import Placement
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.objective.evaluation import mean_loss, normal_equations
from gpu_mlp.objective.spec import EvidenceSettings, ObjectiveSpec
from gpu_mlp.selection.by_evidence import surprise
from gpu_mlp.selection.curvature import decays_of
from gpu_mlp.selection.recipe import settled
from gpu_mlp.selection.splitting import canonical_rows
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import LM
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.spec import RunSpec
from tests import reference
from tests.reference import assert_close

UNITS = np.array([1e3, 1e-3])
QUICK = {"max_iter": 60, "early_stopping": False, "random_state": 0}


def curve(X):
    a, b = (X / UNITS).T
    return 50 * np.exp(np.sin(2 * a) * b)


def slopes_of(function, X):
    columns = [function(X + 1e-30j * axis).imag * 1e30 for axis in np.eye(X.shape[1])]
    return np.stack(columns, axis=-1)


def rows(count, seed=0):
    X = np.random.default_rng(seed).uniform(0, 1.5, (count, 2)) * UNITS
    return X, curve(X), slopes_of(curve, X)


NEW, TRUTH, _ = rows(500, seed=9)


def error(model):
    return np.sqrt(np.mean((model.predict(NEW) - TRUTH) ** 2)) / TRUTH.std()


def test_the_objective_matches_finite_differences(backend, rng):
    network = Network([3, 4, 2], random_state=0)
    (X, Y), G = reference.make_data(network, 7, rng), rng.normal(size=(7, 2, 2))
    G[rng.random(G.shape) < 0.4] = np.nan
    by_row, by_output, axes = rng.uniform(size=7), np.array([1, 3.0]), rng.normal(size=(2, 3))
    data = Data(X, Y, by_row, slopes=G, slope_axes=axes).to(Placement(backend))
    spec = ObjectiveSpec(SquaredError(), output_weights=by_output, slope_weight=0.25)

    def residuals(weights):
        def along(shift):
            return reference.outputs(network, weights, X + shift @ axes)

        slopes = np.nan_to_num(reference.derivative(along, np.zeros(2), 1e-4) - G) / 2
        both = np.dstack([along(np.zeros(2)) - Y, slopes])
        return (both * np.sqrt(np.outer(by_row, by_output))[..., None]).ravel()

    e, jacobian = residuals(network.weights), reference.derivative(residuals, network.weights)
    matrix, gradient = map(backend.download, normal_equations(network, data, spec))
    assert mean_loss(network, data, spec) == pytest.approx(e @ e / (2 * by_row.sum()), 1e-7)
    assert_close(gradient, jacobian.T @ e, 1e-5)
    assert_close(matrix, jacobian.T @ jacobian, 1e-5)


@pytest.mark.parametrize(("of_values", "of_slopes"), [(0.1, 0.01), (0.01, 0.2)])
def test_evidence_finds_the_ratio_of_the_noises(of_values, of_slopes, rng):
    X = rng.uniform(-2, 2, (200, 1))
    Y, G = (
        f(X) + noise * rng.normal(size=X.shape)
        for f, noise in ((np.sin, of_values), (np.cos, of_slopes))
    )
    data = Data(X, Y, slopes=G[..., None], slope_axes=np.eye(1))
    spec = ObjectiveSpec(SquaredError(), evidence=EvidenceSettings())
    (result,) = optimise(
        [Network([1, 5, 1], random_state=0)], data, spec, RunSpec(LM(), max_iter=60)
    )
    assert result.state.memory["slope_weight"] == pytest.approx(
        (of_values / of_slopes) ** 2, rel=0.4
    )


@pytest.mark.slow
def test_slopes_make_few_rows_go_far_and_the_bars_hold(tmp_path):
    figures = []
    for X, y, G in (rows(16, seed) for seed in range(3)):
        model = MLPRegressor(random_state=0).fit(X, y, slopes=G)
        low, high = model.predict_interval(NEW)
        gain = error(MLPRegressor(8, **QUICK).fit(X, y)) / error(model)
        figures.append([gain, np.mean((low < TRUTH) & (high > TRUTH)), np.median(high - low)])
    gain, coverage, width = np.median(figures, axis=0)
    assert gain > 5
    assert coverage > 0.85
    assert width < 0.1 * TRUTH.std()
    model.save(tmp_path / "model.npz")
    assert np.array_equal(load(tmp_path / "model.npz").predict(NEW), model.predict(NEW))


def test_a_lines_surprise_is_its_marginal_likelihood(rng):
    """Laplace's method is exact for a line, whose targets have a Gaussian's covariance."""
    X, Y, G = rng.normal(size=(6, 2)), rng.normal(size=(6, 2)), rng.normal(size=(6, 2, 2)) * 3
    G[:3, 0], Y[:, 1] = np.nan, 5 * Y[:, 1]
    data = Data(X, Y, slopes=G, slope_axes=np.eye(2))
    spec = ObjectiveSpec(SquaredError(), evidence=EvidenceSettings(per_input=True))
    task, network = Task(data, spec, RunSpec(LM(), max_iter=12)), Network([2, 2], random_state=0)
    (result,) = task.train([network])
    fixed = settled(task, result)
    fixed.train([network])  # To the least loss under the last estimates.

    def everything(weights):
        slopes = np.broadcast_to(weights[:4].reshape(2, 2), G.shape)
        return np.dstack([reference.outputs(network, weights, X), slopes])[is_known]

    targets, weight = np.dstack([Y, G]), fixed.objective.slope_weight
    is_known, n = ~np.isnan(targets), data.n_targets
    own = np.ones(targets.shape) * np.outer(fixed.objective.output_weights, [1, weight, weight])
    jacobian = reference.derivative(everything, network.weights)
    prior = jacobian / decays_of(network.architecture, fixed) @ jacobian.T
    covariance, t = prior + np.diag(1 / own[is_known]), targets[is_known]
    loss = t @ np.linalg.solve(covariance, t) / (2 * len(X))
    expected = (n * np.log(loss) + np.linalg.slogdet(covariance)[1]) / 2
    assert surprise(network, task, result) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_seven_runs_of_a_wave_are_not_taken_for_noise():
    def wave(X):
        return np.sin(3 * X[:, 0]) / (1 + X[:, 0] ** 2)

    X, grid = np.c_[[-2.5, -1.8, -0.9, -0.1, 0.8, 1.7, 2.5]], np.linspace([-2.5], [2.5], 99)
    for seed in (1, 4, 15):
        model = MLPRegressor(random_state=seed).fit(X, wave(X), slopes=slopes_of(wave, X))
        assert np.sqrt(np.mean((model.predict(grid) - wave(grid)) ** 2)) < 0.04


def test_a_callback_follows_the_winner_by_evidence_and_changes_nothing():
    (X, y, G), steps = rows(8), []
    plain, followed = (
        MLPRegressor(max_iter=35, callback=each, random_state=0).fit(X, y, slopes=G)
        for each in (None, lambda step: steps.append(step.n_iter))
    )
    assert steps == list(range(1, 36))
    assert np.array_equal(plain.predict(NEW), followed.predict(NEW))


@pytest.mark.parametrize(
    "settings",
    [{}, {"scaling": "whiten"}, {"target_transform": "log"}, {"dtype": "float32"}, {"alpha": 1e-9}],
    ids=str,
)
def test_the_slopes_are_met_in_the_users_units(settings, rng):
    X, y, G = rows(20)
    given = np.where(rng.random(G.shape) < 0.3, np.nan, G)
    model = MLPRegressor(12, **QUICK, **settings).fit(X, y, slopes=given)
    misses = (model.input_jacobian(X)[:, 0] - G) * UNITS / y.std()
    assert abs(misses[~np.isnan(given)]).max() < 0.03


@pytest.mark.slow
def test_through_the_logarithms_that_a_fit_chooses():
    def power(X):
        return X[:, 0] ** 0.7 / X[:, 1] ** 1.2

    X, new = (10 ** np.random.default_rng(k).uniform(0, 4, (40, 2)) for k in range(2))
    model = MLPRegressor(random_state=0).fit(X, power(X), slopes=slopes_of(power, X))
    assert model.input_scaling_.logged.all()
    assert abs(model.predict(new) / power(new) - 1).max() < 0.01


def test_several_outputs_with_values_missing():
    X, y, G = rows(20)
    Y, slopes = np.column_stack([y, -1e-4 * y]), np.stack([G, -1e-4 * G], axis=1)
    Y[5:] = np.nan
    model = MLPRegressor(12, allow_missing=True, **QUICK).fit(X, Y, slopes=slopes)
    assert_close(model.predict(X) * [1, -1e4], np.column_stack([y, y]), 0.03)


def test_frames_are_matched_by_label_and_a_category_has_no_slope():
    X, y, G = rows(20)
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.resize(["p", "q"], 20), "b": X[:, 1]})
    frame.index = [f"run {k}" for k in range(20)]
    slopes = pd.DataFrame({"b": G[:, 1], "a": G[:, 0], "kind": 7.0}, frame.index)[::-1]
    fits = [
        MLPRegressor(6, **QUICK).fit(frame, y, slopes=each).predict(frame)
        for each in (slopes, np.column_stack([G[:, 0], np.full(20, np.nan), G[:, 1]]))
    ]
    assert np.array_equal(*fits)


def test_a_held_row_takes_its_slopes_with_it():
    X, y, G = rows(12)
    data = canonical_rows(Data(X, y[:, None], np.ones(12), slopes=G[:, None]), 0)
    training, held = data.split(np.arange(12) % 3 == 0)
    for part in (training, held):
        assert np.array_equal(part.slopes[:, 0], slopes_of(curve, part.inputs))
    twice = Data(
        X[[0, 0]], np.ones((2, 1)), np.ones(2), slopes=np.array([[[1, 2.0]], [[1, np.nan]]])
    )
    assert len(canonical_rows(twice, 0)) == 2


@pytest.mark.slow
def test_a_search_and_a_later_warm_start_take_them():
    X, y, G = rows(16)
    model = MLPRegressorCV([8], alphas=["auto", 10.0], cv=4, max_iter=60, random_state=0)
    assert error(model.fit(X, y, slopes=G)) < error(model.fit(X, y)) / 2
    model = MLPRegressor(8, random_state=0).fit(X, y, slopes=G)
    before = error(model)
    assert error(model.partial_fit(*rows(3, seed=1)[:2])) < 1.2 * before


def test_a_slope_at_a_gap_is_left_out(rng):
    X, slopes = rng.normal(size=(2, 12, 2))
    y, X[:3, 0] = X.sum(axis=1), np.nan
    first, second = (
        MLPRegressor(1, alpha=0.1, max_iter=2, early_stopping=False, random_state=0)
        .fit(X, y, slopes=np.where(np.isnan(X), at_gaps, slopes))
        .predict(X)
        for at_gaps in (np.nan, 50)
    )
    assert np.array_equal(first, second)


def wave(X):
    values = np.sin(2 * X[:, 0]) * X[:, 1]
    return values, np.column_stack([2 * np.cos(2 * X[:, 0]) * X[:, 1], np.sin(2 * X[:, 0])])


@pytest.fixture(scope="module")
def sloped():
    """A model whose values alone are too few; its rows; and its error on others."""
    X, others = np.split(np.random.default_rng(0).uniform(-1, 1, (212, 2)), [12])
    y, slopes = wave(X)
    model = MLPRegressor(5, max_iter=60, early_stopping=False, random_state=0).fit(
        X, y, slopes=slopes
    )
    return model, X, lambda model: np.std(model.predict(others) - wave(others)[0])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_same_rows_without_their_slopes_do_not_make_it_forget_those(sloped, method):
    model, X, error = sloped
    later = getattr(deepcopy(model).set_params(warm_start=True), method)(X, wave(X)[0])
    assert error(later) < 1.5 * error(model) < 0.1


def test_an_epoch_of_lm_can_follow_a_fit_to_slopes(sloped):
    X, (y, slopes) = sloped[1], wave(sloped[1])
    model = MLPRegressor(2, solver="lm", max_iter=3, early_stopping=False, random_state=0)
    n_steps = len(model.fit(X, y, slopes=slopes).loss_curve_)
    assert len(model.partial_fit(X, y).loss_curve_) == n_steps + 1


@pytest.mark.parametrize("revise", [partial(prune, n_weights=20), partial(grow, max_units=6)])
def test_resizing_needs_the_slopes_and_keeps_what_they_taught(sloped, revise):
    model, X, error = sloped
    y, slopes = wave(X)
    with pytest.raises(ValueError, match="fitted to slopes too.*slopes="):
        revise(model, X, y)
    assert error(revise(model, X, y, slopes=slopes)) < 1.5 * error(model)


def test_a_diagnosis_counts_what_the_slopes_determine(sloped):
    model, X, _ = sloped
    y, slopes = wave(X)
    found = diagnose(model, X, y, slopes=slopes).effective_weights
    assert found == pytest.approx(model.model_.uncertainty.curvature.effective_weights, rel=1e-6)
    assert found > len(X)


def test_slopes_that_are_all_missing_change_nothing():
    X, y, G = rows(12)
    fits = (MLPRegressor(3, **QUICK).fit(X, y, slopes=each) for each in (None, np.nan * G))
    assert np.array_equal(*(each.predict(X) for each in fits))


def test_bad_slopes_are_refused():
    X, y, G = rows(12)
    for model, slopes, message in [
        (MLPRegressor(), G.T, r"shape \(2, 12\).*in the shape \(12, 2\)"),
        (MLPRegressor(), G * [1, np.inf], "infinite in row 0, by input 1"),
        (MLPRegressor(loss="huber"), G, "under squared error"),
        (MLPClassifier(), G, "for an MLPRegressor"),
        (MLPRegressor(2, warm_start=True, **QUICK).fit(X, y), G, "warm start takes no slopes"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, slopes=slopes)
