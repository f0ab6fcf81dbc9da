"""A block that the package has never heard of, and the Gaussian prior, against dense algebra."""

import numpy as np
import pytest

from gpu_mlp import Network, train, train_together
from gpu_mlp.objective import residual_block
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.penalties import Penalty
from gpu_mlp.objective.prior import GaussianPrior
from gpu_mlp.solvers import LM, SOLVERS, Adam
from tests import reference
from tests.objective.output_prior import OutputPrior, OutputPriorBlock
from tests.posing import pose
from tests.reference import assert_close, make_data

PRIOR = OutputPrior(np.random.default_rng(1).normal(size=(7, 2)), 1, 0.5, strength=0.3)
DAMPING = 0.1


def residuals(network, weights, X, Y):
    """Those of the rows and of the prior, whose squares sum to 2 N E."""
    distances = reference.outputs(network, weights, PRIOR.points)[:, 1] - PRIOR.mean
    root = np.sqrt(len(X) * PRIOR.strength / len(distances))
    return np.append(reference.outputs(network, weights, X) - Y, root * distances)


def linearised(network, weights, X, Y):
    J = reference.derivative(lambda w: residuals(network, w, X, Y), weights)
    return J, residuals(network, weights, X, Y)


@pytest.fixture
def case(device, rng, monkeypatch):
    network = Network([2, 3, 2], device=device, random_state=0)
    monkeypatch.setattr(residual_block, "JACOBIAN_ENTRIES", 4 * 2 * network.n_weights)  # 4 points.
    return network, *make_data(network, 12, rng)


def test_a_new_block_under_lm(case):
    network, X, Y = case
    J, e = linearised(network, network.weights, X, Y)
    expected = network.weights - np.linalg.solve(J.T @ J + DAMPING * np.eye(J.shape[1]), J.T @ e)
    solver = LM(damping=DAMPING, geodesic=False, precision="full")

    result = train(network, X, Y, solver, penalties=PRIOR, max_iter=1)

    assert result.initial_loss == pytest.approx(e @ e / (2 * len(X)), rel=1e-12)
    assert_close(network.weights, expected, 1e-8)


@pytest.mark.parametrize("batch_size", [6, 12])
def test_a_new_block_under_adam(case, batch_size):
    torch = pytest.importorskip("torch")
    network, X, Y = case
    expected = torch.tensor(network.weights)
    oracle = torch.optim.Adam([expected], lr=0.01)
    for first in 2 * list(range(0, len(X), batch_size)):
        rows = slice(first, first + batch_size)
        J, e = linearised(network, expected.numpy(), X[rows], Y[rows])
        expected.grad = torch.tensor(J.T @ e / batch_size)
        oracle.step()

    train(
        network, X, Y, Adam(learning_rate=0.01), penalties=PRIOR, max_iter=2,
        batch_size=batch_size, shuffle=False,
    )  # fmt: skip

    assert_close(network.weights, expected.numpy(), 1e-8)


def test_a_new_block_has_products_and_may_offer_acceleration(case, backend, rng, monkeypatch):
    network, X, Y = case
    direction, bends = rng.normal(size=network.n_weights), rng.normal(size=len(PRIOR.points))
    J = linearised(network, network.weights, X, Y)[0][Y.size :]
    root, upload = np.sqrt(len(X) * PRIOR.strength / len(bends)), backend.xp.asarray
    monkeypatch.setattr(OutputPriorBlock, "second_derivatives", lambda *_: upload(bends[None]))
    objective = Objective(pose(backend, network, X, Y, penalties=PRIOR), 2**20)
    product, pulled = objective.new_vectors(), objective.new_vectors()
    weights, velocity = upload(network.weights[None]), upload(direction[None])

    objective.complete_product(weights, velocity, product)
    objective.complete_acceleration(weights, velocity, pulled, None)

    assert_close(backend.download(product)[0], J.T @ J @ direction, 1e-8)
    assert_close(backend.download(pulled)[0], J.T @ (root * bends), 1e-8)


def test_a_penalty_without_a_block_is_refused():
    with pytest.raises(TypeError, match="Give it a method `block`"):
        train(Network([1, 1]), [0, 1], [0, 1], penalties=Penalty())


def linear_case(rng):
    """Rows for a network of one layer, and a prior whose least value is far below zero."""
    X, roots = rng.normal(size=(20, 3)), rng.normal(size=(9, 4))
    return X, rng.normal(size=20), (rng.normal(size=4), roots.T @ roots, 20 * rng.normal(size=4))


def posterior_mode(X, y, centre, H, g, start, free):
    design = np.column_stack([X, np.ones(len(X))])
    A, slope = design.T @ design + H, design.T @ (design @ start - y) + H @ (start - centre) + g
    mode = start.copy()
    mode[free] -= np.linalg.solve(A[np.ix_(free, free)], slope[free])
    return mode


@pytest.mark.parametrize(
    "name", [name for name, kind in SOLVERS.items() if kind.takes_weight_decay]
)
def test_every_solver_heads_for_the_posterior_mode(rng, name):
    X, y, prior = linear_case(rng)
    network, free = Network([3, 1], device="cpu", random_state=0), np.array([1, 0, 1, 1], bool)
    start = network.weights.copy()
    mode = posterior_mode(X, y, *prior, start, free)

    result = train(
        network, X, y, name, penalties=GaussianPrior(*prior), mask=free, max_iter=4000, tol=0
    )

    assert result.loss_curve[-1] < 0
    assert network.weights[1] == start[1]
    assert np.linalg.norm(network.weights - mode) < 0.02 * np.linalg.norm(start - mode)


@pytest.mark.parametrize("solver", [LM(precision="full"), "bfgs"])
def test_each_network_may_have_a_prior_of_its_own(device, rng, solver):
    X, y, (centre, H, g) = linear_case(rng)
    networks = [Network([3, 1], device=device, random_state=0) for _ in range(2)]
    start, centres, strengths = networks[0].weights.copy(), np.stack([centre, -centre]), [1, 3]
    prior = GaussianPrior(centres, H, g, strength=strengths)

    results = train_together(networks, X, y, solver, penalties=prior, max_iter=20, tol=0)

    for network, result, own, strength in zip(networks, results, centres, strengths, strict=True):
        mode = posterior_mode(X, y, own, strength * H, strength * g, start, np.ones(4, bool))
        assert_close(network.weights, mode, 1e-6)
        d, errors = mode - own, X @ mode[:3] + mode[3] - y
        summed = errors @ errors / 2 + strength * (d @ H @ d / 2 + g @ d)
        assert result.loss_curve[-1] == pytest.approx(summed / len(X), rel=1e-10)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (GaussianPrior(np.zeros(3), np.eye(2)), r"centre has shape \(3,\).*2 weights"),
        (GaussianPrior(np.zeros(2), np.tri(2)), "not symmetric"),
        (GaussianPrior(np.zeros(2), np.eye(2), [0, np.nan]), "gradient contains NaN"),
    ],
)
def test_a_faulty_prior_is_refused(prior, message):
    with pytest.raises(ValueError, match=message):
        train(Network([1, 1]), [0, 1], [0, 1], penalties=prior)
