"""Committees of every depth, down to a line, against NumPy and in every form that they take."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from gpu_mlp import MLPClassifier, MLPRegressor, diagnose, grow, load, plot, prune
from gpu_mlp.io import to_c, to_onnx
from tests import reference
from tests.io import models
from tests.io.compiled import Compiled

X = np.random.default_rng(0).normal(size=(1100, 3)) * [1, 10, 0.1] + [0, 50, 0]
TARGETS = {
    "values": np.c_[X[:, 0] + 0.1 * np.sin(X[:, 1]), X[:, 1] * X[:, 2]],
    "two classes": np.arange(len(X)) % 2,
    "three classes": np.arange(len(X)) % 3,
}
SMALL = {"max_iter": 2, "early_stopping": False, "alpha": 0.1, "device": "cpu", "random_state": 0}


def committee(task, layers, n_networks=3, **settings):
    """An estimator, and what it should compute."""
    kind = MLPRegressor if task == "values" else MLPClassifier
    model = kind(layers, n_networks=n_networks, **SMALL, **settings).fit(X[:40], TARGETS[task][:40])
    for seed, member in enumerate(model.networks_):
        member.weights = np.random.default_rng(seed).normal(size=member.n_weights)
    members, inputs, outputs = (
        deepcopy(model.networks_),
        model.input_scaling_,
        model.target_scaling_,
    )

    def expected(rows):
        scaled = (rows - inputs.offset) / inputs.scale
        v = np.mean([reference.logits(each, each.weights, scaled) for each in members], axis=0)
        if task == "values":
            return v * outputs.scale + outputs.offset
        return np.c_[expit(-v), expit(v)] if task == "two classes" else softmax(v, axis=1)

    return model, expected


@pytest.mark.parametrize("layers", [(), (4,), (3, 4, 2)])
@pytest.mark.parametrize("task", TARGETS)
def test_values_and_slopes_match_numpy(device, task, layers):
    model, expected = committee(task, layers, shortcut=len(layers) == 1)
    model.set_params(device=device)
    for rows in (X[:1], X if device == "cpu" else X[:9]):
        assert_allclose(models.outputs(model, rows), expected(rows), atol=1e-12)
        slopes = models.slopes(expected, rows, [1e-6] * 3)
        assert_allclose(model.input_jacobian(rows), slopes, atol=1e-6)
    value, jacobian = model.as_function().value_and_jacobian(X[0])
    assert_allclose(value, expected(X[:1])[0], atol=1e-12)
    assert_allclose(jacobian, slopes[0], atol=1e-6)
    assert_array_equal(model.as_function()(X[0]), value)


@pytest.mark.parametrize("task", TARGETS)
def test_float32_members_agree_and_name_a_bad_entry(task):
    model, expected = committee(task, (3, 2), dtype="float32")
    assert_allclose(models.outputs(model, X), expected(X), atol=1e-4)
    with pytest.raises(ValueError, match=r"infinity.* at index \[1100, 0\]"):
        model.predict(np.vstack([X, X[0] + np.inf]))


@pytest.mark.parametrize("layers", [(), (3, 4, 2)])
@pytest.mark.parametrize("task", TARGETS)
def test_files_and_exports_match_numpy(task, layers, tmp_path):
    model, expected = committee(task, layers)
    model.save(tmp_path / "model.npz")
    assert_allclose(models.outputs(load(tmp_path / "model.npz"), X), expected(X), atol=1e-12)
    assert_allclose(Compiled(to_c(model, tmp_path)).predict(X[:9]), expected(X[:9]), atol=1e-12)
    runtime = pytest.importorskip("onnxruntime")
    to_onnx(model, tmp_path / "model.onnx")
    outputs = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})[0]
    assert_allclose(outputs, expected(X), atol=1e-4)


def test_exports_store_no_zeros_between_members(tmp_path):
    onnx = pytest.importorskip("onnx")
    model, _ = committee("values", (12, 12, 12), n_networks=5)
    n_weights = sum(each.n_weights for each in model.networks_)
    to_onnx(model, tmp_path / "model.onnx")
    constants = onnx.load(tmp_path / "model.onnx").graph.initializer
    assert sum(np.prod(each.dims) for each in constants) < 1.05 * n_weights
    assert to_c(model, tmp_path).table_bytes < 1.1 * 8 * n_weights


@pytest.mark.parametrize("n_networks", [1, 3])
def test_a_line_is_drawn_and_pruned(n_networks):
    y = 2 * X[:60, 0] + 0.01 * np.random.default_rng(1).normal(size=60)
    model = MLPRegressor((), n_networks=n_networks, **SMALL | {"max_iter": 20}).fit(X[:60], y)
    assert len(plot.network(model).collections[0].get_segments()) == 3
    plot.error_bars(model, X[:60], y)
    pruned = prune(model, X[:60], y, n_weights=2)
    assert_allclose(pruned.coefs_[0][:, 0], [2, 0, 0], atol=0.02)
    assert diagnose(pruned, X[:60], y).leverage.sum() == pytest.approx(2, abs=0.05)


def test_a_committee_that_the_fit_chose_is_diagnosed_and_resized_by_its_first_member():
    rows, y = X[:40], TARGETS["values"][:40]
    asked = MLPRegressor(2, n_networks=3, **SMALL).fit(rows, y)
    continuation = asked._fitted.continuation
    left_open = replace(continuation, settings=continuation.settings | {"n_networks": "auto"})
    chosen = asked._holding(asked._fitted._replace(continuation=left_open))
    first = models.with_parts(asked, networks=asked.model_.networks[:1])
    assert_array_equal(diagnose(chosen, rows, y).leverage, diagnose(first, rows, y).leverage)
    assert prune(chosen, rows, y).pruning_path_ == prune(first, rows, y).pruning_path_
    assert len(grow(chosen, rows, y, max_units=3).networks_) == 1
    for use in (diagnose, grow):
        with pytest.raises(ValueError, match="one network"):
            use(asked, rows, y)
