"""Find the cores and the main memory that this process may use, and who else shares them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from nasq.job_code.requirements import short_hash
from nasq.model.members import Pool
from nasq.spec.memory import MB
from nasq.worker.host.network import this_kernel

_CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """Return how many cores this process may use."""
    return core_pool().size


def core_pool() -> Pool:
    """Return this process's cores: those that it may run on, or fewer if a cgroup has a quota."""
    allowed = list(range(os.cpu_count() or 1))
    if hasattr(os, "sched_getaffinity"):
        allowed = sorted(os.sched_getaffinity(0))
    pools = [_pool("cores", allowed, len(allowed))]
    for folder in _cgroups("cpu"):
        numbers = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers) == 2:
            quota, period = numbers
            pools.append(_pool("cores", folder.stat().st_ino, max(quota // period, 1)))
    return min(pools, key=lambda pool: pool.size)


def memory_pool() -> Pool:
    """Return this process's main memory in MB: the machine's, or less if a cgroup has a limit."""
    pools = [_pool("memory", None, psutil.virtual_memory().total // MB)]
    for folder in _cgroups("memory"):
        for limit in _numbers(folder, "memory.max", "memory.limit_in_bytes"):
            pools.append(_pool("memory", folder.stat().st_ino, limit // MB))
    return min(pools, key=lambda pool: pool.size)


def memory_kills() -> int:
    """Return how many processes Linux has killed for lack of memory since it started, in any cgroup."""
    with suppress(OSError):
        found = re.search(rb"^oom_kill (\d+)", Path("/proc/vmstat").read_bytes(), re.MULTILINE)
        if found:
            return int(found[1])
    return 0


def _pool(resource: str, place: object, size: int) -> Pool:
    return Pool(id=f"{resource}-{short_hash(this_kernel(), place)}", size=size)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of those above it, in version 2 and in version 1."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = _CGROUPS / controllers
                own = root / path.lstrip("/")
                yield from (folder for folder in (own, *own.parents) if folder.is_relative_to(root))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Return the numbers in a cgroup's files, where they exist. `max` and -1, for no limit, are skipped."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
