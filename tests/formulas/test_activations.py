import numpy as np
import pytest

from gpu_mlp import Network
from gpu_mlp.formulas.activations import ACTIVATIONS
from tests import reference

SMOOTH = [name for name in reference.ACTIVATIONS if name != "softmax"]


@pytest.mark.parametrize("name", SMOOTH)
def test_each_derivative_is_the_central_difference_of_the_last(name):
    formula = np.vectorize(ACTIVATIONS[name].formula)
    v = np.linspace(-6, 6, 40)
    differences = (np.array(formula(v + 1e-6)) - np.array(formula(v - 1e-6))) / 2e-6
    np.testing.assert_allclose(formula(v)[1:], differences[:2], atol=1e-8)


def test_lecun_tanh_has_its_published_values():
    formula = ACTIVATIONS["lecun_tanh"].formula
    assert (formula(1)[0], formula(0)[1]) == pytest.approx((0.999997, 1.143933), abs=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["tanh", "logistic", "softplus", "silu", "gelu"])
def test_compiled_formulas_hold_far_into_the_tails(device, name, dtype):
    network = Network([1, 1], output_activation=name, dtype=dtype, device=device)
    network.weights = [1, 0]
    v = np.array([-1e30, -800, -90, -20, -1e-20, 0, 1e-20, 20, 90, 800, 1e30], dtype)
    expected = reference.ACTIVATIONS[name](v.astype(float))
    np.testing.assert_allclose(
        network.predict(v)[:, 0], expected, rtol=500 * np.finfo(dtype).eps, atol=1e-36
    )


@pytest.mark.parametrize(
    ("name", "odd"), [("tanh", True), ("lecun_tanh", True), ("sine", True), ("logistic", False)]
)
def test_which_activations_are_odd(name, odd):
    formula = ACTIVATIONS[name].formula
    assert (formula(-0.7)[0] == -formula(0.7)[0]) is odd


@pytest.mark.parametrize("name", [name for name in SMOOTH if name != "relu"])
def test_the_third_derivative_is_the_central_difference_of_the_second(name):
    activation, v = ACTIVATIONS[name], np.linspace(-6, 6, 40)
    bends = [np.vectorize(activation.formula)(v + step)[2] for step in (1e-6, -1e-6)]
    expected = (bends[0] - bends[1]) / 2e-6
    np.testing.assert_allclose(np.vectorize(activation.third)(v), expected, atol=1e-8)
