"""`python -m bench.scaling [memmap] [workers]`: streaming, and Dask, against their targets.

It writes a 4 GB file to a temporary folder, and removes it. It needs Linux and the `dask` extra.
"""

import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from bench.cases import TALL, Case
from gpu_mlp import MLPRegressor, train
from gpu_mlp.solvers import LM

# A small network on many columns, so that reading the rows is a large part of the work.
MAPPED = Case("mapped", (64, 4, 1), 7_812_500)
N_PARTS = 25  # The file is written in so many. Two of them give the rate in memory.
DEEP = replace(next(case for case in TALL if case.name == "deep"), n_rows=400_000)


def per_step(fit, *meters):
    """The least that each meter rises over one LM step. `fit` takes a callback."""
    readings = []
    fit(lambda step: readings.append([meter() for meter in meters]))
    return np.diff(readings, axis=0).min(axis=0)


def with_engine(case, X, Y, n_steps=2):
    return lambda note: train(case.network("cpu"), X, Y, max_iter=n_steps, tol=0, callback=note)


def with_estimator(solver, case, X, Y, n_steps=2):
    """A run of so few steps takes all the rows in each."""

    def fit(note):
        def note_and_stop(step):
            note(step)
            return step.n_iter == n_steps

        settings = {"max_iter": n_steps + 1, "early_stopping": True, "callback": note_and_stop}
        MLPRegressor(case.sizes[1:-1], solver=solver, device="cpu", random_state=0, **settings).fit(
            X, Y
        )

    return fit


FITS = {
    "train": with_engine,
    "MLPRegressor": partial(with_estimator, LM()),
    "MLPRegressor, with a sampled matrix": partial(with_estimator, LM(sample=True)),
}


@contextmanager
def watching_anonymous_memory():
    """Yields a list that fills with this process's bytes that no file backs."""
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.01):
            memory = psutil.Process().memory_info()
            samples.append(memory.rss - memory.shared)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def write_maps(folder):
    part = replace(MAPPED, n_rows=MAPPED.n_rows // N_PARTS)
    X, Y = part.data()
    with (folder / "X").open("wb") as inputs, (folder / "Y").open("wb") as targets:
        for k in range(N_PARTS):
            (X + 1e-3 * k).tofile(inputs)  # No two rows are the same.
            Y.tofile(targets)
    return [np.memmap(folder / name, float, "r").reshape(MAPPED.n_rows, -1) for name in "XY"]


def memmap():
    with TemporaryDirectory() as folder:
        X, Y = write_maps(Path(folder))
        print(f"A memmap of {X.nbytes / 1e9:.1f} GB, layers {MAPPED.sizes}")
        n_copied = 2 * len(X) // N_PARTS
        for name, fit in FITS.items():
            copies = np.array(X[:n_copied]), np.array(Y[:n_copied])
            rate = n_copied / per_step(fit(MAPPED, *copies, 3), time.perf_counter)[0]
            del copies
            with watching_anonymous_memory() as samples:
                streamed = len(X) / per_step(fit(MAPPED, X, Y, 3), time.perf_counter)[0]
            yield f"{name}: anonymous memory, GB", max(samples) / 1e9, "<", 1
            print(f"    {streamed:,.0f} rows/s in an LM step; in memory {rate:,.0f}")
            yield f"{name}: share of the rate in memory", streamed / rate, ">=", 0.8


def loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def workers():
    import dask.array as da
    from dask import delayed
    from distributed import Client, LocalCluster

    print(f"Dask, {DEEP.n_rows:,} rows, layers {DEEP.sizes}")
    made, ends = delayed(DEEP.data)(), (DEEP.sizes[0], DEEP.sizes[-1])
    X, Y = (da.from_delayed(made[k], (DEEP.n_rows, size), float) for k, size in enumerate(ends))
    n_few, seconds = DEEP.n_rows // 20, {}
    for n_workers in (1, 2):
        with (
            LocalCluster(
                n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            Client(cluster),
        ):
            meters = time.perf_counter, loopback_bytes
            _, few = per_step(with_engine(DEEP, X[:n_few], Y[:n_few], 3), *meters)
            seconds[n_workers], many = per_step(with_engine(DEEP, X, Y), *meters)
        print(
            f"    {n_workers} worker(s): a step takes {seconds[n_workers]:.2f} s and sends "
            f"{many / 1e6:.2f} MB; on {n_few:,} rows, {few / 1e6:.2f} MB"
        )
    yield "speed-up of two one-thread workers", seconds[1] / seconds[2], ">=", 1.7
    # Heartbeats add a little, as the steps take longer.
    yield "growth of a step's traffic with 20 times the rows", many / few, "<", 1.05


def main(names):
    parts, missed = {"memmap": memmap, "workers": workers}, False
    for name in names or parts:
        for what, value, relation, target in parts[name]():
            met = value < target if relation == "<" else value >= target
            print(
                f"  {what}: {value:.2f} (target {relation} {target}: {'met' if met else 'MISSED'})"
            )
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
