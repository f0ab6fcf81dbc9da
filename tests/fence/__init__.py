"""Makes a CPU kernel crash where it strays outside an array, since Numba checks no index."""

import ctypes
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import _ARRAY_API

from tests.emulator.kernels import build

SET_HANDLER = 304  # PyDataMem_SetHandler's place in NumPy's C API.
CAPSULE_NAME = b"mem_handler"  # A capsule keeps only a pointer to it.


@cache
def _swap_and_handler():
    pointer, text, thing = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
    unwrap = ctypes.PYFUNCTYPE(pointer, thing, text)(("PyCapsule_GetPointer", ctypes.pythonapi))
    wrap = ctypes.PYFUNCTYPE(thing, pointer, text, pointer)(("PyCapsule_New", ctypes.pythonapi))
    functions = ctypes.cast(unwrap(_ARRAY_API, None), ctypes.POINTER(pointer))
    library = build(Path(__file__).with_name("allocator.cpp").read_text(), [])
    handler = wrap(ctypes.addressof(ctypes.c_char.in_dll(library, "handler")), CAPSULE_NAME, None)
    return ctypes.PYFUNCTYPE(thing, thing)(functions[SET_HANDLER]), handler


@contextmanager
def fenced():
    """Arrays that this thread makes meanwhile are fenced."""
    swap, handler = _swap_and_handler()
    usual = swap(handler)
    try:
        yield
    finally:
        swap(usual)
