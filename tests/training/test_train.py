import subprocess
import sys

import numpy as np
import pytest

from gpu_mlp import Network, train, train_together
from tests import reference
from tests.reference import assert_close, make_data


@pytest.fixture
def task(device, rng):
    X = rng.normal(size=(30, 2))
    return (
        Network([2, 4, 1], device=device, random_state=0),
        X,
        np.sin(X[:, :1]) + 0.3 * rng.normal(size=(30, 1)),
    )


@pytest.mark.parametrize(
    ("options", "reason", "n_iter"),
    [
        ({"max_iter": 3}, "max_iter", 3),
        ({"tol": 1}, "stalled", 5),
        ({"tol": 0, "absolute_tol": 100}, "stalled", 5),
        ({"callback": lambda step: step.n_iter == 2}, "callback", 2),
    ],
)
def test_counted_stops(task, options, reason, n_iter):
    network, X, Y = task
    result = train(network, X, Y, **options)
    assert (result.stop_reason, result.n_iter) == (reason, n_iter)
    assert np.all(np.diff([result.initial_loss, *result.loss_curve]) < 0)
    assert result.loss_curve[-1] == pytest.approx(reference.loss(network, network.weights, X, Y))


def test_the_goal_stops_at_the_first_step_that_meets_it(task):
    result = train(*task, loss_goal=0.04)
    assert result.stop_reason == "loss_goal"
    assert result.loss_curve[-1] <= 0.04 < result.loss_curve[-2]


def test_the_time_limit_stops_after_the_trial_that_passes_it(task):
    result = train(*task, max_time=1e-9)
    assert (result.stop_reason, result.n_trials) == ("max_time", 1)


@pytest.mark.parametrize(("gradient_tol", "reason"), [(1e-6, "gradient"), (0, "no_descent")])
def test_stops_at_a_minimum(device, rng, gradient_tol, reason):
    network = Network([3, 1], device=device, random_state=0)
    X, Y = make_data(network, 20, rng)
    assert train(network, X, Y, tol=0, gradient_tol=gradient_tol).stop_reason == reason
    assert np.linalg.norm(network.loss_and_gradient(X, Y)[1]) < 1e-6


def test_an_overflowing_loss_stops_and_keeps_the_weights(task):
    network, X, Y = task
    before = network.weights.copy()
    assert train(network, X, 1e200 * Y).stop_reason == "non_finite"
    assert np.array_equal(network.weights, before)


def test_early_stopping_restores_the_best_weights(task, rng):
    network, X, Y = task
    X_val = rng.normal(size=(17, 2))
    Y_val, weights = np.sin(X_val[:, :1]), rng.uniform(size=17)

    result = train(
        network,
        X,
        Y,
        X_val=X_val,
        Y_val=Y_val,
        sample_weight_val=weights,
        n_iter_no_change=3,
        weight_decay=1e-5,
    )

    assert result.stop_reason == "early_stopping"
    assert result.validation_curve.argmin() == result.n_iter - 4
    best = reference.loss(network, network.weights, X_val, Y_val, sample_weight=weights)
    assert best == pytest.approx(result.validation_curve.min())


def test_an_interrupted_run_keeps_its_progress(task):
    network, X, Y = task
    seen = []

    def interrupt(step):
        seen.append((step.loss, step.get_weights()))
        if step.n_iter == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(network, X, Y, callback=interrupt)

    assert np.array_equal(network.weights, seen[2][1])
    for loss, weights in seen:
        assert loss == pytest.approx(reference.loss(network, weights, X, Y))


def test_the_progress_bar_shows_only_when_asked(task, capsys):
    train(*task, max_iter=2)
    assert capsys.readouterr() == ("", "")
    train(*task, max_iter=2, verbose=True)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.full_precision
def test_integer_weights_equal_repeated_rows(task, rng):
    network, X, Y = task
    twin, counts = (
        Network([2, 4, 1], device=network.device, random_state=0),
        rng.integers(4, size=30),
    )
    train(network, X, Y, sample_weight=counts, weight_decay=1e-3, max_iter=4)
    train(twin, X.repeat(counts, 0), Y.repeat(counts, 0), weight_decay=1e-3, max_iter=4)
    assert_close(network.weights, twin.weights, 1e-10)


@pytest.mark.parametrize(
    ("n_rows", "masked", "memory_limit"),
    [(41, True, None), (11, False, None), (141, True, 120_000)],
    ids=["primal", "dual", "in groups and short blocks"],
)
@pytest.mark.full_precision
def test_networks_trained_together_match_each_trained_alone(
    device, rng, n_rows, masked, memory_limit
):
    def network(seed):
        return Network([2, 4, 1], device=device, random_state=seed)

    X, Y = make_data(network(0), n_rows, rng)
    each = {
        "sample_weight": rng.uniform(size=(3, n_rows)),
        "weight_decay": np.array([0, 1e-3, 0.3]),
    }
    each |= {"mask": rng.uniform(size=(3, 17)) < 0.8} if masked else {}
    shared = {"max_iter": 8, "tol": 0.02, "X_val": X[:7], "Y_val": Y[:7], "n_iter_no_change": 2}
    together = [network(seed) for seed in range(3)]

    results = train_together(together, X, Y, memory_limit=memory_limit, **each, **shared)

    assert len({result.n_trials for result in results}) > 1, "they should stop at different times"
    for k, result in enumerate(results):
        alone = network(k)
        expected = train(alone, X, Y, **{name: value[k] for name, value in each.items()}, **shared)
        assert (result.stop_reason, result.n_trials) == (expected.stop_reason, expected.n_trials)
        assert_close(result.loss_curve, expected.loss_curve, 1e-8)
        assert_close(together[k].weights, alone.weights, 1e-7)


def test_networks_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match="same layers"):
        train_together([Network([1, 2, 1]), Network([1, 3, 1])], [0], [0])


MEMORY_SCRIPT = """
import resource, numpy as np, gpu_mlp
rng = np.random.default_rng(0)
X, y = rng.normal(size=(1_000_000, 8)), rng.normal(size=1_000_000)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
gpu_mlp.MLPRegressor((32, 32), device="cpu", max_iter=1).fit(X, y)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_a_million_rows_need_under_300_mb(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")  # Each thread has its own sums.
    output = subprocess.run([sys.executable, "-c", MEMORY_SCRIPT], capture_output=True, check=True)
    assert float(output.stdout) < 300


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "n_rows"), [("lm", 1030), ("adam", 100)])
def test_each_of_many_restarts_trains_as_it_would_alone(real_device, rng, solver, n_rows):
    def start(seed):
        return Network([8, 20, 1], device=real_device, random_state=seed)

    X, networks = rng.normal(size=(n_rows, 8)), list(map(start, range(256)))
    options = {"max_iter": 3, "random_state": 0}
    train_together(networks, X, np.sin(X.sum(axis=1)), solver, **options)
    for seed, network in enumerate(networks):
        train(alone := start(seed), X, np.sin(X.sum(axis=1)), solver, **options)
        assert_close(network.weights, alone.weights, 1e-9)
