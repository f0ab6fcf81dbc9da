"""What must hold for any shape, activation, loss and mask."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_mlp import MLPRegressor, Network, load, train
from tests.reference import assert_close, make_data

HEADS = [
    ("identity", "squared_error"),
    ("identity", "huber"),
    ("logistic", "cross_entropy"),
    ("softmax", "cross_entropy"),
]


@st.composite
def jobs(draw):
    """A function that takes two LM steps, and its data."""
    sizes = [*draw(st.lists(st.integers(1, 9), min_size=1, max_size=3)), draw(st.integers(2, 3))]
    activation, (output, loss) = (
        draw(st.sampled_from(["tanh", "silu"])),
        draw(st.sampled_from(HEADS)),
    )
    shortcut, masked, rng = (
        draw(st.booleans()),
        draw(st.booleans()),
        np.random.default_rng(draw(st.integers(0, 99))),
    )

    def new_network(device="cpu"):
        return Network(sizes, activation, output, shortcut=shortcut, device=device, random_state=0)

    X, Y = make_data(new_network(), draw(st.integers(2, 40)), rng)
    mask = rng.uniform(size=new_network().n_weights) < 0.8 if masked else None

    def step(X, Y, device="cpu", **options):
        network = new_network(device)
        train(network, X, Y, loss=loss, mask=mask, weight_decay=0.01, max_iter=2, **options)
        return network

    return step, X, Y, rng


@settings(max_examples=12)
@given(jobs())
@pytest.mark.full_precision
def test_the_backends_agree(cuda, job):
    step, X, Y, _ = job
    assert_close(step(X, Y, cuda).weights, step(X, Y).weights, 1e-8)


@settings(max_examples=60)
@given(jobs())
def test_weights_equal_repeated_rows_in_any_order(job):
    step, X, Y, rng = job
    counts = np.append(1, rng.integers(4, size=len(X) - 1))
    rows = rng.permutation(np.arange(len(X)).repeat(counts))
    assert_close(step(X[rows], Y[rows]).weights, step(X, Y, sample_weight=counts).weights, 1e-8)


@settings(max_examples=25)
@given(jobs())
def test_saving_is_exact(tmp_path, job):
    step, X, Y, _ = job
    network = step(X, Y)
    network.save(tmp_path / "network")
    assert load(tmp_path / "network").architecture == network.architecture
    assert np.array_equal(load(tmp_path / "network").predict(X), network.predict(X))


@settings(max_examples=25)
@given(jobs(), st.integers(-20, 20), st.integers(-20, 20))
def test_units_do_not_change_a_step(job, of_inputs, of_targets):
    _, X, Y, _ = job
    model = MLPRegressor(3, early_stopping=False, max_iter=2, random_state=0)
    expected, moved = model.fit(X, Y).predict(X), (X + 5) * 10.0**of_inputs
    assert_close(
        model.fit(moved, Y * 10.0**of_targets).predict(moved) / 10.0**of_targets, expected, 1e-7
    )
