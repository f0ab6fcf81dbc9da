"""The files that a command reads and writes."""

import errno
import os
from pathlib import Path

from gpu_mlp.estimators.loading import load
from gpu_mlp.io import from_matlab


def open_model(path: Path) -> object:
    return from_matlab(path) if path.suffix.lower() in (".mat", ".m") else load(path)


def check_outputs(inputs: list[Path], outputs: list[Path]) -> None:
    """Refuse, before any work, outputs that would replace an input or each other."""
    for place, output in enumerate(outputs):
        if output.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(output))
        for other in inputs + outputs[:place]:
            both_exist = output.exists() and other.exists()
            if output.samefile(other) if both_exist else output.resolve() == other.resolve():
                raise ValueError(f"Writing {output} would replace {other}. Choose another name.")


def require_suffix(flag: str, path: Path, *suffixes: str) -> None:
    """A slip in a name should not put a model in the place of a table."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{flag} must end in {' or '.join(suffixes)}, which {path} does not.")
