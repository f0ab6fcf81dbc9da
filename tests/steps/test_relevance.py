"""Evidence with a decay for each input."""

import numpy as np
import pytest
from sklearn.linear_model import ARDRegression

from gpu_mlp import EvidenceSettings, Network, train
from gpu_mlp.data.data import Data
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.objective.objective import Objective
from gpu_mlp.objective.problem import Problem
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.solvers import LM
from gpu_mlp.steps.damped_step import DualStep, PrimalStep
from tests import reference
from tests.reference import assert_close, make_data

PER_INPUT = EvidenceSettings(per_input=True)


def solved(form, backend, network, X, Y, shares):
    """The step, with a decay for each group; and each group's effective weights."""
    xp, groups = backend.xp, network.architecture.groups
    spec = ObjectiveSpec(SquaredError(), 0.3, decay_shares=shares, decay_biases=True)
    problem = Problem.of(network.architecture, Data(xp.asarray(X), xp.asarray(Y)), spec)
    objective, on, weights = (
        Objective(problem, 2**24),
        xp.ones(1),
        xp.asarray(network.weights[None]),
    )
    step, move, gammas = form(objective), objective.new_vectors(), objective.new_vectors()
    step.solve(weights, on, on, on, move)
    step.effective_weights(weights, on)
    step.effective_shares(weights, on, gammas)
    return backend.download(move)[0], np.bincount(groups, backend.download(gammas)[0])


@pytest.mark.parametrize(("form", "tolerance"), [(PrimalStep, 1e-6), (DualStep, 0.4)])
def test_a_decay_for_each_group_gives_the_closed_forms(backend, rng, form, tolerance):
    network = Network([4, 12, 5, 2], random_state=0)
    (X, Y), architecture = make_data(network, 27, rng), network.architecture
    shares = 10 ** rng.uniform(-2, 2, architecture.n_groups)
    move, gammas = solved(form, backend, network, X, Y, shares)

    ridge, weights = 0.3 * shares[architecture.groups], network.weights
    A, r = reference.curvature(network, weights, X, Y), network.normal_equations(X, Y)[1]
    assert_close(move, np.linalg.solve(A + np.diag(ridge + 1), r + ridge * weights), 1e-9)
    expected = np.bincount(architecture.groups, np.linalg.solve(A + np.diag(ridge), A).diagonal())
    assert gammas.sum() == pytest.approx(expected.sum(), rel=1e-6)
    assert np.linalg.norm(gammas - expected) < tolerance * np.linalg.norm(expected)


def test_a_linear_network_is_relevance_determination(rng):
    X = rng.normal(size=(80, 12))
    X -= X.mean(axis=0)
    y = X[:, :3] @ [1, -0.5, 0.2] + 0.3 * rng.normal(size=80)
    network = Network([12, 1], random_state=0)
    train(network, X, y, evidence=PER_INPUT, max_iter=300, tol=0, gradient_tol=0)
    oracle = ARDRegression(max_iter=1000, tol=1e-9, lambda_1=0, lambda_2=0, threshold_lambda=1e6)
    assert network.weights[:12] == pytest.approx(oracle.fit(X, y).coef_, abs=2e-3)


@pytest.mark.parametrize("n_rows", [30, 120], ids=["dual", "primal"])
def test_idle_inputs_lose_their_weights(real_device, rng, n_rows):
    X = rng.normal(size=(n_rows, 6))
    network = Network([6, 6, 1], device=real_device, random_state=0)
    train(network, X, np.tanh(X[:, 0] - X[:, 1] / 2), evidence=PER_INPUT, max_iter=90)
    lengths = np.linalg.norm(network.weights[:36].reshape(6, 6), axis=0)
    assert lengths[2:].max() < 1e-3 * lengths[:2].min()


@pytest.mark.parametrize("n_rows", [11, 40], ids=["dual", "primal"])
def test_a_resumed_run_on_any_device_is_an_unbroken_one_on_the_cpu(device, rng, n_rows):
    whole, parts = (Network([3, 4, 2], device=each, random_state=0) for each in ("cpu", device))
    X, Y = make_data(whole, n_rows, rng)
    parts.weights = whole.weights
    settings = {"solver": LM(precision="full"), "evidence": PER_INPUT}
    train(whole, X, Y, max_iter=14, **settings)
    state = train(parts, X, Y, max_iter=10, **settings).state
    train(parts, X, Y, max_iter=4, resume=state, **settings)
    assert_close(parts.weights, whole.weights, 1e-7)


def test_what_cannot_have_it_is_refused():
    with pytest.raises(ValueError, match="cannot take evidence for each input. These can: 'lm'"):
        train(Network([1, 1]), [0, 1], [0, 1], "hessian_free", evidence=PER_INPUT)
    with pytest.raises(ValueError, match="Leave most_weight_decay out"):
        EvidenceSettings(most_weight_decay=1, per_input=True)
