"""Reading the slopes that `MLPRegressor.fit` is given."""

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import as_array, move
from gpu_mlp.data.data import Data
from gpu_mlp.data.labels import columns_by_label
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.formulas.losses import Loss


def check_takes_slopes(loss: Loss, *, is_regressor: bool, is_warm: bool) -> None:
    if not is_regressor or not loss.is_squares:
        raise ValueError("slopes are for an MLPRegressor under squared error. Leave loss out.")
    if is_warm:
        raise ValueError("A warm start takes no slopes. Fit afresh, on all the rows and slopes.")


def read_slopes(
    slopes: UserData, rows: Data, names: np.ndarray | None, categories: list[int]
) -> Array | None:
    """(n_rows, n_outputs, n_features), or None if all are NaN. None is by a category or a gap."""
    if rows.is_streamed:
        raise ValueError("slopes need X in memory. Pass arrays, or fewer rows.")
    inputs, n_outputs = rows.inputs, rows.targets.shape[1]
    given = move(as_array("slopes", columns_by_label("slopes", slopes, names)), CPU)
    shape = n_rows, _, n_features = len(inputs), n_outputs, inputs.shape[1]
    shorter = [(n_rows, n_features)] + [(n_rows,)] * (n_features == 1) if n_outputs == 1 else []
    if given.shape not in (shape, *shorter):
        raise ValueError(
            f"slopes has shape {given.shape}. Pass the derivatives of y by X, in the shape "
            f"{(*shorter, shape)[0]}, with NaN for any that were not measured."
        )
    table = given.astype(np.float64).reshape(shape)
    for row, _, column in np.argwhere(np.isinf(table))[:1]:
        raise ValueError(f"slopes is infinite in row {row:,}, by input {column}. Put NaN there.")
    is_fixed = np.isnan(move(inputs, CPU))
    is_fixed[:, categories] = True
    table = np.where(is_fixed[:, None], np.nan, table)
    return None if np.isnan(table).all() else move(table, rows.backend)
