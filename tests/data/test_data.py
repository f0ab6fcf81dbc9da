"""`Data`'s methods give NumPy's answers, in memory, on a GPU and streamed."""

import time

import numpy as np
import pytest

from gpu_mlp import EvidenceSettings, Network, SquaredError, train
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.arrays import move
from gpu_mlp.data.data import Data
from gpu_mlp.data.moments import column_moments
from gpu_mlp.data.placement import Placement
from gpu_mlp.data.streaming.opening import alongside, open_table
from gpu_mlp.objective.evaluation import mean_loss
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.solvers import LM
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.spec import RunSpec
from tests import reference
from tests.reference import assert_close


@pytest.fixture
def columns(rng):
    X, Y = rng.normal(size=(30, 2)), rng.normal(size=(30, 2))
    return X, Y, rng.uniform(size=30), rng.uniform(size=(30, 2)) < 0.8


@pytest.fixture(params=["in memory", "streamed"])
def data(request, columns, backend):
    X, *others = columns
    inputs = open_table(X, 8000) if request.param == "streamed" else X
    others = [alongside(inputs, "a column", each) for each in others]
    return Data(inputs, *others).to(Placement(backend, backend.name))


def test_moments(data, columns):
    X, Y, weights, known = columns
    by_target = data.weights[:, None] * data.target_weights
    found = column_moments(data.inputs, data.weights), column_moments(data.targets, by_target)
    for moments, table, shares in zip(found, (X, Y), (1 + 0 * X, known), strict=True):
        shares = shares * weights[:, None]
        mean = np.average(table, 0, shares)
        assert_close(moments.mean, mean, 1e-13)
        assert_close(moments.scale**2, np.average((table - mean) ** 2, 0, shares), 1e-13)


def test_splits_folds_and_their_losses(data, columns, backend):
    X, Y, weights, known = columns
    network, held = Network([2, 2, 2], random_state=0), X[:, 0] > 0
    spec = ObjectiveSpec(SquaredError(), alpha=0.5, output_weights=np.array([1.0, 3.0]))

    training, validation = data.split(data.inputs[:, 0] > 0)
    fold = data.folds([data.inputs[:, 0] > 0, data.inputs[:, 0] <= 0])[0]

    assert (len(validation), validation.n_targets) == (held.sum(), known[held].sum())
    assert training.backend is backend
    assert_close(move(fold.total_weight, CPU), [weights[~held].sum(), weights[held].sum()], 1e-14)
    expected = reference.loss(
        network, network.weights, X[~held], Y[~held], sample_weight=weights[~held],
        output_weight=known[~held] * [1, 3], weight_decay=0.25 / weights[~held].sum(),
    )  # fmt: skip
    assert mean_loss(network, training, spec) == pytest.approx(expected, rel=1e-12)


def test_mixed_precision_rounds_the_matrix_like_float32_under_evidence(data):
    def weights(precision):
        network = Network([2, 2, 2], random_state=0)
        spec = ObjectiveSpec(SquaredError(), evidence=EvidenceSettings())
        optimise([network], data, spec, RunSpec(LM(precision=precision), max_iter=4))
        return network.weights

    assert 1e-11 < abs(weights("mixed") - weights("full")).max() < 1e-3


def test_mixed_precision_that_cannot_apply_warns():
    with pytest.warns(UserWarning, match="fewer residuals than weights"):
        train(Network([1, 5, 1]), [0, 1], [0, 1], LM(precision="mixed"), max_iter=1)


def test_a_run_that_starts_after_the_deadline_takes_one_trial(columns):
    run = RunSpec(LM(), deadline=time.perf_counter())
    (result,) = optimise([Network([2, 2, 2])], Data(*columns), ObjectiveSpec(SquaredError()), run)
    assert (result.stop_reason, result.n_trials) == ("max_time", 1)
