"""Every use of a model works on models that have several features at once."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_mlp import MLPClassifier, load, prune
from gpu_mlp.io import to_c, to_casadi, to_onnx
from tests.io.compiled import Compiled
from tests.kinds_of_table import KINDS
from tests.reference import assert_close

pytestmark = pytest.mark.slow

N_ROWS = 8  # The first gap comes after them.


@pytest.fixture(scope="module", params=KINDS, ids=lambda kind: kind.__name__)
def table(request):
    return request.param(np.random.default_rng(0))


@pytest.fixture(scope="module")
def model(table):
    return table.fit()


def outputs(model, X):
    predict = model.predict_proba if isinstance(model, MLPClassifier) else model.predict
    return predict(X).reshape(len(X), -1)


def differences(function, table):
    """Central ones by each column in turn, along a new last axis. A category has none."""
    rows, slopes = table.numbers[:N_ROWS], []
    for column, unit in enumerate(np.eye(rows.shape[1])):
        step = 1e-5 * abs(rows[:, [column]]).clip(1e-2)
        moves = step * unit * (column != table.woods)
        rise = function(table.typed(rows + moves)) - function(table.typed(rows - moves))
        slopes.append((rise.T / (2 * step[:, 0])).T)
    return np.stack(slopes, axis=-1)


def test_it_has_learnt(model, table):
    assert model.score(table.typed(), table.y) > 0.8


def test_derivatives_match_differences(model, table):
    X = table.typed(table.numbers[:N_ROWS])
    assert_close(model.input_jacobian(X), differences(lambda X: outputs(model, X), table), 1e-6)
    assert_close(model.input_hessian(X), differences(model.input_jacobian, table), 1e-5)


def test_one_row_at_a_time(model, table):
    X, function = table.typed(table.numbers[:N_ROWS]), model.as_function()
    rows = np.asarray(X, object).tolist()
    for method, expected in (
        (function, outputs(model, X)),
        (lambda row: function.value_and_jacobian(row)[1], model.input_jacobian(X)),
        (function.hessian, model.input_hessian(X)),
    ):
        assert_close(np.reshape(list(map(method, rows)), expected.shape), expected, 1e-9)


def test_a_file_and_a_pickle_keep_every_bit(model, table, tmp_path):
    model.save(tmp_path / "model.npz")
    X = table.typed()
    for other in load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(outputs(other, X), outputs(model, X))
        assert other.summary() == model.summary()
        if not isinstance(model, MLPClassifier):
            assert_array_equal(other.predict_interval(X), model.predict_interval(X))


def test_c(model, table, tmp_path):
    compiled, rows = Compiled(to_c(model, tmp_path)), table.numbers[:20]
    X = table.typed(rows)
    assert_close(compiled.predict(rows), outputs(model, X), 1e-10)
    assert_close(compiled.jacobian(rows), model.input_jacobian(X), 1e-9)
    assert_close(compiled.hessian(rows), model.input_hessian(X), 1e-9)


def test_onnx(model, table, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    name = "probabilities" if isinstance(model, MLPClassifier) else "predictions"
    (actual,) = session.run([name], {"X": table.numbers})
    assert_close(actual.reshape(len(actual), -1), outputs(model, table.typed()), 1e-4)


def test_casadi(model, table):
    pytest.importorskip("casadi")
    rows = table.numbers[:N_ROWS]
    assert_close(np.array(to_casadi(model)(rows.T)).T, outputs(model, table.typed(rows)), 1e-10)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_few_rows_more_do_not_make_it_forget(model, table, method, tmp_path):
    model.save(tmp_path / "model.npz")
    later = load(tmp_path / "model.npz").set_params(warm_start=True)
    getattr(later, method)(table.typed(table.numbers[:N_ROWS]), table.y[:N_ROWS])
    assert later.score(table.typed(), table.y) > model.score(table.typed(), table.y) - 0.03


def test_a_pruned_model_keeps_its_score_and_exports(model, table, tmp_path):
    X, n_weights = table.typed(), model.networks_[0].n_weights - 5
    small = prune(model, X, table.y, n_weights=n_weights, slopes=table.slopes)
    assert small.mask_.sum() <= n_weights
    assert small.score(X, table.y) > model.score(X, table.y) - 0.03
    assert_close(Compiled(to_c(small, tmp_path)).predict(table.numbers), outputs(small, X), 1e-10)
