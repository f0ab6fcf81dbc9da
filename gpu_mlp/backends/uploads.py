"""Taking blocks of host rows to a device, each while the one before it is worked on."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from gpu_mlp.backends.protocol import Array, Backend

Arrays = tuple[Array | None, ...]


def uploaded(backend: Backend, blocks: Iterator[Arrays]) -> Iterator[Arrays]:
    """The blocks, on the active backend. Queue all work on one before asking for the next."""
    ready = _read_ahead(tuple(_contiguous(array) for array in block) for block in blocks)
    return ready if backend.xp is np else _overlapped(backend.xp, backend.name, ready)


def _read_ahead(blocks: Iterator[Arrays]) -> Iterator[Arrays]:
    with ThreadPoolExecutor(1, thread_name_prefix="gpu_mlp reader") as reader:
        coming = reader.submit(next, blocks, ())
        while block := coming.result():
            coming = reader.submit(next, blocks, ())
            yield block


def _overlapped(cupy: ModuleType, name: str, blocks: Iterator[Arrays]) -> Iterator[Arrays]:
    """`cupy.asarray` goes through pinned memory, and returns before its copy is done."""
    working, copying = cupy.cuda.get_current_stream(), _copying_stream(cupy, name)
    # Freed memory goes to the next copy at once, so a block is held until its work is done.
    in_use: deque[tuple[Any, Arrays]] = deque()
    try:
        for block in blocks:
            with copying:
                arrays = tuple(None if array is None else cupy.asarray(array) for array in block)
            working.wait_event(copying.record())
            yield arrays
            in_use.append((working.record(), arrays))
            if len(in_use) > 1:
                in_use[0][0].synchronize()
                in_use.popleft()
    finally:
        working.synchronize()


@cache
def _copying_stream(cupy: ModuleType, name: str) -> Any:
    """One for each device, since CuPy pools its memory by stream."""
    return cupy.cuda.Stream(non_blocking=True)


def _contiguous(array: Array) -> Array:
    return np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array
