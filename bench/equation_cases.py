"""Differential equations with known solutions, for `EquationRegressor`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import sympy
from scipy.integrate import solve_ivp
from sympy import Function, cos, exp, pi, sin

from gpu_mlp import Equation

x, y, t = sympy.symbols("x y t")
VISCOSITY = 0.01 / np.pi


@dataclass(frozen=True)
class Case:
    unknowns: list
    box: dict
    equations: list
    solution: Callable  # From a table of points to a column for each unknown.
    parameters: dict = field(default_factory=dict)

    def points(self, count, seed=0):
        low, high = np.array(list(self.box.values()), float).T
        return np.random.default_rng(seed).uniform(low, high, (count, len(low)))

    def judge(self):
        """From a predictor to the worst unknown's relative L2 error, on 20,000 points."""
        points = self.points(20_000)
        truth = self.solution(points).reshape(len(points), -1)

        def error(predict):
            errors = predict(points).reshape(truth.shape) - truth
            return max(np.linalg.norm(errors, axis=0) / np.linalg.norm(truth, axis=0))

        return error


def closed_form(box, *expressions):
    function = sympy.lambdify(list(box), expressions)
    return lambda points: np.column_stack(function(*points.T))


def on_faces(expression, box):
    return [Equation(expression, at={each: end}) for each, ends in box.items() for end in ends]


def laplacian(function, variables):
    return sum(function.diff(each, 2) for each in variables)


def cole_hopf(points):
    nodes, weights = np.polynomial.hermite.hermgauss(150)
    sources = points[:, :1] - np.sqrt(4 * VISCOSITY * points[:, 1:]) * nodes
    shares = weights * np.exp(-np.cos(np.pi * sources) / (2 * np.pi * VISCOSITY))
    return -(np.sin(np.pi * sources) * shares).sum(axis=1) / shares.sum(axis=1)


def burgers(viscosity=VISCOSITY, **parameters):
    u = Function("u")(x, t)
    equations = [
        Equation(u.diff(t) + u * u.diff(x) - viscosity * u.diff(x, 2)),
        Equation(u + sin(pi * x), at={t: 0}),
        *on_faces(u, {x: (-1, 1)}),
    ]
    return Case([u], {x: (-1, 1), t: (0, 1)}, equations, cole_hopf, **parameters)


def burgers_of_unknown_viscosity():
    nu = sympy.Symbol("nu")
    return burgers(nu, parameters={nu: 0.01})


def poisson(n_dimensions, combine):
    box = dict.fromkeys(sympy.symbols(f"x:{n_dimensions}"), (0, 1))
    u, truth = Function("u")(*box), combine(*(sin(pi * each) for each in box))
    equations = [Equation(laplacian(u, box) - laplacian(truth, box)), *on_faces(u - truth, box)]
    return Case([u], box, equations, closed_form(box, truth))


def kovasznay(reynolds=40):
    box, (u, v, p) = {x: (-0.5, 1), y: (-0.5, 1.5)}, (Function(name)(x, y) for name in "uvp")
    rate = reynolds / 2 - sympy.sqrt(reynolds**2 / 4 + 4 * pi**2)
    truths = (
        1 - exp(rate * x) * cos(2 * pi * y),
        rate / (2 * pi) * exp(rate * x) * sin(2 * pi * y),
        (1 - exp(2 * rate * x)) / 2,
    )
    equations = [
        Equation(u * w.diff(x) + v * w.diff(y) + p.diff(along) - laplacian(w, box) / reynolds)
        for w, along in ((u, x), (v, y))
    ]
    equations += [Equation(u.diff(x) + v.diff(y)), Equation(p - truths[2], at={x: 1})]
    equations += on_faces(u - truths[0], box) + on_faces(v - truths[1], box)
    return Case([u, v, p], box, equations, closed_form(box, *truths))


# The defaults were not tuned on the next three.


def bratu():
    box, u, theta = {x: (0, 1)}, Function("u")(x), 2.3575510538774  # theta = 2 cosh(theta / 4)
    truth = -2 * sympy.log(sympy.cosh((x - 0.5) * theta / 2) / np.cosh(theta / 4))
    equations = [Equation(u.diff(x, 2) + 2 * exp(u)), *on_faces(u, box)]
    return Case([u], box, equations, closed_form(box, truth))


def wave():
    box, u = {x: (0, 1), t: (0, 1)}, Function("u")(x, t)
    truth = sin(pi * x) * cos(2 * pi * t) + sin(2 * pi * x) * cos(4 * pi * t) / 2
    equations = [
        Equation(u.diff(t, 2) - 4 * u.diff(x, 2)),
        Equation(u - truth, at={t: 0}),
        Equation(u.diff(t), at={t: 0}),
        *on_faces(u, {x: (0, 1)}),
    ]
    return Case([u], box, equations, closed_form(box, truth))


def fisher():
    box, u = {x: (-10, 15), t: (0, 5)}, Function("u")(x, t)
    truth = (1 + exp(x / sympy.sqrt(6) - 5 * t / 6)) ** -2
    equations = [
        Equation(u.diff(t) - u.diff(x, 2) - u * (1 - u)),
        Equation(u - truth, at={t: 0}),
        *on_faces(u - truth, {x: box[x]}),
    ]
    return Case([u], box, equations, closed_form(box, truth))


def predators():
    """Two cycles, which a network finds only by marching through time."""
    prey, hunters = Function("prey")(t), Function("hunters")(t)

    def rates(a, b):
        return 0.55 * a - 0.028 * a * b, 0.026 * a * b - 0.84 * b

    path = solve_ivp(
        lambda _, z: rates(*z), (0, 20), [30, 4], "DOP853", dense_output=True, rtol=1e-13, atol=0
    )
    equations = [
        *(
            Equation(z.diff(t) - r)
            for z, r in zip((prey, hunters), rates(prey, hunters), strict=True)
        ),
        Equation(prey - 30, at={t: 0}),
        Equation(hunters - 4, at={t: 0}),
    ]
    return Case([prey, hunters], {t: (0, 20)}, equations, lambda at: path.sol(at[:, 0]).T)


CASES = {
    "poisson-2": lambda: poisson(2, sympy.Mul),
    "poisson-5": lambda: poisson(5, sympy.Add),
    "burgers": burgers,
    "kovasznay": kovasznay,
    "wave": wave,
    "fisher": fisher,
    "bratu": bratu,
    "predators": predators,
}
