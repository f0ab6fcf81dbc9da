"""An emulated `cupy` module. `__all__` is the whole of CuPy that the package may use."""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np
from scipy.linalg import lapack

from tests.emulator.arrays import UFUNC_KEYWORDS, DeviceArray, on_device, to_device
from tests.emulator.kernels import RawModule
from tests.emulator.machine import MACHINE

# Each function, with the keywords that it may be given.
LIKE_NUMPY = {
    **dict.fromkeys(["eye", "ones", "searchsorted", "sort", "tril", "where", "zeros"], ()),
    **dict.fromkeys(["arange", "cumsum"], ("dtype",)),
    **dict.fromkeys(["concatenate", "stack"], ("axis",)),
    "argsort": ("kind",),
}
UFUNCS = [
    "exp", "isfinite", "isnan", "log", "maximum", "minimum", "multiply", "not_equal", "remainder",
    "sqrt",
]  # fmt: skip
for name, keywords in (LIKE_NUMPY | dict.fromkeys(UFUNCS, UFUNC_KEYWORDS)).items():
    globals()[name] = on_device(getattr(np, name), keywords)

__all__ = ["RawModule", "asarray", "ascontiguousarray", "cuda", "empty", "from_dlpack", "linalg"]
__all__ += ["bincount", "flatnonzero", "get_default_memory_pool", *LIKE_NUMPY, *UFUNCS]

__version__ = "emulated"
ndarray = DeviceArray


def empty(shape, dtype=float):
    return DeviceArray(MACHINE.allocate(shape, dtype))


def flatnonzero(array):
    MACHINE.note("synchronisations")  # For the result's length.
    return on_device(np.flatnonzero)(array)


def bincount(labels):
    """Without weights, which CuPy adds by atomics, in an order that changes from run to run."""
    MACHINE.note("synchronisations", 2)
    return on_device(np.bincount)(labels)


def _eigh(matrix):
    MACHINE.note("library calls")
    values, vectors = np.linalg.eigh(matrix.memory)
    return to_device(values), to_device(np.asfortranarray(vectors))


linalg = SimpleNamespace(eigh=_eigh)


def asarray(values, *, blocking=False):
    if isinstance(values, DeviceArray):
        return values
    MACHINE.note("bytes uploaded", np.asarray(values).nbytes)
    array = to_device(values)
    if blocking:
        MACHINE.note("synchronisations")
    elif MACHINE.stream is not None:
        MACHINE.stream.delay(array)
    return array


ascontiguousarray = on_device(np.ascontiguousarray)


def from_dlpack(array):
    return DeviceArray(array.memory)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)


class Stream:
    """Kernels run at once. An upload on a stream of its own lands only when it is waited for."""

    def __init__(self, non_blocking):
        self._copies = []

    def __enter__(self):
        MACHINE.stream = self
        return self

    def __exit__(self, *error):
        MACHINE.stream = None

    def delay(self, array):
        MACHINE.note("overlapped uploads")
        self._copies.append((array.memory, array.memory.copy()))
        array.memory.view(np.uint8)[...] = 0xFF

    def record(self):
        copies, self._copies = self._copies, []

        def synchronize():
            for memory, values in copies:
                memory[...] = values

        return SimpleNamespace(synchronize=synchronize)

    def wait_event(self, event):
        event.synchronize()

    def synchronize(self):
        MACHINE.note("synchronisations")
        self.record().synchronize()

    def is_capturing(self):
        return MACHINE.captured is not None

    def begin_capture(self):
        MACHINE.captured = []

    def end_capture(self):
        launches, MACHINE.captured = MACHINE.captured, None

        def replay():
            MACHINE.note("graphs")
            for launch in launches:
                launch()

        return SimpleNamespace(launch=replay)


@contextlib.contextmanager
def _device(index):
    MACHINE.n_activations += 1
    try:
        yield
    finally:
        MACHINE.n_activations -= 1


def _at(address, kind, *shape):
    """The column-major array at a device address."""
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(kind)), shape).T


def _potrf(handle, upper, size, matrix, stride, workspace, workspace_size, status):
    MACHINE.note("library calls")
    matrix = _at(matrix, ctypes.c_double, size, stride)
    matrix[...], _at(status, ctypes.c_int, 1)[0] = lapack.dpotrf(matrix, lower=not upper)


def _potrs(handle, upper, size, n_sides, factor, stride, sides, side_stride, status):
    MACHINE.note("library calls")
    factor = _at(factor, ctypes.c_double, size, stride)
    sides = _at(sides, ctypes.c_double, n_sides, side_stride)
    sides[...], _at(status, ctypes.c_int, 1)[0] = lapack.dpotrs(factor, sides, lower=not upper)


cuda = SimpleNamespace(
    Device=_device,
    Stream=Stream,
    get_current_stream=lambda: MACHINE.stream or Stream(non_blocking=False),
    cusolver=SimpleNamespace(dpotrf=_potrf, dpotrs=_potrs, dpotrf_bufferSize=lambda *_: 1),
    device=SimpleNamespace(get_cusolver_handle=lambda: 1),
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(
        driverGetVersion=lambda: 13000,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda index: {
            "name": f"Emulated {MACHINE.card.name}".encode(),
            "multiProcessorCount": MACHINE.card.n_multiprocessors,
            "singleToDoublePrecisionPerfRatio": MACHINE.card.float64_ratio,
        },
        memGetInfo=lambda: (MACHINE.card.memory_bytes,) * 2,
    ),
)
