"""Equations' residuals and their derivatives, against SymPy's own on the network's expression."""

from dataclasses import replace

import numpy as np
import pytest

from gpu_mlp import Network
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import Placement
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.objective.conditions import Condition, Units
from gpu_mlp.objective.evaluation import objective_at
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.steps.damped_step import DualStep, PrimalStep, damped_step
from tests import reference
from tests.reference import assert_close
from tests.tiers import slow_except

sympy = pytest.importorskip("sympy")
translation = pytest.importorskip("gpu_mlp.fitting.equations.translation")

x, y, a, b = sympy.symbols("x y a b", real=True)
u, v = (sympy.Function(name)(x, y) for name in "uv")
VOCABULARY = translation.Vocabulary([u, v], [x, y], [a, b])
UNITS = Units(
    *map(np.array, ([1, -1], [2, 0.5], [3, 0], [0.5, 2], [2, 0.3], [2, 1], [False, True]))
)
EXPRESSIONS = {
    "a flow": u * v.diff(x) + a * x * (u.diff(x, 2) - 3 * u.diff(y, 2)) + v.diff(x, y) / b,
    "functions": sympy.tan(v / 9) * sympy.cosh(u) + sympy.Max(v, a - 2) + abs(u.diff(y)) ** 1.5,
    "products of bends": u.diff(x, 2) * u.diff(y, 2) - u.diff(x, y) ** 2 + sympy.erf(x * y),
}


def exact_residuals(expression):
    """A function of the points and of the weights of a 2-2-2 network, with two extra ones."""
    w, scaled = (
        sympy.Matrix(sympy.symbols("w:14", real=True)),
        sympy.Matrix([(x - 1) / 2, 2 * (y + 1)]),
    )
    hidden = (w[:4, 0].reshape(2, 2) * scaled + w[4:6, 0]).applyfunc(sympy.tanh)
    outputs = w[6:10, 0].reshape(2, 2) * hidden + w[10:12, 0]
    meanings = {
        u: 3 + outputs[0] / 2, v: 2 * outputs[1], a: 2 + 2 * w[12], b: 0.3 * sympy.exp(w[13])
    }  # fmt: skip
    meanings |= {
        each: meanings[each.expr].diff(*each.variables)
        for each in expression.atoms(sympy.Derivative)
    }
    function = sympy.lambdify([x, y, *w], expression.xreplace(meanings), "scipy")
    return lambda points, weights: function(*points.T, *weights)


@pytest.mark.parametrize(
    ("n_points", "n_rows_held"),
    [(4, 5), (18, 5), (4, 6), (18, 27)],
    ids=["dual", "primal", "dual, held whole", "primal, held whole"],
)
@pytest.mark.parametrize("name", slow_except(["a flow"], EXPRESSIONS))
def test_a_step_is_that_of_the_exact_jacobian(
    backend, name, n_points, n_rows_held, rng, monkeypatch
):
    monkeypatch.setattr("gpu_mlp.objective.condition_block.JACOBIAN_ENTRIES", n_rows_held * 14)
    network, points = Network([2, 2, 2]), rng.normal(size=(n_points, 2)) * [2, 0.5] + [1, -1]
    network.architecture = replace(network.architecture, n_extra=2)
    network.weights = weights = rng.normal(size=14) / 2
    (formula, fields), exact = (
        VOCABULARY.translate(EXPRESSIONS[name]),
        exact_residuals(EXPRESSIONS[name]),
    )
    plain = Condition(formula, UNITS, points, fields(points), 0.7)

    def residuals(weights):
        values = 0.7 * exact(points, weights)
        return np.append(values, np.subtract(*np.split(values, 2)))

    e, jacobian, damping = residuals(weights), reference.derivative(residuals, weights), 0.1
    inverse = np.linalg.inv(jacobian.T @ jacobian + damping * np.eye(14))
    velocity = inverse @ jacobian.T @ e
    short = 1e-2 * velocity / np.linalg.norm(velocity)
    bends = residuals(weights + short) - 2 * e + residuals(weights - short)

    spec = ObjectiveSpec(SquaredError(), conditions=(plain, replace(plain, paired=True)))
    data = Data(np.zeros((1, 2)), np.zeros((1, 2))).to(Placement(backend))
    with objective_at(network, data, spec) as (objective, placed):
        step, one, out = damped_step(objective), backend.xp.ones(1), objective.new_vectors()
        assert type(step) is (DualStep if n_points == 4 else PrimalStep)
        assert step.largest_curvatures(placed) == pytest.approx((jacobian**2).sum(axis=0).max())
        objective.evaluate(placed, loss=(loss := backend.xp.empty(1)))
        assert float(loss[0]) == pytest.approx(e @ e, 1e-12)
        step.solve(placed, damping * one, one, one, out)
        assert_close(backend.download(out)[0], velocity, 1e-6)
        step.accelerate(placed, backend.xp.asarray(short[None]), one, out)
        assert_close(backend.download(out)[0], inverse @ jacobian.T @ bends, 1e-2)


@pytest.mark.parametrize(
    ("expression", "n_channels"),
    [
        (u**2 - x, 1),
        (u.diff(y) + u, 2),
        (u.diff(x, 2) + u.diff(y, 2), 4),
        (a * sympy.exp(x) * (u.diff(x, 2) + 2.5 * u.diff(y, 2) + u.diff(x, y)) + v, 4),
        (sympy.sin(u.diff(x, 2) + u.diff(y, 2)) + v.diff(x, 2) + v.diff(y, 2), 4),
        (u.diff(x, 2) + x * u.diff(y, 2), 5),
    ],
)
def test_only_the_channels_that_are_used_are_carried(expression, n_channels):
    assert len(VOCABULARY.translate(expression)[0].channels) == n_channels
