"""Long work goes in slices, with the same results, and never queues far ahead of the GPU."""

from collections import Counter

import numpy as np
import pytest

from gpu_mlp import Network, train_together
from gpu_mlp.backends.cuda import pacing
from gpu_mlp.backends.cuda.device import Device
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.feedback import TAP, Feedback
from gpu_mlp.backends.optimiser import Optimiser
from gpu_mlp.backends.protocol import Rows, Sweep, SweepSetup
from gpu_mlp.cli.devices import exercise
from gpu_mlp.formulas.losses import find_loss
from tests.conftest import emulate
from tests.emulator.cards import T4
from tests.reference import assert_close, make_data

T4_FLOAT64_PEAK = 40 * 2 * 1.59e9  # Multiply-adds per second: multiprocessors, lanes, clock.


def slice_finely(monkeypatch):
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 1e-12)


@pytest.mark.slow
def test_the_finest_slices_give_the_same_bits(cuda, monkeypatch):
    whole = dict(exercise(cuda, "float64"))
    slice_finely(monkeypatch)
    for name, result in exercise(cuda, "float64"):
        assert np.array_equal(result, whole[name]), name


@pytest.mark.parametrize(("solver", "n_networks"), [("adam", 1), ("adam", 2), ("adaptive_gain", 1)])
def test_a_slice_may_end_within_a_batch(cuda, monkeypatch, solver, n_networks):
    def fit():
        networks = [Network([2, 3, 1], device=cuda, random_state=k) for k in range(n_networks)]
        X, Y = make_data(networks[0], 701, np.random.default_rng(0))
        results = train_together(networks, X, Y, solver, batch_size=300, max_iter=1, random_state=0)
        return networks[-1].weights, results[-1].loss_curve

    weights, losses = fit()
    slice_finely(monkeypatch)
    sliced_weights, sliced_losses = fit()

    assert np.array_equal(sliced_weights, weights)
    assert_close(sliced_losses, losses, 1e-14)  # Only the reported loss is summed in other groups.


def test_ctrl_c_within_a_factorisation_spoils_no_later_one(machine, monkeypatch, rng):
    backend, root = select_backend("cuda"), rng.normal(size=(40, 40))
    xp, matrix = backend.xp, root @ root.T
    cholesky, one, out = backend.cholesky(1, 40), xp.ones(1), xp.empty((1, 40))
    slice_finely(monkeypatch)

    def interrupt(stream):
        raise KeyboardInterrupt

    backend.download(one)
    with monkeypatch.context() as patch:
        patch.setattr(xp.cuda.Stream, "synchronize", interrupt)
        with pytest.raises(KeyboardInterrupt):
            cholesky.factorise(xp.asarray(2 * matrix[None]), one, None, None, one)
    cholesky.factorise(xp.asarray(matrix[None]), one, None, None, one)
    cholesky.solve(xp.ones((1, 40)), out, one)

    assert_close(out.get()[0], np.linalg.solve(matrix + np.eye(40), np.ones(40)), 1e-12)


@pytest.fixture
def launches(monkeypatch):
    """On a T4, counts each kernel's launches, and the waits, and runs none of them."""
    machine, counts = emulate(monkeypatch, card=T4), Counter()
    monkeypatch.setattr(machine, "counts", counts)
    monkeypatch.setattr(
        Device, "launch", lambda self, program, *_: counts.update([program.kernel.split("<")[0]])
    )
    return counts


def large_setup(sizes, n_rows):
    network, xp = Network(sizes), select_backend("cuda").xp
    rows = Rows(xp.empty((n_rows, sizes[0])), xp.empty((n_rows, sizes[-1])))
    loss = find_loss("auto", network.architecture.output_activation)
    setup = SweepSetup(network.architecture, rows, loss, 1, 2**26, curvature=True)
    return setup, xp.asarray(network.weights[None])


def test_a_large_matrix_is_many_launches_with_waits_between(launches):
    (setup, weights), backend = large_setup([40, 50, 1], 10**5), select_backend("cuda")
    size = weights.shape[1]
    sweep = Sweep(weights, gradient=weights.copy(), matrix=backend.xp.empty((1, size, size)))

    backend.sweeper(setup).run(sweep)

    least_seconds = 10**5 * size**2 / 4 / T4_FLOAT64_PEAK
    assert min(launches["multiply_pairs"], launches["synchronisations"]) >= least_seconds / 0.2


def test_a_long_window_is_many_launches(launches):
    (setup, weights), backend = large_setup([2, 5, 1], 10**6), select_backend("cuda")
    feedback = Feedback(np.array([(0, 0, 1)], TAP), np.array([0, 10**6]))

    backend.recurrence(setup, feedback).run(Sweep(weights, gradient=weights.copy()))

    assert launches["run_freely"] >= 10  # So each has 100,000 steps at most, of microseconds.
    assert launches["carry_derivatives"] >= 5


def test_a_long_epoch_is_many_launches(launches):
    (setup, weights), backend = large_setup([2, 5, 1], 10**6), select_backend("cuda")
    one, order = backend.xp.ones(1), backend.xp.empty(10**6, np.int32)

    backend.trainer(setup, Optimiser(weights, 1, one, one, one)).run_epoch(order, None, one, one)

    assert launches["run_epoch"] >= 100
