"""Formulas that are written while the program runs."""

import hashlib
import linecache
from collections.abc import Sequence
from functools import cache

import numpy as np

from gpu_mlp.formulas.parsing import MATH, Formula

# NumPy's spellings, so that `Backend.map` can also run the result on whole arrays.
SCOPE = {each.__name__: getattr(np, each.__name__, each) for each in MATH}


def generated(arguments: Sequence[str], expression: str) -> Formula:
    """A formula of these names. Both are run as code, so neither may hold a user's text."""
    return _compiled(f"def pointwise({', '.join(arguments)}):\n    return {expression}\n")


@cache
def _compiled(source: str) -> Formula:
    """Translators read a formula's source, which they find through `linecache`."""
    name, scope = f"<formula {hashlib.sha256(source.encode()).hexdigest()[:16]}>", dict(SCOPE)
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return scope["pointwise"]
