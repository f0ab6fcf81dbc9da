"""Default fits of many inputs, classes, outputs or lags: `python bench/large_shapes.py [NAME ...]`.

It prints CPU-seconds, so set OMP_NUM_THREADS=1. It imports only the public names, so PYTHONPATH
can point at another version's checkout.
"""

import sys
import time

import numpy as np
from scipy.signal import lfilter
from sklearn.datasets import make_friedman1

from gpu_mlp import MLPClassifier, MLPRegressor, NARXRegressor


def few_of_1000_inputs(rng):
    return MLPRegressor, *make_friedman1(4000, 1000, noise=1, random_state=1), 2000


def all_of_1000_inputs(rng):
    X = rng.normal(size=(4000, 1000))
    y = np.tanh(X @ rng.normal(size=1000) / 30) + 0.1 * rng.normal(size=4000)
    return MLPRegressor, X, y, 2000


def spectra_of_1000_points(rng):
    amounts, axis = rng.uniform(0.2, 2, size=(4000, 6)), np.linspace(0, 7, 1000)
    peaks = (
        amounts[:, [k]] * np.exp(-((axis - k - amounts[:, [k - 1]] / 5) ** 2)) for k in range(6)
    )
    y = amounts[:, 0] / amounts[:, 1] ** 0.5 + np.sin(2 * amounts[:, 4])
    return MLPRegressor, sum(peaks) + 0.02 * rng.normal(size=(4000, 1000)), y, 2000


def hundred_classes(rng):
    labels = rng.integers(100, size=10_000)
    X = 1.5 * rng.normal(size=(100, 20))[labels] + rng.normal(size=(10_000, 20))
    return MLPClassifier, X, labels, 5000


def step_responses(rng, n_rows, n_points):
    """Of a damped oscillator, from its gain, damping, frequency and drift."""
    X, times = rng.uniform(size=(n_rows + 1000, 4)), np.linspace(0, 3, n_points + 1)[1:]
    gain, damping, frequency, drift = X.T[..., None]
    ringing = np.exp(-(0.5 + damping) * times) * np.cos((3 + 2 * frequency) * times)
    return MLPRegressor, X, (1 + gain) * (1 - ringing) + drift * times / 3, n_rows


def curves_of_500_points(rng):
    return step_responses(rng, 200, 500)


def curves_of_300_points(rng):
    return step_responses(rng, 2000, 300)


def fifty_lags(rng):
    u = lfilter([0.5], [1, -0.7], rng.normal(size=10_000))
    y = np.tanh(lfilter([0.1, 0.1], [1, -1.6, 0.8], u)) + 0.02 * rng.normal(size=10_000)
    return NARXRegressor, u, y, 5000


PROBLEMS = (
    few_of_1000_inputs, all_of_1000_inputs, spectra_of_1000_points, hundred_classes,
    curves_of_500_points, curves_of_300_points, fifty_lags,
)  # fmt: skip


def main(names):
    """Each score is R², or the share of right labels, on rows that were not trained on."""
    X, y = make_friedman1(100, noise=1, random_state=0)
    for kind, targets in (MLPRegressor, y), (MLPClassifier, y // 10), (NARXRegressor, y):
        kind().fit(X, targets)  # So that no compiling is timed.
    print("| Problem | CPU-seconds | Score |")
    for problem in (each for each in PROBLEMS if each.__name__ in names or not names):
        kind, X, y, n_rows = problem(np.random.default_rng(1))
        lags = (50, 50) if kind is NARXRegressor else ()
        started = time.process_time()
        model = kind(*lags, random_state=0).fit(X[:n_rows], y[:n_rows])
        seconds, score = time.process_time() - started, model.score(X[n_rows:], y[n_rows:])
        print(f"| {problem.__name__} | {seconds:.1f} | {score:.5f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
