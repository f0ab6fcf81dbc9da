"""Penalties and hints against their definitions, in plain NumPy."""

import numpy as np
import pytest

from gpu_mlp import (
    Invariant,
    Monotonic,
    Network,
    Odd,
    Range,
    Smoothness,
    WeightElimination,
    train,
    train_together,
)
from tests import reference
from tests.reference import assert_close, make_data

POINTS = np.random.default_rng(1).normal(size=(11, 2))


def swap(x):
    return x[:, ::-1]


def by_input(function, x, step):
    return reference.derivative(lambda shift: function(x + shift), np.zeros(x.shape[1]), step)


def residuals(penalty, network, weights, X):
    """Whose squares, summed, are twice the penalty."""
    x, root = POINTS, np.sqrt(len(POINTS))

    def y(x):
        return reference.outputs(network, weights, x)

    def v(x):
        return reference.logits(network, weights, x)

    match penalty:
        case WeightElimination(scale=scale):
            u = (reference.decayed(network) * weights) / scale
            return np.sqrt(2) * u / np.sqrt(1 + u**2)
        case Smoothness(order=1):
            return by_input(v, x, 1e-4) / root
        case Smoothness():
            return by_input(lambda x: by_input(v, x, 1e-3), x, 1e-3) / root
        case Invariant():
            return (y(x) - y(swap(x))) / root
        case Odd():
            return (v(x) + v(-x))[:, 1] / root
        case Monotonic():
            return np.maximum(0, by_input(y, x, 1e-4)[..., 1]) * np.ptp(X[:, 1]) / root
    return (y(x) - y(x).clip(0.1, 0.4)) / root


PENALTIES = {
    "elimination": WeightElimination(0.7, strength=0.3),
    "slopes": Smoothness(1, strength=0.3, points=POINTS),
    "bends": Smoothness(2, strength=0.3, points=POINTS),
    "invariant": Invariant(swap, strength=0.3, points=POINTS),
    "odd": Odd(output=1, strength=0.3, points=POINTS),
    "monotonic": Monotonic(1, increasing=False, strength=0.3, points=POINTS),
    "range": Range(0.1, 0.4, strength=0.3, points=POINTS),
}


@pytest.mark.parametrize("output", ["identity", "softmax"])
@pytest.mark.parametrize("name", PENALTIES)
def test_the_loss_gradient_and_curvature_match_finite_differences(device, rng, name, output):
    network = Network([2, 4, 3, 2], "tanh", output, shortcut=True, device=device, random_state=0)
    X, Y = make_data(network, 9, rng)
    penalty, weights = PENALTIES[name], network.weights
    expected = residuals(penalty, network, weights, X).ravel()
    jacobian = reference.derivative(
        lambda w: residuals(penalty, network, w, X).ravel(), weights, 1e-4
    )

    plain, penalised = (network.loss_and_gradient(X, Y, penalties=p) for p in ((), penalty))
    matrices = [network.normal_equations(X, Y, penalties=p)[0] for p in ((), penalty)]

    assert penalised[0] - plain[0] == pytest.approx(0.3 * expected @ expected / 2, rel=1e-5)
    assert_close(penalised[1] - plain[1], 0.3 * jacobian.T @ expected, 2e-5)
    assert_close(matrices[1] - matrices[0], 9 * 0.3 * jacobian.T @ jacobian, 2e-5)


def value_of(penalty, network, X):
    return network.loss_and_gradient(X, network.predict(X), penalties=penalty)[0]


def test_known_values(rng):
    X, linear = rng.normal(size=(20, 3)), Network([3, 2], dtype="float32", random_state=0)
    squares = float(linear.weights[:6] @ linear.weights[:6])
    assert value_of(Smoothness(1, strength=1), linear, X) == pytest.approx(squares / 2)
    assert value_of(Smoothness(2, strength=1), linear, X) < 1e-14
    assert value_of(Odd(), Network([3, 5, 4, 1], random_state=0), X) < 1e-30  # It has no biases.
    single, elimination = Network([1, 1]), WeightElimination(2, biases=True, strength=1)
    for weights, expected in (([2, 0], 0.5), ([2, -2], 1), ([2000, 0], 1 - 1e-6)):
        single.weights = weights
        assert value_of(elimination, single, X[:, :1]) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("solver", "settings"),
    [
        ("hessian_free", {}),
        ("lbfgs", {}),
        ("scg", {}),
        ("newton", {}),
        ("rprop", {}),
        ("sgd", {"batch_size": 10, "max_iter": 300}),
    ],
)
def test_every_kind_of_solver_finds_lms_minimum(rng, solver, settings):
    X = rng.normal(size=(30, 2))
    Y, losses = X @ [1, 2], []
    penalties = [PENALTIES[name] for name in ("elimination", "slopes", "invariant", "monotonic")]
    for name, options in (("lm", {}), (solver, settings)):
        network = Network([2, 1], random_state=0)
        train(network, X, Y, name, penalties=penalties, tol=1e-12, random_state=0, **options)
        losses.append(network.loss_and_gradient(X, Y, penalties=penalties)[0])
    assert losses[1] == pytest.approx(losses[0], rel=2e-2 if solver == "sgd" else 1e-6)


@pytest.mark.parametrize("solver", ["lm", "adam"])
@pytest.mark.full_precision
def test_networks_with_strengths_of_their_own_train_as_if_alone(device, rng, solver):
    X, Y, strengths = rng.normal(size=(12, 2)), rng.normal(size=12), [0, 0.1, 10]
    options = {"max_iter": 2, "random_state": 0, "batch_size": 12 if solver == "lm" else 5}

    def fit(strength, count, device):
        networks = [Network([2, 3, 1], device=device, random_state=0) for _ in range(count)]
        hint = Invariant(swap, strength=strength, points=POINTS)
        train_together(networks, X, Y, solver, penalties=hint, **options)
        return [network.weights for network in networks]

    together = fit(strengths, 3, device)
    assert_close(np.array(together), np.array([fit(each, 1, "cpu")[0] for each in strengths]), 1e-9)
    assert abs(together[0] - together[2]).max() > 1e-3


@pytest.mark.parametrize(
    ("penalties", "activation", "solver", "message"),
    [
        (Smoothness(2), "relu", "lm", "second derivative"),
        (Monotonic(2), "tanh", "lm", "Unknown feature 2"),
        (Odd(output=3), "tanh", "lm", "Unknown output 3"),
        (Range(1, 0), "tanh", "lm", "low <= high"),
        (Odd(strength=-1), "tanh", "lm", "strength must be"),
        (Invariant(lambda x: x[:1]), "tanh", "lm", "Map each row"),
        (Odd(), "tanh", "lrls", "cannot take penalties"),
        ("odd", "tanh", "lm", "not a penalty"),
    ],
)
def test_bad_penalties_are_refused(penalties, activation, solver, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(Network([2, 3, 1], activation), POINTS, POINTS[:, 0], solver, penalties=penalties)
