"""What the machine, or the container, can give."""

import os
from functools import cache

from unstick.process.procfs import number_after, read_text
from unstick.process.tuples import NamedTuple
from unstick.units import GB, MB

# Limit, usage, and the prefix of the hierarchy's totals in memory.stat, for cgroup v2 and v1.
_CGROUP_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


class Memory(NamedTuple):
    available: int
    capacity: int
    name: bytes = b"host"

    @property
    def spare(self) -> int:
        """What can be used before swap or the OOM killer is near."""
        return self.available - min(max(self.capacity // 16, 96 * MB), GB)


def memory() -> Memory:
    """The tightest of the host and the cgroups around this process."""
    return min(memories(), key=lambda pool: pool.spare)


def memories() -> list[Memory]:
    """The cgroups that limit this process, innermost first, and then the host."""
    pools = []
    for name, directory, (limit_file, usage_file, prefix) in _limiting_cgroups():
        if (limit := read_text(f"{directory}/{limit_file}").strip()).isdigit():
            counts = read_text(f"{directory}/memory.stat")
            page_cache = number_after(counts, f"{prefix}inactive_file") + number_after(counts, f"{prefix}active_file")
            used = int(read_text(f"{directory}/{usage_file}") or 0) - page_cache
            pools.append(Memory(int(limit) - used, int(limit), name))
    return [*pools, _host_memory()]


@cache
def cores() -> int:
    counts = [len(os.sched_getaffinity(0))]
    for directory in _cgroups("cpu"):
        quota = "".join(read_text(f"{directory}/cpu.{name}") for name in ("max", "cfs_quota_us", "cfs_period_us"))
        if quota[:1].isdigit():
            share, period = map(int, quota.split())
            counts.append(max(1, share // period))
    return min(counts)


def machine() -> str:
    """Equal where compile times can be compared."""
    lines = read_text("/proc/cpuinfo").splitlines()
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith(("model name", "CPU part"))), "")
    return f"{os.uname().machine} {model}"


def _host_memory() -> Memory:
    counts = read_text("/proc/meminfo")
    return Memory(number_after(counts, "MemAvailable:") * 1024, number_after(counts, "MemTotal:") * 1024)


@cache
def _limiting_cgroups() -> list[tuple[bytes, str, tuple[str, str, str]]]:
    capacity = _host_memory().capacity
    found = []
    for directory in reversed(_cgroups("memory")):
        limits = [(read_text(f"{directory}/{files[0]}").strip(), files) for files in _CGROUP_FILES]
        limit, files = min(((int(text), files) for text, files in limits if text.isdigit()), default=(capacity, None))
        if files and limit < capacity:
            found.append((b"c%x" % os.stat(directory).st_ino, directory, files))
    return found


@cache
def _cgroups(controller: str) -> list[str]:
    """This process's cgroup and its ancestors. In a container only the topmost may be visible."""
    directories = []
    for line in read_text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = [part for part in path.split("/") if part]
            root = f"/sys/fs/cgroup/{controllers and controller}"
            directories += [os.path.join(root, *parts[:depth]) for depth in range(len(parts) + 1)]
    return [directory for directory in directories if os.path.isdir(directory)]
