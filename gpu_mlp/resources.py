"""How much of the host this process may use."""

import math
import sys
import time
from functools import lru_cache

import psutil

from gpu_mlp import cgroups

FRESH_FOR = 0.02  # Seconds. Asking for the free memory takes longer than a small prediction.


def free_memory() -> int:
    """Bytes that can still be allocated, within the limits of a container, a job or `ulimit -v`."""
    return _free_memory(time.monotonic() // FRESH_FOR)


@lru_cache(maxsize=1)
def _free_memory(_moment: float) -> int:
    spare = min(psutil.virtual_memory().available, cgroups.spare_memory(), _spare_addresses())
    return max(int(spare), 0)


def _spare_addresses() -> float:
    if sys.platform == "linux":  # Windows has no such limit, and macOS does not enforce it.
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if limit != resource.RLIM_INFINITY:
            return limit - psutil.Process().memory_info().vms
    return math.inf
