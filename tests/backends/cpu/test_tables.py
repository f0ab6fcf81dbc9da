import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from gpu_mlp.backends.cpu import tables
from gpu_mlp.data.arrays import extremes
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.scaling import input_transforms
from gpu_mlp.selection.splitting import _sorted, canonical_rows


@pytest.fixture(params=[(6001, 3, "float64"), (3, 60001, "float32")], ids=str)
def table(request, rng):
    *shape, dtype = request.param
    table = (100 + rng.normal(size=shape) * rng.uniform(1, 9, shape[1])).astype(dtype)
    assert tables.is_large_table(table)
    return table


def test_the_scaling_is_scikit_learns(table, rng):
    weights, exact = rng.uniform(0.5, 2, len(table)), table.astype(float)
    expected = StandardScaler().fit(exact, sample_weight=weights).transform(exact)

    scaled = input_transforms(True, table, weights).apply(table, np.dtype(float))

    np.testing.assert_allclose(scaled, expected, atol=1e-9)
    np.testing.assert_array_equal(extremes(table), [table.min(axis=0), table.max(axis=0)])


def test_a_bad_entry_is_found_at_either_end(table):
    assert tables.all_finite(table)
    for index, value in ((0, np.nan), (-1, -np.inf)):
        spoiled = table.copy()
        spoiled[index, index] = value
        assert not tables.all_finite(spoiled)


def test_rows_are_ordered_as_they_are_by_numpy(table):
    table[:2], table[1, 0], table[0, 0] = table[0], -0.0, 0.0
    rows = np.arange(len(table))

    compiled, plain = (
        canonical_rows(Data(each, each[:, :1], 1.0 + rows, positions=rows), 7)
        for each in (table, np.asfortranarray(table))
    )

    assert len(compiled.weights) == len(table) - 1
    np.testing.assert_array_equal(compiled.positions, plain.positions)
    np.testing.assert_array_equal(compiled.weights, plain.weights)
    np.testing.assert_array_equal(compiled.inputs, table[compiled.positions])


@pytest.mark.parametrize("n_bits", [3, 14, 64])
def test_the_quick_sort_is_the_stable_one(rng, n_bits):
    keys = rng.integers(2**n_bits, size=4096, dtype=np.uint64)
    order, ordered = _sorted(keys)
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(ordered, np.sort(keys))
