"""Fits on a real cluster of two processes, against the same fits in memory."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_mlp import Activation, MLPClassifier, MLPRegressor, MLPRegressorCV, Network, prune, train
from gpu_mlp.solvers import LM
from tests.reference import assert_close

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore:Port 8787 is already in use")

N_ROWS = 900
X_CHUNKS, Y_CHUNKS = (0, 13, 400, 0, 1, 486, 0), (450, 0, 449, 1)


def local_cluster(n_workers, n_threads, **options):
    return distributed.LocalCluster(
        n_workers=n_workers, threads_per_worker=n_threads, protocol="tcp", host="127.0.0.1",
        dashboard_address=None, **options,
    )  # fmt: skip


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, 1) as started:
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        connected.wait_for_workers(2, timeout=60)
        yield connected


@pytest.fixture
def data(rng):
    X = rng.normal(size=(N_ROWS, 3))
    return X, np.sin(X[:, 0]) * X[:, 1] + 0.05 * rng.normal(size=N_ROWS)


def chunked(X, y):
    return da.from_array(X, (X_CHUNKS, (2, 1))), da.from_array(y, (Y_CHUNKS,))


def network():
    return Network([3, 4, 1], device="cpu", random_state=0)


@pytest.mark.slow
@pytest.mark.usefixtures("small_samples")
def test_a_sampled_run_draws_the_same_rows(client, data):
    settings = {"solver": LM(sample=True), "max_iter": 8, "random_state": 0}

    result = train(network(), *chunked(*data), **settings)

    assert result.state.sample is not None
    assert_close(result.loss_curve, train(network(), *data, **settings).loss_curve, 1e-5)


@pytest.mark.parametrize(
    "settings",
    [{}, {"solver": "newton", "max_iter": 1}, {"solver": "rprop", "loss": "huber"}],
    ids=["lm", "newton", "rprop"],
)
def test_uneven_empty_and_mismatched_chunks(client, data, rng, settings):
    spread, whole = network(), network()
    settings = {"max_iter": 5, "sample_weight": rng.uniform(size=N_ROWS)} | settings

    result = train(spread, *chunked(*data), **settings)

    assert_close(result.loss_curve, train(whole, *data, **settings).loss_curve, 1e-11)
    assert_close(spread.weights, whole.weights, 1e-9)


@pytest.mark.slow
def test_the_default_fit_of_a_dataframe(client, data):
    frame = pd.DataFrame(data[0], columns=["a", "b", "c"]).assign(y=data[1], row=range(N_ROWS))
    frame["c"] = (10 * frame["c"]).round().astype("Int64")
    lazy = dd.from_pandas(frame, npartitions=7)
    lazy, frame = (each[~each["row"].between(200, 450)] for each in (lazy, frame))
    spread, whole = (MLPRegressor(4, max_iter=6, random_state=0) for _ in "ab")

    spread.fit(lazy[["a", "b", "c"]], lazy["y"])
    whole.fit(frame[["a", "b", "c"]], frame["y"])

    mean, std = spread.predict(lazy[["a", "b", "c"]], return_std=True)
    expected_mean, expected_std = whole.predict(frame[["a", "b", "c"]], return_std=True)
    assert spread.feature_names_in_.tolist() == ["a", "b", "c"]
    assert isinstance(mean, da.Array)
    assert mean.shape == expected_mean.shape
    assert_close(mean.compute(), expected_mean, 1e-9)
    assert_allclose(std.compute(), expected_std, rtol=0.05)
    with pytest.raises(ValueError, match="feature names"):
        spread.predict(lazy[["b", "a", "c"]])


def test_a_classifier_with_text_labels(client, data):
    X, labels = data[0], np.array(["down", "flat", "up"])[np.digitize(data[1], [-0.2, 0.2])]
    spread, whole = (
        MLPClassifier(3, max_iter=3, early_stopping=True, random_state=0) for _ in "ab"
    )
    rows = chunked(*data)[0]

    spread.fit(rows, dd.from_pandas(pd.Series(labels), npartitions=3))

    assert_close(spread.predict_proba(rows).compute(), whole.fit(X, labels).predict_proba(X), 1e-9)
    assert_array_equal(spread.predict(rows).compute(), whole.predict(X))


def test_a_lazy_prediction_keeps_the_weights_it_was_made_with(client, data):
    net = network()
    lazy, expected = net.predict(chunked(*data)[0]), net.predict(data[0])
    net.weights = 0 * net.weights
    assert_close(lazy.compute(), expected, 1e-14)


def bytes_sent(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def test_persisted_rows_stay_on_their_workers(client, rng):
    X, workers = rng.normal(size=(40_000, 3)), list(client.nthreads())
    parts = [
        client.persist(da.from_array(part, -1), workers=[workers[k % 2]])
        for k, part in enumerate(np.split(X, 4))
    ]
    distributed.wait(parts)
    rows, before = da.concatenate(parts), bytes_sent(client)

    loss = network().loss(rows, rows[:, 0])

    assert bytes_sent(client) - before < X.nbytes / 100
    assert loss == pytest.approx(np.mean((network().predict(X)[:, 0] - X[:, 0]) ** 2) / 2)


def test_a_step_sends_one_triangle_from_each_worker_whatever_the_rows(client):
    net = Network([3, 30, 1], device="cpu", random_state=0)
    triangle = 4 * net.n_weights * (net.n_weights + 1)
    for n_rows in (400, 8000):
        X, sent = da.random.default_rng(0).normal(size=(n_rows, 3), chunks=(200, 3)), []
        train(net, X, X[:, 0], max_iter=3, callback=lambda _, s=sent: s.append(bytes_sent(client)))
        assert 2 * triangle < np.diff(sent).min() < 2.2 * triangle


def test_sums_climb_a_tree_of_threads_and_workers(data, monkeypatch):
    monkeypatch.setattr("gpu_mlp.data.streaming.cluster.FAN_IN", 2)
    with local_cluster(3, 2, processes=False) as threads, distributed.Client(threads):
        actual = network().normal_equations(*chunked(*data))
    for pair in zip(actual, network().normal_equations(*data), strict=True):
        assert_close(*pair, 1e-13)


@pytest.mark.slow
def test_a_worker_takes_its_gpu_and_keeps_its_rows_there(machine, data):
    spread, whole, uploads = Network([3, 4, 1], device="cuda", random_state=0), network(), []

    def note(_):
        uploads.append(machine.counts["overlapped uploads"])

    machine.counts.clear()
    with local_cluster(1, 1, processes=False) as thread, distributed.Client(thread):
        train(spread, *chunked(*data), LM(precision="full"), max_iter=2, callback=note)

    train(whole, *data, max_iter=2)
    assert_close(spread.weights, whole.weights, 1e-10)
    assert uploads == [2, 2]


def test_a_late_infinity_gets_the_same_error(client, data):
    data[0][[880, 899], 2] = np.inf
    for fit in (MLPRegressor().fit, lambda X, y: train(network(), X, y)):
        with pytest.raises(ValueError, match="contains infinity") as in_memory:
            fit(*data)
        with pytest.raises(ValueError, match="contains infinity") as on_cluster:
            fit(*chunked(*data))
        assert str(on_cluster.value) == str(in_memory.value)


def test_what_needs_all_the_rows_is_refused_by_name(client, data):
    def local(v):
        return v, 1.0, 0.0

    X, y = chunked(*data)
    for solver in ("adam", "lrls"):
        with pytest.raises(ValueError, match=f"'{solver}' solver cannot take .* Dask .* 'lbfgs'"):
            train(network(), X, y, solver)
    for refused in (
        MLPRegressorCV().fit,
        MLPRegressor().partial_fit,
        lambda X, y: prune(MLPRegressor(2, max_iter=1).fit(*data), X, y),
        lambda X, y: network().jacobian(X),
    ):
        with pytest.raises(TypeError, match="cannot take Dask data.*compute"):
            refused(X, y)
    with pytest.raises(ValueError, match="'own' activation .* top level of a module"):
        train(Network([3, 2, 1], Activation("own", local)), X, y)
    with pytest.raises(ValueError, match="900 rows, but y has 899"):
        MLPRegressor().fit(X, y[1:])
    with pytest.raises(ValueError, match="X has no rows"):
        train(network(), X[:0], y[:0])


def test_training_needs_a_client(data):
    with pytest.raises(RuntimeError, match="needs a running client"):
        train(network(), *chunked(*data))


@pytest.mark.slow
def test_killing_a_worker_changes_no_bit(client, data):
    first, second = (MLPRegressor(4, max_iter=4, early_stopping=True, random_state=0) for _ in "ab")
    victim, killed = min(client.run(os.getpid).values()), []

    def kill(step):
        if step.n_iter == 2:
            os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
            killed.append(victim)

    first.fit(*chunked(*data))
    second.set_params(callback=kill).fit(*chunked(*data))

    assert killed
    assert victim not in client.run(os.getpid).values()
    assert_array_equal(second.network_.weights, first.network_.weights)
    assert_array_equal(second.noise_std_, first.noise_std_)


def test_columns_of_a_frame_that_shuffles_anew_each_time_are_refused(client, data):
    frame = dd.from_pandas(pd.DataFrame({"x": data[0][:, 0], "y": data[1]}), 3)
    shuffled = frame.map_partitions(lambda chunk: chunk.sample(frac=1))
    line = Network([1, 1], device="cpu")
    with pytest.raises(ValueError, match="another order.*persist"):
        line.loss(shuffled[["x"]], shuffled["y"])
    kept = shuffled.persist()
    loss = line.loss(kept[["x"]], kept["y"].repartition(npartitions=2))
    assert loss == pytest.approx(line.loss(data[0][:, 0], data[1]))
