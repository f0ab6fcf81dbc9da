"""Solvers that decide on the host, on functions with known answers.

The worked examples are from Hagan, Demuth and Beale, Neural Network Design, chapters 9 and 12.
"""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from gpu_mlp import Network, solvers, train
from gpu_mlp.solvers import line_search
from gpu_mlp.steps.objective_function import Point
from tests import reference
from tests.reference import assert_close, make_data

CG_VARIANTS = [
    solvers.CG(variant) for variant in ("polak_ribiere", "fletcher_reeves", "powell_beale")
]


class Function:
    """A `ObjectiveFunction` for any function."""

    xp = np

    def __init__(self, value, gradient, hessian):
        self.value, self.gradient, self.hessian = value, gradient, hessian

    def at(self, w):
        return Point(w, float(self.value(w)), np.asarray(self.gradient(w), float))

    def hessian_product(self, w, direction):
        return self.hessian(w) @ direction

    def solve_shifted(self, matrix, shift, vector):
        shifted = matrix + shift * np.eye(len(matrix))
        return np.linalg.solve(shifted, vector) if np.linalg.eigvalsh(shifted)[0] > 0 else None


def quadratic(hessian, linear=0):
    hessian = np.array(hessian, float)
    return Function(
        lambda w: w @ hessian @ w / 2 + np.sum(linear * w),
        lambda w: hessian @ w + linear,
        lambda w: hessian,
    )


BOWL = quadratic([[2, 2], [2, 4]], np.array([1, 0]))
VALLEY = quadratic([[2, 0], [0, 50]])
ROSENBROCK = Function(optimize.rosen, optimize.rosen_der, optimize.rosen_hess)


def walk(solver, function, start, n_steps):
    """The points that the solver visits, and its memory after each."""
    points, memories, memory = [function.at(np.array(start, float))], [], {}
    while len(points) <= n_steps and (point := solver.step(function, points[-1], memory)):
        points.append(point)
        memories.append(dict(memory))
    return points, memories


@pytest.fixture
def exact_steps(monkeypatch):
    def minimise_along(function, start, direction, length, flatness):
        length = -(start.gradient @ direction) / (direction @ function.hessian(None) @ direction)
        return line_search.Trial(length, 0, function.at(start.weights + length * direction))

    monkeypatch.setattr(line_search, "strong_wolfe", minimise_along)


@given(
    x=st.floats(-3, 0.9),
    y=st.floats(-3, 3),
    length=st.floats(1e-6, 10),
    flatness=st.sampled_from([0.1, 0.9]),
)
def test_the_line_search_meets_both_wolfe_conditions(x, y, length, flatness):
    start = ROSENBROCK.at(np.array([x, y]))
    direction = -start.gradient / np.linalg.norm(start.gradient)
    trial = line_search.strong_wolfe(ROSENBROCK, start, direction, length, flatness)
    slope, reached = start.gradient @ direction, start.weights + trial.length * direction
    assert optimize.rosen(reached) <= start.loss + 1e-4 * trial.length * slope
    assert abs(optimize.rosen_der(reached) @ direction) <= -flatness * slope


@pytest.mark.parametrize("length", [1.3, 2.5], ids=["lower than the start", "higher"])
def test_the_line_search_finds_a_cubics_minimum_after_overshooting(length):
    cubic = Function(lambda w: w[0] ** 3 / 3 - w[0], lambda w: w**2 - 1, None)
    trial = line_search.strong_wolfe(cubic, cubic.at(np.zeros(1)), np.ones(1), length, 0.1)
    assert trial.length == pytest.approx(1, abs=1e-12)


def test_the_line_search_backs_off_from_an_overflow():
    walled = Function(lambda w: w @ w if w[0] > -1 else np.nan, lambda w: 2 * w, None)
    trial = line_search.strong_wolfe(walled, walled.at(np.ones(1)), -np.ones(1), 1000, 0.1)
    assert abs(trial.point.weights[0]) <= 0.1


@pytest.mark.parametrize(
    "solver", [*CG_VARIANTS, solvers.OSS(), solvers.BFGS(rescale=False)], ids=repr
)
def test_conjugate_directions_on_the_worked_examples(exact_steps, solver):
    points, memories = walk(solver, BOWL, [0.5, 0.5], 2)
    assert_close([point.weights for point in points[1:]], [[-0.1, -0.1], [-1, 0.5]], 1e-14)
    assert_close(memories[1]["direction"], [-0.72, 0.48], 1e-14)

    points, memories = walk(solver, quadratic([[2, 1], [1, 2]]), [0.8, -0.25], 2)
    assert_close(points[1].weights, [0.242961, -0.373786], 2e-6)
    assert_close(memories[1]["direction"], [-0.300753, 0.462697], 2e-6)
    assert abs(points[2].weights).max() < 1e-15


@pytest.mark.parametrize("solver", CG_VARIANTS, ids=repr)
def test_exact_conjugate_gradients_finish_in_w_steps(exact_steps, rng, solver):
    root = rng.normal(size=(6, 6))
    hessian = root @ root.T + np.eye(6)
    points, memories = walk(solver, quadratic(hessian), rng.normal(size=6), 6)
    directions = np.array([memory["direction"] for memory in memories])
    products = directions @ hessian @ directions.T
    assert_close(products, np.diag(products.diagonal()), 1e-10)
    assert abs(points[-1].weights).max() < 1e-10


def test_exact_steepest_descent_turns_at_right_angles(exact_steps):
    for before, after in pairwise(walk(solvers.SteepestDescent(), BOWL, [0.5, 0.5], 5)[0]):
        assert before.gradient @ after.gradient == pytest.approx(0, abs=1e-14)


@pytest.mark.parametrize(
    ("rows", "targets", "rate", "path", "bound"),
    [
        ([[2, 2], [0, 2]], [-1, 1], 0.1, [[0.2, 0.2], [0.02, 0.08]], 0.381966),
        ([[2, 0], [0, 10]], [0, 0], 0.01, [[0.49, 0.25], [0.4802, 0.125]], 0.04),
    ],
    ids=["bowl", "valley"],
)
def test_a_fixed_rate_on_the_worked_examples(rows, targets, rate, path, bound):
    def run(rate, n_steps):
        network = Network([2, 1])
        network.weights = [0.5, 0.5, 0]
        result = train(
            network, rows, targets, solvers.SGD(rate, momentum=0), mask=[1, 1, 0], max_iter=n_steps
        )
        return network.weights[:2], result.stop_reason

    assert_close([run(rate, 1)[0], run(rate, 2)[0]], path, 1e-14)
    assert run(0.99 * bound, 2000)[1] != "diverged" == run(1.01 * bound, 2000)[1]


def test_scaled_cg_follows_cg_on_a_quadratic_and_never_climbs():
    assert_close(
        [point.weights for point in walk(solvers.SCG(), BOWL, [0.5, 0.5], 2)[0][1:]],
        [[-0.1, -0.1], [-1, 0.5]],
        1e-5,
    )
    losses = [point.loss for point in walk(solvers.SCG(), ROSENBROCK, [-1.2, 1], 200)[0]]
    assert np.all(np.diff(losses) <= 0)
    assert losses[-1] < 1e-15


def test_bfgs_meets_the_secant_equation():
    memories = walk(solvers.BFGS(), ROSENBROCK, [-1.2, 1, 0.5], 8)[1]
    for before, after in pairwise(memories):
        assert_close(after["inverse"] @ before["change"], before["step"], 1e-9)


@pytest.mark.parametrize(
    ("n_pairs", "same"), [(99, solvers.BFGS(rescale=False)), (1, solvers.OSS())]
)
def test_unscaled_lbfgs_spans_bfgs_and_one_step_secant(n_pairs, same):
    start = np.linspace(-1, 1, 9)
    ends = (
        walk(solver, ROSENBROCK, start, 8)[0][-1].weights
        for solver in (solvers.LBFGS(n_pairs, False), same)
    )
    assert_close(*ends, 1e-9)


def test_newton_minimises_a_quadratic_in_one_step():
    assert_close(walk(solvers.Newton(), BOWL, [0.5, 0.5], 1)[0][1].weights, [-1, 0.5], 1e-14)


@pytest.mark.parametrize(
    ("start", "t", "loss"),
    [
        ((1.5, 0), 0.553580, 0.943827),
        ((-1.5, 0), -0.418783, 2.926658),
        ((0.75, 0.75), -0.134797, 3.129515),
    ],
    ids=["global", "local", "saddle"],
)
def test_pure_newton_finds_any_stationary_point_and_the_default_only_minima(start, t, loss):
    function = Function(
        lambda w: (w[1] - w[0]) ** 4 + 8 * w[0] * w[1] - w[0] + w[1] + 3,
        lambda w: (4 * (w[1] - w[0]) ** 3 + 1) * np.array([-1, 1]) + 8 * w[::-1],
        lambda w: (
            12 * (w[1] - w[0]) ** 2 * np.array([[1, -1], [-1, 1]]) + np.array([[0, 8], [8, 0]])
        ),
    )
    end = walk(solvers.Newton(pure=True), function, start, 20)[0][-1]
    assert [*end.weights, end.loss] == pytest.approx([t, -t, loss], abs=1e-6)
    assert walk(solvers.Newton(), function, start, 50)[0][-1].loss < 2.93


def test_adaptive_bp_on_its_worked_example():
    points, memories = walk(solvers.AdaptiveBP(0.05, 0.2, 1.5, 0.5, 1.05), VALLEY, [0.5, 0.5], 3)
    assert_close(
        [point.weights for point in points[1:]],
        [[0.46, -0.5], [0.46, -0.5], [0.4255, 0.4375]],
        1e-14,
    )
    assert memories[-1]["rate"] == pytest.approx(0.05 * 1.5 * 0.5 * 1.5)  # Grown, shrunk, grown.
    losses = np.array(
        [point.loss for point in walk(solvers.AdaptiveBP(), VALLEY, [0.5, 0.5], 500)[0]]
    )
    assert 1 < np.max(losses[1:] / losses[:-1]) <= 1.04


def test_gauss_newton_solves_a_linear_network_in_one_shortest_step(device, rng):
    network = Network([3, 1], device=device)
    network.weights = np.zeros(4)
    X, y = rng.normal(size=(20, 2))[:, [0, 1, 1]], rng.normal(size=20)
    train(network, X, y, "gauss_newton", max_iter=1)
    assert_close(network.weights, np.linalg.lstsq(np.column_stack([X, np.ones(20)]), y)[0], 1e-12)


@pytest.mark.parametrize(
    "solver",
    [
        *CG_VARIANTS,
        "lbfgs",
        "bfgs",
        "oss",
        "scg",
        "newton",
        "hessian_free",
        solvers.HessianFree(geodesic=True),
    ],
    ids=repr,
)
def test_reaches_scipys_minimum_of_a_network(real_device, rng, solver):
    network = Network([2, 2, 1], device=real_device, random_state=0)
    X, _ = make_data(network, 50, rng)
    Y = reference.outputs(network, 1.5 * network.weights, X) + 0.05 * rng.normal(size=(50, 1))
    oracle = optimize.minimize(
        lambda w: reference.loss(network, w, X, Y, weight_decay=1e-3),
        network.weights,
        jac="3-point",
        tol=1e-10,
    )
    result = train(network, X, Y, solver, weight_decay=1e-3, tol=0, max_iter=3000)
    assert result.loss_curve[-1] == pytest.approx(oracle.fun, rel=1e-8)


@pytest.mark.full_precision
def test_hessian_free_with_exact_solves_is_lm(device, rng):
    networks = [Network([2, 3, 1], device=device, random_state=0) for _ in range(2)]
    X, Y = make_data(Network([2, 3, 1], random_state=0), 20, rng)
    for network, solver in zip(
        networks, (solvers.LM(), solvers.HessianFree(geodesic=True, forcing=1e-11)), strict=True
    ):
        train(network, X, Y, solver, max_iter=2, weight_decay=0.01)
    assert_close(networks[1].weights, networks[0].weights, 1e-8)
