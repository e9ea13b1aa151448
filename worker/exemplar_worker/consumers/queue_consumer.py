"""A queue consumer: an RQ worker that runs one job at a time in its compute process.

It uses RQ's reliable dequeue and worker registry. It omits the rest of RQ's work loop, which spends
many round trips on states that the store sets in one atomic step.
"""

import logging
import os
import socket
import time
from contextlib import suppress

from redis import RedisError
from rq import Queue, SimpleWorker, worker_registration
from rq.exceptions import DequeueTimeout
from rq.serializers import JSONSerializer
from rq.utils import now

from exemplar_jobs.redis_store.records import Claim, QueueName
from exemplar_jobs.redis_store.worker_store import WorkerStore
from exemplar_jobs.runtime.logs import describe_error, log
from exemplar_jobs.runtime.settings import Settings
from exemplar_worker.consumers.attempt import Attempt, Shutdown
from exemplar_worker.consumers.memory_budget import MemoryBudget
from exemplar_worker.consumers.owner_concurrency import OwnerConcurrencyLimiter
from exemplar_worker.consumers.process_handle import ChildDiedError, ComputeProcess

# A consumer blocks on its first queue. While that is empty it polls the others, in this order.
QUEUES_BY_ROLE = {
    "small": (QueueName.SMALL, QueueName.BULK),
    "spare": (QueueName.SMALL, QueueName.BULK),
    "large": (QueueName.LARGE, QueueName.SMALL, QueueName.BULK),
}
IDLE_SECONDS = 0.2
# The poll interval of a consumer that must skip an owner's jobs, and so cannot block on a queue.
POLL_SECONDS = 0.02
REGISTRATION_SECONDS = 5


class QueueConsumer(SimpleWorker):
    def __init__(
        self,
        settings: Settings,
        shutdown: Shutdown,
        child: ComputeProcess,
        memory_budget: MemoryBudget,
        limiter: OwnerConcurrencyLimiter,
    ) -> None:
        self._store = WorkerStore(settings.get_redis_url())
        super().__init__(
            [f"exemplar-{queue}" for queue in QUEUES_BY_ROLE[child.role]],
            connection=self._store.redis,
            serializer=JSONSerializer,
            worker_ttl=REGISTRATION_SECONDS,
            prepare_for_work=False,
        )
        self.hostname, self.pid, self.birth_date = socket.gethostname(), os.getpid(), now()
        self._lease_seconds = settings.lease_seconds
        self._memory_budget, self._limiter = memory_budget, limiter
        memory_budget.children.append(child)
        self._shutdown_state, self._child, self._state = shutdown, child, "idle"

    def run(self) -> None:
        """Work until shut down, or until a child cannot start."""
        try:
            while not self._shutdown_state.is_requested:
                was_ready = self._child.is_ready
                if self._child.wait_until_ready(IDLE_SECONDS) and was_ready:
                    self._take_next_job()
                else:
                    self.register()
        except ChildDiedError:
            log("child_cannot_start", logging.ERROR, lane=self._child.role)
        finally:
            self._child.is_ready = False
            self._child.kill()
            with suppress(RedisError), self.connection.pipeline() as pipeline:
                worker_registration.unregister(self, pipeline)
                pipeline.delete(self.key)
                pipeline.execute()

    def register(self) -> None:
        """Register with RQ for `REGISTRATION_SECONDS`, if the compute process is ready."""
        if not self._child.is_ready:
            return
        self.last_heartbeat = now()
        with suppress(RedisError), self.connection.pipeline() as pipeline:
            pipeline.hset(self.key, mapping={**self.serialize(), "state": self.get_state()})
            pipeline.expire(self.key, REGISTRATION_SECONDS)
            worker_registration.register(self, pipeline)
            pipeline.execute()

    def _dequeue_job(self, queue: Queue, timeout: float | None) -> str | None:
        with suppress(DequeueTimeout):
            # Redis takes fractions of a second.
            if entry := Queue.lmove(self.connection, queue.key, timeout):  # type: ignore[arg-type]
                return str(entry[1], "ascii")
        return None

    def _claim_job(self, job_id: str | None) -> Claim | None:
        if job_id is None or not self._child.wait_until_ready(0):
            return None
        return self._store.claim_job(job_id, self._lease_seconds)

    def _claim_excluding(self, owners: list[str]) -> Claim | None:
        return self._claim_job(self._store.find_next_small_job(*owners))

    def _claim_next(self) -> Claim | None:
        """Claim the next job, or return None after a short wait."""
        if self._child.role == "spare":
            claim = self._limiter.claim_for_spare(self._child, self._claim_excluding)
        elif self._child.role == "small" and (owners := self._limiter.list_owners()):
            claim = self._claim_excluding(owners)
        else:
            job_ids = filter(None, (self._dequeue_job(queue, None) for queue in self.queues))
            return self._claim_job(
                next(job_ids, None) or self._dequeue_job(self.queues[0], IDLE_SECONDS)
            )
        if claim is None:
            time.sleep(POLL_SECONDS)
        return claim

    def _get_next_queues(self) -> tuple[QueueName, ...]:
        """The queues whose first job this consumer may take, whoever owns it."""
        role = self._child.role
        self._limiter.release_slot(self._child)
        is_limited = role == "spare" or (role == "small" and self._limiter.list_owners())
        return () if is_limited or self._shutdown_state.is_requested else QUEUES_BY_ROLE[role]

    def _run_attempt(self, claim: Claim) -> Claim | None:
        """Returns the next claim, if there is one already."""
        child, shutdown = self._child, self._shutdown_state
        with self._limiter.track_job(child, claim):
            attempt = Attempt(
                self._store, claim, child, shutdown, self._memory_budget, self._get_next_queues
            )
            next_claim = attempt.run()
            # A job that killed the compute process counts as blocking until that has restarted.
            while not (next_claim or shutdown.is_requested or child.wait_until_ready(IDLE_SECONDS)):
                pass
        return next_claim

    def _take_next_job(self) -> None:
        try:
            if claim := self._claim_next():
                self._state = "busy"
                while claim:
                    claim = self._run_attempt(claim)
            elif self._child.is_ready and self._memory_budget.should_evict(
                self._child, is_idle=True
            ):
                self._child.kill()
        except RedisError as error:
            # The reaper requeues the job, if there was one.
            log("lane_interrupted", logging.DEBUG, **describe_error(error))
            time.sleep(IDLE_SECONDS)
        finally:
            self._state = "idle"
