import os
import shutil
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpu_mlp.backends import dispatch

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

HAS_GPU = dispatch.is_usable("cuda")
ON_GPU = pytest.param("cuda", marks=pytest.mark.gpu)
GPUS = [ON_GPU] if HAS_GPU else ["emulator", "emulator_reversed"]


@cache
def emulated_backend():
    from tests.emulator import cupy

    return dispatch.CudaBackend(cupy, 0)


def require_compiler(what):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip(f"{what} needs Linux and g++")


def pytest_collection_modifyitems(items):
    if os.environ.get("GPU_MLP_FENCE"):
        for item in items:
            item.fixturenames.insert(0, "fence")


@pytest.fixture
def fence():
    require_compiler("the fence")
    from tests.fence import fenced

    with fenced():
        yield


def emulate(monkeypatch, *, reverse=False):
    """Put the emulator in the place of GPU 0."""
    require_compiler("the CUDA emulator")
    from tests.emulator.machine import MACHINE

    monkeypatch.setattr(MACHINE, "reversed", reverse)
    monkeypatch.setattr(dispatch, "probe_cuda", lambda index: emulated_backend())
    return MACHINE


def provide(kind, monkeypatch):
    if kind.startswith("emulator"):
        emulate(monkeypatch, reverse=kind == "emulator_reversed")
    return "cpu" if kind == "cpu" else "cuda"


@pytest.fixture(params=["cpu", *GPUS])
def device(request, monkeypatch):
    """The CPU, and the GPU; or with no GPU, the emulator in both of its orders."""
    return provide(request.param, monkeypatch)


@pytest.fixture(params=GPUS)
def cuda(request, monkeypatch):
    return provide(request.param, monkeypatch)


@pytest.fixture(params=["cpu", ON_GPU] if HAS_GPU else ["cpu"])
def real_device(request):
    """For work that would take the emulator too long."""
    return request.param


@pytest.fixture
def machine(monkeypatch):
    """The emulator, even where there is a GPU, for counting what it is asked to do."""
    return emulate(monkeypatch)


@pytest.fixture
def backend(device):
    selected = dispatch.select_backend(device)
    with selected.activate():
        yield selected


@pytest.fixture(autouse=True)
def close_figures():
    """Pages and examples open them too, and the tests of plots count them."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def reference_data():
    """Finds a public data set in the folder that GPU_MLP_DATA names."""

    def find(name):
        path = Path(os.environ.get("GPU_MLP_DATA", ""), name)
        if not path.is_file():
            pytest.skip(f"set GPU_MLP_DATA to a folder that holds {name}")
        return path

    return find
