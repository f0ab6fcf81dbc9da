"""The source of each CUDA program: constants, printed formulas and hand-written kernel files."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np

from gpu_mlp.backends.cuda.printer import PRELUDE, device_function, layered_function
from gpu_mlp.backends.pairs import Destination
from gpu_mlp.backends.protocol import SweepStage
from gpu_mlp.backends.tape import Plane
from gpu_mlp.formulas.parsing import Formula

WARP = 32
CHUNK_ROWS = 8
OPTIONS = ("--std=c++17", "--device-as-default-execution-space")  # The second is for lambdas.

INCLUDE = re.compile(r'#include "(.+)"')
C_TYPES = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}

# Under the name that kernels call it by: a formula, or one for each layer.
NamedFormulas = tuple[tuple[str, Formula | tuple[Formula, ...]], ...]


@dataclass(frozen=True)
class Program:
    """One kernel, and what it is compiled from."""

    file: str
    kernel: str
    real: str = "double"
    formulas: NamedFormulas = ()
    constants: tuple[tuple[str, int], ...] = ()

    def source(self) -> str:
        """The whole translation unit. Headers are pasted in, so that CuPy's cache sees them."""
        constants = dict(self.constants)
        for prefix, kind in (("PLANE", Plane), ("STAGE", SweepStage), ("DESTINATION", Destination)):
            constants |= {f"{prefix}_{each.name}": each.value for each in kind}
        parts = [f"using Real = {self.real};\n", PRELUDE]
        parts += [f"#define {name} {value}\n" for name, value in constants.items()]
        parts += [
            layered_function(name, each) if isinstance(each, tuple) else device_function(name, each)
            for name, each in self.formulas
        ]
        return "".join([*parts, *_with_headers(self.file, set())])


def _with_headers(name: str, seen: set[str]) -> Iterator[str]:
    """A file after the headers that it includes, each of them once."""
    if name not in seen:
        seen.add(name)
        text = read_kernel_file(name)
        for header in INCLUDE.findall(text):
            yield from _with_headers(header, seen)
        yield f'#line 1 "{name}"\n{INCLUDE.sub("", text)}'


@cache
def read_kernel_file(name: str) -> str:
    return (_kernel_folder() / name).read_text(encoding="utf-8")


def source_digest() -> str:
    """Changes with any kernel, and with any of the code that prints, plans or launches them."""
    names = sorted(each.name for each in _kernel_folder().iterdir() if ".cu" in each.name)
    modules = sorted(Path(__file__).parents[1].rglob("*.py"))
    texts = [*map(read_kernel_file, names), *(each.read_text("utf-8") for each in modules)]
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def _kernel_folder() -> Traversable:
    installed = files("gpu_mlp") / "_kernels"
    return installed if installed.is_dir() else Path(__file__).parents[3] / "kernels"
