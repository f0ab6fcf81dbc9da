"""How this backend's functions are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.extending import register_jitable

from gpu_mlp.backends.cpu.caching import cached_njit
from gpu_mlp.backends.cpu.linking import linking_options

OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract"},  # Fused multiply-adds only: the other flags would lose NaN.
}
# Kernels allocate nothing, so they need not count references. That is slow to compile and to call,
# and threads would fight over the counts.
UNCOUNTED = OPTIONS | {"_nrt": False}
LINKED = UNCOUNTED | {"no_cfunc_wrapper": True} | linking_options()


def digest(*sources: str) -> str:
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:16]


# Numba's cache watches only a function's own file, so cached names carry a hash of all of them.
_FOLDER = Path(__file__).parent
SOURCE_DIGEST = digest(
    *(
        path.read_text("utf-8")
        for path in sorted([*_FOLDER.glob("*.py"), *_FOLDER.parent.glob("*.py")])
    )
)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile, on first use, a function that Python calls. It runs without the GIL."""
    function.__qualname__ += f"_{SOURCE_DIGEST}"
    return cached_njit(function, nogil=True, no_cfunc_wrapper=True, **UNCOUNTED)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return register_jitable(**LINKED)(function)


def view[Function: Callable[..., Any]](function: Function) -> Function:
    """A subroutine that returns parts of arrays, which Numba allows only if it may count them."""
    return register_jitable(**LINKED | {"_nrt": True})(function)


def summing_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """A subroutine whose sums may be reordered, so that they vectorise."""
    return register_jitable(**LINKED | {"fastmath": {"contract", "reassoc"}})(function)
