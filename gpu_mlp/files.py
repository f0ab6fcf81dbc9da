"""Replacing and removing files, so that a failure or a crash leaves the earlier ones whole.

Each file is written as a draft in its own folder, and then renamed. A private temporary folder
would not do: on Windows a file keeps the access rules of the folder that it was made in.
"""

import ctypes
import hashlib
import os
import platform
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

import psutil

Content = bytes | Callable[[BinaryIO], object]

LOCK_WAITS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0, 1.0)  # Seconds between tries at a locked file.
ABANDONED_AFTER = 24 * 3600  # Seconds without a write, for a draft whose writer we cannot see.
_DRAFT = re.compile(r"\.gpu_mlp-(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,10})-[0-9a-f]{8}\.part")


def write_files(contents: Mapping[Path, Content]) -> None:
    """Write bytes, or what a function writes, to each path. None moves in until all are written."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            target = path.resolve()  # A link stays a link.
            target.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned_drafts(target.parent)
            name = f".gpu_mlp-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}.part"
            drafts[draft := target.with_name(name)] = target
            _write_draft(draft, target, content)
        for draft, target in drafts.items():
            _outwait_locks(partial(draft.replace, target))
    finally:
        for draft in drafts:
            with suppress(OSError):
                remove_file(draft)


def remove_file(path: Path) -> None:
    _outwait_locks(partial(path.unlink, missing_ok=True))


def _outwait_locks(action: Callable[[], object]) -> None:
    """Virus scanners and indexers open new files, and Windows cannot move or remove an open one."""
    for wait in LOCK_WAITS:
        with suppress(PermissionError):
            action()
            return
        time.sleep(wait)
    action()


def _write_draft(draft: Path, target: Path, content: Content) -> None:
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # There may be no earlier file, or no permissions on this disk.
                _copy_permissions(target, draft)
            if isinstance(content, bytes):
                file.write(content)
            else:
                content(file)
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could leave the new name on an empty file.
    except OSError as error:
        if error.errno is not None:
            error.filename = str(target)  # The draft's name means nothing to the user.
        raise


if sys.platform == "win32":

    def _copy_permissions(source: Path, target: Path) -> None:
        security, size, access_list = ctypes.windll.advapi32, ctypes.c_ulong(), 4
        security.GetFileSecurityW(str(source), access_list, None, 0, ctypes.byref(size))
        rules = ctypes.create_string_buffer(size.value)
        if security.GetFileSecurityW(str(source), access_list, rules, size, ctypes.byref(size)):
            security.SetFileSecurityW(str(target), access_list, rules)

else:

    def _copy_permissions(source: Path, target: Path) -> None:
        status = source.stat()
        # Apart, since a member may give a file to a group, but only root to another user.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(target, owner, group)
        shutil.copymode(source, target)
        if sys.platform == "linux":
            access_list = "system.posix_acl_access"
            os.setxattr(target, access_list, os.getxattr(source, access_list))


def _remove_abandoned_drafts(folder: Path) -> None:
    """Those of saves that were killed. A draft's name says which process is writing it."""
    for draft in folder.glob(".gpu_mlp-*.part"):
        if writer := _DRAFT.fullmatch(draft.name):
            with suppress(OSError, OverflowError):  # Another save may be removing it too.
                dead = writer["machine"] == _machine() and not psutil.pid_exists(int(writer["pid"]))
                if dead or time.time() - draft.stat().st_mtime > ABANDONED_AFTER:
                    draft.unlink()


@cache
def _machine() -> str:
    """A tag shared by processes that see each other's ids. A container has ids of its own."""
    identity = platform.node()
    with suppress(OSError):
        identity += os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]
