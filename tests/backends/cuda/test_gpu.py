"""What only a real GPU can show: full sizes, real concurrency, and other libraries' arrays."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from gpu_mlp import MLPRegressor, Network, train, train_together
from gpu_mlp.backends.cuda import pacing
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.data.arrays import as_array
from gpu_mlp.solvers import LM
from tests.conftest import HAS_GPU, PTX_ARCHITECTURE
from tests.reference import assert_close, make_data

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")]


def fit(device, sizes, n_rows, dtype="float64", n_networks=1, **options):
    networks = [
        Network(sizes, dtype=dtype, device=device, random_state=k) for k in range(n_networks)
    ]
    X, Y = make_data(networks[0], n_rows, np.random.default_rng(0))
    train_together(networks, X, Y, max_iter=3, **{"solver": LM(precision="full")} | options)
    return np.array([network.weights for network in networks])


@pytest.mark.parametrize("n_rows", [500, 20_000])
def test_the_default_fit_is_accurate_and_its_error_bars_cover(n_rows):
    X, y = make_friedman1(n_rows + 2000, noise=1, random_state=0)

    model = MLPRegressor(device="cuda", random_state=0).fit(X[:n_rows], y[:n_rows])

    mean, std = model.predict(X[n_rows:], return_std=True)
    errors = mean - y[n_rows:]
    assert model.device_ == "cuda:0"
    assert np.sqrt(np.mean(errors**2)) < 1.6  # The noise is 1, and a linear fit leaves 2.6.
    assert 0.88 < np.mean(abs(errors) < 1.96 * std) < 0.99


@pytest.mark.skipif(not PTX_ARCHITECTURE, reason="set GPU_MLP_TEST_PTX to 75 or 86")
def test_the_kernels_are_built_as_another_cards():
    backend = select_backend("cuda")
    versions = {kernel.ptx_version for kernel in backend._device._kernels.values()}
    assert versions == {int(PTX_ARCHITECTURE)}
    assert not backend.fast_float64


def test_slices_change_no_bit(monkeypatch):
    expected = fit("cuda", [8, 32, 32, 1], 20_011)
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 1e-4)
    assert np.array_equal(fit("cuda", [8, 32, 32, 1], 20_011), expected)


def test_managed_memory_serves_as_the_gpus_own():
    import cupy

    expected = fit("cuda", [8, 20, 1], 1030)
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        assert np.array_equal(fit("cuda", [8, 20, 1], 1030), expected)
        assert select_backend("auto", data=cupy.ones(1)).name == "cuda:0"


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("sizes", "n_rows", "options"),
    [
        ([8, 32, 32, 1], 20_011, {}),
        ([14, 32, 32, 8], 5003, {"memory_limit": 2**28}),
        ([32, 256, 256, 1], 1001, {"weight_decay": 1e-4}),
        ([8, 20, 1], 1030, {"n_networks": 70}),
        ([70, 60, 1], 4507, {}),
        ([32, 128, 128, 1], 20_011, {"solver": "sgd", "batch_size": 8192, "random_state": 0}),
        ([32, 256, 256, 1], 1001, {"solver": "sgd", "batch_size": 256, "random_state": 0}),
    ],
    ids=[
        "deep",
        "several passes",
        "dual",
        "many networks",
        "cusolver",
        "long batches",
        "short batches",
    ],
)
def test_large_fits_match_the_cpu_and_repeat_bit_for_bit(sizes, n_rows, options, dtype):
    weights = fit("cuda", sizes, n_rows, dtype, **options)
    assert np.array_equal(weights, fit("cuda", sizes, n_rows, dtype, **options))
    assert_close(
        weights, fit("cpu", sizes, n_rows, dtype, **options), 1e-9 if dtype == "float64" else 2e-3
    )


@pytest.mark.parametrize("sizes", [[8, 32, 32, 1], [14, 32, 32, 8]], ids=str)
def test_mixed_precision_steps_are_float64_ones_to_the_rounding_of_float32(sizes):
    mixed = fit("cuda", sizes, 5003, solver=LM(precision="mixed"))
    assert_close(mixed, fit("cpu", sizes, 5003), 2e-3)


def test_pytorch_tensors_are_shared_not_copied():
    torch = pytest.importorskip("torch")
    X = torch.randn(200, 3, device="cuda", dtype=torch.float64, requires_grad=True)
    y = X.sum(dim=1).sin()

    predictions = MLPRegressor(random_state=0).fit(X, y).predict(X)

    assert as_array("X", X).data.ptr == X.data_ptr()
    assert (torch.from_dlpack(predictions) - y).square().mean() < 0.01


def test_a_users_own_stream_is_followed():
    import cupy

    expected = fit("cuda", [8, 20, 1], 1030)
    with cupy.cuda.Stream(non_blocking=True):
        assert np.array_equal(fit("cuda", [8, 20, 1], 1030), expected)


def test_fits_in_several_threads_agree():
    from concurrent.futures import ThreadPoolExecutor

    expected = fit("cuda", [8, 20, 1], 1030)
    with ThreadPoolExecutor(4) as pool:
        for weights in pool.map(lambda _: fit("cuda", [8, 20, 1], 1030), range(16)):
            assert np.array_equal(weights, expected)


def test_a_limit_on_cupys_pool_shrinks_the_blocks_or_is_named(rng):
    import cupy

    pool, expected = cupy.get_default_memory_pool(), fit("cuda", [8, 32, 1], 200_000)
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 2**26)
    try:
        assert_close(fit("cuda", [8, 32, 1], 200_000), expected, 1e-9)
        network = Network([8, 100, 100, 1], device="cuda")
        with pytest.raises(MemoryError, match="are available on cuda:0"):
            train(network, *make_data(network, 20_000, rng))
    finally:
        pool.set_limit(size=0)
