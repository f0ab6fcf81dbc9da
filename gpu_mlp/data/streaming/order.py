"""Telling whether two frames, however they are chunked, have their rows in the same order."""

import sys
from dataclasses import dataclass

import numpy as np

from gpu_mlp.data.streaming.layout import UserData

MODULUS = 2**64


@dataclass(frozen=True)
class Order:
    """Sums of the hashes of an index. Adding two gives those of one run of rows after another."""

    n_rows: int
    labels: int
    by_position: int  # Of each hash times its row's number.

    @classmethod
    def of(cls, chunk: UserData) -> "Order | None":
        """None for anything but a pandas frame or series."""
        pandas = sys.modules.get("pandas")
        if pandas is None or not isinstance(chunk, pandas.DataFrame | pandas.Series):
            return None
        hashes = pandas.util.hash_pandas_object(chunk.index).to_numpy()
        positions = np.arange(len(hashes), dtype=np.uint64)
        return cls(len(hashes), int(hashes.sum()), int(hashes @ positions))

    def __add__(self, later: "Order") -> "Order":
        by_position = self.by_position + later.by_position + self.n_rows * later.labels
        labels = self.labels + later.labels
        return Order(self.n_rows + later.n_rows, labels % MODULUS, by_position % MODULUS)

    def is_shuffle_of(self, other: "Order") -> bool:
        return self.labels == other.labels and self.by_position != other.by_position
