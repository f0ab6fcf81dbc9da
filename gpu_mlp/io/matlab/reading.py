"""Finding a `network` object in a .mat file."""

import warnings
from collections.abc import Mapping
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from gpu_mlp.io.matlab.container import SAVE_AGAIN, check_container

type Value = Any  # What SciPy makes of a MATLAB variable.


class Struct:
    """A MATLAB struct or object, whose fields are checked as they are read."""

    def __init__(self, value: Value, path: str) -> None:
        self.value, self.path = value, path
        if not _is_struct(value):
            raise ValueError(f"{path} is not a struct. {SAVE_AGAIN}")

    @classmethod
    def of(cls, fields: Mapping[str, np.ndarray], path: str) -> "Struct":
        return cls(np.array([tuple(fields.values())], [(name, object) for name in fields]), path)

    def __contains__(self, field: str) -> bool:
        return field in self.value.dtype.names

    def text(self, field: str) -> str:
        return _text(self._field(field))

    def texts(self, field: str) -> list[str]:
        return [_text(cell) for cell in self._field(field).flat]

    def numbers(self, field: str, *cell: int, shape: tuple[int, ...] = (-1,)) -> np.ndarray:
        """The field, or one cell of it, as float64. A vector may be a row or a column."""
        value = self._field(field, *cell)
        if value.dtype.kind in "biuf":
            value = value.ravel() if len(shape) == 1 else value
            if shape in ((-1,), value.shape):
                return value.astype(np.float64)
        raise ValueError(
            f"{self.path_to(field, *cell)} should hold real numbers in the shape {shape}, not "
            f"{value.dtype} in {value.shape}. Train the network before saving it. {SAVE_AGAIN}"
        )

    def matrix(self, field: str, *cell: int) -> np.ndarray:
        return self.numbers(field, *cell, shape=self._field(field, *cell).shape)

    def number(self, field: str) -> float:
        return float(self.numbers(field, shape=(1,))[0])

    def struct(self, field: str, *cell: int) -> "Struct":
        return Struct(self._field(field, *cell), self.path_to(field, *cell))

    def path_to(self, field: str, *cell: int) -> str:
        """As MATLAB writes it."""
        indices = f"{{{','.join(str(index + 1) for index in cell)}}}" if cell else ""
        return f"{self.path}.{field}{indices}"

    def _field(self, field: str, *cell: int) -> np.ndarray:
        value = self.value[field].item() if field in self else None
        if cell and isinstance(value, np.ndarray):
            cells = value.ravel() if len(cell) == 1 else value
            inside = cells.ndim == len(cell) and np.less(cell, cells.shape).all()
            value = cells[cell] if inside else None
        if not isinstance(value, np.ndarray):
            raise ValueError(f"{self.path_to(field, *cell)} is missing. {SAVE_AGAIN}")
        return value


def read_network(path: str | PathLike[str], variable: str | None) -> Struct:
    """The named network, or the file's only one."""
    variables = _read_variables(Path(path))
    networks = dict(pair for name, value in variables.items() for pair in _networks(name, value))
    if not networks:
        raise ValueError(
            f"{path} holds no `network` object, only: {', '.join(variables) or 'nothing'}. "
            "Save what fitnet, feedforwardnet or patternnet and train return. A dlnetwork, or a "
            "model from fitrnet or fitcnet, cannot be read."
        )
    if variable is None and len(networks) == 1:
        (variable,) = networks
    if variable not in networks:
        raise ValueError(
            f"{path} holds the networks {', '.join(map(repr, networks))}. "
            "Pass one of those as `variable`."
        )
    return Struct(networks[variable], variable)


def _read_variables(path: Path) -> dict[str, Value]:
    content = path.read_bytes()
    check_container(content, path)
    try:
        # It warns of other variables, such as strings and tables. A network's fields are checked.
        with warnings.catch_warnings(action="ignore"):
            variables = loadmat(BytesIO(content))
    except Exception as error:  # SciPy raises a dozen types, according to where the damage lies.
        raise ValueError(f"{path} is damaged ({error}). {SAVE_AGAIN}") from error
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def _networks(name: str, value: Value) -> list[tuple[str, Value]]:
    """The networks in a variable, its fields and its cells, under their MATLAB expressions."""
    if _is_struct(value):
        if {"IW", "LW", "layerConnect"} <= set(value.dtype.names):
            return [(name, value)]
        parts = [(f"{name}.{field}", value[field].item()) for field in value.dtype.names]
    elif isinstance(value, np.ndarray) and value.dtype == object:
        parts = [(f"{name}{{{i}}}", cell) for i, cell in enumerate(value.ravel("F"), 1)]
    else:
        parts = []
    return [pair for part in parts for pair in _networks(*part)]


def _is_struct(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.names is not None and value.size == 1


def _text(value: Value) -> str:
    return "".join(map(str, np.ravel(value)))
