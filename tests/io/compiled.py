"""Compiling exported C, and calling it."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-Wpedantic", "-Wdouble-promotion", "-Wconversion",
          "-Wshadow"]  # fmt: skip


def run_tool(tool, *arguments):
    if shutil.which(tool) is None:
        pytest.skip(f"{tool} is not installed")
    result = subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Compiled:
    def __init__(self, export, dtype="float64"):
        path = export.source.with_suffix(".so")
        run_tool("gcc", "-std=c99", *STRICT, "-shared", "-fPIC", export.source, "-o", path, "-lm")
        self.library, self.name = ctypes.CDLL(str(path)), export.source.stem
        self.dtype, self.n_outputs = np.dtype(dtype), len(export.rounding_error)

    def symbol(self, suffix):
        return getattr(self.library, f"{self.name}_{suffix}")

    def predict(self, X):
        return self._fill("predict", X, (self.n_outputs,))

    def jacobian(self, X):
        return self._fill("jacobian", X, (self.n_outputs, X.shape[1]))

    def hessian(self, X):
        return self._fill("hessian", X, (self.n_outputs, X.shape[1], X.shape[1]))

    def classify(self, X):
        return [self.symbol("classify")(row.ctypes) for row in np.ascontiguousarray(X, self.dtype)]

    def array(self, suffix, element, length):
        return list((element * length).in_dll(self.library, f"{self.name}_{suffix}"))

    def _fill(self, suffix, X, shape):
        results = np.full((len(X), *shape), np.nan, self.dtype)
        for row, result in zip(np.ascontiguousarray(X, self.dtype), results, strict=True):
            self.symbol(suffix)(row.ctypes, result.ctypes)
        return results
