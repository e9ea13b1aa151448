"""A worker's memory budget, shared by its compute processes."""

from contextlib import suppress

import psutil

from exemplar_jobs.redis_store.worker_registry import WorkerRegistration
from exemplar_jobs.runtime.memory import (
    RESERVED_BYTES,
    MemoryLimits,
    compute_memory_limits,
    list_memory_pools,
)
from exemplar_jobs.runtime.settings import Settings
from exemplar_worker.consumers.process_handle import ComputeProcess


def get_resident_bytes(child: ComputeProcess) -> int:
    """Return the resident bytes, excluding mapped files, whose pages the OS can evict."""
    with suppress(psutil.NoSuchProcess):
        memory = psutil.Process(child.process.pid).memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0


class MemoryBudget:
    """Any consumer may run a job of the full budget. On conflict, the small job is requeued."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pools = list_memory_pools()
        self.registration = WorkerRegistration(settings.get_redis_url(), self._pools)
        self.children: list[ComputeProcess] = []

    def compute_limits(self) -> MemoryLimits:
        """Compute the current limits, which depend on the number of live workers."""
        return compute_memory_limits(self._settings, self._pools, self.registration.workers_by_pool)

    def should_evict(self, child: ComputeProcess, *, is_idle: bool) -> bool:
        """Whether `child` must be killed to free memory. An idle one may hold caches."""
        return (
            (is_idle or child.role != "large")
            and get_resident_bytes(child) > RESERVED_BYTES
            and sum(map(get_resident_bytes, self.children)) > self.compute_limits().worker_bytes
        )
