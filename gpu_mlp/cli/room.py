"""Refusing a table that the memory cannot hold, before any of it is parsed."""

from pathlib import Path

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.memory import require_memory

# Each cell of a text file or a worksheet becomes an object of its own.
BYTES_PER_LETTER = 14  # Of the text, or of a workbook's XML.
BYTES_PER_PARQUET_CELL = 60


def require_room(path: Path, needed: int) -> None:
    way_out = "Pass fewer rows or columns; or from Python, fit to a numpy.memmap."
    require_memory(needed, CPU.free_bytes(), CPU, f"Reading {path}", way_out)
