import math

import pytest

from gpu_mlp import Activation, Network

LEAK = 0.25


def leaky(v):
    float = LEAK if v < 0 else 1  # A C++ keyword, as a variable.
    return float * v, float, 0.0


def cubed(v):
    return v**3, 3 * v * v, 6 * v


def dotted(v):
    return math.sin(v), 0.0, 0.0


def test_a_users_formula_runs_on_every_backend(device):
    network = Network([1, 1], output_activation=Activation("leaky", leaky), device=device)
    network.weights = [1, 0]
    assert network.predict([-4, 3]).ravel().tolist() == [-1, 3]


@pytest.mark.parametrize(("formula", "culprit"), [(cubed, r"v \*\* 3"), (dotted, "math.sin")])
def test_what_cannot_be_printed_is_named(cuda, formula, culprit):
    network = Network([1, 1], output_activation=Activation("bad", formula), device=cuda)
    with pytest.raises(TypeError, match=culprit):
        network.predict([1])
