"""Clocks and meters."""

import time
import tracemalloc
from functools import cache
from statistics import median

from gpu_mlp.backends.dispatch import select_backend


def timed(work):
    """The seconds that `work` takes, and its result. It must wait for the device itself."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def warm_seconds(work, budget=0.3):
    """The median of at least 3 calls, and of as many more as fit the budget. Call it once first."""
    times = []
    while len(times) < 3 or sum(times) < budget:
        times.append(timed(work)[0])
    return median(times)


@cache
def ceiling(device, dtype):
    """The FLOP/s of a large matrix product by the device's BLAS, at its best."""
    xp, size = select_backend(device).xp, 2048 if device == "cpu" else 8192
    matrix = xp.ones((size, size), dtype)
    return 2 * size**3 / min(timed(lambda: float((matrix @ matrix)[0, 0]))[0] for _ in range(20))


def peak_bytes(work, device):
    """The most memory that `work` holds at once, on the device."""
    if device == "cuda":
        cupy = select_backend(device).xp
        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            work()
        return pool.total_bytes()
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
