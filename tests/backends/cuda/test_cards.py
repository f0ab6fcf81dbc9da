"""The default fit under the figures of real cards, and in managed memory."""

import numpy as np
import pytest

from gpu_mlp import MLPRegressor
from gpu_mlp.backends.dispatch import select_backend
from tests.conftest import emulate
from tests.emulator.cards import CARDS, H100
from tests.reference import assert_close

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(60, 2))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * np.random.default_rng(1).normal(size=60)


def fitted(device, X=X, Y=Y):
    return MLPRegressor(3, max_iter=4, device=device, random_state=0).fit(X, Y)


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
def test_the_default_fit_and_its_error_bars_match_the_cpus(monkeypatch, card):
    emulate(monkeypatch, card=card)
    assert select_backend("cuda").fast_float64 == (card is H100)
    actual, expected = (fitted(device).predict(X, return_std=True) for device in ("cuda", "cpu"))
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, 1e-8 if card is H100 else 1e-3)


def test_managed_memory_counts_as_the_gpus(machine, monkeypatch):
    expected = fitted("cuda").predict(X)
    monkeypatch.setattr(machine, "managed", True)
    managed = [select_backend("cuda").xp.asarray(each) for each in (X, Y)]

    assert np.array_equal(fitted("cuda").predict(X), expected)
    model = fitted("auto", *managed)
    assert model.device_ == "cuda:0"
    assert_close(model.predict(managed[0]).get(), expected, 1e-6)
