"""The `Backend` protocol on one GPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType

import numpy as np

from gpu_mlp.backends.cuda.cholesky import make_cholesky
from gpu_mlp.backends.cuda.device import Device
from gpu_mlp.backends.cuda.jets import CudaJets
from gpu_mlp.backends.cuda.programs import source_digest
from gpu_mlp.backends.cuda.recurrence import CudaRecurrence, carry
from gpu_mlp.backends.cuda.sweeper import CudaSweeper
from gpu_mlp.backends.cuda.tables import (
    add_gram,
    find_largest,
    spread_groups,
    sum_columns,
    sum_groups,
)
from gpu_mlp.backends.cuda.trainer import CudaTrainer
from gpu_mlp.backends.cuda.vectors import apply_to_records, map_vectors, sum_vectors
from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.jets import Jets, JetSetup
from gpu_mlp.backends.optimiser import Optimiser, Trainer
from gpu_mlp.backends.protocol import Array, Cholesky, Recurrence, Sweeper, SweepSetup
from gpu_mlp.formulas.arithmetic import unchanged
from gpu_mlp.formulas.parsing import Formula


class CudaBackend:
    """Raises whatever CuPy raises if the GPU, NVRTC or cuSOLVER cannot be used."""

    def __init__(self, cupy: ModuleType, index: int) -> None:
        n_devices = cupy.cuda.runtime.getDeviceCount()
        if index >= n_devices:
            raise LookupError(f"there is no GPU {index}; they are numbered 0 to {n_devices - 1}")
        self.name, self.xp = f"cuda:{index}", cupy
        self._device = Device(cupy, index)
        self.fast_float64 = self._device.fast_float64
        # Missing libraries fail only on first use, which must not be in the middle of a fit.
        with self.activate():
            probe = cupy.zeros((1, 1))
            self.map(unchanged, probe, out=probe, where=None)
            self.download(probe)
            self._device.cusolver()

    def describe(self) -> str:
        return f"{self._device.model}, {self._device.n_multiprocessors} multiprocessors"

    def identity(self) -> str:
        """All that a kernel's results depend on: the card, its driver, the compiler, our source."""
        cuda = self.xp.cuda
        versions = cuda.runtime.driverGetVersion(), cuda.nvrtc.getVersion(), self.xp.__version__
        return repr((self.describe(), self._device.uuid, versions, source_digest()))

    def activate(self) -> AbstractContextManager[object]:
        return self.xp.cuda.Device(self._device.index)

    def free_bytes(self) -> int:
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def download(self, array: Array) -> np.ndarray:
        return self._device.download(array)

    def sweeper(self, setup: SweepSetup) -> Sweeper:
        return CudaSweeper(self._device, setup)

    def trainer(self, setup: SweepSetup, optimiser: Optimiser) -> Trainer:
        return CudaTrainer(self._device, setup, optimiser)

    def recurrence(self, setup: SweepSetup, feedback: Feedback) -> Recurrence:
        return CudaRecurrence(self._device, setup, feedback)

    def jets(self, setup: JetSetup) -> Jets:
        return CudaJets(self._device, setup)

    def carry(self, feedback: Feedback, slopes: Array, derivatives: Array) -> None:
        carry(self._device, feedback, slopes, derivatives)

    def cholesky(self, n_networks: int, size: int) -> Cholesky:
        return make_cholesky(self._device, n_networks, size)

    def map(self, formula: Formula, *operands: Array, out: Array, where: Array | None) -> None:
        map_vectors(self._device, formula, *operands, out=out, where=where)

    def sum(
        self, formula: Formula, *operands: Array, out: Array, where: Array | None, add: bool = False
    ) -> None:
        sum_vectors(self._device, formula, *operands, out=out, where=where, add=add)

    def largest(self, vectors: Array, out: Array) -> None:
        find_largest(self._device, vectors, out)

    def sum_columns(self, tables: Array, out: Array, where: Array) -> None:
        sum_columns(self._device, tables, out, where)

    def sum_groups(self, vectors: Array, groups: Array, out: Array) -> None:
        sum_groups(self._device, vectors, groups, out)

    def spread_groups(self, values: Array, groups: Array, out: Array) -> None:
        spread_groups(self._device, values, groups, out)

    def add_gram(self, tables: Array, factors: Array, matrix: Array) -> None:
        add_gram(self._device, tables, factors, matrix)

    def apply(self, formula: Formula, *tables: Array) -> None:
        apply_to_records(self._device, formula, *tables)

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        return self._device.replayable(work)
