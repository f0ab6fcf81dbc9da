"""An emulated `cupy.RawModule` and its kernels: g++ compiles them; scheduler.cpp runs them."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from tests.emulator.arrays import DeviceArray
from tests.emulator.machine import MACHINE

FOLDER = Path(__file__).parent
BUILD = FOLDER.parents[1] / "build" / "emulator"
COMPILER = [
    "g++",
    "-std=c++17",
    "-O1",
    "-shared",
    "-fPIC",
    "-fno-strict-aliasing",
    "-U_FORTIFY_SOURCE",
]
SANITIZERS = [
    "-fsanitize=bounds,alignment,signed-integer-overflow",
    "-fsanitize-undefined-trap-on-error",
]
SHARED_DECLARATION = re.compile(r"__shared__ ([\w ]+) (\w+)((?:\[[^]]+\])*);")
BOUNDED_KERNEL = re.compile(r"__launch_bounds__\(([^,)]+)[^)]*\)\s+(\w+)")
SAFE_THREADS = 256  # So many fit a multiprocessor's registers, however many each one takes.


def build(source, flags, mode=ctypes.RTLD_LOCAL):
    command = [*COMPILER, *flags]
    key = hashlib.sha256(repr((source, command, (FOLDER / "cuda.h").read_text())).encode())
    library = BUILD / f"{key.hexdigest()[:24]}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        unfinished = library.with_suffix(f".{os.getpid()}")  # Test workers may build the same one.
        command += ["-I", FOLDER, "-x", "c++", "-", "-o", unfinished]
        subprocess.run(command, input=source, text=True, check=True)
        unfinished.replace(library)
    return ctypes.CDLL(library, mode)


@cache
def scheduler():
    library = build((FOLDER / "scheduler.cpp").read_text(), ["-O2"], ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        self._names = name_expressions
        self._code = SHARED_DECLARATION.sub(
            r'auto& \2 = *static_cast<\1 (*)\3>(emulator::shared_memory("\2", sizeof(\1 \3)));',
            code,
        )

    def get_function(self, name):
        assert name in self._names, "CuPy finds only the kernels in name_expressions"
        return Kernel(self._code, name)


class Kernel:
    """Unlike CuPy, it checks each launch's arguments against the kernel's parameters."""

    def __init__(self, code, name):
        self._name, self._scheduler = name, scheduler()
        bounds = {kernel: threads for threads, kernel in BOUNDED_KERNEL.findall(code)}
        self._library = build(
            f'#include "cuda.h"\n{code}\n'
            f'extern "C" void entry(void** values) {{ emulator::call({name}, values); }}\n'
            f'extern "C" void describe(char* text) {{ emulator::describe({name}, text); }}\n'
            f'extern "C" int bound() {{ return {bounds.get(name.split("<")[0], SAFE_THREADS)}; }}',
            [*SANITIZERS, "-fvisibility-inlines-hidden"],
        )
        description = ctypes.create_string_buffer(1024)
        self._library.describe(description)
        self._parameters = description.value.decode().split()
        self._most_threads = self._library.bound()

    def __call__(self, grid, block, arguments):
        grid, (threads,) = (*grid, 1, 1)[:3], block
        if (
            min(grid) < 1
            or max(grid[1:]) > 65535
            or threads % 32
            or not 0 < threads <= self._most_threads
        ):
            raise ValueError(f"{self._name}: bad launch of {grid} blocks of {threads} threads")
        values = [self._pack(*each) for each in zip(arguments, self._parameters, strict=True)]

        def launch():
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            failure = self._scheduler.launch(
                self._library.entry, pointers, (ctypes.c_uint * 3)(*grid), threads, MACHINE.reversed
            )
            if failure:
                raise RuntimeError(f"{self._name}: {failure.decode()}")

        MACHINE.enqueue(launch)

    def _pack(self, argument, parameter):
        if argument is None and parameter.startswith("*"):
            return np.array(0, np.uintp)
        if isinstance(argument, DeviceArray) and argument.flags.c_contiguous:
            given, value = f"*{argument.dtype.str[1:]}", np.array(argument.data.ptr, np.uintp)
        elif isinstance(argument, np.generic):
            given, value = argument.dtype.str[1:], np.array(argument)
        else:
            raise TypeError(f"{self._name}: a {type(argument)} is not a contiguous device array")
        if given != parameter:
            raise TypeError(f"{self._name}: got {given} for a parameter of type {parameter}")
        return value
