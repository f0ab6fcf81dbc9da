"""Second derivatives of every kind of model: in Python, in C and in CasADi."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlp import MLPRegressor
from gpu_mlp.io import to_c, to_casadi
from gpu_mlp.model.components import Components
from gpu_mlp.model.transforms import Standardisation, Transforms
from tests.io import models
from tests.io.compiled import Compiled
from tests.reference import assert_close
from tests.tiers import slow_except

SPREADS = np.array([3e3, 1e-6, 1])


def with_components():
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 2)))[0]
    columnwise = Transforms.of(
        Standardisation(np.ones(4), np.full(4, 0.1)), logged=np.arange(4) < 2
    )
    outputs = Transforms((*columnwise.steps, Components(axes, np.array([2, 0.5]), np.zeros(4))))
    return models.with_parts(models.regressor(), outputs=outputs)


ESTIMATORS = models.ESTIMATORS | {
    "components": with_components,
    "two_class_committee": lambda: models.committee(models.classifier([0, 1])),
}
QUICK = ["some_logarithms", "classifier_committee"]


def in_spreads(hessians):
    return hessians * SPREADS * SPREADS[:, None]


def casadi_derivatives(model, X):
    casadi = pytest.importorskip("casadi")
    x = casadi.SX.sym("x", X.shape[1])
    y = to_casadi(model)(x)
    hessians = casadi.vertcat(*(casadi.hessian(y[k], x)[0] for k in range(y.shape[0])))
    function = casadi.Function("both", [x], [y, hessians])
    values, hessians = (np.array(each) for each in zip(*map(function, X), strict=True))
    return values[..., 0], hessians.reshape(len(X), -1, X.shape[1], X.shape[1])


@pytest.mark.parametrize("name", slow_except(QUICK, ESTIMATORS))
def test_every_hessian_is_the_difference_of_the_jacobian(name, tmp_path):
    model, X = ESTIMATORS[name](), models.table(6)
    hessians = model.input_hessian(X)
    expected = models.slopes(lambda X: model.input_jacobian(X).reshape(6, -1), X, 1e-5 * SPREADS)
    assert_close(in_spreads(hessians), in_spreads(expected.reshape(hessians.shape)), 1e-6)

    one = model.as_function().hessian(X[0])
    assert one.shape == ((3, 3) if name == "flat" else hessians.shape[1:])
    assert_close(in_spreads(one.reshape(hessians.shape[1:])), in_spreads(hessians[0]), 1e-12)
    assert_close(in_spreads(Compiled(to_c(model, tmp_path)).hessian(X)), in_spreads(hessians), 1e-9)
    values, by_casadi = casadi_derivatives(model, X)
    assert models.relative_error(values, models.outputs(model, X)) < 1e-9
    assert_close(in_spreads(by_casadi), in_spreads(hessians), 1e-9)


@pytest.mark.parametrize("name", ["some_logarithms", "three_by_squared_error"])
def test_a_gpu_gives_the_same(cuda, name):
    model, X = ESTIMATORS[name](), models.table(6)
    expected = in_spreads(model.input_hessian(X))
    assert_close(in_spreads(model.set_params(device=cuda).input_hessian(X)), expected, 1e-10)


@pytest.mark.parametrize("name", slow_except(["softplus"], [*models.HIDDEN_ACTIVATIONS, "own"]))
def test_casadi_has_every_activation_right_even_where_its_branches_join(name, rng):
    network = models.network_of(models.PATCHWORK if name == "own" else name)
    network.weights[15:20] = 0  # The first biases, so that the first row gives v = 0.
    X = rng.normal(size=(8, 3)) * (np.arange(8) > 0)[:, None]
    values, hessians = casadi_derivatives(network, X)
    assert_close(values, network.predict(X), 1e-12)
    if name != "own":  # Its formula leaves its second derivative out.
        assert_close(hessians, network.input_hessian(X), 1e-11)


@pytest.mark.slow
def test_a_category_or_a_gap_has_no_derivatives(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    frame.insert(1, "kind", np.resize(["p", "q", "r"], 60))
    y = frame["a"] * frame["b"] + (frame["kind"] == "q")
    model = MLPRegressor(4, max_iter=9, early_stopping=False, random_state=0).fit(frame, y)
    rows = frame[:3].assign(b=[0.5, 1, np.nan])
    hessians, X = model.input_hessian(rows), rows.assign(kind=[0, 1, 2]).to_numpy()
    assert not hessians[:, :, 1].any()
    assert np.count_nonzero(hessians, axis=(1, 2, 3)).tolist() == [4, 4, 1]
    assert_close(Compiled(to_c(model, tmp_path)).hessian(X), hessians, 1e-10)
    values, by_casadi = casadi_derivatives(model, X[:2])
    assert_close(values[:, 0], model.predict(rows[:2]), 1e-10)
    assert_close(by_casadi, hessians[:2], 1e-10)


def test_what_cannot_be_done_is_refused():
    with pytest.raises(ValueError, match="cannot name a function 'my model'"):
        to_casadi(models.regressor(), "my model")
    with pytest.raises(ValueError, match="by 200 inputs is over the limit of 128"):
        models.network_of("tanh", sizes=(200, 1)).input_hessian(np.zeros((1, 200)))
    with pytest.raises(ValueError, match="inf"):
        models.regressor().input_hessian([[0, np.inf, 0]])
