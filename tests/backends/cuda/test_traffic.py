"""What decides a GPU's speed, counted under the emulator."""

import numpy as np
import pytest

from gpu_mlp import MLPRegressor, Network, train, train_together
from gpu_mlp.backends.dispatch import select_backend
from tests.reference import make_data


def counts_of_a_run(machine, n_rows, n_networks=1, max_iter=1, **options):
    networks = [Network([3, 4, 1], device="cuda", random_state=seed) for seed in range(n_networks)]
    X, Y = make_data(networks[0], n_rows, np.random.default_rng(0))
    machine.counts.clear()
    results = train_together(
        networks, X, Y, max_iter=max_iter, X_val=X[:5], Y_val=Y[:5], n_iter_no_change=99, **options
    )
    return machine.counts.copy(), max(result.n_trials for result in results)


def counts_of_a_tick(machine, *arguments, **options):
    counts_of_a_run(machine, *arguments, **options)  # The plan is uploaded only once.
    short, few = counts_of_a_run(machine, *arguments, max_iter=1, **options)
    long, many = counts_of_a_run(machine, *arguments, max_iter=6, **options)
    return {event: count / (many - few) for event, count in (long - short).items()}


@pytest.mark.parametrize(
    "options", [{}, {"weight_decay": 0.01}, {"mask": np.arange(21) > 3}], ids=list
)
@pytest.mark.parametrize("n_rows", [10, 40], ids=["dual", "primal"])
def test_a_tick_waits_once_and_neither_allocates_nor_uploads(machine, n_rows, options):
    tick = counts_of_a_tick(machine, n_rows, **options)
    assert set(tick) == {"launches", "synchronisations", "bytes downloaded"}
    assert tick["synchronisations"] == 1
    assert tick["bytes downloaded"] < 100


def test_evidence_adds_no_wait_to_a_tick(machine):
    tick = counts_of_a_tick(machine, 40, evidence=True)
    assert tick["synchronisations"] == 1
    assert "bytes uploaded" not in tick


def test_launches_grow_with_neither_rows_nor_networks(machine):
    launches = {
        counts_of_a_tick(machine, *size)["launches"] for size in [(30, 1), (700, 1), (30, 7)]
    }
    assert len(launches) == 1


def test_the_data_is_uploaded_once(machine):
    counts_of_a_run(machine, 100)
    few, many = (counts_of_a_run(machine, n_rows, max_iter=3)[0] for n_rows in (100, 600))
    assert (many - few)["bytes uploaded"] == 500 * 4 * 8


@pytest.mark.parametrize("interface", ["engine", "estimator"])
def test_data_on_the_gpu_never_visits_the_host(machine, rng, interface):
    xp = select_backend("cuda").xp
    X, y = xp.asarray(rng.normal(size=(4000, 2))), xp.asarray(rng.normal(size=4000))
    model = Network([2, 2, 1]) if interface == "engine" else MLPRegressor(2, max_iter=1)
    machine.counts.clear()

    train(model, X, y, max_iter=1) if interface == "engine" else model.fit(X, y)

    assert isinstance(model.predict(X), xp.ndarray)
    assert machine.counts["bytes downloaded"] < len(X)


def test_an_epoch_is_one_launch_however_many_batches_it_has(machine):
    few, many = (counts_of_a_tick(machine, 64, solver="adam", batch_size=size) for size in (32, 2))
    assert few == many
    assert few["synchronisations"] == 1
    assert "bytes uploaded" not in few
