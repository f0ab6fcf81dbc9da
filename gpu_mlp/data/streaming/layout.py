"""Where rows are stored, and where work on them runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_mlp.backends.dispatch import gpu_holding
from gpu_mlp.data.streaming.recipes import Spans

BLOCK_BYTES = 2**24  # Long enough to hide each block's fixed costs, on a GPU too.
BLOCKS_IN_LIMIT = 16  # Several are under way at once, each with temporaries, beside the tapes.

# As a user passes it: a list, an array or a tensor on any device, a frame, or a Dask collection.
type UserData = Any
type Store = list[Any]  # Something for each share, or a future of it.


class Layout:
    """Rows dealt out in *shares*, each of which one job reads. This layout has one, right here."""

    def __init__(self, n_rows: int, memory_limit: int | None) -> None:
        self.n_rows, self.block_bytes = n_rows, BLOCK_BYTES
        self.shares: list[Spans] = [[slice(0, n_rows)]]
        if memory_limit is not None:
            self.block_bytes = min(BLOCK_BYTES, int(memory_limit) // BLOCKS_IN_LIMIT)

    def store(self, name: str, data: UserData) -> tuple[Store, np.ndarray]:
        """The `Pieces` of data with these rows; and an array of its kind, without rows."""
        array = on_host(data)
        self.check_length(name, len(array) if array.ndim else 0)
        return [{0: array}], array[:0].copy()

    def run(self, job: Callable[..., object], stores: Sequence[Store]) -> Store:
        """Call job(spans, *stores) for each share, and leave the results where they are."""
        return [job(*each) for each in zip(self.shares, *stores, strict=True)]

    def combine[Result](self, results: Store, join: Callable[[Result, Result], Result]) -> Result:
        """Join the shares' results, always in the same order."""
        (result,) = results
        return result

    def check_importable(self, what: str, code: Callable[..., object]) -> None:
        """Refuse a function or a class whose source the jobs could not find to compile."""

    def check_length(self, name: str, n_rows: int) -> None:
        if n_rows != self.n_rows:
            raise ValueError(
                f"The inputs have {self.n_rows:,} rows, but {name} has {n_rows:,}. "
                "Pass one for each row of inputs."
            )


def is_dask(data: object) -> bool:
    """Whether it is a Dask array, DataFrame or Series. Asking does not import Dask."""
    return hasattr(type(data), "to_delayed")


def on_host(data: UserData) -> np.ndarray:
    """As a NumPy array. A frame's missing numbers become NaN."""
    if gpu_holding(data) is not None:
        return data.get()
    if not hasattr(data, "to_numpy"):
        return np.asarray(data)
    dtypes = list(data.dtypes) if data.ndim == 2 else [data.dtype]
    if not dtypes or any(dtype.kind not in "biuf" for dtype in dtypes):
        return data.to_numpy()
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return data.to_numpy(np.result_type(*dtypes))
    return data.to_numpy(np.float64, na_value=np.nan)
