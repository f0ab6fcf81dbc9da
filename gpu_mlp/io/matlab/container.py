"""Checks a .mat file's structure before SciPy reads it.

SciPy trusts the types and sizes in the file: one wrong byte in an uncompressed file can crash the
interpreter, or have it allocate gigabytes.
"""

import struct
import zlib
from collections.abc import Iterator
from math import prod
from pathlib import Path

SAVE_AGAIN = "In MATLAB, load the network and run save('net.mat', 'net', '-v7')."

HEADER_BYTES = 128
BYTE_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}  # By the header's last four bytes.
VERSION_7_3 = (b"\x00\x02IM", b"\x02\x00MI")

# The types of elements.
ARRAY, COMPRESSED = 14, 15
PLAIN_DATA = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}

# The classes of arrays, and a flag beside them.
CELL, STRUCT, OBJECT, SPARSE, FUNCTION, OPAQUE = 1, 2, 3, 5, 16, 17
COMPLEX = 0x800


def check_container(content: bytes, path: Path) -> None:
    """Refuse a file that is foreign, of version 7.3, truncated or damaged, and say which."""
    mark = content[HEADER_BYTES - 4 : HEADER_BYTES]
    if mark in VERSION_7_3:
        raise ValueError(f"{path} was saved with -v7.3, which cannot be read. {SAVE_AGAIN}")
    cut_in_header = len(content) < HEADER_BYTES and b"MATLAB".startswith(content[:6])
    if mark not in BYTE_ORDERS and not cut_in_header:
        raise ValueError(f"{path} is not a MAT-file of version 6 or 7. {SAVE_AGAIN}")
    try:
        if cut_in_header:
            raise EOFError
        order = BYTE_ORDERS[mark]
        for kind, data in _elements(memoryview(content)[HEADER_BYTES:], order):
            _check_variable(kind, data, order, path)
    except EOFError:
        raise ValueError(
            f"{path} is truncated, after {len(content):,} bytes. Copy it again, or save it again."
        ) from None


def _check_variable(kind: int, data: memoryview, order: str, path: Path) -> None:
    try:
        if kind == COMPRESSED:
            ((kind, data),) = _elements(memoryview(zlib.decompress(data)), order)
        _check_array(kind, data, order)
    except (EOFError, ValueError, IndexError, RecursionError, struct.error, zlib.error) as error:
        raise ValueError(f"{path} is damaged ({error}). {SAVE_AGAIN}") from None


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """Each element's type and content."""
    while data:
        if len(data) < 8:
            raise EOFError("an element has no end")
        kind, size = struct.unpack_from(f"{order}II", data)
        if kind >> 16:  # A small element: its size, its type and its content share 8 bytes.
            yield kind & 0xFFFF, data[4:8][: kind >> 16]
            data = data[8:]
            continue
        if 8 + size > len(data):
            raise EOFError("an element has no end")
        yield kind, data[8 : 8 + size]
        data = data[8 + size + (0 if kind == COMPRESSED else -size % 8) :]


def _check_array(kind: int, data: memoryview, order: str) -> None:
    """An array is some plain elements, then the arrays that it holds."""
    if kind != ARRAY:
        raise ValueError(f"an element of type {kind} stands for an array")
    if not data:
        return
    elements = list(_elements(data, order))
    n_plain, n_arrays = _expected_counts([content for _, content in elements], order)
    plain, arrays = elements[:n_plain], elements[n_plain:]
    if len(elements) != n_plain + n_arrays or not {kind for kind, _ in plain} <= PLAIN_DATA:
        raise ValueError("an array's content does not fit its header")
    for element in arrays:
        _check_array(*element, order)


def _expected_counts(contents: list[memoryview], order: str) -> tuple[int, int]:
    flags, _ = struct.unpack(f"{order}II", contents[0])
    array_class, n_parts = flags & 0xFF, 2 if flags & COMPLEX else 1
    if array_class == OPAQUE:  # It alone has no dimensions.
        return 4, 1
    shape = struct.unpack(f"{order}{len(contents[1]) // 4}I", contents[1])
    if len(shape) < 2 or (array_class != SPARSE and prod(shape) > 8 * sum(map(len, contents))):
        raise ValueError(f"an array claims the shape {shape}")
    if array_class in (STRUCT, OBJECT):
        n_plain = 5 if array_class == STRUCT else 6
        (name_length,) = struct.unpack(f"{order}I", contents[n_plain - 2])
        return n_plain, prod(shape) * (len(contents[n_plain - 1]) // max(name_length, 1))
    counts = {CELL: (3, prod(shape)), FUNCTION: (3, 1), SPARSE: (5 + n_parts, 0)}
    return counts.get(array_class, (3 + n_parts, 0))
