"""Where a job runs, and whether its rows are copied there or streamed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.checks import check_number
from gpu_mlp.data.arrays import as_table
from gpu_mlp.data.streaming.layout import UserData, is_dask
from gpu_mlp.data.streaming.opening import open_table, outgrows

MOST_SHARE = 0.75  # Of a device's free memory, for a copy of the inputs.


@dataclass(frozen=True)
class Placement:
    """A job's backend, and what it was chosen by. Dask's workers choose theirs by the same."""

    backend: Backend = CPU
    device: str = "cpu"
    multiply_adds: float = 0  # Of the whole job.
    memory_limit: int | None = None
    full_batch: bool = True  # The job needs only sums over the rows, so they may be streamed.

    @classmethod
    def choose(
        cls,
        device: str,
        inputs: Array,
        multiply_adds: float,
        memory_limit: int | None = None,
        *,
        full_batch: bool = True,
    ) -> Self:
        backend = select_backend(device, data=inputs, multiply_adds=multiply_adds)
        return cls(backend, device, multiply_adds, memory_limit, full_batch)

    def streamed_if_large(self, inputs: Array, share: float = MOST_SHARE) -> Array:
        """The inputs; as a `Table`, if a copy would take over `share` of a GPU's free memory."""
        backend, limit = self.backend, self.memory_limit
        # The CPU reads an array where it lies, be that in a file.
        share = np.inf if backend is CPU else share
        if outgrows(inputs, backend, share, limit, full_batch=self.full_batch):
            return open_table(inputs, limit)
        return inputs


ON_HOST = Placement()


def read_inputs(name: str, X: UserData, n_inputs: int, memory_limit: int | None = None) -> Array:
    """X as an array where it is, or as a `Table` if it is Dask's."""
    if memory_limit is not None:
        check_number("memory_limit", memory_limit, positive=True)
    return as_table(name, open_table(X, memory_limit) if is_dask(X) else X, n_inputs, "inputs")
