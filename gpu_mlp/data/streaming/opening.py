"""Which of users' data comes in blocks, and tables of it."""

import mmap
from collections.abc import Callable
from copy import deepcopy
from functools import partial, wraps
from typing import Any, cast

import numpy as np

from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.streaming.layout import Layout, UserData, is_dask
from gpu_mlp.data.streaming.recipes import divide
from gpu_mlp.data.streaming.table import Selection, Table

LARGE_BYTES = 2**28  # A smaller array is simply copied, as are the maps that joblib makes.
TALL = 100  # Rows for each column. With fewer, LM may need its dual form, and so all rows at once.
PREDICTED_BYTES = 2**26  # Of inputs, at a time.


def refuse_dask(data: object, what: str) -> None:
    if is_dask(data):
        raise TypeError(
            f"{what} cannot take Dask data, as it needs all the rows in memory. "
            "Pass the .compute() of the data, or of a sample of it."
        )


def outgrows(
    data: UserData,
    backend: Backend,
    share: float,
    memory_limit: int | None,
    *,
    full_batch: bool = True,
) -> bool:
    """Whether a host array is to be streamed, rather than copied to the backend.

    It must be, if it is over that `share` of the free memory. Where a solver can do without
    batches, so is a tall one that is mapped from a file, or one over a GPU's `memory_limit`.
    """
    if not isinstance(data, np.ndarray) or data.nbytes <= min(LARGE_BYTES, memory_limit or np.inf):
        return False
    over_limit = backend.xp is not np and data.nbytes > (memory_limit or np.inf)
    if full_batch and (over_limit or (_is_mapped(data) and len(data) ** 2 >= TALL * data.size)):
        return True
    return data.nbytes > share * backend.free_bytes()


def open_table(data: UserData, memory_limit: int | None) -> Table:
    """A table of a Dask collection, or of a host array."""
    if is_dask(data):
        from gpu_mlp.data.streaming.cluster import lay_out

        layout, store, empty = lay_out(data, memory_limit)
    else:
        layout = Layout(len(data), memory_limit)
        store, empty = layout.store("X", data)
    header = data._meta if hasattr(data, "columns") else None
    return Table.of(store, empty, Selection(layout, layout.n_rows), header)


def alongside(inputs: Array, name: str, data: UserData) -> UserData:
    """Data with a row for each of the inputs', in the same blocks if those come in blocks."""
    if not isinstance(inputs, Table) or data is None or isinstance(data, Table):
        return data
    return Table.of(*inputs.rows.layout.store(name, data), inputs.rows)


def by_blocks[Method: Callable[..., Any]](method: Method) -> Method:
    """Let a model's method, which maps rows X to arrays, take Dask data and large maps."""

    @wraps(method)
    def call(self: Any, X: UserData, *arguments: Any, **keywords: Any) -> Any:
        if is_dask(X):
            from gpu_mlp.data.streaming.cluster import map_chunks

            # The result is lazy, and must not change if the model is fitted again.
            bound = getattr(deepcopy(self), method.__name__)
            return map_chunks(partial(_on_block, bound, arguments, keywords), X)
        if _is_too_long(X, self.device):
            return _in_turn(partial(_on_block, partial(method, self), arguments, keywords), X)
        return method(self, X, *arguments, **keywords)

    return cast(Method, call)


def _is_too_long(data: UserData, device: str) -> bool:
    if not isinstance(data, np.ndarray) or data.nbytes <= LARGE_BYTES:
        return False
    backends = CPU, select_backend(device, multiply_adds=np.inf)
    return any(outgrows(data, backend, 1 / 4, None) for backend in backends)


def _on_block(
    method: Callable[..., Any], arguments: tuple, keywords: dict, block: UserData, first_row: int
) -> Any:
    try:
        return method(block, *arguments, **keywords)
    except ValueError as error:
        if first_row:
            error.add_note(f"This is in the block that starts at row {first_row:,}.")
        raise


def _in_turn(function: Callable[[np.ndarray, int], Any], array: np.ndarray) -> Any:
    wholes: list[np.ndarray] = []
    for rows in divide(slice(0, len(array)), min(-(-array.nbytes // PREDICTED_BYTES), len(array))):
        result = function(array[rows], rows.start)
        parts = result if isinstance(result, tuple) else (result,)
        wholes = wholes or [np.empty((len(array), *each.shape[1:]), each.dtype) for each in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[rows] = part
    return tuple(wholes) if isinstance(result, tuple) else wholes[0]


def _is_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)
