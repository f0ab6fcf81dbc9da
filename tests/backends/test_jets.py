"""Derivatives by the inputs, and theirs by the weights, against differences and PyTorch."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_mlp import Network
from gpu_mlp.backends.cpu import gram
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.jets import BendTerm, Channels, JetSetup
from gpu_mlp.backends.selftest.checks import find_fault
from gpu_mlp.backends.selftest.jet_check import JetCheck
from tests import reference
from tests.reference import assert_close, make_data
from tests.tiers import slow_except

SMOOTH = ["tanh", "logistic", "lecun_tanh", "identity", "softplus", "gelu", "silu", "sine"]
CHANNELS = Channels(2, ((BendTerm(0, 0, 0.7), BendTerm(1, 1, -1.5)), (BendTerm(0, 1),)))


def run(backend, architecture, channels, weights, points, directions, seed, tape_bytes=2**20):
    """The jets, the rows, and the pull. The rows come in two pieces."""
    xp, (n_networks, size), n_points = backend.xp, weights.shape, len(points)
    points, directions, weights, seed = map(xp.asarray, (points, directions, weights, seed))
    jets = backend.jets(
        JetSetup(architecture, channels, points, directions, n_networks, tape_bytes)
    )
    values, pulled, pieces = xp.empty(seed.shape), xp.zeros((n_networks, size)), []
    jets.forward(weights, values)
    jets.pull(weights, seed, pulled)
    for first, end in pairwise(sorted({0, n_points // 3, n_points})):
        jets.jacobian(weights, seed, first, out := xp.zeros((n_networks, end - first, size)))
        pieces.append(backend.download(out))
    return backend.download(values), np.concatenate(pieces, axis=1), backend.download(pulled)


def differences(network, channels, weights, points, directions, step=0.02):
    """The jets, (M, C, N), by central differences of the sixth order."""
    offsets = step * np.arange(-3, 4)
    first = np.array([-1, 9, -45, 0, 45, -9, 1]) / (60 * step)
    second = np.array([2, -27, 270, -490, 270, -27, 2]) / (180 * step**2)

    def along(stencil, direction):
        return sum(
            factor * reference.outputs(network, weights, points + offset * direction)
            for factor, offset in zip(stencil, offsets, strict=True)
        )

    def mixed(i, j):
        a, b = directions[:, i], directions[:, j]
        return along(second, (a + b) / 2) - along(second, (a - b) / 2)

    slopes = [along(first, directions[:, i]) for i in range(channels.n_slopes)]
    bends = [sum(factor * mixed(i, j) for i, j, factor in bend) for bend in channels.bends]
    return np.array([reference.outputs(network, weights, points), *slopes, *bends]).transpose(
        2, 0, 1
    )


def check_against_differences(backend, network, channels, n_points, rng, *, own, **options):
    points, _ = make_data(network, n_points, rng)
    directions = rng.uniform(
        -0.7, 0.7, (n_points if own else 1, channels.n_slopes, points.shape[1])
    )
    weights = network.weights + 0.1 * rng.normal(size=(2, network.n_weights))
    seed = rng.normal(size=(network.layer_sizes[-1], len(channels), 2, n_points))
    values, rows, pulled = run(
        backend, network.architecture, channels, weights, points, directions, seed, **options
    )
    for k, each in enumerate(weights):
        assert_close(
            values[:, :, k], differences(network, channels, each, points, directions), 1e-7
        )
        nudge = 1e-4 * rng.normal(size=len(each))
        ahead, behind = (
            differences(network, channels, each + side * nudge, points, directions)
            for side in (1, -1)
        )
        expected = np.einsum("mcn,mcn->n", seed[:, :, k], ahead - behind) / 2
        assert_close(rows[k] @ nudge, expected, 2e-5)
    assert_close(pulled, rows.sum(axis=1), 1e-12)


@pytest.mark.parametrize("name", slow_except(["tanh"], SMOOTH))
def test_jets_and_their_rows_match_finite_differences(backend, name, rng):
    network = Network([3, 19, 5, 2], name, shortcut=True, random_state=0)
    check_against_differences(backend, network, CHANNELS, 21, rng, own=True, tape_bytes=2**17)


@pytest.mark.parametrize("name", slow_except([], SMOOTH))
def test_jets_and_their_rows_match_pytorch(backend, name, rng):
    torch = pytest.importorskip("torch")
    functions = {
        "logistic": torch.sigmoid, "identity": lambda v: v, "sine": torch.sin,
        "lecun_tanh": lambda v: 1.7159 * torch.tanh(2 * v / 3),
    }  # fmt: skip
    f = functions.get(name) or getattr(torch.nn.functional, name)

    def outputs(x, w):
        hidden = f(f(w[:6].reshape(3, 2) @ x + w[6:9]) @ w[9:18].reshape(3, 3).T + w[18:21])
        return w[21:27].reshape(2, 3) @ hidden + w[27:29] + w[29:].reshape(2, 2) @ x

    def jet(x, w):
        slopes = torch.func.jacrev(outputs)(x, w)
        hessians = torch.func.jacrev(torch.func.jacrev(outputs))(x, w)
        bends = 0.7 * hessians[:, 0, 0] - 1.5 * hessians[:, 1, 1], hessians[:, 0, 1]
        return torch.stack([outputs(x, w), *slopes.T, *bends], 1)

    network = Network([2, 3, 3, 2], name, shortcut=True, random_state=0)
    points, seed = make_data(network, 4, rng)[0], rng.normal(size=(2, 5, 1, 4))
    weights, axes = network.weights[None], np.eye(2)[None]
    values, rows, _ = run(backend, network.architecture, CHANNELS, weights, points, axes, seed)
    both = torch.tensor(points), torch.tensor(network.weights)
    expected = torch.func.vmap(jet, (0, None))(*both).numpy()
    by_weights = torch.func.vmap(torch.func.jacrev(jet, 1), (0, None))(*both).numpy()
    assert_close(values[:, :, 0].transpose(2, 0, 1), expected, 1e-12)
    assert_close(rows[0], np.einsum("mcn,nmcw->nw", seed[:, :, 0], by_weights), 1e-12)


@pytest.mark.slow
def test_each_layer_has_its_own_activation(backend, rng):
    network = Network([2, 4, 3, 2], ["silu", "tanh"], "logistic", random_state=0)
    check_against_differences(backend, network, CHANNELS, 9, rng, own=False)


@settings(max_examples=12)
@given(
    st.lists(st.integers(1, 37), min_size=2, max_size=4),
    st.sampled_from([Channels(0), Channels(1), CHANNELS, Channels.of_hessian(5)]),
    st.integers(1, 210),
    st.booleans(),
    st.booleans(),
)
def test_any_shape_on_the_cpu(fence, sizes, channels, n_points, shortcut, own):
    network, rng = Network(sizes, shortcut=shortcut, random_state=0), np.random.default_rng(0)
    with CPU.activate():
        check_against_differences(CPU, network, channels, n_points, rng, own=own)


def test_extra_parameters_are_left_alone(backend, rng):
    network = Network([2, 3, 1], random_state=0)
    inputs = rng.normal(size=(9, 2)), np.eye(2)[None], rng.normal(size=(1, 5, 2, 9))
    weights = rng.normal(size=(2, network.n_weights + 2))
    plain = run(backend, network.architecture, CHANNELS, weights[:, :-2].copy(), *inputs)
    extended = run(backend, replace(network.architecture, n_extra=2), CHANNELS, weights, *inputs)
    np.testing.assert_array_equal(extended[0], plain[0])
    for longer, shorter in zip(extended[1:], plain[1:], strict=True):
        np.testing.assert_array_equal(longer[..., :-2], shorter)
        assert not longer[..., -2:].any()


def test_the_first_use_check_passes_sound_kernels(backend):
    architecture = Network([2, 3, 1]).architecture
    check = JetCheck.of(JetSetup(architecture, CHANNELS, None, None, 1, 0))
    assert find_fault(check, backend) is None


@pytest.mark.parametrize("size", [1, 191, 200, 777])
def test_the_cpus_gram_matrix_in_tiles_of_any_width(fence, size, rng, monkeypatch):
    tables, start = rng.normal(size=(3, 67, size)), rng.normal(size=(3, size, size))
    matrix, again, factors = start.copy(), start.copy(), np.array([2.0, 0.0, -1.0])
    with CPU.activate():
        CPU.add_gram(tables, factors, matrix)
        for_many_threads = gram._tiles(size, 64)
        monkeypatch.setattr(gram, "_tiles", lambda *_: for_many_threads)
        CPU.add_gram(tables, factors, again)
    np.testing.assert_array_equal(again, matrix)
    expected = start + factors[:, None, None] * (tables.mT @ tables)
    assert_close(np.tril(matrix), np.tril(expected), 1e-14)


@pytest.mark.parametrize(
    "output", slow_except(["identity", "softmax"], ["identity", "softmax", "logistic"])
)
def test_a_networks_hessian_is_the_difference_of_its_jacobian(device, output, rng):
    network = Network([3, 5, 3], "tanh", output, shortcut=True, device=device, random_state=0)
    X, _ = make_data(network, 11, rng)
    hessians, network.device = network.input_hessian(X), "cpu"
    expected = reference.derivative(lambda shift: network.input_jacobian(X + shift), np.zeros(3))
    assert_close(hessians, expected, 1e-8)
