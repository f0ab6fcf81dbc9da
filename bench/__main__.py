"""`python -m bench`: tests and benchmarks, on the GPU if there is one.

A GPU's minutes are scarce, so there the steps come in order of need, and each has a time limit. It
needs no network, and writes each step's output to the folder as it goes. With --publish it also
rewrites this device's tables in docs/performance.md, and the README's plot.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from gpu_mlp.backends.dispatch import probe_cuda

LAST_BENCHMARK_SECONDS = 60  # No benchmark starts later than this before its step's limit.


@dataclass(frozen=True)
class Step:
    arguments: list[str]  # Of `python -m`.
    seconds: float | None = None
    environment: dict[str, str] = field(default_factory=dict)


def tests(*selection):
    n_workers = min(psutil.cpu_count(logical=False) or 1, 8)
    return ["pytest", "-v", f"-n={n_workers}", "--benchmark-disable", *selection]


def benchmarks(device, folder, publish, seconds, *selection):
    folder.mkdir(parents=True, exist_ok=True)
    arguments = [
        "pytest", "-v", *selection, f"--device={device}", f"--results={folder}",
        f"--benchmark-json={folder / 'benchmarks.json'}", *["--publish"] * publish,
    ]  # fmt: skip
    if seconds is not None:
        arguments.append(f"--seconds={seconds - LAST_BENCHMARK_SECONDS}")
    return Step(arguments, seconds)


def cpu_steps(folder, publish):
    return {
        "tests": Step(tests("tests/solvers", "-m", "slow or not slow", "-k", "not emulator")),
        "benchmarks": benchmarks("cpu", folder, publish, None, "bench"),
    }


def gpu_steps(folder, publish):
    whole_fits = "bench/test_default_fit.py"
    first = ["pytest", "-v", "tests/backends/cuda/test_gpu.py", "-k", "default_fit"]
    as_other_cards = {
        f"compute_{architecture}": Step(
            tests("-m", "gpu and kernels"), 150, {"GPU_MLP_TEST_PTX": architecture}
        )
        for architecture in ("86", "75")
    }
    return {
        "default-fit": Step(first, 90),
        "devices": Step(["gpu_mlp"], 150),
        "whole-fits": benchmarks("cuda", folder / "whole-fits", publish, 240, whole_fits),
        "tests": Step(tests("-m", "gpu"), 240),
        **as_other_cards,
        "benchmarks": benchmarks("cuda", folder, publish, 400, "bench", f"--ignore={whole_fits}"),
        "profile": Step(["bench.profile"], 60),
    }


def run(step, log):
    with log.open("w") as output:
        try:
            finished = subprocess.run(
                [sys.executable, "-u", "-m", *step.arguments],
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | step.environment,
                timeout=step.seconds,
            )
        except subprocess.TimeoutExpired:
            return "ran out of time"
    return "failed" if finished.returncode else "finished"


def main(folder, publish, only):
    # A GPU that fails its check is still the one to test.
    device = "cpu" if isinstance(probe_cuda(0), str) else "cuda"
    steps = (cpu_steps if device == "cpu" else gpu_steps)(folder, publish)
    if unknown := set(only or ()) - set(steps):
        return f"No step {', '.join(unknown)} on {device}. Choose from: {', '.join(steps)}."
    verdicts = set()
    for name in only or steps:
        start, log = time.perf_counter(), folder / f"{name}.log"
        verdicts.add(verdict := run(steps[name], log))
        seconds = time.perf_counter() - start
        print(f"{name} on {device}: {verdict} in {seconds:.0f} s; see {log}", flush=True)
    return int(verdicts != {"finished"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="results", type=Path)
    parser.add_argument("--publish", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="STEP", help="run just these steps")
    sys.exit(main(**vars(parser.parse_args())))
