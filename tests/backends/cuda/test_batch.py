"""A large network's batches are several launches each, with the results of the CPU's epoch."""

import numpy as np
import pytest

from gpu_mlp import Network, WeightElimination, train_together
from gpu_mlp.backends.cuda import trainer
from tests.reference import assert_close, make_data

N_ROWS = 107
WEIGHTED = {
    "sample_weight": np.random.default_rng(1).uniform(size=(2, N_ROWS)),
    "output_weight": np.random.default_rng(2).uniform(size=(N_ROWS, 2)),
    "weight_decay": [0.01, 0.1],
    "mask": np.arange(122) % 5 > 0,
}


def fit(device, **options):
    networks = [Network([3, 19, 2], shortcut=True, device=device, random_state=k) for k in range(2)]
    X, Y = make_data(networks[0], N_ROWS, np.random.default_rng(0))
    results = train_together(networks, X, Y, "adam", max_iter=2, random_state=0, **options)
    return np.concatenate([*(each.weights for each in networks), *(r.loss_curve for r in results)])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 13, **WEIGHTED},
        {"batch_size": 45, "shuffle": "unbiased_emphasis"},
        {"batch_size": 100, "memory_limit": 2**19},
        {"batch_size": 45, "penalties": WeightElimination(strength=0.1)},
        {"batch_size": 45, "callback": lambda step: step.network == 0},
    ],
    ids=["short blocks", "long blocks", "several passes", "a penalty", "one stops"],
)
def test_the_batches_match_the_cpu(cuda, monkeypatch, options):
    monkeypatch.setattr(trainer, "LARGE_WEIGHTS", 0)
    assert_close(fit(cuda, **options), fit("cpu", **options), 1e-12)
