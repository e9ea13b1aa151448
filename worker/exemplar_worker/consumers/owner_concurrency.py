"""Limits each owner to one of the small-queue consumer and its spares."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from exemplar_jobs.redis_store.records import Claim
from exemplar_worker.consumers.process_handle import ComputeProcess

# A job counts as blocking others once it has run this long.
BLOCKING_SECONDS = 0.1


class _RunningJob(NamedTuple):
    owner: str
    start_time: float

    @property
    def is_blocking(self) -> bool:
        return time.monotonic() - self.start_time > BLOCKING_SECONDS


class OwnerConcurrencyLimiter:
    """Tracks the owner of each consumer's job. Consumers are keyed by their compute process."""

    def __init__(self, small: ComputeProcess) -> None:
        self._small = small
        self._running_jobs: dict[ComputeProcess, _RunningJob] = {}
        # Held while a spare claims, so that no other consumer proceeds without seeing the claim.
        self._lock = threading.Lock()

    def list_owners(self) -> list[str]:
        return [job.owner for job in list(self._running_jobs.values())]

    def count_blocking_jobs(self) -> int:
        return sum(job.is_blocking for job in list(self._running_jobs.values()))

    def claim_for_spare(
        self, spare: ComputeProcess, claim_excluding: Callable[[list[str]], Claim | None]
    ) -> Claim | None:
        """If the small-queue consumer is blocked, claim a job of an owner with none running."""
        with self._lock:
            small_job = self._running_jobs.get(self._small)
            claim = (
                claim_excluding(self.list_owners()) if small_job and small_job.is_blocking else None
            )
            self._record_job(spare, claim)
            return claim

    @contextmanager
    def track_job(self, child: ComputeProcess, claim: Claim) -> Iterator[None]:
        self._record_job(child, claim)
        try:
            yield
        finally:
            self.release_slot(child)

    def release_slot(self, child: ComputeProcess) -> None:
        with self._lock:
            self._running_jobs.pop(child, None)

    def _record_job(self, child: ComputeProcess, claim: Claim | None) -> None:
        if claim and child.role != "large":
            self._running_jobs[child] = _RunningJob(claim.owner, time.monotonic())
