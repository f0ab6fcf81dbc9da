import numpy as np
import pytest
from scipy.linalg import block_diag

from gpu_mlp import Network, solvers, train
from tests import reference
from tests.reference import assert_close, make_data

pytestmark = pytest.mark.kernels


def ridge(features, Y):
    """(outputs, features + 1), with the intercept penalised too."""
    design = np.column_stack([features, np.ones(len(features))])
    return np.linalg.solve(design.T @ design + np.eye(design.shape[1]) / 100, design.T @ Y).T


def flatten(solution):
    return np.r_[solution[:, :-1].ravel(), solution[:, -1]]


@pytest.mark.parametrize("batch_size", [1, 6, 25])
def test_one_pass_of_lrls_over_a_linear_network_is_ridge_regression(device, rng, batch_size):
    network = Network([3, 2], device=device)
    X, Y = make_data(network, 25, rng)
    network.weights = np.zeros(8)
    train(network, X, Y, solvers.LRLS(noise=0), batch_size=batch_size, max_iter=1)
    assert_close(network.weights, flatten(ridge(X, Y)), 1e-10)


def test_igls_with_still_hidden_units_is_ridge_regression_on_them(device, rng):
    network = Network([2, 3, 2], device=device, random_state=0)
    X, Y = make_data(network, 25, rng)
    network.weights[9:] = 0
    hidden = np.tanh(X @ network.weights[:6].reshape(3, 2).T + network.weights[6:9])
    train(network, X, Y, solvers.IGLS(learning_rate=1e-300, noise=0), max_iter=1)
    assert_close(network.weights[9:], flatten(ridge(hidden, Y)), 1e-10)


@pytest.mark.parametrize(
    ("blocks", "labels"),
    [
        ("network", [0] * 14),
        ("layer", [0] * 6 + [1] * 8),
        ("neuron", [0, 0, 1, 1, 0, 1, 2, 2, 3, 3, 2, 3, 2, 3]),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_lrls_is_the_decoupled_kalman_filter(device, rng, blocks, labels, batch_size):
    network = Network([2, 2, 2], device=device, random_state=0)
    X, Y = make_data(network, 12, rng)
    labels, w, P = np.array(labels[:12]), network.weights, 100 * np.eye(12)
    same_block = labels[:, None] == labels
    for x, y in zip(np.split(X, 12 // batch_size), np.split(Y, 12 // batch_size), strict=True):
        J = reference.derivative(lambda w, x=x: reference.outputs(network, w, x).ravel(), w)
        gain = P @ J.T @ np.linalg.inv(0.9 * np.eye(len(J)) + J @ P @ J.T)
        w, P = (
            w + gain @ (y - reference.outputs(network, w, x)).ravel(),
            (P - gain @ J @ P) * same_block,
        )
        may_forget = same_block @ P.diagonal() / 0.9 <= 100 * same_block.sum(axis=1)
        P = P / np.where(may_forget, 0.9, 1) + 0.01 * np.eye(12)

    train(
        network,
        X,
        Y,
        solvers.LRLS(blocks=blocks, forgetting=0.9),
        batch_size=batch_size,
        shuffle=False,
        max_iter=1,
    )

    assert_close(network.weights, w, 1e-5)


def test_an_overflow_resets_the_covariance_and_spares_the_weights(device):
    network = Network([1, 1], device=device)
    network.weights = [0, 0]
    result = train(
        network, [1, 1e200], [1, 1], solvers.LRLS(noise=0), shuffle=False, max_iter=1, mask=[1, 1]
    )
    assert np.array_equal(result.state.memory["covariances"], block_diag(100, 100).ravel())
    assert_close(result.state.weights, [100 / 201] * 2, 1e-14)
