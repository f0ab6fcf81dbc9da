from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_mlp import Network
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.function import ModelFunction
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Standardisation, Transforms
from tests import reference


def scaled_network(sizes, shortcut, dtype):
    rng = np.random.default_rng(0)
    network = Network(sizes, shortcut=shortcut, dtype=dtype, device="cpu", random_state=0)
    ends = (
        Standardisation(50 * rng.normal(size=n), rng.uniform(1, 9, n))
        for n in (sizes[0], sizes[-1])
    )
    return network, *map(Transforms.of, ends)


def model_of(network, inputs, outputs):
    return Model(inputs, (network,), outputs, None, Columns(inputs.n_raw, outputs.n_raw), None)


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
        model = model_of(network, inward, outward)
        values, slopes = model.predict(X), model.input_jacobian(X)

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
        model_of(network, *scalings).predict(X)


@pytest.mark.parametrize("n_networks", [1, 2])
def test_logarithms_of_some_columns_carry_through_values_and_slopes(device, rng, n_networks):
    network, inward, _ = scaled_network([3, 4, 2], True, "float64")
    inputs = Transforms.of(inward.standardisation, logged=np.array([True, False, True]))
    scaling = Standardisation(np.array([1.0, -2.0]), np.array([0.3, 2.0]))
    model = model_of(network, inputs, Transforms.of(scaling, logged=np.array([True, False])))
    model = replace(model, networks=(network,) * n_networks).with_own_networks(device)
    X = np.exp(rng.normal(size=(7, 3))) * [1, -1, 1]

    def expected(rows):
        logs = np.c_[np.log(rows[:, 0]), rows[:, 1], np.log(rows[:, 2])]
        y = reference.outputs(network, network.weights, (logs - inward.offset) / inward.scale)
        return np.c_[np.exp(0.3 * y[:, 0] + 1), 2 * y[:, 1] - 2]

    slopes = np.stack([expected(X + h) - expected(X - h) for h in 1e-6 * np.eye(3)], 2) / 2e-6
    with CPU.activate():
        np.testing.assert_allclose(model.predict(X), expected(X), atol=1e-12)
        np.testing.assert_allclose(model.input_jacobian(X), slopes, atol=1e-7)
        with pytest.raises(ValueError, match="logarithm of column 0, which has the value -"):
            model.predict(-X)
    value, jacobian = ModelFunction(model).value_and_jacobian(X[0])
    np.testing.assert_allclose(value, expected(X)[0], atol=1e-12)
    np.testing.assert_allclose(jacobian, slopes[0], atol=1e-7)
