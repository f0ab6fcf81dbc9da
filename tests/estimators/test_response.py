import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_mlp import Network
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.estimators.response import respond
from gpu_mlp.estimators.scaling import Scaling
from tests import reference


def scaled_network(sizes, shortcut, dtype):
    rng = np.random.default_rng(0)
    network = Network(sizes, shortcut=shortcut, dtype=dtype, device="cpu", random_state=0)
    ends = (Scaling(50 * rng.normal(size=n), rng.uniform(1, 9, n)) for n in (sizes[0], sizes[-1]))
    return network, *ends


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 19), min_size=2, max_size=4),
    st.sampled_from([1, 5, 33, 2700]),
    st.booleans(),
    st.sampled_from(["float64", "float32"]),
)
def test_raw_rows_give_the_values_and_slopes_of_numpy(sizes, n_rows, shortcut, dtype):
    network, inward, outward = scaled_network(sizes, shortcut, dtype)
    rng, weights = np.random.default_rng(1), network.weights.astype(float)
    X = inward.offset + inward.scale * rng.normal(size=(n_rows, sizes[0]))
    direction = rng.normal(size=sizes[0])

    def expected(rows):
        outputs = reference.outputs(network, weights, (rows - inward.offset) / inward.scale)
        return outputs * outward.scale + outward.offset

    with CPU.activate():
        values, slopes = respond([network], inward, outward, X, with_slopes=True)

    change = (expected(X + 1e-5 * direction) - expected(X - 1e-5 * direction)) / 2e-5
    narrow = dtype == "float32"
    np.testing.assert_allclose(values, expected(X), atol=1e-4 if narrow else 1e-12)
    np.testing.assert_allclose(slopes @ direction, change, atol=1e-4 if narrow else 1e-7)


@pytest.mark.parametrize(("value", "dtype"), [(np.nan, "float64"), (1e300, "float32")])
def test_a_bad_entry_is_named_wherever_it_is(value, dtype):
    network, *scalings = scaled_network([3, 4, 1], False, dtype)
    X = np.zeros((30_000, 3))
    X[-1, 2] = value

    with CPU.activate(), pytest.raises(ValueError, match=r"at index \[29999, 2\]"):
        respond([network], *scalings, X, with_slopes=False)
