"""Chooses the device at run time."""

import importlib
import re
import warnings
from functools import cache
from typing import cast

import numpy as np

from gpu_mlp.backends.cpu import tables as host_tables
from gpu_mlp.backends.cpu.backend import CpuBackend
from gpu_mlp.backends.cpu.evaluation import ScaledNetwork
from gpu_mlp.backends.cuda.backend import CudaBackend
from gpu_mlp.backends.errors import DeviceError
from gpu_mlp.backends.protocol import Backend
from gpu_mlp.backends.selftest.checked import CheckedBackend

# Work on the host's own data needs no choice of device, but must come through here too.
__all__ = ["DeviceError", "ScaledNetwork", "host_tables"]

CPU: Backend = CpuBackend()

# "auto" takes the GPU from this many multiply-adds on. See docs/performance.md.
GPU_WORTHY = 7e9

DLPACK_ON_GPU = 2, 13  # Device memory; and managed memory, as under cudf.pandas.

INSTALL_HELP = (
    "CUDA needs an NVIDIA GPU, its driver, and CuPy: in a clone of gpu_mlp run "
    '`pip install ".[cuda13]"`, or ".[cuda12]" if nvidia-smi shows CUDA 12.'
)


def check_device(device: object) -> None:
    """Refuse anything that is not a device's name."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(
            f"Unknown device {device!r}. Choose from: 'auto', 'cpu', 'cuda', 'cuda:1', ..."
        )


def gpu_holding(array: object) -> int | None:
    """The number of the GPU that holds `array`, or None for host data."""
    if type(array) is np.ndarray or not hasattr(array, "__dlpack_device__"):
        return None
    kind, index = array.__dlpack_device__()
    return index if kind in DLPACK_ON_GPU else None


def select_backend(device: str, *, data: object = None, multiply_adds: float = 0) -> Backend:
    """The backend for `device`. "auto" follows data that is on a GPU, and else the job's size."""
    check_device(device)
    holder = gpu_holding(data)
    if holder is not None:
        if device not in ("auto", "cuda", f"cuda:{holder}"):
            raise ValueError(
                f"The data is on cuda:{holder}, but device={device!r}. "
                "Use device='auto', or move the data first."
            )
        return cuda_backend(holder)
    if device == "cpu":
        return CPU
    if device == "auto":
        return _gpu_or_cpu() if multiply_adds >= GPU_WORTHY else CPU
    return cuda_backend(int(device.partition(":")[2] or 0))


def is_usable(device: str) -> bool:
    try:
        select_backend(device)
    except DeviceError:
        return False
    return True


def cuda_backend(index: int) -> Backend:
    outcome = probe_cuda(index)
    if isinstance(outcome, str):
        raise DeviceError(
            f"cuda:{index} cannot be used ({outcome}). {INSTALL_HELP} Or use device='cpu'."
        )
    if complaint := _complaint(outcome):
        raise DeviceError(f"{complaint} Or use device='cpu'.")
    return outcome


def _gpu_or_cpu() -> Backend:
    """Having no GPU is ordinary, but having a faulty one is news."""
    outcome = probe_cuda(0)
    if isinstance(outcome, str):
        return CPU
    if complaint := _complaint(outcome):
        warnings.warn(f"{complaint} The CPU does the work instead.", RuntimeWarning, stacklevel=1)
        return CPU
    return outcome


def _complaint(backend: Backend) -> str | None:
    return backend.complaint if isinstance(backend, CheckedBackend) else None


@cache
def probe_cuda(index: int) -> Backend | str:
    """The GPU's backend, or the reason why there is none."""
    try:
        backend = CudaBackend(importlib.import_module("cupy"), index)
        return cast(Backend, CheckedBackend(backend, backend.identity()))
    except Exception as error:  # A missing driver, library or header each has its own class.
        return f"{type(error).__name__}: {error}"
