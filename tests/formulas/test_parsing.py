"""A formula runs on every backend, or on none."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpu_mlp import Activation, Network, solvers, train

LEAK = np.float32(0.25)
rate = 1000  # Not the rule's own.


def is_small(v):
    if v > 3:
        return 0.0
    return -2 < v <= 3


def everything(v):
    float: object = LEAK if v < 0 else 1  # A C++ keyword, as a variable.
    y = +float * v + v**3 + abs(v) ** 0.5 + 2**v + math.pi * np.tanh(v)
    y **= 2
    y += min(v, 1, math.inf) + max(v, -math.inf, -1) + is_small(v)
    return y, v > 0, 0.0


def test_a_formula_computes_what_python_does(device):
    network = Network([1, 1], output_activation=Activation("mine", everything), device=device)
    network.weights, points = [1, 0], [-4.0, -0.5, 0.0, 3.0, 3.5]
    # Python takes LEAK * v in float32.
    assert_allclose(network.predict(points)[:, 0], [everything(v)[0] for v in points], 1e-6)


@dataclass
class Descent(solvers.PerWeightSolver):
    rate: float = 0.5
    name = "descent"

    def update(self, w, g):
        rate = self.rate
        return w - min(rate**2, 2 * self.rate) * g


def test_a_rules_variable_hides_a_constant_of_its_name():
    network = Network([1, 1], device="cpu")
    network.weights = [0, 0]
    train(network, [2.0], [1.0], Descent(), max_iter=1)
    assert network.weights.tolist() == [0.5, 0.25]


def remainder(v):
    return v % 2, 1.0, 0.0


def unknown(v):
    return math.atan(v), 0.0, 0.0


def either(v):
    return v or 2.0, 1.0, 0.0


def packed(v):
    results = everything(v)
    return results


def bare(v):
    return v


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (remainder, "v % 2"),
        (unknown, "math.atan(v)"),
        (either, "v or 2.0"),
        (packed, "everything(v)"),
        (bare, "return three"),
        (np.tanh, "`def`"),
        (lambda v: (v, 1, 0), "`def`"),
    ],
)
def test_what_some_backend_could_not_compile_is_named_on_the_cpu_too(formula, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        Network([1, 2, 1], Activation("bad", formula), device="cpu")


def test_a_rule_must_return_what_it_remembers():
    class Forgetful(Descent):
        def update(self, w, g, last):
            return w - g - last

    with pytest.raises(TypeError, match="must return 2 numbers"):
        train(Network([1, 1], device="cpu"), [2.0], [1.0], Forgetful())
