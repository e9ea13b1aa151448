"""Divides the available memory among workers, jobs and Redis."""

import os
import resource
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from exemplar_jobs.runtime import cgroups
from exemplar_jobs.runtime.settings import Settings
from exemplar_jobs.schemas import ProblemError

MIB = 1024**2
# Fractions of the usable memory. The remainder is for the API and the operating system.
WORKER_MEMORY_FRACTION = 0.75
REDIS_MEMORY_FRACTION = 0.15
# Also a fraction of the usable memory. It leaves the workers memory for kernels and small jobs.
JOB_MEMORY_FRACTION = 0.55
# The core plans within the budget. The margin covers estimation errors and the loaded kernels.
BUDGET_MARGIN_FACTOR = 1.25
COMPUTE_PROCESS_BASE_BYTES = 768 * MIB
# The minimum for each compute process: enough for its libraries and a small job.
RESERVED_BYTES = 256 * MIB

ADVICE_BY_KIND = {
    "inspect": "Save the numbers as an uncompressed .npy file, which needs no reading",
    "export": "Take the labels from the job's JSON",
    "plot": "Draw a job of fewer rows",
}

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class MemoryLimits(NamedTuple):
    """One worker's memory limits, in bytes."""

    worker_bytes: int
    """The limit for all its compute processes together."""
    compute_process_bytes: int
    """The limit for one compute process, above which its job is stopped."""
    job_bytes: int
    """The budget within which a job plans."""


def list_memory_pools() -> dict[str, int]:
    """Return the byte limits of the host and of each enclosing cgroup, by unique pool name."""
    host_id = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else socket.gethostname()
    pools = {f"{host_id}/{group}": limit for group, limit in cgroups.read_memory_limits().items()}
    return {host_id: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), **pools}


def _get_process_limits() -> list[int]:
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]


def get_usable_memory() -> int:
    """Return the minimum of the host's memory, the cgroup limits and the process's rlimits."""
    return min([*list_memory_pools().values(), *_get_process_limits()])


def compute_max_resident_bytes(job_bytes: int) -> int:
    """Return the resident bytes above which a job with budget `job_bytes` is stopped."""
    return int(job_bytes * BUDGET_MARGIN_FACTOR) + COMPUTE_PROCESS_BASE_BYTES


def compute_memory_limits(
    settings: Settings, pools: Mapping[str, int], workers_by_pool: Mapping[str, int]
) -> MemoryLimits:
    """Return one worker's limits, from the smallest per-worker portion of any of `pools`."""
    pool_portions = (
        size // max(settings.workers, workers_by_pool.get(name, 1)) for name, size in pools.items()
    )
    portion = min([*pool_portions, *_get_process_limits()])
    worker_bytes = int(portion * WORKER_MEMORY_FRACTION)
    job_bytes = settings.job_memory_bytes or int(portion * JOB_MEMORY_FRACTION)
    child_bytes = compute_max_resident_bytes(job_bytes)
    if settings.job_memory_bytes:
        worker_bytes = max(worker_bytes, child_bytes + RESERVED_BYTES)
    else:
        child_bytes = max(min(child_bytes, worker_bytes - RESERVED_BYTES), RESERVED_BYTES)
    return MemoryLimits(
        worker_bytes, child_bytes, min(job_bytes, int(child_bytes / BUDGET_MARGIN_FACTOR))
    )


def compute_local_redis_quota(settings: Settings) -> int:
    """Return `max_redis_bytes` for a local Redis, which must fit in memory to restart."""
    if "max_redis_bytes" in settings.model_fields_set:
        return settings.max_redis_bytes
    return min(settings.max_redis_bytes, int(get_usable_memory() * REDIS_MEMORY_FRACTION))


def make_out_of_memory_error(budget: int, kind: str) -> ProblemError:
    """Return the error for a job of `kind` that exceeded `budget` bytes while running."""
    advice = ADVICE_BY_KIND.get(kind, "Send fewer rows or columns")
    return ProblemError(
        422,
        "memory_budget_exceeded",
        f"This needs more than the {budget / MIB:,.0f} MiB that one job may use. {advice}, or "
        "raise job_memory_bytes.",
    )
