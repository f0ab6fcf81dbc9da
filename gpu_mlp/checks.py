"""Checks of users' settings, so that every layer words its refusals and warnings alike."""

import math
import os
import warnings
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import Any

PACKAGE = f"{Path(__file__).parent}{os.sep}"
MOST_LISTED = 12


def listed(texts: Iterable[str]) -> str:
    """The first few, for a message."""
    texts = list(texts)
    more = len(texts) - MOST_LISTED
    return ", ".join(texts[:MOST_LISTED]) + f", and {more:,} more" * (more > 0)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause lies."""
    warnings.warn(message, category, skip_file_prefixes=(PACKAGE,))


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in list(choices):
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(map(repr, choices))}.")


def check_kind(what: str, value: Any, kinds: Any, wanted: str) -> None:
    """Refuse a `value` that is not an instance of `kinds`, which `wanted` names."""
    if not isinstance(value, kinds):
        raise TypeError(f"{what} takes {wanted}, not {type(value).__name__}.")


def check_count(name: str, value: Any) -> None:
    """Refuse a `value` that is not a positive integer."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}.")


def check_number(name: str, value: Any, *, positive: bool = False) -> None:
    """Refuse a `value` that is not a finite number of at least, or if `positive` above, zero."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or (positive and value == 0):
        bound = "above 0" if positive else "of at least 0"
        raise ValueError(f"{name} must be a finite number {bound}, not {value!r}.")


def check_fraction(name: str, value: Any) -> None:
    """Refuse a `value` that is not at least 0 and below 1."""
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value!r}.")
