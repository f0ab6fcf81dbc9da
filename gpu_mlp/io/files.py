"""Writing files so that a failure leaves the earlier ones whole."""

from pathlib import Path
from tempfile import TemporaryDirectory


def replace_files(folder: Path, contents: dict[str, bytes]) -> None:
    """Write every file beside its place, and only then move them in."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".gpu_mlp-", dir=folder) as staging:
        for name, content in contents.items():
            Path(staging, name).write_bytes(content)
        for name in contents:
            Path(staging, name).replace(folder / name)
