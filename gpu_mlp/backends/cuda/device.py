"""One GPU: compiling, launching and replaying kernels through CuPy."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from gpu_mlp.backends.cuda.programs import OPTIONS, Program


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

    def launch(
        self, program: Program, grid: tuple[int, ...], threads: int, *arguments: Any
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

    def upload_shared(self, array: np.ndarray) -> Any:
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
            work()
            # CuPy refuses library calls in a graph. Work that needs them dwarfs its launches.
            replay = self._capture(work) if self._library_calls == library_calls else work

        return run

    def _capture(self, work: Callable[[], None]) -> Callable[[], None]:
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                work()
            finally:
                graph = stream.end_capture()
        return graph.launch
