"""The limits of containers and batch jobs, read from a mock of Linux's files."""

import math
import sys

import psutil
import pytest

from gpu_mlp import Network, cgroups, resources

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")
MB = 10**6


def forget():
    cgroups._groups_that_limit_memory.cache_clear()
    resources._free_memory.cache_clear()


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """Mounts the branch `root` of a tree of groups, and puts this process in `member`."""

    def build(version, member, groups, root="/"):
        controllers, kind = ("cpu,memory", "cgroup") if version == 1 else ("", "cgroup2")
        (tmp_path / "cgroup").write_text(f"2:pids:/other\n1:{controllers}:{member}\n")
        (tmp_path / "mountinfo").write_text(
            "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
            f"30 20 0:26 {root} {tmp_path}/tree rw shared:4 - {kind} cgroup rw,{controllers}\n"
        )
        for group, files in groups.items():
            (folder := tmp_path / "tree" / group).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (folder / name).write_text(f"{content}\n")
        forget()

    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    yield build
    forget()


def memory(version, limit, used, cached=0):
    if version == 1:
        stat = f"hierarchical_memory_limit {limit or 2**63 - 4096}\ntotal_active_file {cached // 2}"
        stat += f"\ntotal_inactive_file {cached // 2}\nactive_file 0\ninactive_file 0"
        return {"memory.stat": stat, "memory.usage_in_bytes": used}
    return {
        "memory.stat": f"anon 1\nactive_file {cached // 2}\ninactive_file {cached // 2}",
        "memory.max": limit or "max",
        "memory.high": "max",
        "memory.current": used,
    }


@pytest.mark.parametrize("version", [1, 2])
class TestMemory:
    def test_a_jobs_limit_binds_its_steps_and_cached_files_are_free(self, confine, version):
        groups = {
            "job": memory(version, 100 * MB, 90 * MB, cached=30 * MB),
            "job/step": memory(version, 80 * MB, 10 * MB),
            "job/step/task": memory(version, None, 10 * MB),
        }
        confine(version, "/job/step/task", groups)
        assert resources.free_memory() == 40 * MB
        with pytest.raises(MemoryError, match="38.1 MiB are available"):
            Network([2000, 2000, 1])

    def test_a_container_sees_its_group_at_the_top(self, confine, version):
        confine(version, "/docker/a", {"": memory(version, 50 * MB, 20 * MB)}, root="/docker/a")
        assert resources.free_memory() == 30 * MB

    def test_nothing_is_free_past_the_limit(self, confine, version):
        confine(version, "/", {"": memory(version, MB, 2 * MB)})
        assert resources.free_memory() == 0

    def test_no_limit_leaves_nothing_to_read_again(self, confine, version):
        confine(version, "/a/b", {"a": memory(version, None, MB), "a/b": {"memory.stat": "odd"}})
        assert cgroups.spare_memory() == math.inf


def test_the_level_at_which_a_group_is_throttled_counts(confine):
    confine(2, "/", {"": memory(2, 90 * MB, 10 * MB) | {"memory.high": 60 * MB}})
    assert resources.free_memory() == 50 * MB


def test_a_limit_on_addresses_counts(confine, monkeypatch):
    limit = psutil.Process().memory_info().vms + 300 * MB
    monkeypatch.setattr("resource.getrlimit", lambda kind: (limit, limit))
    forget()
    assert resources.free_memory() == pytest.approx(300 * MB, abs=50 * MB)


def quota(version, microseconds):
    if version == 1:
        return {"cpu.cfs_quota_us": microseconds or -1, "cpu.cfs_period_us": 50_000}
    return {"cpu.max": f"{microseconds or 'max'} 50000"}


@pytest.mark.parametrize("version", [1, 2])
def test_the_tightest_quota_of_time_binds(confine, version):
    groups = {"a": quota(version, 125_000), "a/b": quota(version, None), "c": quota(version, None)}
    confine(version, "/a/b", groups)
    assert cgroups.cpu_quota() == 2.5
    confine(version, "/c", groups)
    assert cgroups.cpu_quota() == math.inf
