"""Using a fitted model: many rows, their input Jacobians, and one row."""

import timeit
import warnings

import numpy as np
import onnxruntime
import pytest
from sklearn import neural_network

from bench import jax_peer
from bench.cases import Case
from bench.measuring import ceiling, warm_seconds
from gpu_mlp import MLPRegressor
from gpu_mlp.io import to_onnx

SHAPES = [(8, 20, 1), (8, 32, 32, 1), (14, 32, 32, 8), (32, 256, 256, 1)]
N_ROWS = 10**6


def name_of(sizes):
    return "-".join(map(str, sizes))


def fitted(case, device, **options):
    X, Y = case.data()
    model = MLPRegressor(case.sizes[1:-1], solver="adam", device=device, random_state=0, **options)
    return model.partial_fit(X[:1000], Y[:1000]), X, Y


def scikit_learns_copy(model, X, Y):
    """With the scaling folded into its weights, which spares it a pass."""
    with warnings.catch_warnings(action="ignore"):
        peer = neural_network.MLPRegressor(
            hidden_layer_sizes=model.hidden_layer_sizes, activation="tanh", max_iter=1
        ).fit(X[:10], Y[:10])
    peer.coefs_ = [each.astype(X.dtype) for each in model.coefs_]
    peer.intercepts_ = [each.astype(X.dtype) for each in model.intercepts_]
    return peer


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("sizes", SHAPES, ids=name_of)
def test_predict(benchmark, report, device, tmp_path, sizes, dtype):
    if device != "cpu":
        pytest.skip("its peers run on the CPU")
    model, X, Y = fitted(Case("predict", sizes, N_ROWS, dtype), device)
    peer, expected = scikit_learns_copy(model, X, Y), model.predict(X)
    peers = {"scikit-learn": peer.predict}
    if dtype == "float32":  # ONNX Runtime computes in float32.
        to_onnx(model.network_, tmp_path / "network.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "network.onnx")
        scaled = model.input_scaling_.apply(X, np.dtype(np.float64))
        (entry,) = session.get_inputs()
        given = {entry.name: scaled.astype(np.float64 if "double" in entry.type else np.float32)}
        outputs = model.target_scaling_.invert(session.run(None, given)[0])
        np.testing.assert_allclose(outputs, expected, atol=1e-4)
        peers["ONNX Runtime"] = lambda _: session.run(None, given)
    np.testing.assert_allclose(peer.predict(X[:999]).reshape(999, -1), expected[:999], atol=1e-4)
    ours = benchmark.pedantic(lambda: warm_seconds(lambda: model.predict(X)))
    times = {name: warm_seconds(lambda each=each: each(X)) for name, each in peers.items()}
    report(
        "Predicting a million rows",
        {
            "Network": f"{name_of(sizes)}, {dtype}",
            "Ours, ms": 1e3 * ours,
            **{
                f"{name}, ms": 1e3 * times.get(name, np.nan)
                for name in ("scikit-learn", "ONNX Runtime")
            },
            "Ratio": min(times.values()) / ours,
            "Target": 2,
            "% of ceiling": 100
            * 2
            * N_ROWS
            * model.network_.n_weights
            / ours
            / ceiling(device, dtype),
        },
    )


@pytest.mark.parametrize("sizes", SHAPES, ids=name_of)
def test_input_jacobian(benchmark, report, device, sizes):
    model, X, _ = fitted(Case("jacobian", sizes, 10**5), device, scaling=False)
    peer, function = jax_peer.make_input_jacobian(model.network_, X), model.as_function()
    np.testing.assert_allclose(peer(), model.input_jacobian(X), atol=1e-12)
    np.testing.assert_allclose(function.value_and_jacobian(X[0])[1], peer()[0], atol=1e-12)
    ours = benchmark.pedantic(lambda: warm_seconds(lambda: model.input_jacobian(X)))
    theirs, row = warm_seconds(peer), X[0]
    one_row = min(timeit.repeat(lambda: function.value_and_jacobian(row), number=1000)) / 1000
    report(
        "Input Jacobians of 100,000 rows",
        {
            "Network": name_of(sizes),
            "Ours, ms": 1e3 * ours,
            "JAX, ms": 1e3 * theirs,
            "Ratio": theirs / ours,
            "Target": 2 if device == "cpu" else np.nan,
            "One row by as_function, µs": 1e6 * one_row,
        },
    )
