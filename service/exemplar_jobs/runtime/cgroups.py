"""Reads a container's resource limits from Linux cgroups v1 or v2."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MEMBERSHIP = Path("/proc/self/cgroup")
ROOT = Path("/sys/fs/cgroup")
# Numba, Arrow and OpenBLAS each count the host's cores, unless their variable says otherwise.
_THREAD_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def _list_cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroups for `controller` and their ancestors, which may not exist."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(name.lstrip("/"))
            yield from (ROOT / controllers / level for level in (group, *group.parents))


def _read_integers(group: Path, *file_names: str) -> list[int]:
    """Return the integers in the files, or an empty list if one is missing or contains "max"."""
    with suppress(OSError, ValueError):
        return [int(word) for name in file_names for word in (group / name).read_text().split()]
    return []


def read_memory_limits() -> dict[int, int]:
    """Return each limit in bytes by its cgroup's inode, which is the same in every container."""
    return {
        group.stat().st_ino: limit
        for group in _list_cgroups("memory")
        for limit in _read_integers(group, "memory.max")
        or _read_integers(group, "memory.limit_in_bytes")
    }


def read_cpu_quota() -> float:
    """Return the CPU quota in cores, or infinity if there is none."""
    quotas = (
        _read_integers(group, "cpu.max")
        or _read_integers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for group in _list_cgroups("cpu")
    )
    return min(
        (allowed / period for allowed, period in filter(None, quotas) if allowed > 0),
        default=math.inf,
    )


def fit_threads_to_quota() -> None:
    """Limit thread pools to the CPU quota. Call it before importing numerical libraries."""
    quota = read_cpu_quota()
    if quota < math.inf and math.ceil(quota) < len(os.sched_getaffinity(0)):
        for name in _THREAD_VARIABLES:
            os.environ.setdefault(name, str(math.ceil(quota)))
