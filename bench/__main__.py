"""`python -m bench`: tests, benchmarks, then a profile; on the GPU if there is one.

It needs no network, and writes each step's output to the folder as it goes. With --publish it
also rewrites this device's tables in docs/performance.md, and the README's plot.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import psutil

from gpu_mlp.backends.dispatch import is_usable

# On a GPU no benchmark starts later. That leaves the last one, and the profile, a minute and a half
# of eight.
GPU_SECONDS = 390


def main(folder, publish):
    folder.mkdir(parents=True, exist_ok=True)
    device = "cuda" if is_usable("cuda") else "cpu"
    n_workers = min(psutil.cpu_count(logical=False), 8)
    selection = ["-m", "gpu"] if device == "cuda" else ["tests/solvers", "-k", "not emulator"]
    steps = {
        "tests": ["pytest", "-q", f"-n={n_workers}", "--benchmark-disable", *selection],
        "benchmarks": [
            "pytest", "-q", "bench", f"--device={device}", f"--results={folder}",
            f"--benchmark-json={folder / 'benchmarks.json'}", *["--publish"] * publish,
        ],
    }  # fmt: skip
    if device == "cuda":
        steps["profile"] = ["bench.profile"]
    failed, began = False, time.perf_counter()
    for name, arguments in steps.items():
        start, log = time.perf_counter(), folder / f"{name}.log"
        if name == "benchmarks" and device == "cuda":
            arguments.append(f"--seconds={GPU_SECONDS - (start - began)}")
        with log.open("w") as output:
            command = [sys.executable, "-u", "-m", *arguments]
            status = subprocess.run(command, stdout=output, stderr=subprocess.STDOUT).returncode
        failed |= status != 0
        verdict = "failed" if status else "finished"
        print(
            f"{name} on {device}: {verdict} in {time.perf_counter() - start:.0f} s; see {log}",
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="results", type=Path)
    parser.add_argument("--publish", action="store_true")
    sys.exit(main(**vars(parser.parse_args())))
