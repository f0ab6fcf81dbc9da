"""Users' arrays: checked, and put on a backend's device with no more copies than needed."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType

import numpy as np
from scipy import sparse

from gpu_mlp.backends.dispatch import CPU, gpu_holding, host_tables, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.labels import column_title
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.table import Table, each_block, map_reduce

BAND_ENTRIES = 2**20


def bands(array: Array) -> Iterator[slice]:
    """Slices of the first axis, short enough for their temporaries to be small."""
    length = max(BAND_ENTRIES * len(array) // max(array.size, 1), 1)
    return (slice(start, start + length) for start in range(0, len(array), length))


def sum_rows(function: Callable[..., Array], *tables: Array) -> Array:
    """The sum of the function over bands of the rows. Any table but the first may be None."""
    return map_reduce(partial(_sum_bands, function), operator.add, *tables)


def _sum_bands(function: Callable[..., Array], *arrays: Array) -> Array:
    return sum(
        function(*(None if array is None else array[band] for array in arrays))
        for band in bands(arrays[0])
    )


def extremes(table: Array) -> Array:
    """Each column's least value, and its greatest, in float64."""
    if host_tables.is_large_table(table):
        return host_tables.extremes(table).astype(np.float64)
    low = table.min(axis=0)
    return namespace(low).concatenate([low[None], table.max(axis=0)[None]]).astype(np.float64)


def distinct(labels: Array) -> np.ndarray:
    """The different values, in order, on the host."""
    return map_reduce(lambda block: np.unique(move(block, CPU)), np.union1d, labels)


def row_numbers(table: Array) -> Array:
    """Each row's place in the user's data, stored as the table is."""
    return table.positions if isinstance(table, Table) else namespace(table).arange(len(table))


def namespace(array: object) -> ModuleType:
    """CuPy for an array on a GPU, and NumPy for anything else."""
    return np if type(array) is np.ndarray else select_backend("auto", data=array).xp


def unwrapped(name: str, data: UserData) -> UserData:
    """A tensor without its gradient. What NumPy would convert to wrong numbers is refused."""
    if np.ma.is_masked(data):
        raise ValueError(
            f"{name} has masked entries. Drop them, or fill them with {name}.filled()."
        )
    is_frame = hasattr(data, "columns")
    for place, kind in enumerate(data.dtypes if is_frame else [getattr(data, "dtype", None)]):
        if _is_temporal(kind):
            where = f"Column {data.columns[place]!r} of {name}" if is_frame else name
            raise ValueError(
                f"{where} holds dates or durations, whose numbers depend on their resolution. "
                "Convert them to one unit, such as seconds since a start."
            )
    return data.detach() if hasattr(data, "detach") else data


def _is_temporal(dtype: object) -> bool:
    if hasattr(dtype, "is_temporal"):  # Polars.
        return dtype.is_temporal()
    return getattr(dtype, "kind", None) in ("M", "m")


def as_array(name: str, data: UserData) -> Array:
    """`data` as an array of real numbers, on the device where it already is."""
    if type(data) is np.ndarray and data.dtype.char in "fd":
        return data
    data = unwrapped(name, data)
    if isinstance(data, Table):
        array: Array = data
        if data.dtype == object:
            each_block(lambda block: as_array(name, block).shape, data)
            array = data.astype(np.float64)
    elif gpu_holding(data) is not None:
        array = namespace(data).from_dlpack(data)
    elif sparse.issparse(data):
        raise TypeError(f"{name} is sparse, but dense data is required. Pass {name}.toarray().")
    else:
        try:
            array = np.asarray(data)
            # Objects and long doubles, neither of which CuPy can hold.
            array = array.astype(np.float64) if array.dtype.char in "Og" else array
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} is not a table of numbers ({error}). "
                "Give every row the same length, fill missing values, and encode text."
            ) from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}. Encode it as numbers.")
    return array


def as_table(name: str, data: UserData, n_columns: int, what: str) -> Array:
    """`data` as (n_rows, n_columns). Where there is one column, a flat array is that column."""
    array = as_array(name, data)
    if array.ndim == 1 and n_columns == 1:
        array = array[:, None]
    if array.ndim > 0 and len(array) == 0:
        raise ValueError(f"{name} has no rows. Pass at least one.")
    if array.ndim != 2 or array.shape[1] != n_columns:
        raise ValueError(
            f"{name} has shape {array.shape}, but the network has {n_columns} {what}. "
            f"Pass one row per example, in the shape (n_rows, {n_columns})."
        )
    return array


def place(name: str, array: Array, backend: Backend, dtype: np.typing.DTypeLike) -> Array:
    """A C-contiguous array of finite numbers on the backend's device. A `Table` stays one."""
    if isinstance(array, Table):
        table = array.astype(dtype)
        each_block(
            lambda block, rows: check_finite(name, block, CPU, rows[0]), table, table.positions
        )
        return table
    placed = backend.xp.ascontiguousarray(move(array, backend), dtype)
    check_finite(name, placed, backend)
    return placed


def move(array: Array, backend: Backend) -> Array:
    """The same array, on the backend's device. A `Table` stays where it is."""
    if isinstance(array, Table):
        return array
    if backend.xp is np and gpu_holding(array) is not None:
        return array.get()
    return backend.xp.asarray(array)


def cast(array: Array | None, dtype: np.dtype) -> Array:
    """The array where it is, C-contiguous in that dtype, with no copy if it is so already."""
    if array is None or isinstance(array, Table):
        return array if array is None else array.astype(dtype)
    return namespace(array).ascontiguousarray(array, dtype)


def all_finite(array: Array) -> bool:
    if host_tables.is_large_table(array):
        return bool(host_tables.all_finite(array))
    return all(namespace(array).isfinite(array[band]).all() for band in bands(array))


def check_finite(
    name: str, array: Array, backend: Backend, first_row: int = 0, names: np.ndarray | None = None
) -> None:
    xp = backend.xp
    if host_tables.is_large_table(array) and host_tables.all_finite(array):
        return
    for band in bands(array):
        finite = xp.isfinite(array[band])
        if not finite.all():
            first = np.argwhere(~backend.download(finite))[0]
            value = float(array[band][tuple(first)])
            first[0] += first_row + band.start
            found = (
                "NaN" if np.isnan(value) else f"infinity, or a value too large for {array.dtype},"
            )
            where = f"at index {first.tolist()}"
            if names is not None:
                where = f"in row {first[0]} of column {column_title(names, first[1])}"
            raise ValueError(
                f"{name} contains {found} {where}. "
                "Drop or fill such rows (sklearn.impute can), or rescale the data."
            )


def as_weights(
    name: str,
    data: UserData,
    shapes: Sequence[tuple[int, ...]],
    backend: Backend,
    dtype: np.typing.DTypeLike,
) -> Array:
    """Weights of at least zero in one of the `shapes`, as a matrix on the backend's device."""
    array = as_array(name, data)
    if array.shape not in shapes:
        raise ValueError(
            f"{name} has shape {array.shape}, but must have {' or '.join(map(str, shapes))}."
        )
    array = place(name, array, backend, dtype)
    if array.min() < 0:
        raise ValueError(f"{name} has negative entries. Use 0 to leave something out.")
    return array[None] if array.ndim == 1 else array
