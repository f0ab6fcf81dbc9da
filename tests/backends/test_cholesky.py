import numpy as np
import pytest

from gpu_mlp.backends.cpu.cholesky import LARGEST_SMALL, LONG_FROM
from gpu_mlp.backends.cpu.threads import THREADS
from gpu_mlp.backends.cuda import cholesky as cuda_cholesky
from tests.reference import assert_close
from tests.tiers import slow_except


@pytest.fixture(params=["ours", "cusolver"])
def solve(request, backend, monkeypatch):
    if request.param == "cusolver":
        if backend.name == "cpu":
            pytest.skip("cuSOLVER is for CUDA")
        monkeypatch.setattr(cuda_cholesky, "LARGEST_TILED", {True: 0, False: 0})

    def run(matrices, dampings, sides, ridges=None, masks=None, where=None, diagonal=False):
        where = np.ones(len(sides)) if where is None else where
        lower = np.where(np.tri(sides.shape[1]), matrices, np.nan)  # The rest must not be read.
        lower, dampings, sides, ridges, masks, where = (
            None if each is None else backend.xp.asarray(np.asarray(each, float))
            for each in (lower, dampings, sides, ridges, masks, where)
        )
        factor, out = backend.cholesky(*sides.shape), backend.xp.zeros(sides.shape)
        factor.factorise(lower, 1 + dampings, ridges, masks, where)  # It must not leave a trace.
        factor.factorise(lower, dampings, ridges, masks, where)
        factor.inverse_diagonal(out, where) if diagonal else factor.solve(sides, out, where)
        return backend.download(out)

    return run


@pytest.mark.parametrize("size", slow_except([1, 32, 33], [1, 31, 32, 33, 100, 261]))
def test_solutions_match_lapack(solve, rng, size):
    roots, sides = rng.normal(size=(2, size, size)), rng.normal(size=(2, size))
    matrices, dampings = roots @ roots.mT, [0.1, 2]
    ridges, masks = rng.uniform(size=(2, size)), rng.uniform(size=(2, size)) < 0.9

    solutions = solve(matrices, dampings, sides, ridges, masks)
    diagonals = solve(matrices, dampings, sides, ridges, masks, diagonal=True)

    for k in range(2):
        damped = matrices[k] * np.outer(masks[k], masks[k]) + np.diag(ridges[k] + dampings[k])
        assert_close(solutions[k], np.linalg.solve(damped, sides[k]), 1e-11)
        assert_close(diagonals[k], np.linalg.inv(damped).diagonal(), 1e-11)


@pytest.mark.parametrize("bad_pivot", [0, 70, 139])
def test_a_failed_or_skipped_network_leaves_the_others_alone(solve, bad_pivot):
    matrices = np.tile(np.eye(140) + 0.1, (3, 1, 1))
    matrices[0, bad_pivot, bad_pivot] = -5

    failed, skipped, solved = solve(matrices, [1, 1, 1], np.ones((3, 140)), where=[1, 0, 1])

    assert np.isnan(failed).any()
    assert not skipped.any()
    assert_close(solved, np.full(140, 1 / 16), 1e-13)


@pytest.mark.parametrize(("device", "solve"), [("cpu", "ours")], indirect=True)
@pytest.mark.parametrize("size", [LARGEST_SMALL + 1, LONG_FROM + 1])
@pytest.mark.parametrize("n_threads", [1, 4])
def test_the_cpus_panels_match_lapack_beside_a_failure(solve, rng, size, n_threads, monkeypatch):
    monkeypatch.setattr(THREADS, "count", n_threads)
    roots, sides = rng.normal(size=(3, size, 20)), rng.normal(size=(3, size))
    matrices, dampings = roots @ roots.mT, [1, 0.1, 2]
    ridges, masks = rng.uniform(size=(3, size)), rng.uniform(size=(3, size)) < 0.9
    ridges[0, 200] = -100

    solutions = solve(matrices, dampings, sides, ridges, masks)
    diagonals = solve(matrices, dampings, sides, ridges, masks, diagonal=True)

    assert np.isnan(solutions[0]).any()
    for k in (1, 2):
        damped = matrices[k] * np.outer(masks[k], masks[k]) + np.diag(ridges[k] + dampings[k])
        inverse = np.linalg.inv(damped)
        assert_close(solutions[k], inverse @ sides[k], 1e-11)
        assert_close(diagonals[k], inverse.diagonal(), 1e-11)


def test_a_nearly_singular_matrix_gives_an_accurate_step(solve, rng):
    """Late in a fit the damping is near the matrix's rounding error."""
    basis = np.linalg.qr(rng.normal(size=(100, 100)))[0]
    matrix = basis * np.logspace(0, -60, 100) @ basis.T
    wanted = rng.normal(size=100)

    (solution,) = solve(matrix[None], [1e-14], (matrix @ wanted)[None])

    assert (solution - wanted) @ matrix @ (solution - wanted) < 1e-12
