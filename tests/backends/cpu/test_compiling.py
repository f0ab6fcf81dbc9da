"""A damaged cache, or a change within Numba, costs only time."""

import errno
import sys
from unittest.mock import Mock

import numba
import pytest
from numba.extending import register_jitable

from gpu_mlp.backends.cpu import link_only, linking
from gpu_mlp.backends.cpu.caching import cached_cfunc, cached_njit


def triple(x):
    return 3 * x


def as_kernel():
    """Like a new process's first use: the result, and whether the code came from the cache."""
    compiled = cached_njit(triple)
    return compiled(1.5), bool(compiled.stats.cache_hits)


def as_loop():
    compiled = cached_cfunc(triple, "float64(float64)")
    return compiled.ctypes(1.5), bool(compiled.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("use", [as_kernel, as_loop])
@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[: len(old) // 2], lambda old: bytes(len(old))],
    ids=["empty", "cut", "zeroed"],
)
def test_a_damaged_cache_is_rebuilt(folder, use, files, damage):
    use()
    (file,) = folder.rglob(files)
    file.write_bytes(damage(file.read_bytes()))
    assert use() == (4.5, False)
    use()
    assert use() == (4.5, True)


def test_code_that_was_saved_under_other_types_is_not_run(folder):
    compiled = cached_njit(triple)
    assert (compiled(1.5), compiled(1)) == (4.5, 3)
    for_floats, for_integers = sorted(folder.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert as_kernel() == (4.5, False)


@pytest.mark.parametrize("use", [as_kernel, as_loop])
def test_a_full_disk_leaves_the_code_uncached(folder, monkeypatch, use):
    monkeypatch.setattr("os.replace", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    assert use() == use() == (4.5, False)


def call_through_a_subroutine():
    subroutine = register_jitable(no_cfunc_wrapper=True, **linking.linking_options())(
        lambda x: 3 * x
    )
    return numba.njit(lambda x: subroutine(x))(1.5)


@pytest.fixture
def shortcuts_taken(monkeypatch):
    if not linking.linking_options():
        pytest.skip("this Numba is newer than linking.NEWEST_TRIED")
    monkeypatch.setattr(link_only._Unassembled, "_optimize_final_module", taken := Mock())
    linking._compiler_class.cache_clear()
    yield taken
    linking._compiler_class.cache_clear()


def test_a_tried_numba_takes_the_shortcut(shortcuts_taken):
    assert call_through_a_subroutine() == 4.5
    assert shortcuts_taken.call_count == 2  # The trial, and then the subroutine.


def test_an_untried_numba_never_meets_the_shortcut(shortcuts_taken, monkeypatch):
    monkeypatch.setattr(linking, "NEWEST_TRIED", (0, 1))
    assert call_through_a_subroutine() == 4.5
    assert not shortcuts_taken.called


def test_a_shortcut_that_cannot_be_imported_is_left(shortcuts_taken, monkeypatch):
    monkeypatch.setitem(sys.modules, link_only.__name__, None)
    assert call_through_a_subroutine() == 4.5
    assert not shortcuts_taken.called


@pytest.mark.usefixtures("shortcuts_taken")
@pytest.mark.parametrize("step", ["_finalize_final_module", "_get_module_for_linking"])
def test_a_shortcut_that_fails_in_the_subroutine_or_in_its_caller_is_left(monkeypatch, step):
    monkeypatch.setattr(link_only._Unassembled, step, broken := Mock(side_effect=TypeError))
    assert call_through_a_subroutine() == 4.5
    assert broken.called
