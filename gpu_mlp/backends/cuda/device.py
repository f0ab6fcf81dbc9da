"""One GPU: compiling, launching and replaying kernels through CuPy."""

from collections.abc import Callable
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from gpu_mlp.backends.cuda import pacing
from gpu_mlp.backends.cuda.programs import OPTIONS, Program
from gpu_mlp.backends.protocol import Array

Argument = Array | int | None


def blocks_for(n_items: int, per_block: int) -> int:
    return -(-n_items // per_block)


class Device:
    """The GPU numbered `index`, reached through `cupy`. Work goes to CuPy's current stream."""

    def __init__(self, cupy: ModuleType, index: int) -> None:
        self.cupy, self.index = cupy, index
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.model: str = properties["name"].decode()
        self.uuid: bytes = properties.get("uuid", b"")[:16]
        self.n_multiprocessors: int = properties["multiProcessorCount"]
        self.fast_float64: bool = properties["singleToDoublePrecisionPerfRatio"] <= 4
        self._kernels: dict[Program, Any] = {}
        self._library_calls = 0
        self.pacer = pacing.Pacer(self._wait)

    def launch(
        self, program: Program, grid: tuple[int, ...], threads: int, *arguments: Argument
    ) -> None:
        """Launch a kernel. Its arguments are arrays, None for null, and integers for `int`."""
        kernel = self._kernels.get(program)
        if kernel is None:
            module = self.cupy.RawModule(
                code=program.source(), options=OPTIONS, name_expressions=[program.kernel]
            )
            kernel = self._kernels[program] = module.get_function(program.kernel)
        # CuPy would pass a Python integer as 64 bits, unchecked.
        packed = tuple(np.int32(each) if isinstance(each, int) else each for each in arguments)
        kernel(grid, (threads,), packed)

    def launch_in_slices(
        self, program: Program, grid: tuple[int, ...], threads: int, *arguments: Argument,
        block_work: float,
    ) -> None:  # fmt: skip
        """Launch blocks of `block_work` multiply-adds, in slices of the grid's first axis.

        The kernel's last parameter is where its slice starts.
        """
        seconds = self.seconds(block_work, program.real) * prod(grid[1:]) / self.n_multiprocessors
        for first, end in self.pacer.slices(grid[0], seconds):
            self.launch(program, (end - first, *grid[1:]), threads, *arguments, first)

    def seconds(self, multiply_adds: float, real: str = "double") -> float:
        """At most so long, on one multiprocessor."""
        is_slow = real == "double" and not self.fast_float64
        return multiply_adds / (pacing.SLOW_RATE if is_slow else pacing.FAST_RATE)

    def download(self, array: Array) -> np.ndarray:
        self.pacer.note_idle()
        return array.get()

    def upload_shared(self, array: np.ndarray) -> Array:
        """A copy for a cache. It has landed on return, so any stream may read it."""
        return self.cupy.asarray(array, blocking=True)

    def cusolver(self) -> tuple[Any, int]:
        """CuPy's cuSOLVER bindings, and a handle."""
        self._library_calls += 1
        return self.cupy.cuda.cusolver, self.cupy.cuda.device.get_cusolver_handle()

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        """Run `work` once as it is, so that it compiles and allocates, and then as a CUDA graph."""

        replay: Callable[[], None] | None = None

        def run() -> None:
            nonlocal replay
            if replay is not None:
                return replay()
            library_calls = self._library_calls
            seconds = self.pacer.time_of(work)
            # A graph can hold neither library calls nor waits. Such work dwarfs its launches.
            fits = self._library_calls == library_calls and seconds <= pacing.SLICE_SECONDS
            replay = self._capture(work, seconds) if fits else work

        return run

    def _wait(self) -> None:
        stream = self.cupy.cuda.get_current_stream()
        if not stream.is_capturing():
            stream.synchronize()

    def _capture(self, work: Callable[[], None], seconds: float) -> Callable[[], None]:
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                work()
            finally:
                graph = stream.end_capture()

        def replay() -> None:
            self.pacer.admit(seconds)
            graph.launch()

        return replay
