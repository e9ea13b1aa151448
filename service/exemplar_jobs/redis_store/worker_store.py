"""The workers' store operations: claiming jobs and ending attempts."""

from collections.abc import Sequence
from typing import Any

from exemplar_jobs.redis_store.connection import (
    Connection,
    generate_id,
    pairs_to_dict,
    to_milliseconds,
)
from exemplar_jobs.redis_store.records import Claim, Handle, QueueName


class WorkerStore(Connection):
    """Methods that end an attempt return the job's new status, or None if the claim is stale."""

    def claim_job(self, job_id: str, lease_seconds: float) -> Claim | None:
        """Claim job `job_id` for `lease_seconds`. Return None if it is no longer queued."""
        token, lease_ms = generate_id(), to_milliseconds(lease_seconds)
        claim_fields = self.run("claim", id=job_id, token=token, lease_ms=lease_ms)
        return (
            None if claim_fields is None else _decode_claim(job_id, claim_fields, token, lease_ms)
        )

    def find_next_small_job(self, *excluded_owners: str) -> str | None:
        """Return the id of the next small job whose owner is not in `excluded_owners`."""
        job_id = self.try_once("find_next_small_job", excluded_owners=excluded_owners)
        return job_id.decode() if job_id else None

    def count_keys(self) -> int:
        """Return the number of API keys."""
        return int(self.try_once("count_keys"))

    def renew_lease(self, claim: Claim, progress: bytes | None) -> float | None:
        """Extend the lease. Return the next small job's wait in seconds, or None if stale."""
        waited_ms = self.run(
            "renew", id=claim.id, token=claim.token, lease_ms=claim.lease_ms, progress=progress
        )
        return None if waited_ms is None else int(waited_ms) / 1000

    def complete_job(self, claim: Claim, outputs: dict[str, Handle], progress: bytes) -> str | None:
        return self._end_attempt("succeed", claim, payloads=outputs, progress=progress)

    def complete_and_claim_next(
        self, claim: Claim, outputs: dict[str, Handle], progress: bytes, queues: Sequence[QueueName]
    ) -> tuple[str | None, Claim | None]:
        """Finish the job. Return its status, and a claim from the first non-empty of `queues`."""
        token, lease_ms = generate_id(), claim.lease_ms
        status, claimed = self.run(
            "succeed_and_claim",
            id=claim.id,
            token=claim.token,
            payloads=outputs,
            progress=progress,
            next={"queues": queues, "token": token, "lease_ms": lease_ms},
        )
        next_claim = claimed and _decode_claim(claimed[0].decode(), claimed[1], token, lease_ms)
        return status and status.decode(), next_claim

    def fail_job(self, claim: Claim, problem: bytes) -> str | None:
        return self._end_attempt("fail", claim, problem=problem)

    def report_crash(self, claim: Claim) -> str | None:
        """Requeue the job, or fail it if this was its last attempt."""
        return self._end_attempt("report_crash", claim)

    def requeue_job(self, claim: Claim, queue: QueueName | None = None) -> str | None:
        """Requeue the job, on `queue` if given, without counting this attempt."""
        return self._end_attempt("requeue_job", claim, queue=queue)

    def _end_attempt(self, operation: str, claim: Claim, **arguments: Any) -> str | None:
        status = self.run(operation, id=claim.id, token=claim.token, **arguments)
        return status.decode() if status else None


def _decode_claim(job_id: str, claim_fields: list[Any], token: str, lease_ms: int) -> Claim:
    kind, queue, header, timeout_ms, attempt, payloads, owner = claim_fields
    job = kind.decode(), QueueName(queue.decode()), header, int(timeout_ms) / 1000
    return Claim(job_id, *job, pairs_to_dict(payloads), attempt, token, lease_ms, owner.decode())
