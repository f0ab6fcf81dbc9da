import os
import shutil
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpu_mlp.backends import dispatch
from gpu_mlp.training import sampling
from tests.emulator.cards import USUAL
from tests.other_cards import impersonate

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

if PTX_ARCHITECTURE := os.environ.get("GPU_MLP_TEST_PTX"):
    impersonate(PTX_ARCHITECTURE)
HAS_GPU = not isinstance(dispatch.probe_cuda(0), str)  # A faulty one must fail, and not be skipped.
ON_GPU = pytest.param("cuda", marks=pytest.mark.gpu)
TESTS = Path(__file__).parent
KERNEL_TESTS = TESTS / "backends"
ENGINE_TESTS = {
    TESTS / name
    for name in ("data", "formulas", "network", "objective", "solvers", "steps", "training")
}


@cache
def emulated_backend(card):
    from tests.emulator import cupy

    return dispatch.CudaBackend(cupy, 0)


def require_compiler(what):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip(f"{what} needs Linux and g++")


def is_of_kernels(test):
    return KERNEL_TESTS in test.path.parents or test.get_closest_marker("kernels") is not None


def emulators_for(test):
    """Kernels run in both of its orders. The quick tier has one order, and stops at the engine."""
    if is_of_kernels(test):
        return ["emulator", pytest.param("emulator_reversed", marks=pytest.mark.slow)]
    if test.path.parent in ENGINE_TESTS:
        return ["emulator"]
    return [pytest.param("emulator", marks=pytest.mark.slow)]


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    gpus = [ON_GPU] if HAS_GPU else emulators_for(test)
    named = {name for mark in test.iter_markers("parametrize") for name in _names(mark.args[0])}
    for fixture, kinds in (("device", ["cpu", *gpus]), ("cuda", gpus)):
        if fixture in metafunc.fixturenames and fixture not in named:
            metafunc.parametrize(fixture, kinds, indirect=True)


def _names(names):
    return names.replace(" ", "").split(",") if isinstance(names, str) else names


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in filter(is_of_kernels, items):
        item.add_marker("kernels")
    if os.environ.get("GPU_MLP_FENCE"):
        for item in items:
            item.fixturenames.insert(0, "fence")


@pytest.hookimpl(tryfirst=True)  # Before fixtures of any scope.
def pytest_runtest_setup():
    """An estimator with no `random_state` draws its seed from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture
def fence():
    require_compiler("the fence")
    from tests.fence import fenced

    with fenced():
        yield


def emulate(monkeypatch, *, reverse=False, card=USUAL):
    """Put the emulator in the place of GPU 0."""
    require_compiler("the CUDA emulator")
    from tests.emulator.machine import MACHINE

    monkeypatch.setattr(MACHINE, "reversed", reverse)
    monkeypatch.setattr(MACHINE, "card", card)
    backend = emulated_backend(card)
    monkeypatch.setattr(dispatch, "probe_cuda", lambda index: backend)
    return MACHINE


def provide(request, monkeypatch):
    if (kind := request.param) == "cpu":
        return kind
    if kind.startswith("emulator"):
        emulate(monkeypatch, reverse=kind == "emulator_reversed")
    if request.node.get_closest_marker("full_precision"):
        monkeypatch.setattr(dispatch.select_backend("cuda"), "fast_float64", True)
    return "cuda"


@pytest.fixture
def device(request, monkeypatch):
    """The CPU, and the GPU or its emulator."""
    return provide(request, monkeypatch)


@pytest.fixture
def cuda(request, monkeypatch):
    return provide(request, monkeypatch)


@pytest.fixture(params=["cpu", ON_GPU] if HAS_GPU else ["cpu"])
def real_device(request, monkeypatch):
    """For work that would take the emulator too long."""
    return provide(request, monkeypatch)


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
def small_samples(monkeypatch):
    """Lets a few hundred rows count as many."""
    monkeypatch.setattr(sampling, "LEAST_ROWS", 60)
    monkeypatch.setattr(sampling, "ROWS_PER_WEIGHT", 3)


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
