"""Per-weight rules: PyTorch's iterates, closed forms, and each rule's own properties."""

from dataclasses import dataclass
from math import sqrt

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from gpu_mlp import Activation, Network, solvers, train
from gpu_mlp.network.surgery import remove_idle_units
from tests.reference import assert_close, make_data

pytestmark = pytest.mark.kernels


def bias_path(device, solver, n_steps, curvature=0, start=0.0, scale=1):
    """The iterates on E = scale * curvature w^2 / 2; or, with no curvature, under g = scale."""
    network, path = Network([1, 1], device=device), [start]
    network.weights = [0, start]
    options = {"loss": "huber", "loss_scale": 1} if curvature == 0 else {}
    train(
        network, [0], [0 if curvature else -1e9], solver, output_weight=[scale * (curvature or 1)],
        max_iter=n_steps, tol=0, gradient_tol=0,
        callback=lambda step: path.append(step.get_weights()[1]), **options,
    )  # fmt: skip
    return np.array(path)


def final_weights(device, solver, batch_size=7, n_epochs=4, **options):
    network = Network([2, 4, 3, 1], device=device, random_state=0)
    X, Y = make_data(network, 20, np.random.default_rng(0))
    train(
        network,
        X,
        Y,
        solver,
        batch_size=batch_size,
        max_iter=n_epochs,
        shuffle=False,
        tol=0,
        **options,
    )
    return network.weights


@pytest.mark.parametrize(
    ("solver", "name", "settings", "batch_size"),
    [
        (solvers.Adam(), "Adam", {}, 7),
        (
            solvers.Adam(0.02, beta_1=0, eps=0.1),
            "Adam",
            {"lr": 0.02, "betas": (0.0, 0.999), "eps": 0.1},
            1,
        ),
        (solvers.Adam(), "Adam", {}, 20),
        (solvers.SGD(), "SGD", {"lr": 0.05, "momentum": 0.9}, 7),
        (solvers.SGD(), "SGD", {"lr": 0.01, "momentum": 0.9}, 1),
        (solvers.Rprop("irprop-"), "Rprop", {"lr": 0.1}, 20),
    ],
)
def test_iterates_follow_pytorch(device, solver, name, settings, batch_size):
    torch = pytest.importorskip("torch")
    network = Network([2, 4, 3, 1], random_state=0)
    X, Y = map(torch.tensor, make_data(network, 20, np.random.default_rng(0)))
    layers = (
        torch.nn.Linear(2, 4),
        torch.nn.Tanh(),
        torch.nn.Linear(4, 3),
        torch.nn.Tanh(),
        torch.nn.Linear(3, 1),
    )
    model = torch.nn.Sequential(*layers).double()
    torch.nn.utils.vector_to_parameters(torch.tensor(network.weights), model.parameters())
    oracle = getattr(torch.optim, name)(model.parameters(), **settings)
    for _ in range(8):
        for x, y in zip(X.split(batch_size), Y.split(batch_size), strict=True):
            oracle.zero_grad()
            penalty = 0.01 * sum(layer.weight.square().sum() for layer in layers[::2])
            ((model(x) - y).square().mean() / 2 + penalty).backward()
            oracle.step()

    expected = torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    assert_close(final_weights(device, solver, batch_size, 8, weight_decay=0.01), expected, 1e-11)


def test_threads_that_share_a_batch_wait_for_the_last_update(rng):
    network = Network([60, 60], device="cpu", random_state=0)
    X, Y = make_data(network, 40 * 256, rng)
    matrix, biases = network.weights[:-60].reshape(60, 60).copy(), network.weights[-60:].copy()
    for x, y in 10 * list(zip(np.split(X, 40), np.split(Y, 40), strict=True)):
        errors = x @ matrix.T + biases - y
        matrix -= 0.002 * errors.T @ x / 256
        biases -= 0.002 * errors.mean(axis=0)

    with threadpool_limits(4):
        solver = solvers.SGD(0.002, momentum=0)
        train(network, X, Y, solver, batch_size=256, shuffle=False, max_iter=10, tol=0)

    assert_close(network.weights, np.r_[matrix.ravel(), biases], 1e-12)


@pytest.mark.parametrize(
    ("solver", "limit"),
    [
        (solvers.SGD(0.1, momentum=0.5), 0.2),
        (solvers.Nagata(0.1, momentum=0.4, second_momentum=0.2), 0.25),
        (solvers.DecoupledMomentum(0.1, momentum=0.5), 0.1),
        (solvers.DecoupledMomentum(0.1, momentum=0.7), 0.1),
    ],
    ids=repr,
)
def test_a_constant_gradient_gives_the_limiting_step(solver, limit):
    assert np.diff(bias_path("cpu", solver, 80))[-1] == pytest.approx(-limit)


@pytest.mark.parametrize(
    ("solver", "steps"),
    [
        (solvers.DeltaBarDelta(), [0.05, 0.06, 0.07]),
        (solvers.Rprop(), [0.1, 0.12, 0.144]),
        (solvers.SGD(0.6, 1, momentum=0), [0.6, 0.3, 0.2]),
        (solvers.SGD(1, momentum=0.9, momentum_halfway=1), [1, 1.6, 2.08]),
    ],
    ids=repr,
)
def test_a_constant_gradient_gives_the_known_steps(device, solver, steps):
    assert_close(-np.diff(bias_path(device, solver, 3)), steps, 1e-12)


@pytest.mark.parametrize(("kind", "bound"), [(solvers.SGD, 3.8), (solvers.Nagata, 3.4)])
def test_momentum_is_stable_up_to_its_bound(kind, bound):
    below, above = (
        bias_path("cpu", kind(1), 400, bound * share, start=1)[-1] for share in (0.98, 1.02)
    )
    assert abs(below) < 1e-3 < 1e3 < abs(above)


@pytest.mark.parametrize(
    ("solver", "same"),
    [
        (solvers.Nagata(momentum=0.9, second_momentum=0), solvers.SGD()),
        (solvers.DecoupledMomentum(0.5), solvers.SGD(0.05)),
        (solvers.AdaptiveGain(relative_gain_rate=0), solvers.SGD()),
        (
            solvers.ExtendedBP(momentum=0, gain_momentum=0, gain_decay=0),
            solvers.AdaptiveGain(momentum=0),
        ),
    ],
    ids=repr,
)
def test_special_cases_are_simpler_methods(solver, same):
    assert_close(final_weights("cpu", solver), final_weights("cpu", same), 1e-13)


@pytest.mark.parametrize(
    ("variant", "start", "path"),
    [
        ("rprop-", 0.07, [-0.03, 0.02, -0.005]),
        ("irprop-", 0.07, [-0.03, -0.03, 0.02]),
        ("rprop+", 0.07, [-0.03, 0.07, 0.02]),
        ("irprop+", 0.07, [-0.03, -0.03, 0.02]),  # The loss fell, so the step stands.
        ("irprop+", 0.03, [-0.07, 0.03, -0.02]),
    ],
)
def test_rprop_variants_after_a_flip_whatever_the_scale(device, variant, start, path):
    for scale in (1, 1024):
        assert_close(bias_path(device, solvers.Rprop(variant), 3, 1, start, scale)[1:], path, 1e-12)


def test_delta_bar_delta_cuts_its_rate_after_a_flip(device):
    assert_close(bias_path(device, solvers.DeltaBarDelta(), 2, 30, start=1), [1, -0.5, 0.1], 1e-12)


def test_quickprop_jumps_to_a_parabolas_minimum(device):
    assert bias_path(device, solvers.Quickprop(1.5), 2, 1, start=0.5).tolist() == [0.5, -0.25, 0]


@pytest.mark.parametrize(
    ("solver", "batch_size"),
    [(solvers.Trinary(), 1), (solvers.Trinary(1, quantum=0.002, carry=False), 20)],
)
def test_trinary_weights_move_in_whole_quanta(device, solver, batch_size):
    start = final_weights(device, solver, batch_size, mask=np.zeros(31))
    quanta = (final_weights(device, solver, batch_size) - start) / solver.quantum
    assert quanta.any()
    assert_close(quanta, np.round(quanta), 1e-9)


def test_a_gains_gradient_is_its_units_weights_times_their_gradients(device, rng):
    network = Network([2, 3, 1], device=device, random_state=0)
    X, Y = make_data(network, 9, rng)
    weights, gradient = network.weights.copy(), network.loss_and_gradient(X, Y)[1]

    result = train(network, X, Y, solvers.AdaptiveGain(0.1), max_iter=1)

    products = weights * gradient
    gains = 1 - 0.1 * (products[:6].reshape(3, 2).sum(axis=1) + products[6:9])
    assert_close(result.state.memory["gains"], gains, 1e-13)
    assert_close(
        network.weights, (weights - 0.1 * gradient) * np.r_[gains.repeat(2), gains, [1] * 4], 1e-13
    )


def test_removing_idle_units_keeps_the_outputs(rng):
    network = Network([2, 3, 2, 2], "logistic", shortcut=True, random_state=0)
    X, _ = make_data(network, 9, rng)
    network.weights[[2, 3, 7]] = network.weights[9:17] = 0  # Unit 1, and the whole second layer.
    expected = network.predict(X)

    remove_idle_units(network, [1, 3, 4])

    assert network.layer_sizes == (2, 2, 1, 2)
    assert_close(network.predict(X), expected, 1e-14)


def test_extended_bp_drops_spare_units():
    x = np.linspace(-1, 1, 30)
    network = Network([1, 8, 1], random_state=0)
    train(network, x, np.tanh(2 * x), solvers.ExtendedBP(gain_decay=3e-3))
    assert network.layer_sizes[1] < 8
    assert_close(network.predict(x)[:, 0], np.tanh(2 * x), 0.1)


@dataclass
class RMSprop(solvers.PerWeightSolver):
    learning_rate: float = 0.01
    decay: float = 0.75
    name = "rmsprop"

    def update(self, w, g, v):
        v = self.decay * v + (1 - self.decay) * g * g
        return w - self.learning_rate * g / (sqrt(v) + 1e-30), v


@dataclass
class SignDescent(solvers.PerWeightSolver):
    name = "sign"

    def update(self, w, g):
        return w - (0.5 if g > 0 else -0.5 if g < 0 else 0.0)


def test_a_users_rule_runs_on_every_backend(device):
    assert_close(-np.diff(bias_path(device, RMSprop(), 2)), [0.02, 0.01 / sqrt(0.4375)], 1e-12)
    assert bias_path(device, SignDescent(), 2).tolist() == [0, -0.5, -1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "hidden", "published", "spread"),
    [
        ("cancer1", [4, 2], 1.32, 0.13),
        ("card1", [32], 10.35, 0.29),
        ("diabetes1", [32], 16.99, 0.91),
        ("glass1", [16, 8], 9.24, 0.32),
        ("thyroid1", [16, 8], 1.28, 0.12),
        ("building2", [16, 8], 0.28, 0.20),
    ],
)
def test_rprop_matches_proben1(reference_data, name, hidden, published, spread):
    """Prechelt (1994): squared error percentages on the test rows, without shortcuts."""
    path = reference_data(f"proben1/{name}.dt")
    counts = [int(line.partition("=")[2]) for line in path.read_text().splitlines()[:7]]
    X, Y = np.hsplit(np.loadtxt(path, skiprows=7), [counts[0] + counts[1]])
    (X, X_val, X_test), (Y, Y_val, Y_test) = (
        np.split(each, np.cumsum(counts[4:6])) for each in (X, Y)
    )
    errors = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        network = Network(
            [X.shape[1], *hidden, Y.shape[1]], Activation("elliott", elliott), device="cpu"
        )
        network.weights = rng.uniform(-0.01, 0.01, network.n_weights)
        rprop = solvers.Rprop("rprop+", rng.uniform(0.005, 0.02))
        train(
            network,
            X,
            Y,
            rprop,
            X_val=X_val,
            Y_val=Y_val,
            n_iter_no_change=3000,
            max_iter=3000,
            tol=0,
            gradient_tol=0,
            callback=proben1_stop(),
        )
        errors.append(100 * np.mean((network.predict(X_test) - Y_test) ** 2))
    assert np.mean(errors) < published + 2 * spread


def elliott(v):
    shrink = 1 / (1 + abs(v))
    return v * shrink, shrink * shrink, (2 if v < 0 else -2) * shrink * shrink * shrink


def proben1_stop():
    """Every 5 epochs: stop if validation is 5% above its best, or training has stalled."""
    losses, validation_losses = [], []

    def stop(step):
        losses.append(step.loss)
        if step.n_iter % 5:
            return False
        validation_losses.append(step.validation_loss)
        stalled = np.mean(losses[-5:]) < 1.0001 * min(losses[-5:])
        return stalled or step.validation_loss > 1.05 * min(validation_losses)

    return stop
