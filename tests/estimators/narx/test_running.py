"""What a fitted model computes, against the same done by hand."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_mlp import DivergenceError
from gpu_mlp.estimators.dynamic import simulation
from tests.estimators.narx.plants import (
    INPUT_LAGS,
    OUTPUT_LAGS,
    coupled_plant,
    next_outputs,
    quick,
    run_by_hand,
    simple_plant,
)
from tests.reference import assert_close, derivative


@pytest.fixture(scope="module")
def model():
    model = quick(OUTPUT_LAGS, INPUT_LAGS, n_networks=2, hidden_layer_sizes=(3, 2))
    return model.fit(*coupled_plant(200))


def moved_to(device, model):
    model = deepcopy(model)
    for network in model.estimator_.networks_:
        network.device = device
    return model


def test_the_lag_tables(model):
    assert model.output_lags_.tolist() == [[0, 1], [0, 3], [1, 2]]
    assert model.input_lags_.tolist() == [[0, 0], [0, 4], [2, 1]]
    assert (model.max_lag_, model.n_inputs_, model.n_outputs_) == (4, 3, 2)


def test_predict_is_one_step_ahead(model):
    u, y = coupled_plant(20, seed=1)
    expected = [*y[:4], *(next_outputs(model, u, y, t) for t in range(4, 20))]
    assert_allclose(model.predict(u, y), expected, rtol=1e-11)


@pytest.mark.parametrize("n_given", [4, 9])
def test_simulate_and_forecast_run_freely(model, device, n_given, monkeypatch):
    monkeypatch.setattr(simulation, "PIECE_ENTRIES", 18)  # Pieces shorter than the lags.
    model, (u, y) = moved_to(device, model), coupled_plant(25, seed=1)
    run = model.simulate(u, y[:n_given])

    assert_array_equal(run[:n_given], y[:n_given])
    assert_allclose(run, run_by_hand(model, u, y[:n_given]), rtol=1e-11)
    assert_array_equal(model.forecast(y[:n_given], 25 - n_given, u), run[n_given:])


def test_the_jacobian_by_the_inputs_matches_finite_differences(model, device):
    u, y = coupled_plant(12, seed=1)
    scale = u.std(axis=0)

    def run(nudges):
        return run_by_hand(model, u + scale * nudges.reshape(u.shape), y[:5]) / y.std(axis=0)

    outputs, jacobian = moved_to(device, model).simulate_with_jacobian(u, y[:5])

    assert_allclose(outputs, run_by_hand(model, u, y[:5]), rtol=1e-11)
    expected = derivative(run, np.zeros(u.size)).reshape(12, 2, 12, 3)
    assert_close(jacobian * scale / y.std(axis=0)[:, None, None], expected, 1e-7)


def test_flat_series_give_flat_results():
    u, y = simple_plant(60)
    model = quick().fit(u, y)
    assert model.predict(u, y).shape == model.simulate(u, y[:2]).shape == (60,)
    jacobian = model.simulate_with_jacobian(u[:9], y[:2])[1]
    assert jacobian.shape == (9, 9)
    assert not np.triu(jacobian).any()  # No output depends on a present or later input.
    assert quick().fit(u, y[:, None]).simulate(u, y[:2]).shape == (60, 1)


def test_a_list_of_experiments_gives_a_list_of_results(model):
    us, ys = zip(coupled_plant(10, seed=1), coupled_plant(15, seed=2), strict=True)
    runs, steps = model.simulate(us, [y[:4] for y in ys]), model.predict(us, ys)
    for u, y, run, step in zip(us, ys, runs, steps, strict=True):
        assert_array_equal(run, model.simulate(u, y[:4]))
        assert_array_equal(step, model.predict(u, y))


def test_the_score_is_that_of_a_free_run(model):
    u, y = coupled_plant(30, seed=1)
    errors = (run_by_hand(model, u, y[:4]) - y)[4:]
    expected = np.mean(1 - np.mean(errors**2, axis=0) / y[4:].var(axis=0))
    assert model.score(u, y) == pytest.approx(expected)


def test_a_divergence_names_its_step(monkeypatch):
    monkeypatch.setattr(simulation, "PIECE_ENTRIES", 16)
    growth = 1.1 ** np.arange(3000.0)
    model = quick(1, hidden_layer_sizes=(), shortcut=False, alpha=0, max_iter=30)
    model.fit(None, growth[:20])
    step = np.argmax(growth > growth[19] + 1000 * (growth[19] - 1))

    with pytest.raises(DivergenceError, match=f"diverges at step {step}:") as caught:
        model.forecast(growth[:20], 10_000)

    error = pickle.loads(pickle.dumps(caught.value))  # As it would come from a worker.
    assert error.step == step
    assert_allclose(error.outputs[:, 0], growth[:step], rtol=1e-5)
    assert model.score(None, np.ones(3000)) == -np.inf


def test_a_pickled_model_is_the_same(model):
    u, y = coupled_plant(20, seed=1)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.simulate(u, y[:4]), model.simulate(u, y[:4]))
