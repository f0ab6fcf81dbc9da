"""Users' time series: told apart from lists of them, checked, and made float64 tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import as_array, move
from gpu_mlp.data.labels import is_reordered
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.opening import refuse_dask
from gpu_mlp.storage import Storable

TAKERS = "StateSpaceRegressor or NARXRegressor"


@dataclass(frozen=True)
class Experiment(Storable):
    """One unbroken record. Both tables are (n_samples, n_channels); `u` may have no channels."""

    u: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, samples: slice) -> "Experiment":
        return Experiment(self.u[samples], self.y[samples])

    @classmethod
    def joined(cls, experiments: Sequence["Experiment"]) -> "Experiment":
        return cls(
            *(np.concatenate([getattr(each, name) for each in experiments]) for name in "uy")
        )

    def filled(self) -> "Experiment":
        """With a straight line across each gap."""
        return Experiment(_interpolated(self.u), _interpolated(self.y))

    def __add__(self, later: "Experiment") -> "Experiment":
        return Experiment(np.concatenate([self.u, later.u]), np.concatenate([self.y, later.y]))


@dataclass(frozen=True)
class Channels(Storable):
    """What the columns of a series must be."""

    count: int
    names: list[str] | None = None
    flat: bool = False  # The one channel came without an axis of its own.
    takes_gaps: bool = False  # NaN is then a sample that was not measured.

    @classmethod
    def of(cls, name: str, series: UserData) -> "Channels":
        if series is None:
            return cls(0)
        shape = series_array(name, series).shape
        return cls(shape[1] if len(shape) > 1 else 1, _column_names(series), len(shape) < 2)

    def titles(self, letter: str) -> list[str]:
        numbered = [f"{letter}{index}" for index in range(self.count)]
        return self.names or ([letter] if self.count == 1 else numbered)

    def read(self, name: str, series: UserData) -> np.ndarray:
        """A copy of the series, as a table. A number is one sample."""
        if series is None:
            raise ValueError(f"{name} is None, but {self.count} channels are needed. Pass them.")
        table = np.array(move(series_array(name, series), CPU), np.float64, order="C")
        shape, table = table.shape, table.reshape(-1, 1) if table.ndim < 2 else table
        if table.shape[1:] != (self.count,):
            raise ValueError(
                f"{name} has shape {shape}, but must have the shape (n_samples, {self.count}): "
                "a row for each sample, and a column for each channel."
            )
        names = _column_names(series)
        if names is not None and self.names is not None and names != self.names:
            raise ValueError(f"{name} has the columns {names}. Pass {self.names}, in that order.")
        if (faults := np.isinf(table) if self.takes_gaps else ~np.isfinite(table)).any():
            sample, channel = np.argwhere(faults)[0]
            found = "NaN" if np.isnan(table[sample, channel]) else "infinity"
            raise ValueError(
                f"{name} contains {found} at sample {sample} of channel {channel}. Dropping "
                "samples would shift the lags: fill the gap, or split the record there into a "
                "list of experiments."
            )
        return table


def series_array(name: str, series: UserData) -> Array:
    """The series as an array of numbers, on the device where it is."""
    refuse_dask(series, TAKERS)
    return as_array(name, series)


def as_samples(name: str, values: UserData, n_channels: int) -> UserData:
    """Where there are several channels, a flat array is one sample of them."""
    if values is None or n_channels < 2 or series_array(name, values).ndim != 1:
        return values
    return values.to_frame().T if hasattr(values, "to_frame") else series_array(name, values)[None]


def read_controls(name: str, u: UserData, channels: Channels, n_samples: int) -> np.ndarray:
    """The inputs as a table, which has `n_samples` empty rows for a model with none."""
    if channels.count or np.shape(u)[1:] == (0,):
        return channels.read(name, u)
    if u is not None:
        raise ValueError(f"{name} was given, but the model has no inputs. Pass None for it.")
    return np.empty((n_samples, 0))


def read_experiment(
    u: UserData, y: UserData, inputs: Channels, outputs: Channels, label: str
) -> Experiment:
    """Messages call the series u and y, with `label` appended."""
    require_one_order(u, y, "y", label)
    y = outputs.read(f"y{label}", y)
    u = read_controls(f"u{label}", u, inputs, len(y))
    if len(u) != len(y):
        raise ValueError(
            f"u{label} has {len(u):,} samples, but y{label} has {len(y):,}. "
            "Pass both over the same times, a row for each sample."
        )
    return Experiment(u, y)


def read_long_enough(
    u: UserData, y: UserData, inputs: Channels, outputs: Channels, label: str, longest_lag: int
) -> Experiment:
    """An experiment that has something to predict."""
    experiment = read_experiment(u, y, inputs, outputs, label)
    require_samples(f"y{label}", experiment.y, longest_lag + 1, longest_lag)
    return experiment


def require_samples(name: str, table: np.ndarray, least: int, longest_lag: int) -> None:
    if len(table) < least:
        turned = " Time runs down the rows: is it transposed?" * (table.shape[1] > len(table))
        raise ValueError(
            f"{name} has {len(table)} samples, but with lags up to {longest_lag} it needs at "
            f"least {least}. Pass a longer series, or fit with shorter lags.{turned}"
        )


def require_one_order(u: UserData, y: UserData, name: str, label: str) -> None:
    """The order of the samples is time, and the labels do not say which of two orders that is."""
    if is_reordered(u, y):
        raise ValueError(
            f"{name}{label} has the same index labels as u{label}, but in another order. Put both "
            f"in the order of time, as with sort_index(); or to pair the samples by position, pass "
            f"{name}{label}.to_numpy()."
        )


def require_outputs(name: str, y: UserData) -> None:
    if y is None:
        raise ValueError(f"{name} is missing. For a series with no inputs, pass (None, {name}).")


def pair_up(u: UserData, y: UserData, name: str = "y") -> list[tuple[UserData, UserData, str]]:
    """Each experiment's u, y, and label for messages, which is "" unless they came in lists."""
    require_outputs(name, y)
    if not (is_list_of_series(name, y) if u is None else is_list_of_series("u", u)):
        return [(u, y, "")]
    if not isinstance(y, list | tuple) or (u is not None and len(u) != len(y)):
        raise ValueError(
            f"u is a list of {len(u)} experiments, so {name} must be a list of as many. "
            "For one experiment with several inputs, make them the columns of one array."
        )
    return [(None if u is None else u[i], each, f"[{i}]") for i, each in enumerate(y)]


def is_list_of_series(name: str, data: UserData) -> bool:
    """Lists of arrays are experiments. Lists of lists of one length are the rows of a table."""
    if not isinstance(data, list | tuple) or len(data) == 0 or not all(map(_has_length, data)):
        return False
    for each in data:
        refuse_dask(each, TAKERS)
    lengths = set(map(len, data))
    if len(lengths) > 1 or np.ndim(data[0]) != 1:
        return True
    (length,), arrays = lengths, not isinstance(data[0], list | tuple)
    if arrays == (length < len(data)) and length != len(data):
        raise ValueError(
            f"{name} could be {len(data)} experiments of {length} samples, or {len(data)} samples "
            f"of {length} channels. Pass one 2-D array for a single record, or a list of 2-D "
            "arrays for experiments."
        )
    return arrays


def held_back(table: np.ndarray, n_samples: int) -> np.ndarray:
    """The table after so many copies of its first row."""
    return np.pad(table, ((n_samples, 0), (0, 0)), "edge") if n_samples else table


def _interpolated(table: np.ndarray) -> np.ndarray:
    table, times = table.copy(), np.arange(len(table))
    for column, gaps in zip(table.T, np.isnan(table).T, strict=True):
        if gaps.any() and not gaps.all():
            column[gaps] = np.interp(times[gaps], times[~gaps], column[~gaps])
    return table


def _has_length(item: UserData) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _column_names(series: UserData) -> list[str] | None:
    names = list(getattr(series, "columns", []))
    return names if names and all(isinstance(name, str) for name in names) else None
