"""The outcomes of checks on disk: a file each, so that processes need no lock."""

import ast
import hashlib
import inspect
import os
import shutil
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path

from gpu_mlp.backends.selftest.checks import Check
from gpu_mlp.formulas.parsing import parse


class Verdicts:
    """Those of one `identity`: a card with its driver, its compiler and our source.

    Where nothing can be written, each process checks again.
    """

    def __init__(self, identity: str) -> None:
        root = os.environ.get("GPU_MLP_CACHE_DIR") or os.path.expanduser("~/.cache/gpu_mlp")
        self._folder = Path(root, "checks", _digest(identity))

    def has_passed(self, check: Check) -> bool:
        return os.path.exists(self._path(check))

    def record_pass(self, check: Check) -> None:
        _write(self._path(check), "")

    def fault(self) -> str | None:
        with suppress(OSError):
            return (self._folder / "fault").read_text("utf-8", "replace")
        return None

    def record_fault(self, fault: str) -> None:
        _write(self._folder / "fault", fault)

    def forget(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, check: Check) -> Path:
        return self._folder / f"{_digest(_spelled_out(check))}.passed"


def _write(path: Path, text: str) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _spelled_out(value: object) -> str:
    """Text that is the same in every process. A formula goes by its source."""
    if inspect.isfunction(value):
        tree, callees = parse(value)
        return ast.unparse(tree) + _spelled_out(tuple(callees.values()))
    if is_dataclass(value):
        members = tuple(getattr(value, each.name) for each in fields(value))
        return type(value).__name__ + _spelled_out(members)
    if isinstance(value, tuple):
        return f"({', '.join(map(_spelled_out, value))})"
    return repr(value)
