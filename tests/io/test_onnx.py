import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_mlp import MLPRegressor
from gpu_mlp.io import to_onnx
from tests.io import models
from tests.io.models import ESTIMATORS, HIDDEN_ACTIVATIONS, PATCHWORK, network_of, relative_error

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

FLOAT32 = 4e-6  # Some tens of roundings, through three layers of large weights.


@pytest.fixture
def session_of(tmp_path):
    def export(model):
        path = tmp_path / "new folder" / "modèle.onnx"
        to_onnx(model, path)
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path)

    return export


@pytest.mark.parametrize("activation", [*HIDDEN_ACTIVATIONS, PATCHWORK])
def test_every_activation_matches_the_network(activation, session_of, rng):
    network, X = network_of(activation, shortcut=True), rng.normal(size=(200, 3))
    (predictions,) = session_of(network).run(["predictions"], {"X": X})
    assert relative_error(predictions, network.predict(X)) < FLOAT32


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_estimator_matches_python_on_timestamps(kind, session_of):
    model, X = ESTIMATORS[kind](), models.table(60)
    first, *labels = session_of(model).run(None, {"X": X})
    if kind == "multilabel":
        assert_array_equal(labels[0], (model.predict_proba(X) > 0.5).astype("int64"), strict=True)
    elif labels:
        assert labels[0].tolist() == model.predict(X).tolist()
    expected = model.predict_proba(X) if labels else model.predict(X)
    assert relative_error(first, expected) < FLOAT32


def test_targets_with_a_large_offset_keep_their_digits(session_of):
    model, X = models.regressor(), models.table()
    model.target_scaling_.offset[:] = 1e9
    (predictions,) = session_of(model).run(None, {"X": X})
    assert relative_error(predictions[:, 0] - 1e9, model.predict(X)[:, 0] - 1e9) < FLOAT32


@pytest.mark.parametrize("n_rows", [0, 1, 1000])
def test_any_batch_size(n_rows, session_of):
    session = session_of(ESTIMATORS["flat"]())
    assert session.run(None, {"X": models.table(n_rows)})[0].shape == (n_rows,)


def test_names_stay_text(session_of):
    model, X = models.awkwardly_named()
    session = session_of(model)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["feature_names"]) == models.AWKWARD_NAMES
    assert json.loads(metadata["classes"]) == sorted(models.AWKWARD_NAMES)
    assert json.loads(metadata["input_range"]) == [X.min().tolist(), X.max().tolist()]
    assert session.run(["labels"], {"X": X.to_numpy()})[0].tolist() == model.predict(X).tolist()


def test_a_weight_beyond_float32_is_refused_and_the_earlier_file_stays(tmp_path):
    network, path = network_of("tanh"), tmp_path / "model.onnx"
    to_onnx(network, path)
    before, network.weights[0] = path.read_bytes(), 1e60
    with pytest.raises(ValueError, match="not finite in float32"):
        to_onnx(network, path)
    assert path.read_bytes() == before


@pytest.mark.slow
def test_importing_the_package_needs_no_extra():
    code = "import sys, gpu_mlp.io, gpu_mlp.plot; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnx", "torch", "matplotlib"} & set(modules)


def test_a_file_grows_with_the_outputs_and_not_with_their_square(rng, tmp_path):
    X = rng.uniform(1, 2, (12, 1))
    Y = X ** np.linspace(1, 2, 100)
    model = MLPRegressor(1, target_transform="log", solver="adam", error_bars=False, max_iter=1)
    to_onnx(model.fit(X, Y), tmp_path / "curves.onnx")
    assert (tmp_path / "curves.onnx").stat().st_size < 100 * 100  # A dense matrix takes 80,000.
    (actual,) = onnxruntime.InferenceSession(tmp_path / "curves.onnx").run(None, {"X": X})
    np.testing.assert_allclose(actual, model.predict(X), rtol=1e-5)
