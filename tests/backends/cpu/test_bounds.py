"""Shapes on both sides of the sizes at which the CPU changes kernel, tile or number of threads."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from gpu_mlp import MLPRegressor, Network, train_together
from tests import reference
from tests.reference import assert_close

pytestmark = pytest.mark.usefixtures("fence")

ROWS = st.sampled_from([2, 3, 17, 63, 130, 321, 1001, 5003, 17001])
WIDTHS = st.sampled_from([1, 2, 3, 7, 8, 13, 16, 33, 67])
DTYPES = st.sampled_from(["float64", "float32"])
THREADS = st.sampled_from([1, 2, 5])
TOLERANCES = {"float64": 1e-9, "float32": 1e-3}


def test_the_fence_stops_a_read_past_the_end():
    code = """
import ctypes, numpy, tests.fence
with tests.fence.fenced():
    array = numpy.ones(3)
print(ctypes.c_double.from_address(array.ctypes.data + 16).value, flush=True)
ctypes.c_double.from_address(array.ctypes.data + 24).value
"""
    root = __file__.rpartition("tests")[0]
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=root)
    assert (ended.stdout, ended.returncode) == (b"1.0\n", -11)


@pytest.mark.slow
@settings(max_examples=80)
@given(
    st.lists(WIDTHS, min_size=2, max_size=4), ROWS, DTYPES, THREADS, st.sampled_from([1, 2, 7]),
    st.sampled_from(["lm", "hessian_free", "lbfgs", "adam", "rprop"]), st.booleans(),
)  # fmt: skip
def test_training_reports_its_true_loss(sizes, n_rows, dtype, n_threads, count, solver, shortcut):
    rng = np.random.default_rng(0)
    options = {"shortcut": shortcut and len(sizes) > 2, "dtype": dtype, "device": "cpu"}
    networks = [Network(sizes, random_state=seed, **options) for seed in range(count)]
    if solver == "lm" and networks[0].n_weights > 1200:
        n_rows = min(n_rows, 600 // sizes[-1])  # The dual form.
    X, Y = reference.make_data(networks[0], n_rows, rng)
    weights = rng.uniform(0.5, 2, (count, n_rows))

    def losses():
        return [reference.loss(each, each.weights.astype(float), X, Y) for each in networks]

    before = losses()
    with threadpool_limits(n_threads):
        results = train_together(
            networks, X, Y, solver, sample_weight=weights, X_val=X, Y_val=Y, max_iter=2
        )

    for first, last, result in zip(before, losses(), results, strict=True):
        least = min([first, *result.validation_curve])
        assert least == pytest.approx(last, rel=TOLERANCES[dtype], abs=1e-6)


@pytest.mark.slow
@settings(max_examples=60)
@given(WIDTHS | st.just(9001), WIDTHS, WIDTHS, ROWS, DTYPES, THREADS)
def test_an_estimator_predicts_by_its_weights(n_inputs, width, n_outputs, n_rows, dtype, n_threads):
    rng, n_rows = np.random.default_rng(0), max(min(n_rows, 10**6 // (n_inputs * n_outputs)), 2)
    X, Y = (rng.normal(size=(n_rows, size)).astype(dtype) for size in (n_inputs, n_outputs))
    model = MLPRegressor(
        width, solver="adam", max_iter=1, early_stopping=False, device="cpu", random_state=0
    )

    with threadpool_limits(n_threads):
        predicted, slopes = model.fit(X, Y).predict(X), model.input_jacobian(X)
        value, last_slopes = model.as_function().value_and_jacobian(X[-1])

    (first, second), (inner, outer) = model.coefs_, model.intercepts_
    hidden = np.tanh(X @ first + inner)
    assert_close(predicted.reshape(Y.shape), hidden @ second + outer, TOLERANCES[dtype])
    np.testing.assert_allclose(value, hidden[-1] @ second + outer, atol=TOLERANCES[dtype])
    expected, steepest = (first * (1 - hidden[-1] ** 2)) @ second, np.max(abs(first) @ abs(second))
    for found in (slopes[-1], last_slopes):
        np.testing.assert_allclose(found.T, expected, atol=TOLERANCES[dtype] * steepest)
