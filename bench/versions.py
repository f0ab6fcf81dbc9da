"""`python -m bench.versions CHECKOUT`: the default fit on many rows, beside another version's.

Each fit runs in a process of its own, on the CPU, after a small one that loads the kernels. The
error is the RMSE against the clean function, on new rows. Results are printed as they come.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

WARM_UP_ROWS, TEST_ROWS = 20_000, 50_000


def friedman1(X):
    x = X.T
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def ishigami(X):
    x = np.pi * (2 * X.T - 1)
    return np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2


def borehole(X):
    """The flow of water, in cubic metres a year."""
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    rw, r, tu, hu, tl, hl, length, kw = (low + (high - low) * X).T
    ratio = np.log(r / rw)
    resistance = ratio * (1 + 2 * length * tu / (ratio * rw**2 * kw) + tu / tl)
    return 2 * np.pi * tu * (hu - hl) / resistance


def robot_arm(X):
    """Ten times the reach of four segments."""
    angles = np.cumsum(2 * np.pi * X[:, :4], axis=1)
    return 10 * abs((X[:, 4:] * np.exp(1j * angles)).sum(axis=1))


FUNCTIONS = {
    each.__name__: (each, n_inputs)
    for each, n_inputs in ((friedman1, 10), (ishigami, 3), (borehole, 8), (robot_arm, 8))
}


def measure(name, n_rows, noise, seed):
    """Seconds, CPU-seconds and the error, of whichever version is first on the path."""
    from gpu_mlp import MLPRegressor

    (function, n_inputs), rng = FUNCTIONS[name], np.random.default_rng(seed)
    X, X_test = rng.random((n_rows, n_inputs)), rng.random((TEST_ROWS, n_inputs))
    y = function(X) + noise * rng.normal(size=n_rows)
    MLPRegressor(device="cpu", max_iter=2).fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
    wall, cpu = time.perf_counter(), time.process_time()
    model = MLPRegressor(device="cpu", random_state=seed).fit(X, y)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return wall, cpu, float(np.sqrt(np.mean((model.predict(X_test) - function(X_test)) ** 2)))


def measure_in(checkout, *case):
    code = f"import runpy; print(list(runpy.run_path({__file__!r})['measure'](*{case!r})))"
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=checkout, env=environment)
    return json.loads(output)


def main(checkout, rows, functions, noises, seed):
    versions = {"ours": Path(__file__).parents[1], "theirs": checkout.resolve()}
    for n_rows, name, noise in product(rows, functions, noises):
        print(f"{name}, {n_rows:,} rows, noise {noise:g}", flush=True)
        results = []
        for version, folder in versions.items():
            results.append(result := measure_in(folder, name, n_rows, noise, seed))
            line = "{:8.2f} s {:8.2f} CPU-s   error {:.3g}".format(*result)
            print(f"  {version:6} {line}", flush=True)
        wall, cpu, error = np.divide(results[1], results[0])
        print(f"  {wall:.1f} times as fast ({cpu:.1f} by CPU), with {1 / error:.2f} of the error")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a folder that holds the other gpu_mlp")
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000])
    parser.add_argument("--functions", nargs="+", choices=FUNCTIONS, default=["friedman1"])
    parser.add_argument("--noises", nargs="+", type=float, default=[0, 1])
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
