"""Each hidden layer's own activation, through every kind of kernel, against finite differences."""

import numpy as np
import pytest

from gpu_mlp import MLPRegressor, Network, load, solvers, train
from gpu_mlp.backends.dispatch import CPU, ScaledNetwork
from gpu_mlp.backends.feedback import TAP, Feedback
from gpu_mlp.backends.protocol import Rows, Sweep, SweepSetup
from gpu_mlp.formulas.losses import find_loss
from tests import reference
from tests.reference import assert_close, make_data

SIZES, NAMES = [3, 5, 4, 3, 2], ["tanh", "softplus", "tanh"]


@pytest.fixture
def network(device):
    return Network(SIZES, NAMES, shortcut=True, device=device, random_state=0)


def gradient_at(network, weights, X, Y):
    return reference.derivative(lambda w: reference.loss(network, w, X, Y), weights)


def test_sweeps(network, rng):
    (X, Y), weights = make_data(network, 13, rng), network.weights
    step = 1e-4 * rng.normal(size=network.n_weights)
    above, below = (gradient_at(network, weights + each, X, Y) for each in (step, -step))

    assert_close(network.predict(X), reference.outputs(network, weights, X), 1e-13)
    assert_close(network.loss_and_gradient(X, Y)[1], gradient_at(network, weights, X, Y), 1e-7)
    assert_close(network.hessian_product(X, Y, step), (above - below) / 2, 1e-5)


def test_an_epoch_of_batches(network, rng):
    (X, Y), expected = make_data(network, 12, rng), network.weights.copy()
    for batch in (slice(0, 6), slice(6, 12)):
        expected -= 0.1 * gradient_at(network, expected, X[batch], Y[batch])

    train(network, X, Y, solvers.SGD(0.1, momentum=0), batch_size=6, max_iter=1, shuffle=False)

    assert_close(network.weights, expected, 1e-8)


def test_the_closed_loop(network, backend, rng):
    (X, Y), xp = make_data(network, 11, rng), backend.xp

    def loss(weights):
        fed, total = X.copy(), 0
        for n in range(len(X)):
            y = reference.outputs(network, weights, fed[n : n + 1])[0]
            fed[n + 1 : n + 2, 0], total = y[1], total + np.sum((y - Y[n]) ** 2) / 2
        return total

    squared_error = find_loss("auto", network.architecture.output_activation)
    rows = Rows(xp.asarray(X), xp.asarray(Y))
    setup = SweepSetup(network.architecture, rows, squared_error, 1, 2**20, curvature=True)
    sweep = Sweep(xp.asarray(network.weights[None]), gradient=xp.empty((1, network.n_weights)))
    backend.recurrence(setup, Feedback(np.array([(0, 1, 1)], TAP), np.array([0, 11]))).run(sweep)

    expected = reference.derivative(loss, network.weights)
    assert_close(backend.download(sweep.gradient)[0], expected, 1e-7)


def test_the_evaluation_in_one_pass(rng):
    network, X = Network(SIZES, NAMES, random_state=0), rng.normal(size=(9, 3))
    unscaled = [(np.zeros(size), np.ones(size)) for size in (3, 2)]
    scaled = ScaledNetwork(network.architecture, network.weights, *unscaled, with_slopes=True)

    def outputs(shift):
        return reference.outputs(network, network.weights, X + shift)

    with CPU.activate():
        values, slopes = scaled.at_rows(X)

    assert_close(values, outputs(0), 1e-13)
    assert_close(slopes, reference.derivative(outputs, np.zeros(3)), 1e-8)


def test_they_are_reported_saved_and_counted(tmp_path):
    Network(SIZES, NAMES).save(tmp_path / "network.npz")
    network = load(tmp_path / "network.npz")

    assert [each.name for each in network.activations] == NAMES
    assert str(NAMES) in repr(network)
    assert Network(SIZES, ["relu"] * 3).activation.name == "relu"
    with pytest.raises(ValueError, match="2 activations for 3 hidden layers"):
        Network(SIZES, NAMES[:2])


def test_an_estimator_takes_them_and_carries_on(rng):
    X = rng.normal(size=(30, 3))
    model = MLPRegressor((4, 3), NAMES[:2], max_iter=2, early_stopping=False, warm_start=True)
    model.fit(X, X[:, 0]).fit(X, X[:, 0])
    assert [each.name for each in model.network_.activations] == NAMES[:2]
