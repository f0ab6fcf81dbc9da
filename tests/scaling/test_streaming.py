"""Streamed rows give what the same rows give in memory."""

import subprocess
import sys
import tracemalloc
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from gpu_mlp import (
    MLPClassifier,
    MLPRegressor,
    Monotonic,
    Network,
    Smoothness,
    train,
    train_together,
)
from gpu_mlp.data.data import Data
from gpu_mlp.data.streaming import layout, opening
from gpu_mlp.data.streaming.opening import alongside, open_table
from gpu_mlp.data.streaming.table import evenly_spaced
from gpu_mlp.selection import splitting
from gpu_mlp.selection.splitting import canonical_rows, held_rows
from gpu_mlp.solvers import LM, SOLVERS
from tests.reference import assert_close

IN_BATCHES = {"lrls", "igls"}


def curve(rng, n_rows, n_outputs=1):
    X = rng.normal(size=(n_rows, 3))
    Y = np.sin(X @ rng.normal(size=(3, n_outputs)) / 2)
    return X, Y + 0.05 * rng.normal(size=Y.shape)


def network(n_outputs=1, seed=0, device="cpu", **options):
    return Network([3, 4, n_outputs], device=device, random_state=seed, **options)


def test_a_table_agrees_with_numpy(mapped, rng):
    X, weights = rng.normal(size=(1001, 3)), rng.uniform(size=1001)
    table = open_table(mapped(X), None)
    by_row = alongside(table, "weights", weights)
    some = (2 * table * by_row[:, None])[by_row > 0.3]
    fewer = some[some.sum(axis=1) < 0]

    expected = (2 * X * weights[:, None])[weights > 0.3]
    expected = expected[expected.sum(axis=1) < 0]
    assert fewer.shape == expected.shape
    assert_allclose(fewer.sum(axis=0), expected.sum(axis=0), rtol=1e-13)
    assert fewer.min() == expected.min()
    assert_array_equal(evenly_spaced(fewer, 7), expected[::7])
    with pytest.raises(TypeError, match="all the rows in memory"):
        np.asarray(table)
    with pytest.raises(TypeError, match="only by a mask"):
        table[:5]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_derivatives(device, mapped, rng, dtype):
    (X, Y), net = curve(rng, 301, 2), network(2, device=device, dtype=dtype)
    weights = {"sample_weight": rng.uniform(size=301), "output_weight": rng.uniform(size=(301, 2))}
    direction, tolerance = rng.normal(size=net.n_weights), 300 * np.finfo(dtype).eps

    for method, extra in [
        (net.loss_and_gradient, ()),
        (net.normal_equations, ()),
        (net.hessian_product, (direction,)),
    ]:
        actual, expected = (method(rows, Y, *extra, **weights) for rows in (mapped(X), X))
        for pair in zip(actual, expected, strict=True) if not extra else [(actual, expected)]:
            assert_close(*pair, tolerance)
    assert_close(net.predict(mapped(X)), net.predict(X), tolerance)


@pytest.mark.parametrize("solver", sorted(SOLVERS.keys() - IN_BATCHES))
def test_every_full_batch_solver(mapped, rng, solver):
    (X, Y), streamed, whole = curve(rng, 401), network(), network()
    settings = {"max_iter": 4, "batch_size": 401, "sample_weight": rng.uniform(size=401)}

    result = train(streamed, open_table(X, None), Y, solver, **settings)

    assert_close(result.loss_curve, train(whole, X, Y, solver, **settings).loss_curve, 1e-8)
    assert_close(streamed.weights, whole.weights, 1e-7)


@pytest.mark.usefixtures("small_samples")
@pytest.mark.full_precision
def test_a_sampled_run_draws_the_same_rows(real_device, mapped, rng, monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_BYTES", 20_000)
    X, Y = curve(rng, 900, 2)
    settings = {
        "sample_weight": rng.integers(3, size=(2, len(X))),
        "output_weight": rng.integers(3, size=Y.shape),
        "max_iter": 12,
        "random_state": 0,
    }
    streamed, whole = ([network(2, seed, real_device) for seed in range(2)] for _ in range(2))

    results = train_together(streamed, open_table(mapped(X), None), Y, LM(sample=True), **settings)

    expected = train_together(whole, X, Y, LM(sample=True), **settings)
    assert results[0].state.sample is not None
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual.loss_curve, wanted.loss_curve, 1e-5)


@pytest.mark.parametrize("solver", ["lm", "rprop"])
@pytest.mark.parametrize("memory_limit", [None, 40_000], ids=["kept", "uploaded each time"])
@pytest.mark.full_precision
def test_networks_train_together_with_weights_evidence_and_validation(
    device, mapped, rng, solver, memory_limit
):
    X, Y = curve(rng, 130 if memory_limit is None else 260, 2)
    settings = {
        "sample_weight": rng.integers(3, size=(2, len(X))),
        "output_weight": rng.integers(3, size=Y.shape),
        "penalties": [Smoothness(1, points=X[:4])] if memory_limit else [],
        "evidence": solver == "lm",
        "max_iter": 4,
        "Y_val": Y[:90],
    }
    streamed = [network(2, seed, device) for seed in range(2)]
    whole = [network(2, seed) for seed in range(2)]

    results = train_together(
        streamed, mapped(X), mapped(Y), solver,
        X_val=mapped(X[:90]), memory_limit=memory_limit, **settings,
    )  # fmt: skip

    for k, expected in enumerate(train_together(whole, X, Y, solver, X_val=X[:90], **settings)):
        assert_close(results[k].validation_curve, expected.validation_curve, 1e-9)
        assert_close(streamed[k].weights, whole[k].weights, 1e-8)


def test_host_data_over_the_limit_passes_through_the_gpu_in_blocks(machine, rng, monkeypatch):
    X, limit = rng.normal(size=(2000, 30)), 400_000
    streamed, whole = (Network([30, 1, 1], device=each, random_state=0) for each in ("cuda", "cpu"))
    changes, allocate = [], machine.allocate

    def watched(shape, dtype):
        array = allocate(shape, dtype)
        changes.append(array.nbytes)
        weakref.finalize(array.base, changes.append, -array.nbytes)
        return array

    monkeypatch.setattr(machine, "allocate", watched)
    machine.counts.clear()

    train(streamed, X, X[:, 0], LM(precision="full"), max_iter=1, memory_limit=limit)

    assert np.cumsum(changes).max() < limit < X.nbytes
    assert machine.counts["overlapped uploads"] > 100
    train(whole, X, X[:, 0], max_iter=1)
    assert_close(streamed.weights, whole.weights, 1e-10)


@pytest.mark.slow
def test_rows_that_fit_the_gpu_are_uploaded_once(machine, mapped, rng):
    X, Y = curve(rng, 500)

    def uploads(max_iter):
        machine.counts.clear()
        train(network(device="cuda"), mapped(X), Y, max_iter=max_iter)
        return machine.counts["overlapped uploads"]

    assert uploads(1) == uploads(3) > 0


def test_only_the_validation_rows_are_streamed(cuda, mapped, rng):
    X, Y = curve(rng, 200)
    actual, expected = (
        train(network(device=cuda), X[:50], Y[:50], X_val=rows, Y_val=Y, max_iter=3)
        for rows in (mapped(X), X)
    )
    assert_close(actual.validation_curve, expected.validation_curve, 1e-12)


@pytest.mark.parametrize(
    ("n_rows", "options"),
    [
        (3500, {}),
        (300, {}),
        (600, {"early_stopping": False, "scaling": "whiten", "shuffle": False}),
        (600, {"early_stopping": True, "n_networks": 2, "combine": "best", "loss": "huber"}),
        (600, {"early_stopping": False, "n_networks": 2, "combine": "best"}),
        (600, {"solver": "lbfgs", "target_transform": "log"}),
    ],
    ids=["stop and polish", "folds", "whitened", "hold-out", "by AIC", "log"],
)
def test_regressor(mapped, rng, monkeypatch, n_rows, options):
    monkeypatch.setattr(layout, "BLOCK_BYTES", 30 * n_rows)
    X, Y = curve(rng, n_rows, 2)
    X, Y = 1e3 + X * [1, 50, 0.01], np.where(rng.uniform(size=Y.shape) < 0.1, np.nan, Y + 3)
    given = {"sample_weight": rng.integers(4, size=n_rows), "groups": np.arange(n_rows) // 2}
    streamed, whole = (
        MLPRegressor(4, max_iter=12, allow_missing=True, random_state=0, **options) for _ in "ab"
    )

    streamed.fit(mapped(X), mapped(Y), **given)
    whole.fit(X, Y, **given)

    assert (streamed.n_iter_, streamed.stop_reason_) == (whole.n_iter_, whole.stop_reason_)
    assert_close(streamed.loss_curve_, whole.loss_curve_, 1e-7)
    assert_array_equal(streamed.input_range_, whole.input_range_)
    mean, std = streamed.predict(mapped(X), return_std=True)
    expected_mean, expected_std = whole.predict(X, return_std=True)
    assert_close(mean, expected_mean, 1e-7)
    # In memory, a sample of many rows gives the curvature.
    assert_allclose(std, expected_std, rtol=0.1 if n_rows > 1000 else 1e-6)


@pytest.mark.parametrize("kind", ["text", "rare class", "labels"])
def test_classifier(mapped, rng, kind):
    X, scores = curve(rng, 400, 3)
    y = {
        "text": np.array(["low", "mid", "top"])[scores.argmax(axis=1)],
        "rare class": np.where(np.arange(400) < 30, np.arange(400) // 2 % 10 + 2, scores[:, 0] > 0),
        "labels": scores > 0,
    }[kind]
    options = {"class_weight": "balanced"} if kind == "text" else {"early_stopping": True}
    if kind == "rare class":
        options["validation_fraction"] = 0.7  # Some class then falls wholly among the held rows.
    streamed, whole = (MLPClassifier(3, max_iter=6, random_state=0, **options) for _ in "ab")

    streamed.fit(mapped(X), y)

    assert_close(streamed.predict_proba(mapped(X)), whole.fit(X, y).predict_proba(X), 1e-8)
    assert_array_equal(streamed.predict(mapped(X)), whole.predict(X))


@pytest.mark.parametrize("stored_as", ["f4", ">f8", "i2"])
def test_any_dtype_and_order_is_scaled_as_in_memory(mapped, rng, stored_as):
    X = np.asfortranarray((300 * rng.normal(size=(500, 3))).astype(stored_as))
    streamed, whole = (MLPRegressor(2, max_iter=2, dtype="float64", random_state=0) for _ in "ab")
    streamed.fit(mapped(X), X[:, 0])
    assert_close(streamed.predict(X), whole.fit(X, X[:, 0]).predict(X), 1e-9)


def test_hints_are_posed_on_streamed_rows(mapped, rng):
    (X, Y), streamed, whole = curve(rng, 1500), network(), network()
    train(streamed, mapped(X), Y, max_iter=3, penalties=[Monotonic(0)])
    train(whole, X, Y, max_iter=3, penalties=[Monotonic(0)])
    assert_close(streamed.weights, whole.weights, 1e-9)


def test_past_the_counted_units_the_split_is_estimated(rng, monkeypatch):
    monkeypatch.setattr(splitting, "MOST_COUNTED", 2000)
    inputs = open_table(np.tile(rng.normal(size=(20_000, 2)), (2, 1)), 10**6)
    ones = 0.0 * inputs.positions + 1
    sample = canonical_rows(Data(inputs, inputs, ones), 0)

    held = evenly_spaced(held_rows(sample, 0.15, 0), 1)

    assert sample.n_groups == pytest.approx(20_000, rel=4 / np.sqrt(2000))
    assert held.mean() == pytest.approx(0.15, abs=0.01)
    assert_array_equal(held[:20_000], held[20_000:])


@pytest.mark.slow
def test_the_default_fit_makes_no_copy(mapped, rng, monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_BYTES", 2**19)
    X = rng.normal(size=(120_000, 40))
    y, model = X[:, 0].copy(), MLPRegressor(1, max_iter=2, random_state=0)
    rows = mapped(X)
    model.fit(rows, y)  # Loading the kernels takes memory too.

    with threadpool_limits(1):  # So does each thread's tape, whatever the rows.
        tracemalloc.start()
        model.fit(rows, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

    assert peak < X.nbytes / 4


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
@pytest.mark.parametrize("interface", ["engine", "estimator"])
def test_a_late_bad_value_gets_the_same_error(mapped, rng, interface, name, value):
    X, y = curve(rng, 2000)
    data = {"X": X, "y": y, "sample_weight": np.ones(2000)}
    data[name][[1700, 1990]] = value

    def message(X, y, sample_weight):
        fit = MLPRegressor().fit if interface == "estimator" else partial(train, network())
        with pytest.raises(ValueError, match="contains") as caught:
            fit(X, y, sample_weight=sample_weight)
        return str(caught.value)

    streamed = message(*map(mapped, data.values()))
    if (interface, name) == ("estimator", "X") and np.isnan(value):  # In memory, it is a gap.
        assert "NaN at index [1700, 0]" in streamed
    else:
        assert streamed == message(**data)


def test_a_solver_that_needs_batches_reads_a_map_as_it_is_or_is_refused(mapped, rng, monkeypatch):
    X, Y = curve(rng, 300)
    model = MLPRegressor(2, solver="adam", max_iter=2, random_state=0)
    assert_array_equal(model.fit(mapped(X), Y).predict(X), model.fit(X, Y).predict(X))

    monkeypatch.setattr(type(opening.CPU), "free_bytes", lambda _: 3 * X.nbytes)
    with pytest.raises(ValueError, match="'adam' solver cannot take streamed .* can: 'lm'"):
        model.fit(mapped(X), Y)


def test_rows_of_another_length_are_refused(mapped, rng):
    X, Y = curve(rng, 300)
    with pytest.raises(ValueError, match="inputs have 300 rows, but Y has 299"):
        train(network(), mapped(X), Y[1:])


@pytest.mark.slow
def test_the_package_works_without_dask(tmp_path):
    script = f"""
import sys
sys.modules.update(dask=None, distributed=None)  # Importing either now fails.
import numpy as np, gpu_mlp
X = np.memmap({str(tmp_path / "X")!r}, float, "w+", shape=(40_000, 2))
X[:] = np.random.default_rng(0).normal(size=X.shape)
model = gpu_mlp.MLPRegressor(2, max_iter=20, memory_limit=500_000).fit(X, X[:, 0])
assert model.score(X, X[:, 0]) > 0.99
"""
    subprocess.run([sys.executable, "-c", script], check=True)
