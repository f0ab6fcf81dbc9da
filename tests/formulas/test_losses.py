"""The Poisson and quantile losses, and a user's own, against scikit-learn and SciPy."""

from dataclasses import dataclass
from math import exp, log1p, sqrt, tanh

import numpy as np
import pytest
from scipy import optimize
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

from gpu_mlp import Huber, Loss, Network, Poisson, Quantile, storage, train
from gpu_mlp.data.streaming import opening
from gpu_mlp.formulas.activations import ACTIVATIONS
from gpu_mlp.formulas.losses import formula_of
from tests import reference
from tests.reference import assert_close


@dataclass(frozen=True)
class LogCosh(Loss):
    sharpness: float = 1.0
    name = "log_cosh"

    def formula(self, output_activation):
        k = self.sharpness

        def log_cosh(v, y, slope, bend, target, weight):
            u = abs(k * (y - target)) + 1e-100
            loss = (u + log1p(exp(-2 * u)) - log1p(1.0)) / (k * k)
            root = sqrt(weight * tanh(u) / u)
            return 2 * weight * loss, root * (y - target), root * slope, root * bend

        return log_cosh


def rounded_pinball(Y, outputs):
    """The pinball loss's Moreau envelope, from its definition: the best trade at each error."""
    errors = Y - outputs
    shifts = errors - np.clip(errors, -0.2 * 0.5, 0.8 * 0.5)
    return mean_pinball_loss(shifts, 0 * shifts, alpha=0.8) + np.mean((errors - shifts) ** 2) / (
        2 * 0.5
    )


ORACLES = {
    Poisson(): lambda Y, outputs: mean_poisson_deviance(Y, np.exp(outputs)) / 2,
    Quantile(0.8, 0.5): rounded_pinball,
    LogCosh(2.0): lambda Y, outputs: np.mean(np.log(np.cosh(2 * (outputs - Y)))) / 4,
}


@pytest.mark.parametrize("loss", ORACLES, ids=lambda loss: loss.name)
def test_values_and_derivatives(device, rng, loss):
    network = Network([2, 3, 1], output_activation="lecun_tanh", device=device, random_state=0)
    X, Y = reference.make_data(network, 21, rng)[0], rng.poisson(1.0, 21).astype(float)

    def oracle(weights):
        return ORACLES[loss](Y, reference.outputs(network, weights, X)[:, 0])

    value, gradient = network.loss_and_gradient(X, Y, loss=loss)

    assert value == pytest.approx(oracle(network.weights), rel=1e-12)
    assert_close(gradient, reference.derivative(oracle, network.weights), 1e-8)
    if not isinstance(loss, LogCosh):  # It gives only its Gauss-Newton curvature.
        v = rng.normal(size=network.n_weights)
        ahead, behind = (
            reference.derivative(oracle, network.weights + t * v) for t in (1e-4, -1e-4)
        )
        assert_close(network.hessian_product(X, Y, v, loss=loss), (ahead - behind) / 2e-4, 1e-5)


@pytest.mark.parametrize("streamed", [False, True])
def test_one_layer_under_the_poisson_loss_is_poisson_regression(
    rng, tmp_path, monkeypatch, streamed
):
    X = rng.normal(size=(400, 2))
    y, weights = rng.poisson(np.exp(1 + X @ [0.5, -0.8])), rng.uniform(size=400)
    oracle = PoissonRegressor(alpha=0.02, tol=1e-12).fit(X, y, weights)
    network = Network([2, 1], random_state=0)
    if streamed:
        monkeypatch.setattr(opening, "LARGE_BYTES", 0)
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")

    train(network, X, y, loss="poisson", sample_weight=weights, weight_decay=0.01, tol=0)

    assert_close(network.weights, np.append(oracle.coef_, oracle.intercept_), 1e-6)


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.9])
def test_one_layer_under_the_quantile_loss_is_quantile_regression(rng, quantile):
    X = rng.uniform(size=(500, 2))
    y = X @ [1, -2] + (0.2 + X[:, 0]) * rng.normal(size=500)
    oracle = QuantileRegressor(quantile=quantile, alpha=0).fit(X, y)
    network = Network([2, 1], random_state=0)

    train(network, X, y, loss=Quantile(quantile))

    ours, least = (
        mean_pinball_loss(y, each.predict(X).ravel(), alpha=quantile) for each in (network, oracle)
    )
    assert ours == pytest.approx(least, rel=1e-3)
    assert np.mean(y < network.predict(X)[:, 0]) == pytest.approx(quantile, abs=0.01)


def test_lm_finds_the_minimum_of_a_users_loss(rng):
    X, y, loss = rng.normal(size=(50, 2)), rng.standard_cauchy(50), LogCosh(2.0)
    network = Network([2, 1], random_state=0)
    best = optimize.minimize(lambda w: ORACLES[loss](y, X @ w[:2] + w[2]), np.zeros(3), tol=1e-10)
    train(network, X, y, loss=loss, tol=0)
    assert_close(network.weights, best.x, 1e-5)


def test_equal_losses_share_a_formula_and_survive_a_file(tmp_path):
    storage.write(tmp_path / "loss.npz", "model", [Quantile(0.9), Poisson()])
    quantile, poisson = storage.read(tmp_path / "loss.npz", "model", {}, {})
    assert (quantile, poisson) == (Quantile(0.9), Poisson())
    formulas = [
        formula_of(each, ACTIVATIONS["identity"]) for each in (quantile, Quantile(0.9), Quantile())
    ]
    assert formulas[0] is formulas[1] is not formulas[2]


def test_refusals():
    network = Network([1, 1])
    with pytest.raises(ValueError, match="Y_val has negative entries"):
        train(network, [0, 1], [0, 1], loss="poisson", X_val=[0], Y_val=[-1])
    with pytest.raises(ValueError, match="quantile must be"):
        Quantile(1.0)
    with pytest.raises(ValueError, match="leave loss_scale out"):
        network.loss([0, 1], [0, 1], loss=Huber(2.0), loss_scale=3)
