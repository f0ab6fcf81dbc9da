"""What every writer of files survives: kills, rivals, locks and full disks."""

import errno
import os
import stat
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpu_mlp import Network, files, storage, train
from gpu_mlp.io import to_c, to_onnx

X = np.random.default_rng(0).normal(size=(20, 2))
y = X.prod(axis=1)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


def network():
    return Network([2, 3, 1], device="cpu", random_state=0)


def fail(monkeypatch, owner, name, code, calls):
    """Make those calls of a function fail, counting from 0."""
    real, count = getattr(owner, name), iter(range(10**6))

    def failing(*arguments, **keywords):
        if next(count) in calls:
            raise OSError(code, os.strerror(code))
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, failing)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LOCK_WAITS", (0, 0))
    return tmp_path / "model.c"


@pytest.fixture(params=["save", "c", "onnx"])
def write(request, path):
    if request.param == "onnx":
        pytest.importorskip("onnx")
        return lambda: to_onnx(network(), path)
    return lambda: to_c(network(), path.parent) if request.param == "c" else network().save(path)


@posix_only
def test_a_new_file_is_like_any_other_and_an_old_one_keeps_its_mode(write, path):
    write()
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o660)
    write()
    assert stat.S_IMODE(path.stat().st_mode) == 0o660


@posix_only
def test_a_link_stays_a_link(write, path):
    path.symlink_to(real := path.with_name("real"))
    write()
    assert path.is_symlink()
    assert real.stat().st_size


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux")
def test_the_owner_the_group_and_the_access_list_are_kept(path):
    entries = [(1, 6, -1), (2, 4, 77), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # User 77 may read.
    rules = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    path.touch()
    try:
        os.chown(path, 12, 34)
        os.setxattr(path, "system.posix_acl_access", rules)
    except OSError:
        pytest.skip("needs a disk with owners and access lists")
    files.write_files({path: b"new"})
    assert (path.stat().st_uid, path.stat().st_gid) == (12, 34)
    assert os.getxattr(path, "system.posix_acl_access") == rules


def test_a_brief_lock_is_outwaited(write, path, monkeypatch):
    fail(monkeypatch, os, "replace", errno.EACCES, {0, 1})
    write()
    assert path.stat().st_size


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks an open file")
@pytest.mark.parametrize("removing", [False, True])
def test_a_reader_that_lets_go_is_outwaited(path, monkeypatch, removing):
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        monkeypatch.setattr("time.sleep", lambda seconds: reader.close())
        files.remove_file(path) if removing else files.write_files({path: b"new"})
        assert reader.closed
    assert [each.read_bytes() for each in path.parent.iterdir()] == ([] if removing else [b"new"])


def test_a_lasting_lock_raises_and_leaves_no_draft(path, monkeypatch):
    path.write_bytes(b"old")
    fail(monkeypatch, os, "replace", errno.EACCES, range(9))
    with pytest.raises(PermissionError):
        files.write_files({path: b"new"})
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


def test_an_error_names_the_file_and_not_its_draft(path, monkeypatch):
    fail(monkeypatch, os, "fsync", errno.ENOSPC, {1})
    with pytest.raises(OSError, match=r"No space.*model\.[ch]'"):
        to_c(network(), path.parent)
    assert not list(path.parent.iterdir())


# Importing the package would take most of this test's time.
STALLED_SAVE = """
import pathlib, runpy, sys
def stall(file):
    file.write(b"slow")
    print(flush=True)
    sys.stdin.read()
runpy.run_path(sys.argv[1])["write_files"]({pathlib.Path(sys.argv[2]): stall})
"""


@pytest.mark.parametrize("killed", [True, False])
def test_a_save_removes_the_drafts_of_the_dead_only(path, killed):
    command = [sys.executable, "-c", STALLED_SAVE, files.__file__, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rival:
        rival.stdout.readline()
        (draft,) = path.parent.iterdir()
        if killed:
            rival.kill()
            rival.wait()
        files.write_files({path: b"quick"})
        assert draft.exists() != killed
    survivor = b"quick" if killed else b"slow"
    assert [each.read_bytes() for each in path.parent.iterdir()] == [survivor]


def test_another_machines_draft_is_left_for_a_day(path):
    fresh, stale, foreign = (
        path.with_name(f".gpu_mlp-00000000-99999999-{tail}.part")
        for tail in ("0" * 8, "1" * 8, "mine")
    )
    for each in (fresh, stale, foreign):
        each.touch()
    for each in (stale, foreign):
        os.utime(each, (1e9, 1e9))
    files.write_files({path: b""})
    assert set(path.parent.iterdir()) == {path, fresh, foreign}


def fitted_weights(**options):
    train(fitted := network(), X, y, max_iter=5, tol=0, checkpoint_interval=0, **options)
    return fitted.weights


@pytest.mark.parametrize(
    ("step", "code", "calls"),
    [("fsync", errno.ENOSPC, range(99)), ("replace", errno.EACCES, range(2, 99))],
    ids=["full", "locked"],
)
def test_a_checkpoint_that_cannot_be_written_warns_once(path, monkeypatch, step, code, calls):
    fail(monkeypatch, os, step, code, calls)
    with pytest.warns(RuntimeWarning, match="could not be written") as caught:
        weights = fitted_weights(checkpoint=path)
    assert len(caught) == 1
    assert np.array_equal(weights, fitted_weights())
    assert not list(path.parent.iterdir())


def test_checkpoints_go_on_once_there_is_room_and_one_that_stays_warns(path, monkeypatch):
    fail(monkeypatch, os, "fsync", errno.ENOSPC, {0, 1})
    fail(monkeypatch, Path, "unlink", errno.EACCES, range(2, 99))
    with (
        pytest.warns(RuntimeWarning, match="could not be removed"),
        pytest.warns(RuntimeWarning, match="could not be written"),
    ):
        weights = fitted_weights(checkpoint=path)
    assert np.array_equal(weights, fitted_weights())
    assert storage.read(path, "checkpoint", {})["runs"]


def test_a_mistaken_checkpoint_path_raises_before_training(path):
    path.touch()
    with pytest.raises(OSError, match="model.c"):
        fitted_weights(checkpoint=path / "fit.npz", callback=pytest.fail)
