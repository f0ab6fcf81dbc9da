"""Text, categories, booleans and gaps, from the frame to every export."""

import ctypes
import json
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_mlp import MLPClassifier, MLPRegressor, load
from gpu_mlp.io import to_c, to_onnx
from tests.io.compiled import Compiled

QUICK = {"hidden_layer_sizes": 4, "max_iter": 30, "early_stopping": False, "random_state": 0}
STIFFNESS = {"oak": 1.0, "pine": -1.0, 'st"eel */ é': 3.0}
BATCHES = [f"batch {k}" for k in range(90)]
OFFSETS = np.random.default_rng(0).normal(size=len(BATCHES))


def beams(n_rows=400, seed=0):
    """A frame with a column of each kind, and its targets."""
    rng = np.random.default_rng(seed)
    material, batch = rng.choice(list(STIFFNESS), n_rows), rng.integers(len(BATCHES), size=n_rows)
    length, damp, is_aged = *rng.uniform(1, 2, (2, n_rows)), rng.random(n_rows) < 0.5
    is_unmeasured = rng.random(n_rows) < 0.2
    y = length * [STIFFNESS[each] for each in material] + OFFSETS[batch] + is_aged
    y += np.where(is_unmeasured, 3, damp) + 0.05 * rng.normal(size=n_rows)
    columns = {
        "material": material,
        "length": length,
        "damp": np.where(is_unmeasured, np.nan, damp),
        "batch": np.array(BATCHES)[batch],
        "aged": is_aged,
    }
    return pd.DataFrame(columns), y


X, y = beams()
NEW = pd.DataFrame(
    [
        ("oak", 1.5, 1.5, X.batch.mode()[0], True),
        ("pine", 1.2, None, X.batch.mode()[0], False),
        ("teak", 1.5, 1.5, X.batch.mode()[0], True),
        (None, 1.5, 1.5, X.batch.mode()[0], True),
        ("oak", None, 1.5, X.batch.mode()[0], True),
        ("oak", 1.5, 1.5, "batch 1000", True),
        ("oak", 1.5, 1.5, X.batch.value_counts().index[-1], True),
        ("oak", 1.5, 1.5, X.batch.mode()[0], None),
        ("oak", 9.0, 1.5, X.batch.mode()[0], True),
    ],
    columns=X.columns,
)
FLAGS = [False, False, *[True] * 7]


@cache
def fitted(kind="values"):
    if kind == "values":
        return MLPRegressor(**QUICK).fit(X, y)
    if kind == "whitened":
        return MLPRegressor(**QUICK, scaling="whiten").fit(X, np.c_[y, -y, y**2, X.length])
    return MLPClassifier(**QUICK).fit(X, np.digitize(y, [2, 4]))


def outputs(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows).reshape(len(rows), -1)


def numbered(frame, categories):
    """As C and ONNX take it, from each column's list of categories."""
    frame = frame.copy()
    for column, labels in categories.items():
        name = frame.columns[int(column)]
        indices = [labels.index(each) if each in labels else -1 for each in frame[name]]
        frame[name] = np.where(frame[name].isna(), np.nan, indices)
    return frame.astype(float).to_numpy()


KINDS = pytest.mark.parametrize("kind", ["values", "whitened", "classes"])


@KINDS
def test_a_file_gives_the_same_answers(kind, tmp_path):
    fitted(kind).save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(outputs(loaded, NEW), outputs(fitted(kind), NEW))
    assert_array_equal(loaded.is_extrapolating(NEW), FLAGS)


@KINDS
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-3)])
def test_c_gives_the_same_answers(kind, dtype, tolerance, tmp_path):
    model = fitted(kind)
    compiled = Compiled(to_c(model, tmp_path, dtype=dtype, X=NEW), dtype)
    labels = {
        column: [
            each.decode() for each in compiled.array(f"categories_{column}", ctypes.c_char_p, n)
        ]
        for column, n in ((0, 3), (3, X.batch.nunique()))
    }
    rows = np.ascontiguousarray(numbered(NEW, labels), dtype)
    assert_allclose(compiled.predict(rows), outputs(model, NEW), atol=tolerance)
    assert_allclose(compiled.jacobian(rows), model.input_jacobian(NEW), atol=tolerance)
    assert [compiled.symbol("is_extrapolating")(row.ctypes) for row in rows] == FLAGS


@KINDS
def test_onnx_gives_the_same_answers(kind, tmp_path):
    runtime, path = pytest.importorskip("onnxruntime"), tmp_path / "model.onnx"
    to_onnx(fitted(kind), path)
    pytest.importorskip("onnx").checker.check_model(path, full_check=True)
    session = runtime.InferenceSession(path)
    categories = json.loads(session.get_modelmeta().custom_metadata_map["categories"])
    found = session.run(None, {"X": numbered(NEW, categories)})[0]
    assert_allclose(found.reshape(len(NEW), -1), outputs(fitted(kind), NEW), atol=1e-4)


FORMS = {
    "categories": lambda frame: frame.astype({"material": "category", "batch": "category"}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "objects": lambda frame: frame.astype(object),
    "text": lambda frame: frame.map(lambda each: "" if pd.isna(each) else f" {each} "),
    "Polars": lambda frame: pl.DataFrame(
        {name: [None if pd.isna(each) else each for each in frame[name]] for name in frame}
    ),
    "Polars categories": lambda frame: FORMS["Polars"](frame).cast({"material": pl.Categorical}),
    "array": lambda frame: frame.to_numpy(),
    "lists": lambda frame: frame.to_numpy().tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_one_model(form):
    model = MLPRegressor(**QUICK).fit(FORMS[form](X), y)
    assert_allclose(model.predict(FORMS[form](NEW)), fitted().predict(NEW), rtol=1e-9)
    kinds = [each.kind for each in model.model_.columns.inputs]
    assert kinds == ["category", "number", "number", "category", "boolean"]
