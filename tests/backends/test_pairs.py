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
    ("sizes", "most"), [([20, 50, 1], 0.3), ([8, 32, 32, 1], 0.36), ([14, 32, 32, 8], 0.05)]
)
def test_the_plan_needs_a_fraction_of_the_explicit_arithmetic(sizes, most):
    architecture = Network(sizes).architecture
    layout, wanted = TapeLayout.of(architecture, curvature=True), pairs.Wanted(True, True, False)
    tiles = pairs.plan_products(architecture, layout, wanted, pairs.Tiling(512, 512, False)).tiles
    multiply_adds = np.sum(tiles["n_left"] * tiles["n_right"] * tiles["repeats"])
    assert multiply_adds < most * sizes[-1] * architecture.n_weights**2
