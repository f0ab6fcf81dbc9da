"""The reductions of tables, and the penalties' use of them, past one warp and one tile."""

import numpy as np
import pytest

from gpu_mlp import Network, Odd, Smoothness
from gpu_mlp.objective import residual_block
from tests.reference import assert_close, make_data


def test_largest(backend, rng):
    vectors, out = rng.normal(size=(3, 71)) - 9, backend.xp.empty(3)
    backend.largest(backend.xp.asarray(vectors), out)
    assert np.array_equal(backend.download(out), vectors.max(axis=1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sum_columns(backend, rng, dtype):
    tables, xp = rng.normal(size=(2, 1100, 3)).astype(dtype), backend.xp
    out = xp.ones((2, 3))
    backend.sum_columns(xp.asarray(tables), out, xp.asarray(np.array([0.0, 1])))
    assert_close(backend.download(out), [np.ones(3), tables[1].sum(0, np.float64)], 1e-13)


def test_groups_are_summed_and_spread(backend, rng):
    xp, vectors, groups = backend.xp, rng.normal(size=(2, 301)), rng.integers(5, size=301)
    sums, spread, placed = xp.empty((2, 6)), xp.empty((2, 301)), xp.asarray(groups.astype(np.int32))
    backend.sum_groups(xp.asarray(vectors), placed, sums)
    backend.spread_groups(sums, placed, spread)
    expected = vectors @ (groups[:, None] == np.arange(6))
    assert_close(backend.download(sums), expected, 1e-13)
    assert_close(backend.download(spread), expected[:, groups], 1e-13)


@pytest.mark.parametrize("n_rows", [3, 83])
def test_add_gram_leaves_a_skipped_network_alone(backend, rng, n_rows):
    tables, xp = rng.normal(size=(2, n_rows, 19)), backend.xp
    tables[0], matrix = np.nan, xp.ones((2, 19, 19))
    backend.add_gram(xp.asarray(tables), xp.asarray(np.array([0.0, 2])), matrix)
    expected = [np.ones((19, 19)), 1 + 2 * tables[1].T @ tables[1]]
    assert_close(np.tril(backend.download(matrix)), np.tril(expected), 1e-13)


@pytest.mark.parametrize("penalty", [Smoothness(1, strength=1), Odd(points=np.eye(14, 2))])
def test_a_stencils_jacobian_may_come_in_batches(device, rng, monkeypatch, penalty):
    network = Network([2, 3, 2], device=device, random_state=0)
    X, Y = make_data(network, 7, rng)
    whole = network.normal_equations(X, Y, penalties=penalty)[0]
    monkeypatch.setattr(residual_block, "JACOBIAN_ENTRIES", 5 * network.n_weights)
    assert_close(network.normal_equations(X, Y, penalties=penalty)[0], whole, 1e-12)


def test_long_doubles_reach_any_device(device):
    network, X = Network([2, 1], device=device), np.ones((3, 2))
    assert np.array_equal(network.predict(X.astype(np.longdouble)), network.predict(X))
