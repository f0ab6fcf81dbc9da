"""Interruptions, shortages and limits."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gpu_mlp
from gpu_mlp import MLPClassifier, MLPRegressor, Network, train
from gpu_mlp.backends.cpu import sweeper, threads, trainer

X = np.random.default_rng(0).normal(size=(40, 2))
y = X.prod(axis=1)


@pytest.fixture
def interruptible():
    """A shell's background jobs start with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize(
    ("module", "kernel", "solver"), [(sweeper, "sweep_wave", "lm"), (trainer, "run_epochs", "adam")]
)
def test_ctrl_c_is_answered_between_short_calls_within_a_step(monkeypatch, module, kernel, solver):
    rows, calls, compiled = np.tile(X, (500, 1)), [], getattr(module, kernel)

    def signal_in_the_third_call(*arguments):
        calls.append(None)
        if len(calls) == 3:
            os.kill(os.getpid(), signal.SIGINT)
        compiled(*arguments)

    for each in (threads, trainer):
        monkeypatch.setattr(each, "CALL_WORK", 1e5)
    monkeypatch.setattr(module, kernel, signal_in_the_third_call)
    steps, network = [], Network([2, 30, 1], device="cpu", random_state=0)
    with pytest.raises(KeyboardInterrupt):
        train(network, rows, rows.prod(axis=1), solver, callback=steps.append)
    assert (len(calls), steps) == (3, [])
    monkeypatch.undo()
    assert train(network, X, y, max_iter=2).n_iter == 2


def test_running_out_of_memory_leaves_the_estimator_whole(monkeypatch):
    def exhausted(*arguments):
        raise MemoryError

    model = MLPRegressor(3, warm_start=True, max_iter=3, random_state=0).fit(X, y)
    expected = model.predict(X, return_std=True)
    with monkeypatch.context() as patch:
        patch.setattr(sweeper, "aligned_empty", exhausted)
        for fit in (model.fit, model.partial_fit):
            with pytest.raises(MemoryError):
                fit(X, -y)
    assert np.array_equal(model.predict(X, return_std=True), expected)


def test_blas_is_given_back_when_a_later_fit_on_another_thread_ends_last():
    def blas_threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    def fit(callback):
        train(Network([2, 1], device="cpu"), X, y, max_iter=1, callback=callback)

    def start_second(_step):
        seconds.append(pool.submit(fit, outlast_first))
        assert second_began.wait(60)

    def outlast_first(_step):
        second_began.set()
        assert first_ended.wait(60)

    second_began, first_ended, seconds = threading.Event(), threading.Event(), []
    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        before = blas_threads()
        fit(start_second)
        first_ended.set()
        seconds[0].result()
        assert blas_threads() == before


@pytest.mark.slow
def test_a_thousand_fits_leak_nothing():
    def fit_many(count):
        for seed in range(count):
            MLPRegressor(2, max_iter=1, early_stopping=False, device="cpu", random_state=seed).fit(
                X, y
            )
        gc.collect()
        return sys.getallocatedblocks(), threading.active_count()

    before, after = fit_many(200), fit_many(1000)
    assert after[0] - before[0] < 500
    assert after[1] == before[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "n_outputs", "message"),
    [
        ({"hidden_layer_sizes": (10**5, 10**5)}, 1, "narrower"),
        ({"hidden_layer_sizes": [2] * 10**5}, 1, "limit of 256"),
        ({"n_networks": 10**9}, 1, "limit of 100,000"),
        ({"n_networks": 10**5, "hidden_layer_sizes": (1000, 1000)}, 1, "fewer networks"),
        ({"solver": "lm", "hidden_layer_sizes": 1}, 10**4, "fewer outputs|narrower"),
    ],
    ids=["weights", "depth", "networks", "committee", "outputs"],
)
def test_a_job_past_a_limit_is_refused_before_it_takes_memory(options, n_outputs, message):
    targets = np.tile(y, (n_outputs, 1)).T
    tracemalloc.start()
    try:
        with pytest.raises((ValueError, MemoryError), match=message):
            MLPRegressor(**options).fit(X, targets)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_column_of_ids_taken_for_classes_is_refused_before_it_takes_memory():
    rows = np.zeros((300_000, 1))
    with (
        pytest.raises(MemoryError, match="300,000 classes"),
        pytest.warns(UserWarning, match="unique"),
    ):
        MLPClassifier().fit(rows, np.arange(300_000))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX paths")
def test_an_install_with_nowhere_to_cache_still_runs(tmp_path):
    package = tmp_path / "gpu_mlp"
    shutil.copytree(
        Path(gpu_mlp.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in a folder's place stops even root, whom permissions do not.
    for marker in package.rglob("__init__.py"):
        (marker.parent / "__pycache__").touch()
    environment = {"PATH": os.environ["PATH"], "HOME": os.devnull}
    code = "import gpu_mlp; print(gpu_mlp.__file__, gpu_mlp.Network([1, 1]).predict([0])[0, 0])"
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    )
    assert output.split() == [str(package / "__init__.py"), "0.0"]
