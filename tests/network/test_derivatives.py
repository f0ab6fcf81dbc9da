"""Every derivative against finite differences of an independent network, on every backend."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_mlp import Activation, Network, solvers, train
from tests import reference
from tests.reference import assert_close, make_data
from tests.tiers import slow_except

pytestmark = pytest.mark.kernels

HIDDEN = [name for name in reference.ACTIVATIONS if name != "softmax"]
HEADS = [
    ("identity", "squared_error"),
    ("logistic", "cross_entropy"),
    ("softmax", "cross_entropy"),
    ("softmax", "squared_error"),
]
TOLERANCES = {"float64": 1e-7, "float32": 2e-5}


def check_derivatives(network, X, Y, **options):
    tolerance, weights = TOLERANCES[network.weights.dtype.name], network.weights.astype(float)
    assert_close(network.predict(X), reference.outputs(network, weights, X), tolerance)
    jacobian = reference.derivative(lambda w: reference.outputs(network, w, X).ravel(), weights)
    assert_close(network.jacobian(X), jacobian, tolerance)

    loss, gradient = network.loss_and_gradient(X, Y, **options)
    expected = reference.derivative(lambda w: reference.loss(network, w, X, Y, **options), weights)
    assert_close(loss, reference.loss(network, weights, X, Y, **options), tolerance)
    assert_close(gradient, expected, tolerance)

    matrix, right_side = network.normal_equations(X, Y, **options)
    assert_close(matrix, reference.curvature(network, weights, X, Y, **options), tolerance)
    assert_close(right_side / np.sum(options.get("sample_weight", len(X))), expected, tolerance)


@pytest.mark.parametrize(("output", "loss"), HEADS)
@pytest.mark.parametrize("activation", slow_except(["tanh"], HIDDEN))
def test_every_activation_under_every_loss(device, rng, activation, output, loss):
    network = Network([3, 5, 4, 3], activation, output, device=device, random_state=0)
    check_derivatives(network, *make_data(network, 13, rng), loss=loss)


@pytest.mark.parametrize("activation", slow_except(["tanh"], HIDDEN))
def test_every_activation_in_float32_and_on_the_outputs(device, rng, activation):
    network = Network(
        [3, 5, 2], activation, activation, dtype="float32", device=device, random_state=0
    )
    check_derivatives(network, *make_data(network, 13, rng), loss="squared_error")


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("output", "loss"), HEADS)
def test_weights_decay_and_shortcut(device, rng, output, loss, dtype):
    network = Network(
        [4, 17, 3], "tanh", output, shortcut=True, dtype=dtype, device=device, random_state=0
    )
    X, Y = make_data(network, 141, rng)
    options = {"loss": loss, "weight_decay": 0.01, "sample_weight": rng.integers(0, 4, len(X))}
    if (output, loss) != ("softmax", "cross_entropy"):
        options["output_weight"] = rng.uniform(size=Y.shape if dtype == "float64" else 3)
    check_derivatives(network, X, Y, **options)


@pytest.mark.parametrize(
    ("sizes", "n_rows"),
    [
        ([1, 1], 1),
        ([5, 2], 9),
        ([1, 67, 1], 33),
        ([1, 41, 2], 9),
        ([37, 3, 1], 21),
        ([2, 19, 18, 2], 11),
        ([2, 3, 35], 10),
        ([2, 3, 3, 3, 3, 3, 3, 1], 7),
        ([1, 275, 1], 3),
        ([2, 3, 1], 531),
    ],
    ids=str,
)
def test_awkward_shapes(device, rng, sizes, n_rows):
    network = Network(sizes, device=device, random_state=0)
    check_derivatives(network, *make_data(network, n_rows, rng))


@settings(max_examples=15)
@given(
    sizes=st.lists(st.integers(1, 9), min_size=2, max_size=5),
    n_rows=st.integers(1, 40),
    shortcut=st.booleans(),
)
def test_structured_products_equal_the_explicit_ones(device, sizes, n_rows, shortcut):
    rng = np.random.default_rng(n_rows)
    network = Network(sizes, shortcut=shortcut, device=device, random_state=0)
    X, Y = make_data(network, n_rows, rng)
    mask = rng.uniform(size=network.n_weights) < 0.8
    jacobian = network.jacobian(X) * mask

    matrix, right_side = network.normal_equations(X, Y, mask=mask)

    assert_close(matrix, jacobian.T @ jacobian, 1e-13)
    assert_close(right_side, jacobian.T @ (network.predict(X) - Y).ravel(), 1e-12)
    assert_close(network.loss_and_gradient(X, Y, mask=mask)[1], right_side / n_rows, 1e-12)


@pytest.mark.parametrize("output", ["logistic", "softmax"])
def test_cross_entropy_stays_exact_where_the_network_is_sure_and_wrong(device, output):
    network = Network([1, 2], output_activation=output, device=device)
    network.weights = [900, -900, 0, 0]

    loss, gradient = network.loss_and_gradient([[1]], [[0, 1]])

    assert loss == 1800
    assert_close(gradient, [1, -1, 1, -1], 1e-14)


# The worked examples below are from Hagan, Demuth and Beale, Neural Network Design.


def test_backpropagation_example_of_chapter_11(device):
    network = Network([1, 2, 1], "logistic", device=device)
    network.weights = [-0.27, -0.41, -0.48, -0.13, 0.09, -0.17, 0.48]

    _, gradient = network.loss_and_gradient([1], [1 + np.sin(np.pi / 4)])

    assert network.predict([1]) == pytest.approx(0.446282, abs=1e-6)
    stepped = [-0.265055, -0.419972, -0.475055, -0.139972, 0.170900, -0.077156, 0.732165]
    assert network.weights - 0.2 * gradient == pytest.approx(stepped, abs=1e-6)


def square(v):
    return v * v, 2 * v, 2.0


def test_jacobian_example_p12_5_with_a_custom_activation(device):
    network = Network([1, 1, 1], Activation("square", square), device=device)
    network.weights = [1, 0, 2, 1]

    assert network.jacobian([1, 2]).tolist() == [[4, 4, 1, 1], [16, 8, 4, 1]]
    assert network.normal_equations([1, 2], [1, 2])[1].tolist() == [120, 64, 30, 9]
    result = train(network, [1, 2], [1, 2], solvers.LM("classic", False, damping=0.01), max_iter=1)
    assert 4 * result.initial_loss == 53
    assert 4 * result.loss_curve[0] == pytest.approx(2.869239, abs=1e-6)
    step = [-0.353134, -0.124247, -0.088284, -0.002451]
    assert network.weights - [1, 0, 2, 1] == pytest.approx(step, abs=1e-6)


@pytest.mark.parametrize(
    ("unit", "output_layer", "expected"),
    [("step", [-2, 1, -0.5], [0, 1, 1, 0]), ("sign", [-1, 1, -1], [-1, 1, 1, -1])],
)
def test_threshold_units_compute_xor(device, unit, output_layer, expected):
    network = Network([2, 2, 1], unit, unit, device=device)
    network.weights = [1, 1, 1, 1, -1.5, -0.5, *output_layer]
    assert network.predict([[0, 0], [0, 1], [1, 0], [1, 1]]).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("activation", "output", "loss"),
    [
        ("tanh", "identity", "squared_error"),
        ("silu", "tanh", "squared_error"),
        ("tanh", "logistic", "cross_entropy"),
        ("tanh", "softmax", "cross_entropy"),
        ("tanh", "logistic", "huber"),
        ("tanh", "logistic", "cauchy"),
    ],
)
def test_hessian_products_match_differences_of_the_gradient(device, rng, activation, output, loss):
    network = Network(
        [3, 18, 4, 2], activation, output, shortcut=True, device=device, random_state=0
    )
    X, Y = make_data(network, 19, rng)
    options = {
        "loss": loss,
        "loss_scale": 0.25 if loss in ("huber", "cauchy") else 1.0,
        "weight_decay": 0.01,
        "sample_weight": rng.uniform(size=19),
    }
    weights, (p, q) = network.weights, rng.normal(size=(2, network.n_weights))

    def gradient(weights):
        return reference.derivative(lambda w: reference.loss(network, w, X, Y, **options), weights)

    product = network.hessian_product(X, Y, p, **options)

    assert_close(network.loss_and_gradient(X, Y, **options)[1], gradient(weights), 1e-7)
    assert_close(
        product, (gradient(weights + 1e-4 * p) - gradient(weights - 1e-4 * p)) / 2e-4, 1e-5
    )
    assert q @ product == pytest.approx(p @ network.hessian_product(X, Y, q, **options), rel=1e-11)


@pytest.mark.parametrize(
    ("sizes", "output", "shortcut"),
    [([3, 2], "identity", True), ([1, 5, 1], "logistic", False), ([19, 5, 4, 3], "softmax", True)],
)
def test_the_input_jacobian_matches_finite_differences(device, rng, sizes, output, shortcut):
    network = Network(sizes, "silu", output, shortcut=shortcut, device=device, random_state=0)
    X, _ = reference.make_data(network, 43, rng)
    expected = reference.derivative(
        lambda shift: reference.outputs(network, network.weights, X + shift), np.zeros(sizes[0])
    )
    assert_close(network.input_jacobian(X), expected, 1e-8)
