"""Objects to and from one .npz file: a JSON header, and the arrays that it refers to.

Nothing is pickled. The header can name only the classes that this package has registered, and
states each array's type and shape.
"""

import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpu_mlp.files import write_files
from gpu_mlp.resources import free_memory

FORMAT, VERSION = "gpu_mlp", 2
HEADER = "header"
FilePath = str | os.PathLike[str]
Record = dict[str, Any]  # An object's fields, by name.
Supplied = Mapping[str, Any]  # The user's own code that a file needs, by name.
Reader = Callable[[Record, Supplied], object]

KINDS: dict[str, Any] = {}


class FormatError(ValueError):
    """A file is not one that this version of gpu_mlp can read."""


class Storable:
    """A class that files can hold, if it is ours, under its bare name.

    By default it is a dataclass, whose fields are its part of the format.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.__module__.startswith("gpu_mlp."):
            KINDS[cls.__name__] = cls

    def _to_record(self) -> Record:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    @classmethod
    def _from_record(cls, record: Record, supplied: Supplied) -> Self:
        return cls(**record)


def require(condition: bool, fault: str) -> None:
    """For what is being read, which `read` then reports as damaged."""
    if not condition:
        raise ValueError(fault)


def require_array(
    name: str, array: object, shape: tuple[int | None, ...], dtype: type = np.float64
) -> None:
    """`require` a shape, in which None is any length, and a type."""
    if not isinstance(array, np.ndarray) or not np.issubdtype(array.dtype, dtype):
        raise ValueError(f"{name} is not an array of {dtype.__name__}")
    fits = array.ndim == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
    )
    require(fits, f"{name} has the shape {array.shape}, not {shape}")


def write(path: FilePath, kind: str, content: object, model: object = None) -> None:
    """A file of another kind than "model" may hold a `model` too, and can then be read as one."""
    arrays: dict[str, Any] = {}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "kind": kind,
        "content": _encode(content, arrays),
        "model": _encode(model, arrays),
    }
    arrays[HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    write_files({Path(path): lambda file: np.savez(file, **arrays)})


def read(
    path: FilePath,
    kind: str,
    supplied: Supplied,
    older: Mapping[int, Mapping[str, Reader]] | None = None,
) -> Any:
    """`older` has, for each earlier version, readers of the records that have changed since."""
    with _opened(path, kind) as (archive, header):
        readers = {name: each._from_record for name, each in KINDS.items()}
        readers |= (older or {}).get(header["version"], {})
        part = header["content" if header["kind"] == kind else kind]
        return _decode(part, archive, readers, supplied)


def read_version(path: FilePath, kind: str) -> int:
    with _opened(path, kind) as (_, header):
        return header["version"]


def can_store(value: object) -> bool:
    try:
        _encode(value, {})
    except TypeError:
        return False
    return True


@contextmanager
def _opened(path: FilePath, kind: str) -> Iterator[tuple[zipfile.ZipFile, Record]]:
    """The archive and its header. Any failure in reading them is reported as damage."""
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise FormatError(f"{path} is not a gpu_mlp file: it is not an .npz archive.")
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive, _read_header(archive, path, kind)
        except (FormatError, MemoryError):
            raise
        except Exception as error:  # Damage can surface as almost any class.
            raise FormatError(
                f"{path} is truncated or damaged ({type(error).__name__}: {error}). "
                "Copy it again, or save it again."
            ) from None


def _read_header(archive: zipfile.ZipFile, path: FilePath, kind: str) -> dict[str, Any]:
    claimed = sum(entry.file_size for entry in archive.infolist())
    if claimed > free_memory():
        raise FormatError(f"{path} claims to hold {claimed:,} bytes, which is more than is free.")
    header = None
    if f"{HEADER}.npy" in archive.namelist():
        text = _read_array(archive, HEADER).tobytes()
        header = json.loads(text) if text.startswith(b'{"') else None
    if header is None or header.get("format") != FORMAT:
        raise FormatError(f"{path} is not a gpu_mlp file: it is an archive of something else.")
    if header["version"] > VERSION:
        raise FormatError(
            f"{path} has format version {header['version']}, and is from a newer gpu_mlp than "
            f"this, which reads up to {VERSION}. Upgrade gpu_mlp."
        )
    if header["kind"] != kind and header.get(kind) is None:
        raise FormatError(
            f"{path} holds a {header['kind']}, not a {kind}. Open a model with gpu_mlp.load; "
            "resume from a checkpoint by passing it as `checkpoint` to the same fit."
        )
    return header


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """NumPy allocates whatever an array's own header claims, so that is checked first."""
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if (size := math.prod(shape) * max(dtype.itemsize, 1)) > entry.file_size:
            raise ValueError(f"an array claims {size:,} bytes, but has {entry.file_size:,}")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    """JSON in which every object has one key, the tag of what it stands for."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype == object:
            return {"objects": _encode(value.tolist(), arrays)}
        arrays[name := f"array_{len(arrays)}"] = value
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return {tag: [name, value.dtype.str, *value.shape]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(each, arrays) for each in value]
    if isinstance(value, tuple | range):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [_encode(list(item), arrays) for item in value.items()]}
    if KINDS.get(type(value).__name__) is type(value):
        record = value._to_record()
        return {type(value).__name__: {name: _encode(record[name], arrays) for name in record}}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.dtype) or any(
        value is each for each in (float, np.float32, np.float64)
    ):
        return np.dtype(value).name
    if hasattr(value, "to_numpy"):
        return _encode(value.to_numpy(), arrays)
    raise TypeError(
        f"{type(value).__name__} cannot be saved, since a file holds no code. Use pickle."
    )


def _decode(
    value: Any, archive: zipfile.ZipFile, readers: Mapping[str, Reader], supplied: Supplied
) -> Any:
    def array(entry: str | list[Any]) -> np.ndarray:
        if isinstance(entry, str):  # Format 1 gave only the name.
            return _read_array(archive, entry)
        name, dtype, *shape = entry
        found = _read_array(archive, name)
        require(found.dtype == dtype, f"{name} holds {found.dtype}, not {np.dtype(dtype)}")
        require_array(name, found, tuple(shape), np.generic)
        return found

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decode, value))
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        match tag:
            case "array":
                return array(content)
            case "scalar":
                return array(content)[()]
            case "objects":
                return np.array(decode(content), object)
            case "tuple":
                return tuple(decode(content))
            case "dict":
                return dict(decode(content))
        record = {name: decode(each) for name, each in content.items()}
        return readers[tag](record, supplied)

    return decode(value)
