"""The primal and the dual step against dense linear algebra."""

import numpy as np
import pytest

from gpu_mlp import Network
from gpu_mlp.objective.objective import Objective
from gpu_mlp.steps.damped_step import DualStep, PrimalStep, damped_step
from tests import reference
from tests.posing import pose
from tests.reference import assert_close, make_data

DAMPING = 0.05


def take_steps(form, backend, network, X, Y, tape_bytes=2**24, **options):
    problem = pose(backend, network, X, Y, **options)
    objective = Objective(problem, tape_bytes)
    step, velocity, acceleration = form(objective), objective.new_vectors(), objective.new_vectors()
    weights, on = backend.xp.asarray(network.weights[None].astype(float)), backend.xp.ones(1)
    (largest,) = step.largest_curvatures(weights)
    step.solve(weights, DAMPING * on, on, on, velocity)
    step.accelerate(weights, velocity, on, acceleration)
    return backend.download(velocity)[0], backend.download(acceleration)[0], largest


def dense_step(network, X, Y, **options):
    weights = network.weights.astype(float)
    matrix = reference.curvature(network, weights, X, Y, **options) + DAMPING * np.eye(len(weights))
    gradient = reference.derivative(lambda w: reference.loss(network, w, X, Y, **options), weights)
    return np.linalg.solve(matrix, gradient * np.sum(options.get("sample_weight", len(X)))), matrix


@pytest.mark.parametrize("form", [PrimalStep, DualStep])
@pytest.mark.parametrize("weight_decay", [0, 0.01])
@pytest.mark.parametrize(
    ("activation", "output", "loss", "dtype", "n_rows"),
    [
        ("tanh", "identity", "squared_error", "float64", 139),
        ("tanh", "identity", "squared_error", "float32", 11),
        ("silu", "logistic", "cross_entropy", "float64", 11),
        ("tanh", "softmax", "cross_entropy", "float64", 11),
        ("tanh", "softmax", "squared_error", "float64", 11),
    ],
)
def test_step_solves_the_damped_equations(
    backend, rng, form, weight_decay, activation, output, loss, dtype, n_rows
):
    network = Network([3, 6, 5, 2], activation, output, shortcut=True, dtype=dtype, random_state=0)
    X, Y = make_data(network, n_rows, rng)
    options = {
        "loss": loss,
        "weight_decay": weight_decay,
        "sample_weight": rng.integers(0, 3, n_rows),
    }

    velocity, _, largest = take_steps(form, backend, network, X, Y, **options)

    tolerance = 1e-6 if dtype == "float64" else 1e-3
    assert_close(velocity, dense_step(network, X, Y, **options)[0], tolerance)
    undecayed = dense_step(network, X, Y, **options | {"weight_decay": 0})[1]
    assert_close(largest, undecayed.diagonal().max() - DAMPING, tolerance)


@pytest.mark.parametrize("form", [PrimalStep, DualStep])
@pytest.mark.parametrize("weight_decay", [0, 0.01])
def test_a_retry_from_the_same_weights_takes_the_new_damping(backend, rng, form, weight_decay):
    network = Network([3, 4, 2], random_state=0)
    X, Y = make_data(network, 11, rng)
    objective = Objective(pose(backend, network, X, Y, weight_decay=weight_decay), 2**24)
    step, velocity = form(objective), objective.new_vectors()
    weights, on = backend.xp.asarray(network.weights[None]), backend.xp.ones(1)

    step.solve(weights, DAMPING / 10 * on, on, on, velocity)
    step.solve(weights, DAMPING * on, 0 * on, on, velocity)

    expected, _ = dense_step(network, X, Y, weight_decay=weight_decay)
    assert_close(backend.download(velocity)[0], expected, 1e-6)


@pytest.mark.parametrize(
    ("form", "tape_bytes", "weight_decay"),
    [(PrimalStep, 2**24, 0), (PrimalStep, 1, 0.01), (DualStep, 2**24, 0), (DualStep, 1, 0.01)],
)
@pytest.mark.parametrize("activation", ["tanh", "logistic", "gelu"])
def test_acceleration_matches_second_differences(
    backend, rng, form, tape_bytes, weight_decay, activation
):
    network = Network([3, 18, 5, 2], activation, activation, shortcut=True, random_state=0)
    X, Y = make_data(network, 27, rng)
    options = {
        "loss": "squared_error",
        "weight_decay": weight_decay,
        "sample_weight": rng.uniform(size=27),
    }

    velocity, acceleration, _ = take_steps(form, backend, network, X, Y, tape_bytes, **options)

    def predict(weights):
        return reference.outputs(network, weights, X).ravel()

    weights, t = network.weights, 2e-4
    bend = (
        predict(weights + t * velocity) - 2 * predict(weights) + predict(weights - t * velocity)
    ) / t**2
    pulled_back = (bend * options["sample_weight"].repeat(2)) @ reference.derivative(
        predict, weights
    )
    expected_velocity, matrix = dense_step(network, X, Y, **options)
    assert_close(velocity, expected_velocity, 1e-6)
    assert_close(acceleration, np.linalg.solve(matrix, pulled_back), 1e-5)


@pytest.mark.parametrize(
    ("n_rows", "mask", "form"),
    [(5, None, DualStep), (50, None, PrimalStep), (5, np.ones(21), PrimalStep)],
)
def test_the_smaller_form_is_chosen_where_it_applies(backend, rng, n_rows, mask, form):
    network = Network([2, 5, 1])
    X, Y = make_data(network, n_rows, rng)
    problem = pose(backend, network, X, Y, mask=mask)
    assert type(damped_step(Objective(problem, 2**20))) is form
