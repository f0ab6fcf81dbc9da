"""A first fit in a new process, with and without Numba's cache; and memory."""

import os
import subprocess
import sys

import pytest

FIT = """
import time, numpy as np, psutil, threading
from gpu_mlp import MLPRegressor
X = np.random.default_rng(0).normal(size=({n_rows}, 8))
y, process = np.sin(X.sum(axis=1)), psutil.Process()
sizes = [process.memory_info().rss]
def watch():
    while not time.sleep(0.01):
        sizes.append(process.memory_info().rss)
threading.Thread(target=watch, daemon=True).start() if {n_rows} > 1000 else None
start = time.perf_counter()
MLPRegressor({hidden}, max_iter={max_iter}, device="cpu").fit(X, y)
print(time.perf_counter() - start, max(sizes) - sizes[0])
"""


def test_start_up(benchmark, report, device, tmp_path):
    if device != "cpu":
        pytest.skip("the crossover's table has the GPU's start-up")

    def fit(n_rows=200, hidden=8, max_iter=10):
        command = [
            sys.executable,
            "-c",
            FIT.format(n_rows=n_rows, hidden=hidden, max_iter=max_iter),
        ]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return [float(each) for each in subprocess.check_output(command, env=environment).split()]

    cold, warm = benchmark.pedantic(fit)[0], fit()[0]
    fit(20_000, (32, 32), 1)  # The compiler's own memory is not the fit's.
    memory = fit(10**6, (32, 32), 1)[1]
    for what, value, most in (
        ("First fit after installing, s", cold, 15),
        ("First fit in a later process, beyond the imports, s", warm, 1),
        ("Rise in peak memory, fitting 8-32-32-1 to a million rows, MB", memory / 1e6, 300),
    ):
        report(
            "Start-up and memory", {"Through MLPRegressor": what, "Ours": value, "At most": most}
        )
