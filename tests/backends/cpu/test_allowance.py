"""Thread limits, above all where threadpoolctl finds no BLAS, as with Apple's Accelerate."""

import math

import psutil
import pytest
from threadpoolctl import threadpool_limits

from gpu_mlp.backends.cpu import allowance, threads
from gpu_mlp.backends.dispatch import CPU


def n_threads():
    with CPU.activate():
        return threads.THREADS.count


@pytest.fixture
def six_cores_without_blas(monkeypatch):
    monkeypatch.setattr(threads, "libraries", lambda kind: [])
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(6), raising=False)
    monkeypatch.setattr(allowance, "_quota", lambda: math.inf)
    for name in allowance.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with threadpool_limits(64, "openmp"):
        yield


@pytest.mark.usefixtures("six_cores_without_blas")
class TestWithoutBlas:
    @pytest.mark.parametrize(
        ("name", "value", "expected"),
        [
            ("OMP_NUM_THREADS", "3", 3),
            ("OMP_NUM_THREADS", " 4,2", 4),
            ("VECLIB_MAXIMUM_THREADS", "1", 1),
            *(("OMP_NUM_THREADS", value, 6) for value in ("99", "0", "-1", "", "all")),
        ],
    )
    def test_variables_and_affinity_limit_us(self, monkeypatch, name, value, expected):
        monkeypatch.setenv(name, value)
        assert n_threads() == expected

    @pytest.mark.skipif(not allowance.libraries("openmp"), reason="needs an OpenMP runtime")
    def test_threadpoolctl_limits_us(self):
        with threadpool_limits(2):
            assert n_threads() == 2
        assert n_threads() == 6


@pytest.mark.parametrize(("quota", "blas", "expected"), [(2.5, [8], 3), (0.2, [], 1), (9, [4], 4)])
def test_a_containers_quota_limits_us_with_or_without_blas(monkeypatch, quota, blas, expected):
    monkeypatch.setattr(allowance, "_quota", lambda: quota)
    assert allowance.allowed_threads(blas) == expected
