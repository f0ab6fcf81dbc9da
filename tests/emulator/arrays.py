"""A stand-in for `cupy.ndarray`, which refuses to mix with host arrays and counts every wait."""

from types import SimpleNamespace

import numpy as np

from tests.emulator.machine import MACHINE

METHODS = {
    "all",
    "any",
    "argmax",
    "astype",
    "clip",
    "copy",
    "diagonal",
    "max",
    "min",
    "reshape",
    "sum",
    "transpose",
    "view",
}
PROPERTIES = {"dtype", "flags", "itemsize", "ndim", "shape", "size"}


def unwrap(value):
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type numpy.ndarray: a host array was used on the device")
    return type(value)(map(unwrap, value)) if isinstance(value, tuple | list) else value


def to_device(values):
    """Copy into new device memory. Like CuPy, keep Fortran order."""
    values = np.asarray(values)
    if np.isfortran(values):
        return to_device(values.T).T
    memory = MACHINE.allocate(values.shape, values.dtype)
    memory[...] = values
    return DeviceArray(memory)


def on_device(function):
    """A NumPy function, for device arrays only. A view of an argument stays a view."""

    def call(*arguments, **keywords):
        arguments = unwrap(arguments)
        result = function(*arguments, **{name: unwrap(value) for name, value in keywords.items()})
        arrays = [each for each in arguments if isinstance(each, np.ndarray)]
        if any(np.may_share_memory(result, each) for each in arrays):
            return DeviceArray(result)
        return to_device(result)

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, memory):
        self.memory = memory

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *operands, **keywords):
        return on_device(getattr(ufunc, method))(*operands, **keywords)

    def __dlpack_device__(self):
        return 2, 0

    def __getattr__(self, name):
        if name in PROPERTIES:
            return getattr(self.memory, name)
        if name in METHODS:
            return lambda *args, **keywords: on_device(getattr(np.ndarray, name))(
                self, *args, **keywords
            )
        raise AttributeError(name)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return on_device(np.ndarray.__getitem__)(self, (*index, ...))

    def __setitem__(self, index, value):
        MACHINE.note("assignments")
        self.memory[unwrap(index)] = unwrap(value)

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    @property
    def T(self):
        return DeviceArray(self.memory.T)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    def fill(self, value):
        self[...] = value

    def get(self):
        MACHINE.note("synchronisations")
        MACHINE.note("bytes downloaded", self.memory.nbytes)
        return self.memory.copy()
