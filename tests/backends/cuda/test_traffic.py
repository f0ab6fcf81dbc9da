"""What decides a GPU's speed, counted under the emulator."""

from itertools import pairwise

import numpy as np
import pytest

from gpu_mlp import (
    MLPClassifier,
    MLPRegressor,
    Monotonic,
    Network,
    Range,
    Smoothness,
    WeightElimination,
    train,
    train_together,
)
from gpu_mlp.backends.cuda import cholesky, trainer
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.feedback import TAP, Feedback
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import Placement
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.solvers import LM
from gpu_mlp.steps.evidence import PERIOD
from gpu_mlp.training import sampling
from gpu_mlp.training.loop import TrainingLoop
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.spec import RunSpec
from tests.reference import make_data

POINTS = np.random.default_rng(1).normal(size=(4, 3))
PENALTIES = [
    WeightElimination(),
    Smoothness(1, points=POINTS),
    Monotonic(0, points=POINTS),
    Range(0, 1, points=POINTS),
]


def fit(n_rows, n_networks=1, n_outputs=1, max_iter=6, *, validated=True, **options):
    networks = [
        Network([3, 4, n_outputs], device="cuda", random_state=k) for k in range(n_networks)
    ]
    X, Y = make_data(networks[0], n_rows, np.random.default_rng(0))
    held = {"X_val": X[:5], "Y_val": Y[:5], "n_iter_no_change": 99} if validated else {}
    train_together(networks, X, Y, max_iter=max_iter, **held, **options)


def fit_closed_loop(n_rows):
    network = Network([3, 4, 1], device="cuda", random_state=0)
    data = Data(*make_data(network, n_rows, np.random.default_rng(0)))
    feedback = Feedback(np.array([(0, 0, 1)], TAP), np.array([0, 9, n_rows]))
    spec, placement = (
        ObjectiveSpec(SquaredError(), feedback=feedback),
        Placement(select_backend("cuda")),
    )
    optimise([network], data.to(placement), spec, RunSpec(LM(), max_iter=4))


@pytest.fixture
def later_ticks(machine, monkeypatch):
    """Calls a function that trains, and gives the counts of each tick after the first."""
    totals = []
    monkeypatch.setattr(
        TrainingLoop, "_apply_host_rules", lambda loop: totals.append(machine.counts.copy())
    )

    def count(function, *arguments, **options):
        totals.clear()
        function(*arguments, **options)
        assert len(totals) > PERIOD
        return [after - before for before, after in pairwise(totals)]

    return count


def assert_one_wait_and_no_allocation(ticks):
    for tick in ticks:
        assert tick["synchronisations"] == 1
        assert tick["allocations"] == tick["bytes uploaded"] == 0
        assert tick["bytes downloaded"] < 100


def assert_one_graph(ticks):
    for tick in ticks:
        assert set(tick) == {"graphs", "launches", "synchronisations", "bytes downloaded"}
        assert tick["graphs"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"validated": False},
        {"weight_decay": 0.01},
        {"mask": np.arange(21) > 3},
        {"penalties": PENALTIES},
        {"solver": LM(precision="mixed")},
        {"solver": "rprop", "penalties": PENALTIES},
    ],
    ids=lambda options: ",".join(options),
)
@pytest.mark.parametrize("n_rows", [10, 40], ids=["dual", "primal"])
def test_a_tick_is_one_graph_and_one_wait(later_ticks, n_rows, options):
    ticks = later_ticks(fit, n_rows, max_iter=4, **options)
    assert_one_wait_and_no_allocation(ticks)
    assert_one_graph(ticks)


@pytest.mark.parametrize("n_steps_on_all", [0, 99], ids=["on a sample", "with a sampled matrix"])
def test_a_sampled_tick_has_one_wait_and_no_allocation(later_ticks, monkeypatch, n_steps_on_all):
    never_grow = {"LEAST_FOLLOWING": -np.inf, "LEAST_GAIN": -np.inf, "MOST_MISSED": np.inf}
    small = {"LEAST_ROWS": 42, "ROWS_PER_WEIGHT": 2, "PERIODS": (2, 2)}
    for name, value in (never_grow | small | {"CLOSING_STEPS": n_steps_on_all}).items():
        monkeypatch.setattr(sampling, name, value)

    ticks = later_ticks(fit, 170, max_iter=7, solver=LM(sample=True), random_state=0)

    assert_one_wait_and_no_allocation(ticks[2:])  # The first review prepares its sweeps.
    assert all(tick["graphs"] == 1 for tick in ticks)
    assert len({tick["launches"] for tick in ticks[2:]}) == 2  # With a review, and without.


def test_a_closed_loop_tick_is_one_graph_and_one_wait(later_ticks):
    ticks = later_ticks(fit_closed_loop, 30)
    assert_one_wait_and_no_allocation(ticks)
    assert_one_graph(ticks)


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("n_rows", [10, 40], ids=["dual", "primal"])
def test_evidence_adds_no_wait_and_no_allocation(later_ticks, n_rows, n_outputs):
    ticks = later_ticks(fit, n_rows, n_outputs=n_outputs, evidence=True)
    assert_one_wait_and_no_allocation(ticks)
    del ticks[PERIOD - 2]  # The first estimate, which is captured for the later ones.
    assert_one_graph(ticks)


def test_cusolver_adds_no_wait_and_estimates_only_when_due(later_ticks, monkeypatch):
    monkeypatch.setitem(cholesky.LARGEST_TILED, False, 0)
    plain, estimate, *ticks = later_ticks(fit, 40, evidence=True)
    assert estimate["allocations"] == 1  # For the inverse.
    assert_one_wait_and_no_allocation([plain, *ticks])
    assert ticks[0]["library calls"] == plain["library calls"] < estimate["library calls"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"evidence": True, "n_outputs": 2, "penalties": PENALTIES}], ids=len
)
def test_launches_grow_with_neither_rows_nor_networks(later_ticks, options):
    launches = {
        tuple(tick["launches"] for tick in later_ticks(fit, *size, max_iter=4, **options)[:PERIOD])
        for size in [(30, 1), (400, 1), (30, 5)]
    }
    assert len(launches) == 1


def bytes_uploaded_per_row(machine, function):
    counts = []
    for n_rows in (50, 50, 70):  # The plan is uploaded only the first time.
        machine.counts.clear()
        function(n_rows)
        counts.append(machine.counts["bytes uploaded"])
    return (counts[2] - counts[1]) / 20


def test_the_data_is_uploaded_once(machine):
    assert bytes_uploaded_per_row(machine, lambda n_rows: fit(n_rows, max_iter=3)) == 4 * 8


@pytest.mark.slow
def test_the_default_fit_uploads_the_data_once(machine, rng):
    X = rng.normal(size=(3000, 24))
    model = MLPRegressor(1, max_iter=1, validation_fraction=0.4, device="cuda", random_state=0)
    machine.counts.clear()

    model.fit(X, X[:, 0])

    # The inputs and the target; and each row's weight, group and position.
    table_bytes = X.nbytes + 4 * 8 * len(X)
    # The rest is weights, plans and a sample's groups. The held rows again would add 40%.
    assert table_bytes <= machine.counts["bytes uploaded"] < 1.15 * table_bytes


def test_data_on_the_gpu_never_visits_the_host(machine, rng):
    xp = select_backend("cuda").xp
    X, y = xp.asarray(rng.normal(size=(4000, 2))), xp.asarray(rng.normal(size=4000))
    network = Network([2, 2, 1])
    machine.counts.clear()

    train(network, X, y, max_iter=1)

    assert isinstance(network.predict(X), xp.ndarray)
    assert machine.counts["bytes downloaded"] < len(X)


@pytest.mark.slow
def test_an_estimator_downloads_only_samples_of_large_data_and_a_hash_of_each_row(machine, rng):
    xp = select_backend("cuda").xp

    def bytes_downloaded(n_rows):
        X = xp.asarray(rng.uniform(size=(n_rows, 4)))
        model = MLPRegressor(1, max_iter=1, validation_fraction=0.4, random_state=0)
        machine.counts.clear()
        assert isinstance(model.fit(X, X[:, 0]).predict(X), xp.ndarray)
        return machine.counts["bytes downloaded"]

    # Both are past the size of every sample.
    per_row = (bytes_downloaded(48_000) - bytes_downloaded(24_000)) / 24_000
    assert per_row == pytest.approx(8, abs=1)


@pytest.mark.parametrize("kind", [MLPRegressor, MLPClassifier])
def test_all_work_is_on_the_gpu_that_holds_the_data(machine, rng, kind):
    X = select_backend("cuda").xp.asarray(rng.normal(size=(20, 2)))
    y = X[:, 0] > 0
    machine.counts.clear()

    model = kind(2, max_iter=1).fit(X, y)
    for method in ("predict", "predict_log_proba", "input_jacobian"):
        getattr(model, method, len)(X)

    assert "allocations with no device chosen" not in machine.counts


def test_an_epoch_is_one_launch_however_many_batches_it_has(later_ticks):
    few, many = (
        later_ticks(fit, 60, max_iter=4, solver="adam", batch_size=size) for size in (32, 2)
    )
    assert few == many
    assert all(tick["synchronisations"] == 1 and "bytes uploaded" not in tick for tick in few)


def test_a_large_networks_batch_is_one_graph_of_four_launches(later_ticks, monkeypatch):
    monkeypatch.setattr(trainer, "LARGE_WEIGHTS", 0)
    few, many = (
        later_ticks(fit, 60, max_iter=4, solver="adam", batch_size=size)[0] for size in (32, 6)
    )
    assert few["synchronisations"] == 1
    assert many - few == {"graphs": 8, "launches": 4 * 8}


def test_penalties_add_no_wait_to_an_epoch(later_ticks):
    ticks = later_ticks(fit, 30, max_iter=4, solver="adam", batch_size=15, penalties=PENALTIES)
    assert all(tick["synchronisations"] == 1 for tick in ticks)
