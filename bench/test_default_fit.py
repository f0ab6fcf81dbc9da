"""The whole default fit with its error bars, as a user waits for it, on 90% of a table's rows."""

import math
import warnings

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from bench import jax_peer, torch_peer
from bench.accuracy import regressor
from bench.cases import uci_table
from bench.measuring import timed
from gpu_mlp import MLPRegressor, Network

MILLIONS = {"a million exact rows": 0, "a million noisy rows": 1}  # With their noise.
PROBLEMS = "concrete", "kin8nm", "power", "naval", *MILLIONS, "protein"
PEER_ITERATIONS = 100
MOST_SCIKIT_LEARN_ROWS = 10**5  # Beyond, it would take the GPU's minutes and leave it idle.


def rmse(predictions, y):
    return float(np.sqrt(np.mean((predictions - y) ** 2)))


def lm_peer_seconds(sizes, X, y, device):
    """The faster LM peer's, for one network of our shape, with no hold-out and no error bars."""
    X, Y = scale(X), scale(y)[:, None]

    def seconds(peer):
        network = Network(sizes, device=device, random_state=0)
        peer.fit(network, X, Y, 2)  # Compile and warm up.
        return timed(lambda: peer.fit(network, X, Y, PEER_ITERATIONS))[0]

    return min(map(seconds, (jax_peer, torch_peer)))


@pytest.mark.parametrize("name", PROBLEMS)
def test_default_fit(benchmark, report, name, device):
    if name in MILLIONS and device == "cpu":
        pytest.skip("the peers' Jacobians need a GPU's speed")
    X, y = (
        make_friedman1(10**7 // 9, noise=MILLIONS[name], random_state=0)
        if name in MILLIONS
        else uci_table(name)
    )
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.1, random_state=0)

    def ours(device, **limits):
        model = MLPRegressor(device=device, random_state=0, **limits).fit(X, y)
        return model, rmse(model.predict(X_test, return_std=True)[0], y_test)

    def warm(device):
        ours(device, max_iter=2)
        return timed(lambda: ours(device))

    seconds, (model, error) = benchmark.pedantic(warm, (device,))
    cpu_seconds = seconds if device == "cpu" else warm("cpu")[0]
    their_seconds = their_error = math.nan
    if len(X) <= MOST_SCIKIT_LEARN_ROWS:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            their_seconds, theirs = timed(lambda: regressor("scikit-learn", 0).fit(X, y))
        their_error = rmse(theirs.predict(X_test), y_test)
    sizes = model.network_.layer_sizes
    report(
        "The default fit",
        {
            "Problem": f"{name}: {'-'.join(map(str, sizes))}, {len(X):,}",
            "Ours, s": seconds,
            "Test RMSE": error,
            "Ours on the CPU, s": cpu_seconds,
            "scikit-learn, s": their_seconds,
            "Its RMSE": their_error,
            f"{PEER_ITERATIONS} iterations of the faster LM peer, s": lm_peer_seconds(
                sizes, X, y, device
            ),
        },
    )
