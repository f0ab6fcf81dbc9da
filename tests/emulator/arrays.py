"""An emulated `cupy.ndarray`, which refuses to mix with host arrays and counts every wait."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.emulator.machine import MACHINE

# Each method, with the keywords that it may be given. CuPy has fewer than NumPy.
METHODS = {
    **dict.fromkeys(["all", "any", "argmax", "max", "min", "take"], ("axis",)),
    **dict.fromkeys(["copy", "diagonal", "reshape", "transpose", "view"], ()),
    "astype": ("order", "copy"),
    "clip": ("out",),
    "sum": ("axis", "dtype"),
}
PROPERTIES = {"dtype", "flags", "itemsize", "ndim", "shape", "size"}
UFUNC_KEYWORDS = ("out",)
DTYPES = "?bhilqBHILQefd"


def unwrap(value):
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type numpy.ndarray: a host array was used on the device")
    return type(value)(map(unwrap, value)) if isinstance(value, tuple | list) else value


def check_operands(*operands):
    for operand in operands:
        if not isinstance(operand, DeviceArray | int | float | np.generic):
            raise TypeError(f"Unsupported type {type(operand)}")


def to_device(values, axes=None):
    """Copy into new device memory, laid out with these axes from slowest to fastest.

    By default that is C order, or Fortran's if the values have it.
    """
    values = np.asarray(values)
    if values.dtype.char not in DTYPES:
        raise ValueError(f"Unsupported dtype {values.dtype}")
    if axes is None:
        axes = np.arange(values.ndim)[:: -1 if np.isfortran(values) else 1]
    memory = MACHINE.allocate(values.transpose(axes).shape, values.dtype.newbyteorder("="))
    memory = memory.transpose(np.argsort(axes))
    memory[...] = values
    return DeviceArray(memory)


def on_device(function, allowed=()):
    """A NumPy function, for device arrays only. A view of an argument stays a view."""

    def call(*given, **keywords):
        if not set(keywords) <= set(allowed) or keywords.get("kind", "stable") != "stable":
            raise TypeError(f"Wrong arguments {keywords}")
        if isinstance(function, np.ufunc) or function in (np.where, np.ndarray.clip):
            check_operands(*given)
        if function is np.matmul:
            MACHINE.note("library calls")
        arguments = unwrap(given)
        if (out := keywords.get("out")) is not None:
            return _write(function, given, out[0] if isinstance(out, tuple) else out)
        result = function(*arguments, **{name: unwrap(value) for name, value in keywords.items()})
        arrays = [each for each in arguments if isinstance(each, np.ndarray)]
        if any(np.may_share_memory(result, each) for each in arrays):
            return DeviceArray(result)
        if function is np.ndarray.astype:  # It keeps the order of a transposed view's axes.
            return to_device(result, np.argsort([-step for step in result.strides], kind="stable"))
        return to_device(result)

    return call


def _write(function, operands, out):
    """An elementwise kernel, which a graph may hold. It never warns of NaN or overflow."""
    for each in operands:
        is_other = isinstance(each, DeviceArray) and each is not out
        if is_other and np.may_share_memory(each.memory, out.memory):
            MACHINE.note("allocations")  # CuPy copies an operand that may overlap the result.
    arguments = unwrap(operands)
    MACHINE.enqueue(np.errstate(all="ignore")(lambda: function(*arguments, out=unwrap(out))))
    return out


def _fancy_parts(index):
    """The arrays in an index. CuPy waits to learn how many entries a mask picks."""
    parts = [each for each in index if isinstance(each, DeviceArray | list)]
    if any(isinstance(each, DeviceArray) and each.dtype == bool for each in parts):
        MACHINE.note("synchronisations")
    if any(isinstance(each, list) for each in parts):
        MACHINE.note("bytes uploaded", 8)
    return parts


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, memory):
        self.memory = memory

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *operands, **keywords):
        if method != "__call__":
            return NotImplemented
        return on_device(ufunc, UFUNC_KEYWORDS)(*operands, **keywords)

    def __dlpack_device__(self):
        return 13 if MACHINE.managed else 2, 0

    def __getattr__(self, name):
        if name in PROPERTIES:
            return getattr(self.memory, name)
        if name in METHODS:
            return partial(on_device(getattr(np.ndarray, name), METHODS[name]), self)
        raise AttributeError(name)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        _fancy_parts(index)
        rest = () if any(each is ... for each in index) else (...,)  # Never a host scalar.
        return on_device(np.ndarray.__getitem__)(self, (*index, *rest))

    def __setitem__(self, index, value):
        check_operands(value)
        index = index if isinstance(index, tuple) else (index,)
        if _fancy_parts(index):
            MACHINE.note("allocations")
            self.memory[unwrap(index)] = unwrap(value)
        else:
            _write(lambda values, out: out.__setitem__(..., values), [value], self[index])

    def __iter__(self):
        return (self[i] for i in range(len(self)))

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
