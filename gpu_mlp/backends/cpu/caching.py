"""Numba's cache on disk, made to cost only time when it is damaged, full or missing.

Numba lets such errors end the call, and meets the same damaged file again in every later process.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import cfunc, njit


def cached_njit(function: Callable[..., Any], **options: Any) -> Any:
    try:
        compiled = njit(cache=True, **options)(function)
    except RuntimeError:  # There is nowhere to write a cache.
        return njit(**options)(function)
    # It compiles in the middle of a later call, so only the cache itself can catch the errors.
    with suppress(AttributeError):  # The attribute is not Numba's API.
        compiled._cache = _ForgivingCache(compiled._cache)
    return compiled


def cached_cfunc(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    try:
        return cfunc(signature, cache=True, **options)(function)
    except Exception:  # Damage can surface as almost any class. A fault in the code recurs below.
        with suppress(OSError, RuntimeError):
            njit(cache=True)(function).recompile()  # This empties the function's cache.
    return cfunc(signature, **options)(function)


class _ForgivingCache:
    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, argument_types: Any, *rest: Any) -> Any:
        with suppress(Exception):
            loaded = self._cache.load_overload(argument_types, *rest)
            # Two processes that save at once can leave one's code under the other's types.
            if loaded is None or loaded.signature.args == tuple(argument_types):
                return loaded
        with suppress(OSError):
            self._cache.flush()
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):  # A full disk, or a damaged index that could not be emptied.
            self._cache.save_overload(*arguments)
