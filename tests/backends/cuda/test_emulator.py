"""The emulator catches what it is there to catch, and behaves as the real CuPy does."""

import inspect

import numpy as np
import pytest

from gpu_mlp import Network, train
from gpu_mlp.backends import dispatch
from gpu_mlp.backends.cuda import programs
from gpu_mlp.solvers import LM
from tests.reference import make_data


def losses(device):
    network = Network([2, 19, 2], device=device, random_state=0)
    return train(
        network, *make_data(network, 53, np.random.default_rng(0)), LM(precision="full"), max_iter=2
    ).loss_curve


def agrees_in_both_orders(machine):
    expected = losses("cpu")
    for machine.reversed in (False, True):
        try:
            actual = losses("cuda")
        except RuntimeError:
            return False
        if actual.shape != expected.shape or not np.allclose(actual, expected, rtol=1e-9):
            return False
    return True


def test_the_kernels_pass_as_they_are(machine):
    assert agrees_in_both_orders(machine)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("row_block.cuh", "visit(first);\n        __syncthreads();", "visit(first);"),
        ("cholesky.cu", "[threadIdx.x]);\n    __syncthreads();", "[threadIdx.x]);"),
        ("warp_tile.cuh", "= value;\n    __syncthreads();", "= value;"),
        ("vectors.cu", "if (i >= length ||", "if (i > length + 1 ||"),
        ("pairs.cu", "max(p, q)) * length + min(p, q)", "p) * length + q"),
    ],
    ids=["layer barrier", "factor barrier", "sum barrier", "overrun", "index"],
)
def test_a_planted_fault_is_caught(machine, monkeypatch, file, right, wrong):
    read = programs.read_kernel_file
    assert read(file).count(right) == 1
    monkeypatch.setattr(
        programs,
        "read_kernel_file",
        lambda name: read(name).replace(right, wrong) if name == file else read(name),
    )
    monkeypatch.setattr(dispatch.select_backend("cuda")._device, "_kernels", {})
    assert not agrees_in_both_orders(machine)


def test_everything_emulated_exists_in_cupy(machine):
    cupy = pytest.importorskip("cupy", reason="needs CuPy, though no GPU")
    from tests.emulator import arrays
    from tests.emulator import cupy as emulated

    for name in emulated.__all__:
        assert hasattr(cupy, name), name
    for name in [*arrays.METHODS, *arrays.PROPERTIES]:
        assert hasattr(cupy.ndarray, name), name
    for module in (
        "device",
        "nvrtc",
        "runtime",
    ):  # cuSOLVER's bindings load only beside that library.
        for name in vars(getattr(emulated.cuda, module)):
            assert hasattr(getattr(cupy.cuda, module), name), name
    assert hasattr(cupy.cuda.Stream, "is_capturing")
    assert {"_get_arch", "_use_ptx"} <= set(vars(cupy.cuda.compiler)), "see tests/other_cards.py"
    for name in emulated.UFUNCS:
        assert isinstance(getattr(cupy, name), cupy.ufunc), name
    for name, keywords in (emulated.LIKE_NUMPY | {"asarray": ("blocking",)}).items():
        assert set(keywords) <= set(inspect.signature(getattr(cupy, name)).parameters), name
    for name, keywords in arrays.METHODS.items():
        signature = getattr(cupy.ndarray, name).__doc__.partition("\n")[0]  # As Cython writes it.
        assert all(f"{keyword}=" in signature for keyword in keywords), name


@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, x: x + np.ones(2),
        lambda xp, x: x * [1, 2],
        lambda xp, x: x.fill([1, 2]),
        lambda xp, x: x.max(initial=0),
        lambda xp, x: xp.log(x, where=x > 0),
        lambda xp, x: xp.argsort(x, kind="quicksort"),
        lambda xp, x: xp.asarray(np.ones(2, np.longdouble)),
        lambda xp, x: list(x[0]),
    ],
)
def test_the_emulator_refuses_what_cupy_does(machine, misuse):
    xp = dispatch.select_backend("cuda").xp
    with pytest.raises((TypeError, ValueError)):
        misuse(xp, xp.ones(2))


def test_a_graph_replays_work_in_place_and_holds_nothing_else(machine):
    backend = dispatch.select_backend("cuda")
    xp, x = backend.xp, backend.xp.ones((2, 2))
    double = backend.replayable(lambda: xp.multiply(x, 2, out=x))
    for _ in range(3):
        double()
    assert (x.get() == 8).all()
    for work in (
        lambda: x + 1,
        lambda: np.matmul(x, x, out=x),
        lambda: x.fill(x[0]),
        x.get,
        double,
    ):
        with pytest.raises(RuntimeError, match="during stream capture"):
            backend.replayable(work)()
