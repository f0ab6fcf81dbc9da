import numpy as np
import pytest
from sklearn.linear_model import BayesianRidge

from gpu_mlp import Network, train, train_together
from gpu_mlp.objective.objective import Objective
from gpu_mlp.solvers import LM
from gpu_mlp.steps.damped_step import DualStep, PrimalStep
from gpu_mlp.steps.evidence import PERIOD
from gpu_mlp.steps.iterative_step import IterativeStep
from tests import reference
from tests.posing import pose
from tests.reference import assert_close, make_data


def estimate(new_step, backend, network, X, Y):
    """The effective number of weights, and its closed form."""
    objective = Objective(pose(backend, network, X, Y, weight_decay=0.01, decay_biases=True), 2**24)
    step, on = new_step(objective), backend.xp.ones(1)
    weights = backend.xp.asarray(network.weights[None])
    step.solve(weights, on, on, on, objective.new_vectors())
    values = np.linalg.eigvalsh(reference.curvature(network, network.weights, X, Y))
    return float(step.effective_weights(weights, on)[0]), sum(values / (values + 0.02 * len(X)))


@pytest.mark.parametrize("form", [PrimalStep, DualStep])
def test_gamma_is_the_sum_over_the_eigenvalues(backend, rng, form):
    network = Network([3, 6, 2], random_state=0)
    actual, expected = estimate(form, backend, network, *make_data(network, 21, rng))
    assert actual == pytest.approx(expected, rel=1e-7)


def test_gamma_without_a_matrix_is_within_its_standard_error(backend, rng):
    network = Network([20, 10, 2], random_state=0)
    actual, expected = estimate(
        lambda objective: IterativeStep(objective, 20, 0.01),
        backend, network, *make_data(network, 80, rng),
    )  # fmt: skip
    assert abs(actual - expected) < 2 * np.sqrt(2 * expected) < expected / 3


@pytest.mark.parametrize("n_rows", [15, 60], ids=["dual", "primal"])
def test_a_linear_network_is_bayesian_ridge(rng, n_rows):
    X = rng.normal(size=(n_rows, 20)) * np.geomspace(1, 0.01, 20)
    y = X @ rng.normal(size=20) + rng.normal(size=n_rows) / 2
    network = Network([20, 1], random_state=0)
    result = train(network, X, y, evidence=True, tol=0, gradient_tol=0)
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    oracle = BayesianRidge(tol=1e-12, fit_intercept=False, **flat).fit(np.c_[X, np.ones(n_rows)], y)
    assert 2 * n_rows * result.decay_curve[-1] == pytest.approx(
        oracle.lambda_ / oracle.alpha_, 1e-3
    )
    assert_close(network.weights, oracle.coef_, 1e-3)


@pytest.mark.parametrize("solver", ["lm", "hessian_free"])
def test_each_outputs_noise_is_found(rng, solver):
    x = np.linspace(-1, 1, 400)[:, None]
    clean = np.hstack([np.sin(3 * x), np.cos(3 * x)])
    Y = clean + rng.normal(size=clean.shape) * [0.02, 0.5]
    network = Network([1, 20, 2], init="nguyen_widrow", random_state=0)
    precisions = train(network, x, Y, solver, evidence=True, max_iter=60).state.memory["precisions"]
    assert np.sqrt(precisions[0] / precisions[1]) == pytest.approx(25, rel=0.15)
    assert (network.predict(x) - Y).std(axis=0) == pytest.approx([0.02, 0.5], rel=0.1)
    assert ((network.predict(x) - clean).std(axis=0) < [0.006, 0.1]).all()


@pytest.mark.parametrize("n_rows", [6, 30], ids=["dual", "primal"])
@pytest.mark.full_precision
def test_side_by_side_and_resumed_runs_equal_plain_ones(device, rng, n_rows):
    X, Y = rng.normal(size=(n_rows, 2)), rng.normal(size=(n_rows, 2))
    options = {"evidence": True, "output_weight": rng.uniform(size=Y.shape) < 0.9}
    together = [Network([2, 3, 2], device=device, random_state=seed) for seed in range(2)]
    states = [each.state for each in train_together(together, X, Y, max_iter=4, **options)]
    train_together(together, X, Y, max_iter=3, resume=states, **options)
    for seed, network in enumerate(together):
        alone = Network([2, 3, 2], device="cpu", random_state=seed)
        train(alone, X, Y, max_iter=7, **options)
        assert_close(network.weights, alone.weights, 1e-8)


def test_a_decay_estimated_between_rejections_enters_the_next_step(rng):
    network = Network([2, 3, 1], random_state=0)
    X, _ = make_data(network, 30, rng)
    start, Y = network.weights.copy(), 3 * np.sin(5 * X[:, :1])
    solver = LM("classic", geodesic=False, damping=1e-4)

    result = train(network, X, Y, solver, evidence=True, max_iter=1)

    assert result.n_trials > PERIOD, "an estimate should follow a rejection"
    assert result.n_trials % PERIOD, "and none should follow the accepted step"
    ridge, damping = 2 * len(X) * result.decay_curve[-1], 1e-4 * 10 ** (result.n_trials - 1)
    matrix = reference.curvature(network, start, X, Y) + (ridge + damping) * np.eye(len(start))
    gradient = len(X) * reference.derivative(lambda w: reference.loss(network, w, X, Y), start)
    assert_close(start - network.weights, np.linalg.solve(matrix, gradient + ridge * start), 1e-6)


def test_a_solver_without_curvature_is_refused():
    with pytest.raises(ValueError, match="cannot take evidence. These can: 'lm', 'hessian_free'"):
        train(Network([1, 1]), [1, 2], [1, 2], "lbfgs", evidence=True)
