import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_info, threadpool_limits

from gpu_mlp import Network, train, train_together
from gpu_mlp.backends.cpu import allowance, threads
from gpu_mlp.backends.dispatch import CPU
from tests.reference import assert_close, make_data


def fit(n_rows=3000, sizes=(8, 40, 1)):
    network = Network(sizes, device="cpu", random_state=0)
    train(network, *make_data(network, n_rows, np.random.default_rng(0)), max_iter=3)
    return network.weights


@pytest.mark.parametrize(
    "shape", [(3000, (8, 40, 1)), (500, (8, 60, 60, 1))], ids=["primal", "dual"]
)
def test_the_number_of_threads_changes_only_rounding(shape):
    with threadpool_limits(1):
        assert CPU.describe().endswith(" 1 threads")
        alone = fit(*shape)
    with threadpool_limits(5):
        assert_close(fit(*shape), alone, 1e-9)


def test_fits_in_several_threads_agree_and_give_blas_back():
    expected, before = fit(), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        for weights in pool.map(fit, [3000] * 6):
            assert np.array_equal(weights, expected)
    assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_fit():
    expected = fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(fit).get(timeout=60), expected)


@pytest.mark.parametrize(
    "shape", [(3000, (8, 40, 1)), (500, (8, 60, 60, 1))], ids=["primal", "dual"]
)
def test_cutting_work_into_short_calls_changes_only_rounding(monkeypatch, shape):
    def fit_two():
        networks = [Network(shape[1], device="cpu", random_state=seed) for seed in range(2)]
        data = make_data(networks[0], shape[0], np.random.default_rng(0))
        train_together(networks, *data, max_iter=4, evidence=True)
        return np.array([network.weights for network in networks])

    with threadpool_limits(3):
        whole = fit_two()
        monkeypatch.setattr(threads, "CALL_WORK", 1e6)
        assert_close(fit_two(), whole, 1e-8)


@pytest.mark.skipif(not allowance.libraries("blas"), reason="only BLAS can allow so many")
def test_far_more_threads_than_cores_give_the_same_bits_every_time(monkeypatch):
    monkeypatch.setattr(allowance, "_quota", lambda: 16)
    with threadpool_limits(16):
        assert CPU.describe().endswith(" 16 threads")
        assert np.array_equal(fit(), fit())


def test_joblibs_workers_share_the_cores():
    (description,) = Parallel(cpu_count() + 1)([delayed(CPU.describe)()])
    assert description.endswith(" 1 threads")


def test_long_work_is_cut_into_short_calls_with_a_network_for_each_thread(monkeypatch):
    monkeypatch.setattr(threads.THREADS, "count", 4)

    calls = threads.THREADS.calls(np.arange(8), 10 * threads.CALL_WORK, 1000)

    assert all(len(group) == 4 and n_pieces == 10 for group, _, n_pieces in calls)
    assert len({(k, piece) for group, piece, _ in calls for k in group}) == 80 == 4 * len(calls)


def test_a_call_that_comes_as_a_helper_gives_up_is_not_lost(monkeypatch):
    team, alarm, visits = threads.Threads(), threading.Event(), []

    def serve(board, worker):
        visits.append(worker)
        board[threads.CLOSED] = len(visits) == 2
        alarm.set()

    monkeypatch.setattr(threads, "serve", serve)
    alarm.set()
    helper = threading.Thread(target=team._help, args=(alarm, 1), daemon=True)
    helper.start()
    helper.join(5)

    assert visits == [1, 1]
