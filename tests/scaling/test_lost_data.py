"""Rows that a cluster cannot compute again."""

import pytest

from gpu_mlp import Network, train

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(
        processes=False, protocol="tcp", host="127.0.0.1", **options
    ) as started:
        yield started


@pytest.mark.parametrize("during_fit", [True, False])
def test_lost_rows_are_called_lost(client, rng, during_fit):
    def lose_worker(_step=None):
        if holder.status.name == "running":
            client.sync(holder.close)

    rows, holder = rng.normal(size=(50, 2)), client.cluster.workers[0]
    scattered = client.scatter(rows, workers=[holder.address])
    X = da.from_delayed(scattered, rows.shape, rows.dtype)
    if not during_fit:
        lose_worker()
    with pytest.raises(RuntimeError, match="lost some of the data.*scattered"):
        train(Network([2, 3, 1], device="cpu"), X, rows.prod(axis=1), callback=lose_worker)
