import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpu_mlp import DeviceError, MLPRegressor, Network
from gpu_mlp.backends import dispatch

PROBE = dispatch.probe_cuda.__wrapped__


def lose_the_gpu(monkeypatch, cupy=None):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(dispatch, "probe_cuda", PROBE)


def test_cuda_without_cupy_gives_the_reason_and_the_install_command(monkeypatch):
    lose_the_gpu(monkeypatch)
    with pytest.raises(
        DeviceError, match=r"ModuleNotFoundError.*cupy.*pip install \"\.\[cuda13\]\""
    ):
        MLPRegressor(device="cuda").fit([[0], [1]], [0, 1])


def test_cuda_without_a_driver_gives_cupys_own_words(monkeypatch):
    def count_devices():
        raise RuntimeError("cudaErrorInsufficientDriver")

    runtime = SimpleNamespace(getDeviceCount=count_devices)
    lose_the_gpu(monkeypatch, SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    with pytest.raises(DeviceError, match="cudaErrorInsufficientDriver"):
        Network([1, 1], device="cuda")


@pytest.mark.filterwarnings("error")
def test_auto_quietly_takes_the_cpu_when_there_is_no_gpu(monkeypatch, capsys):
    lose_the_gpu(monkeypatch)
    monkeypatch.setattr(dispatch, "GPU_WORTHY", 0)
    assert MLPRegressor().fit([[0], [1]], [0, 1]).device_ == "cpu"
    assert capsys.readouterr() == ("", "")


def test_auto_takes_the_gpu_for_large_jobs_and_for_data_on_it(cuda):
    on_gpu = dispatch.select_backend(cuda).xp.zeros(1)
    assert dispatch.select_backend("auto", multiply_adds=1e4).name == "cpu"
    assert dispatch.select_backend("auto", multiply_adds=1e13).name == "cuda:0"
    assert dispatch.select_backend("auto", data=on_gpu).name == "cuda:0"
    with pytest.raises(ValueError, match="data is on cuda:0, but device='cpu'"):
        dispatch.select_backend("cpu", data=on_gpu)


def test_a_gpu_that_is_not_there_is_named(cuda):
    with pytest.raises(LookupError, match="no GPU 99"):
        dispatch.CudaBackend(dispatch.select_backend(cuda).xp, 99)


def test_a_model_pickled_on_a_gpu_predicts_without_one(cuda, monkeypatch, rng):
    X = rng.normal(size=(12, 2))
    model = MLPRegressor(3, device=cuda, max_iter=2, random_state=0).fit(X, X[:, 0])
    expected, pickled = model.predict(X), pickle.dumps(model)
    assert model.device_ == "cuda:0"
    assert b"cupy" not in pickled
    lose_the_gpu(monkeypatch)
    np.testing.assert_allclose(pickle.loads(pickled).predict(X), expected, atol=1e-13)


@pytest.mark.slow
def test_the_command_reports_the_devices():
    report = subprocess.run(
        [sys.executable, "-m", "gpu_mlp"], capture_output=True, text=True, check=True
    )
    assert "cpu: Numba" in report.stdout
    assert "cuda:0" in report.stdout


@pytest.mark.slow
def test_the_command_checks_the_gpu_against_the_cpu(cuda, capsys):
    from gpu_mlp.cli.devices import check_against_cpu

    assert check_against_cpu(cuda)
    assert "dual" in capsys.readouterr().out
