"""Logarithms of inputs that are held at a floor, wherever a model goes."""

from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_mlp import Invariant, MLPRegressor, Monotonic, Odd, load
from gpu_mlp.io import to_c, to_onnx
from gpu_mlp.model.stencils import scaled_stencil
from gpu_mlp.model.transforms import Standardisation, Transforms
from tests import reference
from tests.io import models
from tests.io.compiled import Compiled

FLOORS, SCALING = np.array([0.5, 7.0, 0.02]), Standardisation(np.ones(3), np.arange(2.0, 5))
ROTATION = np.random.default_rng(0).normal(size=(3, 3))
ROWS = np.array([[2, -3, 0.3], [0, 1, 5], [-4, 0, -1], [0.4, 9, 0.03], [30, 2, 0]])


def floored(logged=(True, False, True), rotation=None, committee=False):
    """An estimator, and what it should compute."""
    model = models.with_log_targets(np.array([False, True]))
    inputs = Transforms.of(SCALING, logged=np.array(logged), floors=FLOORS, rotation=rotation)
    model = models.with_parts(model, inputs=inputs, input_range=np.array([FLOORS, FLOORS + 9]))
    model = models.committee(model) if committee else model
    members = deepcopy(model.networks_)

    def expected(X):
        scaled = (np.where(logged, np.log(np.maximum(X, FLOORS)), X) - 1) / [2, 3, 4]
        scaled = scaled if rotation is None else scaled @ rotation
        y = np.mean([reference.outputs(each, each.weights, scaled) for each in members], axis=0)
        return np.c_[0.3 * y[:, 0] + 5, np.exp(0.1 * y[:, 1] - 3)]

    return model, expected


@pytest.fixture(params=[{}, {"logged": [True] * 3}, {"rotation": ROTATION, "committee": True}])
def case(request):
    model, expected = floored(**request.param)
    return model, expected(ROWS), models.slopes(expected, ROWS, [1e-6] * 3)


def test_values_and_slopes_survive_a_file(case, device, tmp_path):
    model, values, slopes = case
    model.save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz").set_params(device=device)
    assert_allclose(model.predict(ROWS), values, rtol=1e-12)
    assert_allclose(model.input_jacobian(ROWS), slopes, atol=1e-7)
    value, jacobian = model.as_function().value_and_jacobian(ROWS[1])
    assert_allclose(value, values[1], rtol=1e-12)
    assert_allclose(jacobian, slopes[1], atol=1e-7)


def test_c_holds_the_floors(case, tmp_path):
    model, values, slopes = case
    compiled = Compiled(to_c(model, tmp_path))
    assert_allclose(compiled.predict(ROWS), values, rtol=1e-12)
    assert_allclose(compiled.jacobian(ROWS), slopes, atol=1e-7)


def test_onnx_holds_the_floors(case, tmp_path):
    runtime, (model, values, _) = pytest.importorskip("onnxruntime"), case
    to_onnx(model, tmp_path / "model.onnx")
    (predictions,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": ROWS})
    assert_allclose(predictions, values, rtol=1e-5)


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_a_floor_hides_no_bad_entry(value):
    with pytest.raises(ValueError, match="inf"):
        floored()[0].predict([[value, 1.0, 1.0]])


def test_a_monotonic_hint_weighs_every_decade_alike():
    X = np.geomspace([1, 1, 1], [1e6, 2, 3], 20)
    directions = scaled_stencil(Monotonic(0), floored()[0].model_, X).directions
    assert_allclose(directions, [[[np.log(1e6) / 2, 0, 0]]])


def test_a_hint_says_nothing_of_points_under_a_floor():
    model, X = floored()[0].model_, np.array([[1.0, 1, 1], [8, 1, 1]])
    quartered = Invariant(lambda x: x * [0.25, 1, 1], points=X)
    points = scaled_stencil(quartered, model, X).points
    assert_array_equal(points[..., 0], (np.log([[8, 2]]) - 1) / 2)
    with pytest.raises(ValueError, match="logarithm of input 0, and the Odd hint"):
        scaled_stencil(Odd(), model, X)


def test_coefs_warn_of_logarithms_that_were_not_asked_for(recwarn):
    with pytest.warns(UserWarning, match=r"inputs \[0, 2\] and give .* outputs \[1\].*named"):
        assert len(floored()[0].coefs_) == 3
    for asked in ({"target_transform": "log"}, {"loss": "poisson"}):
        assert len(models.fitted(MLPRegressor, np.arange(1.0, 41), **asked).coefs_) == 3
    assert not [each for each in recwarn if "coefs_" in str(each.message)]
