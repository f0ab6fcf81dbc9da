"""Scaling a stored table, which every sweep does afresh.

One loop picks the rows out and scales them, several times faster than NumPy can. A sweep on the CPU
does that as it reads them.
"""

from dataclasses import replace

import numpy as np

from gpu_mlp.backends.dispatch import host_tables
from gpu_mlp.backends.unscaled import Unscaled
from gpu_mlp.data.streaming.recipes import Gather, Source
from gpu_mlp.data.streaming.table import Table


def is_stored_as_floats(table: Table) -> bool:
    return isinstance(table.recipe, Source) and table.dtype in (np.float32, np.float64)


def standardised(table: Table, offset: np.ndarray, scale: np.ndarray, dtype: np.dtype) -> Table:
    """(table - offset) / scale in float64, then cast, for a table that `is_stored_as_floats`."""
    assert isinstance(table.recipe, Source)
    recipe = Gather(_standardise, table.recipe, (offset, scale, dtype))
    return replace(table, recipe=recipe, empty=table.empty.astype(dtype))


def deferred(table: Table) -> Table:
    """The table, whose blocks may be `Unscaled`. No further step can take those."""
    if not isinstance(table.recipe, Gather) or table.recipe.function is not _standardise:
        return table
    return replace(table, recipe=replace(table.recipe, function=_defer))


def scaled(block: np.ndarray | Unscaled) -> np.ndarray:
    if not isinstance(block, Unscaled):
        return block
    return _standardise(block.table, block.kept, block.offset, block.scale, block.table.dtype)


def _defer(
    array: np.ndarray, kept: np.ndarray, offset: np.ndarray, scale: np.ndarray, dtype: np.dtype
) -> np.ndarray | Unscaled:
    if array.dtype == dtype and array.flags.c_contiguous:
        return Unscaled(array, kept, *(np.ascontiguousarray(e, float) for e in (offset, scale)))
    return _standardise(array, kept, offset, scale, dtype)


def _standardise(
    array: np.ndarray, kept: np.ndarray, offset: np.ndarray, scale: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    out = np.empty((len(kept), len(offset)), dtype)
    host_tables.rescale_rows(array, kept, offset, scale, out)
    return out
