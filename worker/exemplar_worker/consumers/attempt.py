"""One attempt at a job: monitors the compute process, renews the lease, stores the outcome."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from exemplar_jobs.redis_store.records import Claim, QueueName
from exemplar_jobs.redis_store.worker_store import WorkerStore
from exemplar_jobs.runtime.logs import log
from exemplar_jobs.runtime.memory import make_out_of_memory_error
from exemplar_jobs.schemas import JobKind, ProblemError
from exemplar_worker.compute_process.messages import (
    Compiling,
    Failed,
    Message,
    Report,
    Run,
    Succeeded,
)
from exemplar_worker.consumers.memory_budget import MemoryBudget, get_resident_bytes
from exemplar_worker.consumers.process_handle import ChildDiedError, ComputeProcess

# How often the lease is renewed, and with it how soon a cancellation is noticed.
TICK_SECONDS = 0.1
# A job classified as small moves to the large queue once it exceeds both: its run time, and the
# time for which it has blocked another job.
OVERRUN_SECONDS = 2.0
MAX_BLOCKED_SECONDS = 0.25
COMPILING_PROGRESS = b'{"stage":"compiling","iteration":null,"n_clusters":null}'


@dataclass
class Shutdown:
    """Once `deadline` is set no job starts, and a job still running at it is requeued."""

    deadline: float | None = None

    @property
    def is_requested(self) -> bool:
        return self.deadline is not None

    @property
    def is_due(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline


@dataclass
class Attempt:
    store: WorkerStore
    claim: Claim
    child: ComputeProcess
    shutdown: Shutdown
    memory_budget: MemoryBudget
    next_queues: Callable[[], Sequence[QueueName]] = tuple
    """Called after the job succeeds. Returns the queues from which to claim the next job."""

    def run(self) -> Claim | None:
        """Run the job. Return the next job's claim, if completing this one made it."""
        self._start_time, is_large = time.monotonic(), self.claim.queue is QueueName.LARGE
        self._log("job_started", logging.INFO if is_large else logging.DEBUG)
        self._clock_start = self.child.read_clock()
        self._memory_limits = self.memory_budget.compute_limits()
        try:
            self.child.send(Run(self.claim, self._memory_limits.job_bytes))
            return self._monitor_job()
        except ChildDiedError:
            self.child.kill()
            exit_code = self.child.process.returncode
            status = self.store.report_crash(self.claim)
            self._log("job_crashed", logging.WARNING, status=status, exit_code=exit_code)
            return None
        except BaseException:
            # The child must not continue unmonitored. The job is requeued when its lease expires.
            self.child.kill()
            raise

    def _get_run_seconds(self) -> float:
        """The attempt's duration, without the time spent compiling kernels."""
        return self.child.read_clock() - self._clock_start

    def _monitor_job(self) -> Claim | None:
        next_tick, progress = self._start_time + TICK_SECONDS, None
        while True:
            remaining_seconds = self.claim.timeout_seconds - self._get_run_seconds()
            message = self.child.receive(min(next_tick - time.monotonic(), remaining_seconds))
            if isinstance(message, Report):
                progress = message.progress
            elif isinstance(message, Compiling):
                progress = COMPILING_PROGRESS
            elif message is not None:
                return self._finalize_job(message)
            now = time.monotonic()
            timed_out = self._get_run_seconds() >= self.claim.timeout_seconds
            if now >= next_tick or timed_out:
                if self._renew_or_interrupt(progress, timed_out=timed_out):
                    return None
                next_tick, progress = now + TICK_SECONDS, None

    def _renew_or_interrupt(self, progress: bytes | None, *, timed_out: bool) -> bool:
        """Renew the lease, and end the attempt if required. Return whether it ended."""
        blocked_seconds = self.store.renew_lease(self.claim, progress)
        # The compiler's memory is not the job's.
        checks_memory = not self.child.is_compiling
        if blocked_seconds is None:
            self._log("job_withdrawn")
        elif timed_out:
            detail = f"The job ran past its time limit of {self.claim.timeout_seconds:g} s."
            self._fail_job(Failed.from_error(ProblemError(504, "timeout", detail)))
        elif (
            checks_memory
            and get_resident_bytes(self.child) > self._memory_limits.compute_process_bytes
        ):
            self.child.kill()
            self._fail_job(
                Failed.from_error(
                    make_out_of_memory_error(self._memory_limits.job_bytes, self.claim.kind)
                )
            )
        elif checks_memory and self.memory_budget.should_evict(self.child, is_idle=False):
            self.child.kill()
            status = self.store.requeue_job(self.claim, QueueName.LARGE)
            self._log("job_moved_to_large_queue", status=status, reason="memory")
        elif self.shutdown.is_due:
            self._log("job_given_back", status=self.store.requeue_job(self.claim))
        elif self._is_overrunning(blocked_seconds):
            status = self.store.requeue_job(self.claim, QueueName.LARGE)
            self._log("job_moved_to_large_queue", status=status)
        else:
            return False
        final_message = self.child.stop_job()
        if isinstance(final_message, Succeeded):
            # The claim has been released, so this only frees the outputs.
            self.store.complete_job(self.claim, final_message.outputs, final_message.progress)
        return True

    def _is_overrunning(self, blocked_seconds: float) -> bool:
        # An internal job stays, as it would wait there for jobs that may take hours.
        return (
            self.child.role != "large"
            and self.claim.kind in list(JobKind)
            and self._get_run_seconds() > OVERRUN_SECONDS
            and blocked_seconds > MAX_BLOCKED_SECONDS
        )

    def _finalize_job(self, message: Message) -> Claim | None:
        if isinstance(message, Succeeded):
            status, next_claim = self.store.complete_and_claim_next(
                self.claim, message.outputs, message.progress, self.next_queues()
            )
            self._log("job_ended", status=status)
            return next_claim
        if isinstance(message, Failed):
            self._fail_job(message)
        else:
            self._log("job_unfinished", logging.WARNING, status=self.store.report_crash(self.claim))
        return None

    def _fail_job(self, failure: Failed) -> None:
        status = self.store.fail_job(self.claim, failure.problem)
        level = logging.ERROR if failure.log_fields else logging.INFO
        self._log("job_ended", level, status=status, code=failure.code, **failure.log_fields)

    def _log(self, event: str, level: int = logging.INFO, **fields: object) -> None:
        log(
            event,
            level,
            job_id=self.claim.id,
            kind=self.claim.kind,
            attempt=self.claim.attempt,
            seconds=round(time.monotonic() - self._start_time, 4),
            **fields,
        )
