"""Subroutines that are optimised and assembled only within the kernels that call them.

Numba does both for every function, with all that it calls. A pass four calls below a kernel would
go through LLVM five times, for machine code that nothing runs: much of a first fit's wait.

The two private steps that this skips are not Numba's API. Only `linking` may import this.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unassembled(JITCodeLibrary):
    # Numba writes a function's Python environment into its machine code. These need neither.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LinkOnly(Compiler):
    """A `pipeline_class` for functions that Python never calls."""

    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Unassembled(target.codegen(), "subroutine"), *rest)
