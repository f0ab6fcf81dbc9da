"""Choosing between `link_only`, which is quick but overrides private steps, and Numba's compiler.

An untried release of Numba never meets the shortcut, since a fault in LLVM cannot be caught. On the
others it must first pass a trial. Either way its loss only makes the first compilation longer.
"""

from functools import cache
from typing import Any

import numba
from numba.extending import register_jitable

NEWEST_TRIED = (0, 68)


def linking_options() -> dict[str, Any]:
    """Numba's options for a function that only compiled code calls."""
    return {"pipeline_class": _compiler} if numba.version_info.short <= NEWEST_TRIED else {}


def _compiler(*arguments: Any, **keywords: Any) -> Any:
    """Numba calls this only to compile, so a process with a full cache skips the trial."""
    return _compiler_class()(*arguments, **keywords)


@cache
def _compiler_class() -> type:
    try:
        from gpu_mlp.backends.cpu.link_only import LinkOnly

        double = register_jitable(pipeline_class=LinkOnly, no_cfunc_wrapper=True)(lambda n: 2 * n)
        if numba.njit(lambda n: double(n) + 1)(20) == 41:
            return LinkOnly
    except Exception:
        pass
    return numba.core.compiler.Compiler
