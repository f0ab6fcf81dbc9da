"""LM on a growing sample of the rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from gpu_mlp import Network, train, train_together
from gpu_mlp.data.data import Data
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.objective.problem import Problem
from gpu_mlp.objective.row_sampler import RowSampler
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.solvers import LM, HessianFree
from gpu_mlp.training.sampling import Sampling

SAMPLED = LM(sample=True)
small = pytest.mark.usefixtures("small_samples")


def curve(rng, n_rows, n_outputs=1, noise=0.1):
    X = rng.normal(size=(n_rows, 2))
    Y = np.tanh(X @ rng.normal(size=(2, 2))) @ rng.normal(size=(2, n_outputs))
    return X, Y + noise * rng.normal(size=Y.shape)


def network(n_outputs=1, seed=0, **options):
    return Network([2, 3, n_outputs], **{"device": "cpu"} | options, random_state=seed)


@pytest.fixture
def sizes(monkeypatch):
    """Fills with the rows of each tick: for its gradient, and for its matrix."""
    noted, tick = [], Sampling.tick

    def note(self, *arguments):
        noted.append((len(self.problem.rows.inputs), len(self.problem.curvature_block.rows.inputs)))
        tick(self, *arguments)

    monkeypatch.setattr(Sampling, "tick", note)
    return noted


@small
@pytest.mark.parametrize(
    "solver", [SAMPLED, pytest.param(HessianFree(sample=True), marks=pytest.mark.slow)], ids=repr
)
def test_it_ends_at_the_least_squares_line_of_all_the_rows(device, rng, sizes, solver):
    (X, Y), weights = curve(rng, 500), rng.uniform(size=500)
    line = Network([2, 1], device=device, random_state=0)

    train(line, X, Y, solver, sample_weight=weights, tol=0, gradient_tol=1e-7, random_state=0)

    roots = np.sqrt(weights)[:, None]
    expected = np.linalg.lstsq(roots * np.column_stack([X, np.ones(500)]), roots * Y)[0]
    assert_allclose(line.weights, expected[:, 0], atol=1e-6)
    assert sizes[0][0] < 100
    assert sizes[-1][0] == 500 > sizes[-1][1]


def test_a_classifier_ends_at_scikit_learns_minimum(rng, sizes):
    X = rng.normal(size=(20_000, 2))
    y = rng.uniform(size=len(X)) < expit(X @ [2, -1] - 3)
    logistic = Network([2, 1], output_activation="logistic", device="cpu", random_state=0)

    train(logistic, X, y, SAMPLED, loss="cross_entropy", tol=0, random_state=0)

    oracle = LogisticRegression(alpha=0, tol=1e-10).fit(X, y)
    assert_allclose(logistic.weights, [*oracle.coef_[0], *oracle.intercept_], atol=1e-5)
    assert max(matrix for _, matrix in sizes) < len(X) / 2


@pytest.mark.parametrize("missing", [False, True])
def test_evidence_finds_the_decay_of_all_the_rows(rng, missing):
    X, Y = curve(rng, 20_000, 2)
    known = 1.0 * (rng.uniform(size=Y.shape) < 0.8) if missing else None
    options = {"evidence": True, "output_weight": known, "random_state": 0, "max_iter": 30}
    networks = [Network([2, 2, 2], device="cpu", random_state=0) for _ in range(2)]

    sampled, whole = (
        train(each, X, Y, solver, **options)
        for each, solver in zip(networks, (SAMPLED, LM()), strict=True)
    )

    assert sampled.loss_curve[-1] == pytest.approx(whole.loss_curve[-1], rel=1e-4)
    assert sampled.decay_curve[-1] == pytest.approx(whole.decay_curve[-1], rel=0.05)


@small
@pytest.mark.parametrize("max_iter", [1, 3, 4, 9])
def test_the_last_steps_take_all_the_rows(rng, max_iter):
    (X, Y), net = curve(rng, 2000), network()
    result = train(net, X, Y, SAMPLED, max_iter=max_iter, random_state=0)
    assert result.n_iter == max_iter
    assert result.loss_curve[-1] == pytest.approx(net.loss(X, Y), rel=1e-12)


@small
def test_a_goal_is_met_on_all_the_rows(rng):
    (X, Y), net = curve(rng, 5000, noise=0), network()
    assert train(net, X, Y, SAMPLED, loss_goal=1e-4, random_state=0).stop_reason == "loss_goal"
    assert net.loss(X, Y) <= 1e-4


def test_few_rows_are_not_sampled(rng):
    X, Y = curve(rng, 3000)
    sampled, whole = (train(network(), X, Y, each, max_iter=5) for each in (SAMPLED, LM()))
    assert_array_equal(sampled.loss_curve, whole.loss_curve)


@small
def test_the_seed_decides_the_rows(rng):
    X, Y = curve(rng, 2000)
    first, again, other = (
        train(network(), X, Y, SAMPLED, max_iter=12, random_state=seed).loss_curve
        for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@small
@pytest.mark.parametrize("precision", ["full", pytest.param("mixed", marks=pytest.mark.slow)])
def test_each_of_several_networks_ends_at_its_own_minimum(rng, precision):
    X, Y = curve(rng, 3000)
    halves = 1.0 * np.array([X[:, 0] > 0, X[:, 0] < 0])
    lines = [Network([2, 1], device="cpu", random_state=k) for k in range(2)]

    solver = LM(sample=True, precision=precision)
    train_together(lines, X, Y, solver, sample_weight=halves, tol=0, random_state=0)

    for line, half in zip(lines, halves > 0, strict=True):
        expected = np.linalg.lstsq(np.column_stack([X, np.ones(3000)])[half], Y[half])[0]
        assert_allclose(line.weights, expected[:, 0], atol=1e-6)


@small
@pytest.mark.parametrize("crash", [2, 7, 13, 19])
def test_a_checkpoint_resumes_to_the_same_bits(tmp_path, rng, crash):
    X, Y = curve(rng, 3000)
    options = {"max_iter": 20, "tol": 0, "random_state": 0, "X_val": X[:50], "Y_val": Y[:50]}
    options["n_iter_no_change"] = 99
    expected = train(network(), X, Y, SAMPLED, **options)
    options |= {"checkpoint": tmp_path / "run.npz", "checkpoint_interval": 0}

    def fail(step):
        if step.n_iter == crash:
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        train(network(), X, Y, SAMPLED, callback=fail, **options)
    assert_array_equal(train(network(), X, Y, SAMPLED, **options).loss_curve, expected.loss_curve)


@small
def test_a_sample_does_not_spoil_a_trained_network(rng):
    (X, Y), net = curve(rng, 5000, noise=0.5), network()
    train(net, X, Y, max_iter=100)
    before = net.loss(X, Y)
    train(net, X, Y, SAMPLED, max_iter=7, random_state=0)
    assert net.loss(X, Y) <= before


def sampler_of(X, Y, weights, seed):
    net = network()
    problem = Problem.of(net.architecture, Data(X, Y, weights), ObjectiveSpec(SquaredError()))
    sampler = RowSampler(problem, seed)
    sampler.heed(net.weights[None], np.zeros((1, net.n_weights)))
    return sampler


@settings(max_examples=15)
@given(seed=st.integers(0, 2**62), spread=st.floats(0, 3))
def test_a_samples_sums_estimate_the_whole(seed, spread):
    rng = np.random.default_rng(seed)
    (X, Y), weights = curve(rng, 8000), np.exp(spread * rng.normal(size=8000))

    rows = sampler_of(X, Y, weights, seed).draw(2000).rows

    # No row counts for over a thousandth of the weight, unless it is sure to be drawn.
    assert rows.row_weights.sum() == pytest.approx(weights.sum(), rel=4 / np.sqrt(1000))
    assert len(rows.inputs) < 2200


def test_heavy_rows_and_badly_fitted_ones_are_sure_to_be_drawn(rng):
    (X, Y), weights = curve(rng, 20_000), np.ones(20_000)
    weights[7], Y[11] = 1e3, 100

    for seed in range(5):
        rows = sampler_of(X, Y, weights, seed).draw(200).rows
        for row in 7, 11:
            assert rows.row_weights[0, rows.inputs[:, 0] == X[row, 0]] == [weights[row]]
