"""What Linux's control groups allow this process: the limits of Docker, Kubernetes and Slurm.

The host's totals do not show them. A group's limit binds all the groups within it, and Slurm sets
one on the job, above the process's own group, so every visible ancestor is read.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

PROCESS = Path("/proc/self")
UNLIMITED = 2**62  # Version 1 writes "no limit" as a number just under 2**63.


def spare_memory() -> float:
    """Bytes until the nearest limit, or infinity."""
    return min(map(_spare_memory, _groups_that_limit_memory()), default=math.inf)


def cpu_quota() -> float:
    """How many cores' worth of time is allowed, or infinity."""
    return min(map(_cpu_quota, _groups("cpu")), default=math.inf)


@cache
def _groups_that_limit_memory() -> list[Path]:
    return [group for group in _groups("memory") if _spare_memory(group) < UNLIMITED]


def _spare_memory(group: Path) -> float:
    """Cached files count as use, but the kernel drops them before it kills a process."""
    try:
        usage = {name: int(n) for name, n in map(str.split, _lines(group / "memory.stat"))}
        if "hierarchical_memory_limit" in usage:  # Version 1.
            cached = usage["total_active_file"] + usage["total_inactive_file"]
            limit: float = usage["hierarchical_memory_limit"]
            (used,) = _numbers(group / "memory.usage_in_bytes")
        else:
            cached = usage["active_file"] + usage["inactive_file"]
            # Past memory.high a process is not killed, but is slowed almost to a stop.
            limit = min(*_numbers(group / "memory.max"), *_numbers(group / "memory.high"))
            (used,) = _numbers(group / "memory.current")
    except (OSError, KeyError, ValueError):  # The group does not control memory.
        return math.inf
    return limit - used + cached


def _cpu_quota(group: Path) -> float:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (number for file in files for number in _numbers(group / file))
            if quota > 0:
                return quota / period
    return math.inf


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of its ancestors, in either version."""
    with suppress(OSError, ValueError):
        # Version 2 has one tree, which lists no controllers.
        memberships = [line.split(":", 2) for line in _lines(PROCESS / "cgroup")]
        paths = {name: Path(path) for _, names, path in memberships for name in names.split(",")}
        for mount in _lines(PROCESS / "mountinfo"):
            _, _, _, root, folder, *_, kind, _, options = mount.split(" ")
            if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
                path = paths.get("" if kind == "cgroup2" else controller)
                # A container has only its own branch of the tree mounted.
                if path is not None and path.is_relative_to(root):
                    group = path.relative_to(root)
                    yield from (folder / each for each in (group, *group.parents))


def _lines(file: Path) -> list[str]:
    return file.read_text("utf-8", "surrogateescape").splitlines()


def _numbers(file: Path) -> list[float]:
    return [math.inf if word == b"max" else int(word) for word in file.read_bytes().split()]
