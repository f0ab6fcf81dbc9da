"""Whichever groupings and orientations a plan picks, the sums are the same."""

import numpy as np
import pytest

from gpu_mlp import Network
from gpu_mlp.backends import pairs
from gpu_mlp.backends.cuda import products
from gpu_mlp.backends.tape import TapeLayout
from tests.reference import assert_close, make_data


@pytest.fixture
def fresh_plans():
    caches = pairs.plan_products, products._upload_plan
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("choice", range(4), ids=["structured", "second", "third", "last"])
def test_every_grouping_gives_the_explicit_product(
    device, rng, monkeypatch, fresh_plans, choice, n_outputs
):
    monkeypatch.setattr(
        pairs, "_cheapest", lambda products, tiling: products[min(choice, len(products) - 1)]
    )
    network = Network([5, 13, 4, n_outputs], shortcut=True, device=device, random_state=0)
    X, Y = make_data(network, 19, rng)
    jacobian = network.jacobian(X)

    matrix, right_side = network.normal_equations(X, Y)

    assert_close(matrix, jacobian.T @ jacobian, 1e-13)
    assert_close(right_side, jacobian.T @ (network.predict(X) - Y).ravel(), 1e-13)


@pytest.mark.parametrize(
    ("sizes", "dtype", "n_rows"),
    [
        ([11, 29, 1], "float64", 701),
        ([7, 13, 11, 3], "float32", 701),
        ([7, 13, 11, 3], "float64", 5),
    ],
)
def test_the_cpus_long_tiles_give_the_explicit_product(rng, sizes, dtype, n_rows):
    network = Network(sizes, shortcut=True, dtype=dtype, device="cpu", random_state=0)
    X, Y = make_data(network, n_rows, rng)
    jacobian = network.jacobian(X).astype(float)

    matrix, _ = network.normal_equations(X, Y)

    assert_close(matrix, jacobian.T @ jacobian, 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("sizes", "most"), [([20, 50, 1], 0.3), ([8, 32, 32, 1], 0.36), ([14, 32, 32, 8], 0.05)]
)
def test_the_plan_needs_a_fraction_of_the_explicit_arithmetic(sizes, most):
    architecture = Network(sizes).architecture
    layout, wanted = TapeLayout.of(architecture, curvature=True), pairs.Wanted(True, True, False)
    tiles = pairs.plan_products(architecture, layout, wanted, pairs.Tiling(512, 512, False)).tiles
    multiply_adds = np.sum(tiles["n_left"] * tiles["n_right"] * tiles["repeats"])
    assert multiply_adds < most * sizes[-1] * architecture.n_weights**2


@pytest.mark.parametrize("way", ["many splits", "several spans"])
def test_however_the_gpu_shares_out_the_rows(cuda, rng, monkeypatch, fresh_plans, way):
    monkeypatch.setattr(pairs, "_cheapest", lambda products, tiling: products[0])
    if way == "many splits":
        monkeypatch.setattr(products.Products, "_choose_splits", lambda *_: 35)
    else:
        monkeypatch.setattr("gpu_mlp.network.network.tape_budget", lambda free: 2**16)
    network = Network([2, 21, 2], device=cuda, random_state=0)
    X, Y = make_data(network, 99, rng)
    jacobian = network.jacobian(X)
    assert_close(network.normal_equations(X, Y)[0], jacobian.T @ jacobian, 1e-13)
