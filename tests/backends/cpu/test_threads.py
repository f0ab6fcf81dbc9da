import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpu_mlp import Network, train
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
