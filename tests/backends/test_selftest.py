"""The first use of a GPU: sound kernels pass once and for all, and planted faults are caught."""

import sys
from functools import cache
from math import sqrt

import numpy as np
import pytest

from gpu_mlp import Activation, DeviceError, MLPRegressor, Network, train
from gpu_mlp.backends import dispatch
from gpu_mlp.backends.cuda import programs
from gpu_mlp.backends.selftest import checked, checks
from gpu_mlp.backends.selftest.miniature import shrunk
from gpu_mlp.cli.devices import check_devices, exercise
from gpu_mlp.formulas.losses import find_loss
from gpu_mlp.solvers import SOLVERS
from gpu_mlp.solvers.per_weight import EpochSolver
from tests.emulator import cupy
from tests.reference import make_data

PROBE = dispatch.probe_cuda.__wrapped__
X = np.random.default_rng(0).normal(size=(20, 2))


@pytest.fixture
def new_process(machine, monkeypatch, tmp_path):
    """Starts again with the real dispatcher, and returns the list of checks that then run."""
    monkeypatch.setenv("GPU_MLP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(checked, "MOST_ROWS", 64)  # Many, for the emulator's two multiprocessors.

    def start():
        ran = []

        def find_fault(check, backend):
            ran.append(type(check).__name__)
            return checks.find_fault(check, backend)

        monkeypatch.setattr(checked, "find_fault", find_fault)
        monkeypatch.setattr(dispatch, "probe_cuda", cache(PROBE))
        return ran

    return start


def plant(monkeypatch, file, right, wrong):
    read = programs.read_kernel_file
    assert read(file).count(right) == 1
    monkeypatch.setattr(
        programs,
        "read_kernel_file",
        lambda name: read(name).replace(right, wrong) if name == file else read(name),
    )


def test_sound_kernels_pass_and_are_not_checked_again(new_process):
    ran = new_process()
    list(exercise("cuda", "float64"))
    kinds = "Cholesky", "ClosedLoop", "Dual", "Epoch", "Jet", "Sums", "Table"
    assert set(ran) == {f"{kind}Check" for kind in kinds}

    ran = new_process()
    Network([3, 5, 4, 2], shortcut=True, device="cuda").predict(np.zeros((45, 3)))
    assert ran == []


def test_another_driver_is_checked_again(new_process, monkeypatch):
    ran = new_process()
    dispatch.select_backend("cuda")
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 99000)
    again = new_process()
    dispatch.select_backend("cuda")
    assert again == ran == ["SumsCheck", "CholeskyCheck", "SumsCheck"]


def test_with_nowhere_to_write_a_gpu_still_serves(new_process, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    new_process()
    assert dispatch.select_backend("cuda").name == "cuda:0"


def test_a_fault_makes_cuda_raise_and_auto_warn_and_is_remembered(new_process, monkeypatch):
    plant(monkeypatch, "cholesky.cu", "(1 + 0x1p-20) / x", "(1 + 0x1p-6) / x")
    monkeypatch.setattr(dispatch, "GPU_WORTHY", 0)
    new_process()
    with pytest.raises(DeviceError, match="float64 Cholesky solve is off.*device='cpu'"):
        MLPRegressor(device="cuda").fit(X, X[:, 0])

    ran = new_process()
    with pytest.warns(RuntimeWarning, match="Cholesky solve is off.*The CPU does the work"):
        assert MLPRegressor(2, max_iter=2).fit(X, X[:, 0]).device_ == "cpu"
    assert ran == []


def test_the_command_checks_afresh(new_process, monkeypatch, capsys):
    command = sys.modules[check_devices.__module__]
    monkeypatch.setattr(command, "check_against_cpu", lambda device: True)
    monkeypatch.setattr(command, "probe_cuda", lambda index: dispatch.probe_cuda(index))
    new_process()
    with monkeypatch.context() as broken:
        broken.setattr(checked, "find_fault", lambda check, backend: "it overheated")
        assert check_devices() == 1
    assert "it overheated" in capsys.readouterr().out
    assert check_devices() == 0


@pytest.mark.slow
def test_a_fault_in_float32_alone_is_caught_before_a_mixed_fit(new_process, monkeypatch):
    product = "+= left[m] * right;"
    plant(
        monkeypatch, "warp_tile.cuh", product, product[:-1] + " * (sizeof(Real) < 8 ? 1.001 : 1);"
    )
    new_process()
    with pytest.raises(DeviceError, match="its float32"):
        dispatch.select_backend("cuda")


def test_a_fault_in_a_later_kernel_is_caught_before_it_trains(new_process, monkeypatch):
    plant(monkeypatch, "updates.cuh", "scale * total +", "scale * total * 1.01 +")
    new_process()
    network = Network([2, 3, 1], device="cuda")
    before = network.weights.copy()
    with pytest.raises(DeviceError, match="is off by"):
        train(network, X, X[:, 0], "adam", batch_size=5)
    assert np.array_equal(network.weights, before)
    with pytest.warns(RuntimeWarning, match="failed its check"):
        assert dispatch.select_backend("auto", multiply_adds=np.inf) is dispatch.CPU


def root(v):
    y = sqrt(v)
    return y, 0.5 / y, -0.25 / (y * v)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("activation", "output", "loss"),
    [
        (["relu", "silu"], "softmax", "cross_entropy"),
        ("sine", "softmax", "squared_error"),
        ("logistic", "logistic", "cross_entropy"),
        ("softplus", "identity", "cauchy"),
        ("tanh", "identity", "poisson"),
        (Activation("root", root), "identity", "squared_error"),
    ],
)
def test_no_formula_raises_a_false_alarm(activation, output, loss, dtype):
    network = Network([2, 3, 3, 2], activation, output, dtype=dtype)
    output = network.architecture.output_activation
    small = shrunk(network.architecture), find_loss(loss, output).formula(output)
    with dispatch.CPU.activate():
        for check in (
            checks.SumsCheck(*small, checks.MOST_ROWS),
            checks.TableCheck(*small, "jacobian"),
            checks.TableCheck(*small, "input_jacobian"),
            checks.DualCheck(*small),
        ):
            assert checks.find_fault(check, dispatch.CPU) is None


@pytest.mark.slow
def test_no_solver_raises_a_false_alarm(monkeypatch, tmp_path, rng):
    monkeypatch.setenv("GPU_MLP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(dispatch, "CPU", checked.CheckedBackend(dispatch.CPU, "the CPU"))
    names = [name for name, kind in SOLVERS.items() if issubclass(kind, EpochSolver)]
    for name in names:
        network = Network([2, 3, 1], device="cpu", random_state=0)
        train(network, *make_data(network, 20, rng), name, max_iter=1)
    assert len(list(tmp_path.rglob("*.passed"))) > len(names) / 2
