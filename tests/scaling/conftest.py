import itertools
from unittest.mock import Mock

import numpy as np
import pytest

from gpu_mlp.data.streaming import layout, opening


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Writes an array to a file and maps it. Any such map is streamed, a few rows at a time."""
    monkeypatch.setattr(opening, "LARGE_BYTES", 0)
    monkeypatch.setattr(opening, "TALL", 1)
    monkeypatch.setattr(opening, "PREDICTED_BYTES", 2000)
    monkeypatch.setattr(layout, "BLOCK_BYTES", 10_000)
    monkeypatch.setattr(opening, "Layout", streams := Mock(wraps=layout.Layout))
    numbers = itertools.count()

    def write(array):
        path = tmp_path / f"{next(numbers)}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    yield write
    assert streams.called, "nothing was streamed"
