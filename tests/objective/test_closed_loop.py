"""The closed loop against a step-by-step NumPy simulation, and finite differences of it."""

import tracemalloc
from copy import copy
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_mlp import EvidenceSettings, Network, Range, train
from gpu_mlp.backends.cpu import recurrence, threads
from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.feedback import TAP, Feedback
from gpu_mlp.backends.protocol import Sweep
from gpu_mlp.network.free_run import run_freely, total_derivatives
from gpu_mlp.objective.closed_loop import RebasedBlock
from gpu_mlp.objective.objective import Objective
from gpu_mlp.solvers import LBFGS, LM, SOLVERS, Rprop
from gpu_mlp.training.checkpoints import checkpointing
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.spec import RunSpec
from tests import reference
from tests.posing import pose, read
from tests.reference import assert_close

pytestmark = pytest.mark.kernels

UNEVEN_TAPS = [(0, 0, 1), (1, 0, 3), (3, 1, 2), (4, 1, 11)]  # The last is longer than a chunk.
ROOMY, CRAMPED = 2**24, 1


def feedback_of(taps, edges):
    return Feedback(np.array(taps, TAP), np.array(edges))


def simulate(network, weights, X, feedback):
    """The outputs, and the inputs that the network met."""
    X, Y = X.copy(), np.empty((len(X), network.layer_sizes[-1]))
    for start, end in zip(feedback.edges, feedback.edges[1:], strict=False):
        for n in range(start, end):
            for column, output, lag in feedback.taps.tolist():
                if n - lag >= start:
                    X[n, column] = Y[n - lag, output]
            Y[n] = reference.outputs(network, weights, X[n : n + 1])
    return Y, X


def jacobian_of(network, weights, X, feedback):
    return reference.derivative(lambda w: simulate(network, w, X, feedback)[0], weights)


def closed_problem(backend, network, X, Y, feedback, n_networks=1, **keywords):
    return pose(backend, network, X, Y, n_networks, feedback=feedback, **keywords)


def sums(problem, weights, tape_bytes=ROOMY, where=None):
    """The loss, gradient, lower triangle and diagonal. Skipped networks keep a 7."""
    backend, (n_networks, size) = problem.backend, weights.shape
    shapes = n_networks, weights.shape, (n_networks, size, size), weights.shape
    loss, gradient, matrix, diagonal = (backend.xp.asarray(np.full(s, 7.0)) for s in shapes)
    weights, where = backend.xp.asarray(weights), where and backend.xp.asarray(np.array(where))
    sweeper = Objective(problem, tape_bytes).new_sweeper(curvature=True)
    sweeper.run(Sweep(weights, where, loss=loss, gradient=gradient, matrix=matrix))
    sweeper.run(Sweep(weights, where, diagonal=diagonal))
    loss, gradient, matrix, diagonal = map(backend.download, (loss, gradient, matrix, diagonal))
    return loss, gradient, np.tril(matrix), diagonal


def assert_sums_match(actual, network, weights, X, Y, feedback, entry_weights, tolerance):
    roots = np.sqrt(entry_weights)
    errors = (roots * (simulate(network, weights, X, feedback)[0] - Y)).ravel()
    J = (roots[..., None] * jacobian_of(network, weights, X, feedback)).reshape(len(errors), -1)
    expected = errors @ errors, J.T @ errors, np.tril(J.T @ J), np.sum(J * J, axis=0)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, tolerance)


def test_the_free_run_and_its_jacobian_by_the_weights(device, rng):
    network = Network([6, 4, 3, 2], shortcut=True, device=device, random_state=0)
    X, _ = reference.make_data(network, 37, rng)
    feedback = feedback_of(UNEVEN_TAPS, [0, 1, 26, 37])
    expected, met = simulate(network, network.weights, X, feedback)

    direct = network.jacobian(met).reshape(37, 2, -1)
    jacobian = total_derivatives(direct, network.input_jacobian(met), feedback, device)

    assert_close(run_freely(network, X, feedback), expected, 1e-13)
    assert_close(jacobian, jacobian_of(network, network.weights, X, feedback), 1e-8)


@pytest.mark.parametrize(
    ("dtype", "tape_bytes", "tolerance"),
    [("float64", ROOMY, 1e-7), ("float64", CRAMPED, 1e-7), ("float32", ROOMY, 1e-4)],
)
def test_the_sums_of_several_weighted_networks(backend, rng, dtype, tape_bytes, tolerance):
    network = Network([6, 3, 2], shortcut=True, dtype=dtype, random_state=0)
    X, Y = reference.make_data(network, 71, rng)
    feedback = feedback_of(UNEVEN_TAPS, [0, 1, 44, 49, 71])
    weights = network.weights + 0.05 * rng.normal(size=(3, network.n_weights))
    by_row, by_output = rng.integers(3, size=(3, 71)), rng.uniform(size=(71, 2))
    problem = closed_problem(
        backend, network, X, Y, feedback, 3, sample_weight=by_row, output_weight=by_output
    )

    results = sums(problem, weights, tape_bytes, where=[0.0, 1.0, 1.0])

    assert all(set(np.unique(result[0])) <= {0, 7} for result in results)
    actual, entry_weights = [result[2] for result in results], by_row[2, :, None] * by_output
    assert_sums_match(actual, network, weights[2], X, Y, feedback, entry_weights, tolerance)


@pytest.mark.parametrize("is_rebased", [False, True])
@pytest.mark.parametrize("tape_bytes", [ROOMY, CRAMPED])
def test_the_sums_with_hidden_states_and_gaps(backend, rng, tape_bytes, is_rebased):
    network = Network([3, 2, 3], shortcut=True, random_state=0)
    X, Y = reference.make_data(network, 41, rng)
    feedback, size = feedback_of([(0, 0, 1), (1, 1, 1)], [0, 35, 41]), network.n_weights
    counted = np.outer(rng.uniform(size=41) < 0.8, [0.0, 0.0, 1.0])
    basis = np.eye(size) + is_rebased * 0.1 * rng.normal(size=(size, size))
    problem = closed_problem(backend, network, X, Y, feedback, output_weight=counted)
    if is_rebased:
        problem = replace(problem, data_block=RebasedBlock(backend, problem.rows, feedback, basis))
    weights = np.linalg.solve(basis, 0.5 * network.weights)

    def errors(weights):
        return (counted * (simulate(network, basis @ weights, X, feedback)[0] - Y)).ravel()

    e, J = errors(weights), reference.derivative(errors, weights)
    expected = e @ e, J.T @ e, np.tril(J.T @ J), np.sum(J * J, axis=0)
    for ours, theirs in zip(sums(problem, weights[None], tape_bytes), expected, strict=True):
        assert_close(ours[0], theirs, 1e-7)


def test_a_rebased_sweep_skips_networks_without_waiting(backend, rng, monkeypatch):
    network, feedback = Network([2, 2, 1], random_state=0), feedback_of([(0, 0, 1)], [0, 9])
    problem = closed_problem(backend, network, *reference.make_data(network, 9, rng), feedback)
    basis = np.eye(network.n_weights) + 0.1 * rng.normal(size=(network.n_weights,) * 2)
    problem = replace(problem, data_block=RebasedBlock(backend, problem.rows, feedback, basis))
    expected = sums(problem, network.weights[None])
    monkeypatch.setattr(backend, "download", download := Mock(wraps=backend.download))

    done, skipped = (sums(problem, network.weights[None], where=[each]) for each in (1.0, 0.0))

    assert download.call_count == 2 * len(expected)  # Those of `sums` itself.
    assert all(map(np.array_equal, done, expected))
    assert all(set(np.unique(each)) <= {0, 7} for each in skipped)


@settings(max_examples=20)
@given(
    hidden=st.lists(st.integers(1, 3), max_size=2),
    n_outputs=st.integers(1, 3),
    lags=st.lists(st.integers(1, 12), max_size=3),
    lengths=st.lists(st.integers(1, 20), min_size=1, max_size=3),
    activation=st.sampled_from(["tanh", "gelu"]),
    shortcut=st.booleans(),
    tape_bytes=st.sampled_from([ROOMY, CRAMPED]),
)
def test_any_shape(hidden, n_outputs, lags, lengths, activation, shortcut, tape_bytes):
    rng = np.random.default_rng(0)
    sizes = [len(lags) + 1, *hidden, n_outputs]
    network = Network(sizes, activation, shortcut=shortcut, random_state=0)
    X, Y = reference.make_data(network, sum(lengths), rng)
    taps = [(index + 1, rng.integers(n_outputs), lag) for index, lag in enumerate(lags)]
    feedback, weights = feedback_of(taps, np.cumsum([0, *lengths])), 0.7 * network.weights

    with CPU.activate():
        results = sums(closed_problem(CPU, network, X, Y, feedback), weights[None], tape_bytes)

    actual = [result[0] for result in results]
    assert_sums_match(actual, network, weights, X, Y, feedback, np.ones(Y.shape), 1e-6)


@pytest.mark.parametrize("taps", [[], UNEVEN_TAPS], ids=["no taps", "taps"])
def test_wide_layers_and_more_windows_than_teams(device, rng, taps):
    network = Network([40, 70, 2], device=device, random_state=0)
    X, _ = reference.make_data(network, 160, rng)
    feedback = feedback_of(taps, np.arange(0, 161, 4))
    expected = simulate(network, network.weights, X, feedback)[0]
    assert_close(run_freely(network, X, feedback), expected, 1e-13)


def test_a_robust_loss_has_the_right_gradient(real_device, rng):
    backend, network = select_backend(real_device), Network([6, 2, 2], random_state=0)
    X, Y = reference.make_data(network, 20, rng)
    feedback = feedback_of(UNEVEN_TAPS, [0, 20])

    def half_loss(weights):
        met = simulate(network, weights, X, feedback)[1]
        return 20 * reference.loss(network, weights, met, Y, "cauchy", loss_scale=0.3)

    with backend.activate():
        problem = closed_problem(backend, network, X, Y, feedback, loss="cauchy", loss_scale=0.3)
        loss, gradient, *_ = sums(problem, network.weights[None])

    assert_close(loss[0], 2 * half_loss(network.weights), 1e-13)
    assert_close(gradient[0], reference.derivative(half_loss, network.weights), 1e-8)


def test_threads_share_the_windows(rng, monkeypatch):
    network = Network([6, 3, 2], shortcut=True, random_state=0)
    X, Y = reference.make_data(network, 700, rng)
    feedback = feedback_of(UNEVEN_TAPS, [0, 300, 310, 500, 700])
    with CPU.activate():
        problem = closed_problem(CPU, network, X, Y, feedback)
        monkeypatch.setattr(threads, "WORTH_A_THREAD", 1)
        monkeypatch.setattr(threads.THREADS, "count", 1)
        alone = sums(problem, network.weights[None])
        monkeypatch.setattr(threads.THREADS, "count", 3)
        shared = sums(problem, network.weights[None])
    for ours, theirs in zip(shared, alone, strict=True):
        assert_close(ours, theirs, 1e-13)


@pytest.mark.parametrize("edges", [[0, 700], [0, 300, 310, 500, 700]])
def test_calls_short_enough_for_ctrl_c_change_no_bit(rng, monkeypatch, edges):
    network, feedback = (
        Network([6, 3, 2], shortcut=True, random_state=0),
        feedback_of(UNEVEN_TAPS, edges),
    )
    X, Y = reference.make_data(network, 700, rng)
    weights = 0.3 * rng.normal(size=(3, network.n_weights))
    direct, slopes = rng.normal(size=(700, 2, 5)), 0.1 * rng.normal(size=(700, 2, 6))

    def results():
        with CPU.activate():
            summed = sums(closed_problem(CPU, network, X, Y, feedback, 3), weights)
        return *summed, total_derivatives(direct.copy(), slopes, feedback, "cpu")

    monkeypatch.setattr(threads, "WORTH_A_THREAD", 1)
    whole = results()
    monkeypatch.setattr(recurrence, "CALL_WORK", 1)
    monkeypatch.setattr(recurrence, "run_loops", kernel := Mock(wraps=recurrence.run_loops))
    assert all(map(np.array_equal, results(), whole))
    pieces = {call.args[-2] for call in kernel.call_args_list}
    assert len(pieces) > 2
    assert {end - start for start, end in pieces} == {recurrence.BLOCK_ROWS}


def test_working_memory_does_not_grow_with_the_record(rng):
    network, peaks = Network([6, 10, 2], shortcut=True, random_state=0), []
    for n_rows in (500, 500, 20_000):  # The first also loads the kernels.
        X, Y = rng.normal(size=(n_rows, 6)), rng.normal(size=(n_rows, 2))
        with CPU.activate():
            problem = closed_problem(CPU, network, X, Y, feedback_of(UNEVEN_TAPS, [0, n_rows]))
            tracemalloc.start()
            sums(problem, network.weights[None])
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < 16 * 20_000  # The Jacobian would take 1,664 bytes a row.


def test_lm_recovers_a_recurrent_network_from_its_free_run(backend, rng):
    teacher = Network([3, 2, 1], shortcut=True, random_state=0)
    X, _ = reference.make_data(teacher, 40, rng)
    feedback = feedback_of([(0, 0, 1), (1, 0, 2)], [0, 25, 40])
    Y = simulate(teacher, teacher.weights, X, feedback)[0]
    pupils = [Network([3, 2, 1], shortcut=True) for _ in range(2)]
    for pupil in pupils:
        pupil.weights = teacher.weights + 0.02 * rng.normal(size=teacher.n_weights)
    data, spec = read(backend, teacher, X, Y, 2, feedback)

    results = optimise(pupils, data, spec, RunSpec(LM(damping=1e-3), max_iter=8))

    for pupil, result in zip(pupils, results, strict=True):
        errors = simulate(pupil, pupil.weights, X, feedback)[0] - Y
        assert result.loss_curve[-1] == pytest.approx(np.mean(errors**2) / 2, rel=1e-6)
        assert result.loss_curve[-1] < 1e-4 * result.initial_loss


def test_the_acceleration_of_several_weighted_networks(backend, rng):
    network = Network([6, 4, 2], shortcut=True, random_state=0)  # Two tiles of weights on a GPU.
    X, Y = reference.make_data(network, 25, rng)
    feedback, by_row = feedback_of(UNEVEN_TAPS, [0, 16, 25]), rng.integers(3, size=(2, 25))
    weights = 0.7 * network.weights + 0.05 * rng.normal(size=(2, network.n_weights))
    velocities = 0.02 * rng.normal(size=weights.shape)
    problem = closed_problem(backend, network, X, Y, feedback, 2, sample_weight=by_row)
    upload, pulled = backend.xp.asarray, backend.xp.zeros(weights.shape)

    sweep = Sweep(upload(weights), acceleration=upload(velocities), gradient=pulled)
    Objective(problem, ROOMY).new_sweeper(curvature=True).run(sweep)

    # A five-point stencil along the path, of higher order than the package's.
    path = [
        simulate(network, weights[1] + t * velocities[1], X, feedback)[0]
        for t in 0.02 * np.arange(-2, 3)
    ]
    bends = np.tensordot([-1, 16, -30, 16, -1], path, 1) / (12 * 0.02**2)
    J = jacobian_of(network, weights[1], X, feedback)
    expected = np.einsum("n,nm,nmw->w", by_row[1], bends, J)
    assert_close(backend.download(pulled)[1], expected, 1e-4)


def test_each_outputs_loss(backend, rng):
    network = Network([6, 3, 2], random_state=0)
    X, Y = reference.make_data(network, 20, rng)
    feedback, by_output = feedback_of(UNEVEN_TAPS, [0, 20]), rng.uniform(size=Y.shape)
    problem = closed_problem(backend, network, X, Y, feedback, output_weight=by_output)
    weights, losses = backend.xp.asarray(network.weights[None]), backend.xp.zeros((1, 2))

    Objective(problem, ROOMY).output_losses(weights, losses, backend.xp.ones(1))

    errors = simulate(network, network.weights, X, feedback)[0] - Y
    assert_close(backend.download(losses)[0], np.sum(by_output * errors**2, axis=0), 1e-13)


FULL = LM(precision="full", geodesic=False)
COMBINATIONS = {
    "hint and mask": (FULL, {"penalties": Range(high=0.2), "mask": np.arange(20) % 5 > 0}, 1e-10),
    "evidence": (FULL, {"evidence": True}, 1e-9),
    "mixed, with evidence": (
        LM(damping=3, precision="mixed", geodesic=False),
        {"evidence": True},
        1e-4,
    ),
    "geodesic": (LM(precision="full"), {}, 1e-5),
    "lbfgs": (LBFGS(), {}, 1e-10),
    "rprop": (Rprop(), {}, 1e-10),
}


@pytest.mark.parametrize("name", COMBINATIONS)
def test_windows_of_one_step_train_as_the_open_loop_does(backend, device, rng, name):
    solver, keywords, tolerance = COMBINATIONS[name]
    opened = Network([6, 2, 2], device=device, random_state=0)
    X, Y = reference.make_data(opened, 16, rng)
    if "penalties" in keywords:
        keywords = keywords | {"penalties": replace(keywords["penalties"], points=X[:4])}
    closed, loss_keywords = copy(opened), {k: v for k, v in keywords.items() if k != "evidence"}
    data, spec = read(
        backend, closed, X, Y, 1, feedback_of(UNEVEN_TAPS, range(17)), **loss_keywords
    )
    spec = replace(spec, evidence=EvidenceSettings() if "evidence" in keywords else None)

    optimise([closed], data, spec, RunSpec(solver, max_iter=4))

    train(opened, X, Y, solver, max_iter=4, **keywords)
    assert_close(closed.weights, opened.weights, tolerance)


def test_a_closed_loop_carries_on_from_its_checkpoint(rng, tmp_path):
    whole = Network([6, 2, 2], random_state=0)
    X, Y = reference.make_data(whole, 30, rng)
    data, spec = read(CPU, whole, X, Y, 1, feedback_of(UNEVEN_TAPS, [0, 30]))
    crashed, resumed, steps = copy(whole), copy(whole), []

    def run(network, callback):
        with checkpointing(tmp_path / "loop.npz", 0) as checkpoints:
            optimise(
                [network], data, spec, RunSpec(LM(), 6, callback=callback, checkpoints=checkpoints)
            )

    with pytest.raises(ZeroDivisionError):
        run(crashed, lambda iteration: 0 / (iteration.n_iter - 4))
    run(resumed, lambda iteration: steps.append(iteration.n_iter))

    optimise([whole], data, spec, RunSpec(LM(), 6))
    assert steps == [4, 5, 6]
    assert np.array_equal(resumed.weights, whole.weights)


@pytest.mark.parametrize("name", ["sgd", "lrls", "hessian_free", "newton", "scg"])
def test_a_solver_that_cannot_close_the_loop_names_those_that_can(rng, name):
    network = Network([6, 2, 2], random_state=0)
    X, Y = reference.make_data(network, 40, rng)
    data, spec = read(CPU, network, X, Y, 1, feedback_of(UNEVEN_TAPS, [0, 40]))
    with pytest.raises(ValueError, match="cannot take a closed loop.*These can: .*'lm'"):
        optimise([network], data, spec, RunSpec(SOLVERS[name]()))
