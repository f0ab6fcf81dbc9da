"""Whole fits on both devices, to place the size at which device="auto" takes the GPU."""

import subprocess
import sys

import pytest

from bench.cases import Case
from bench.measuring import warm_seconds
from gpu_mlp import train
from gpu_mlp.solvers import LM
from gpu_mlp.training.choice import TYPICAL_ITERATIONS

CASES = [
    Case("", (4, 8, 1), 200),
    Case("", (8, 20, 1), 1030),
    Case("", (8, 32, 1), 5000),
    Case("", (8, 32, 1), 30_000),
]

FIRST_FIT = """
import time, gpu_mlp
start = time.perf_counter()
gpu_mlp.train(gpu_mlp.Network([1, 2, 1], device="{}"), range(99), range(99), max_iter=2)
print(time.perf_counter() - start)
"""


def test_crossover(benchmark, report, device):
    if device == "cpu":
        pytest.skip("needs both devices")

    def fit_milliseconds(case, device):
        X, Y = case.data()
        train(case.network(device), X, Y, max_iter=2)
        return 1e3 * warm_seconds(
            lambda: train(case.network(device), X, Y, max_iter=TYPICAL_ITERATIONS, tol=0)
        )

    def measure():
        title = f"Fits of {TYPICAL_ITERATIONS} LM iterations"
        for case in CASES:
            work = TYPICAL_ITERATIONS * LM().iteration_cost(
                case.network("cpu").architecture, case.n_rows
            )
            times = {f"{each}, ms": fit_milliseconds(case, each) for each in ("cpu", "cuda")}
            name = f"{'-'.join(map(str, case.sizes))}, {case.n_rows:,} rows"
            report(title, {"fit": name, "multiply-adds": f"{work:.0e}", **times})
        times = {
            f"{each}, ms": 1e3
            * float(subprocess.check_output([sys.executable, "-c", FIRST_FIT.format(each)]))
            for each in ("cpu", "cuda")
        }
        report(title, {"fit": "start-up of a process's first fit", "multiply-adds": "-", **times})

    benchmark.pedantic(measure)
