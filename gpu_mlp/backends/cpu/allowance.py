"""How many threads the user, a parent process or a container allows us."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

from gpu_mlp import cgroups

# joblib and Dask set these for their workers.
VARIABLES = (
    "OMP_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)


@cache
def libraries(kind: str) -> list[Any]:
    """threadpoolctl's controllers of the loaded "blas" or "openmp" libraries."""
    return ThreadpoolController().select(user_api=kind).lib_controllers


def allowed_threads(blas_threads: Sequence[int]) -> int:
    """A BLAS's count reflects every limit but the quota. threadpoolctl cannot see Accelerate's."""
    return math.ceil(min(*(blas_threads or _limits_without_blas()), _quota()))


def _limits_without_blas() -> Iterator[int]:
    yield _usable_cores()
    # scikit-learn loads an OpenMP runtime, on which `threadpool_limits` leaves its mark.
    yield from filter(None, (library.get_num_threads() for library in libraries("openmp")))
    for name in VARIABLES:
        outermost = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP takes a list.
        if outermost.isdecimal() and int(outermost) > 0:
            yield int(outermost)


def _usable_cores() -> int:
    if hasattr(psutil.Process, "cpu_affinity"):  # macOS has no affinity.
        return len(psutil.Process().cpu_affinity())
    return os.cpu_count() or 1


@cache
def _quota() -> float:
    return cgroups.cpu_quota()
