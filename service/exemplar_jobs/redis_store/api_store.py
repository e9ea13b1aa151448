"""The API's store operations. Every lookup is scoped to an owner."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from exemplar_jobs.redis_store.acknowledgement import Durability
from exemplar_jobs.redis_store.connection import AsyncConnection, pairs_to_dict, to_milliseconds
from exemplar_jobs.redis_store.payloads import ApiPayloads
from exemplar_jobs.redis_store.quotas import Quota
from exemplar_jobs.redis_store.records import (
    BatchRecord,
    DatasetRecord,
    Handle,
    Idempotency,
    JobRecord,
    NewJob,
    NewWebhook,
    PayloadReference,
    ServiceMetrics,
)
from exemplar_jobs.schemas import JobStatus, Limits

# The owner of internal jobs. No API key maps to it.
INTERNAL_OWNER = "internal"
_UNSUCCESSFUL_STATUSES = (JobStatus.FAILED, JobStatus.CANCELLED)


class ApiStore(AsyncConnection):
    def __init__(
        self,
        url: str,
        limits: Limits,
        storage_url: str | None,
        durability: Durability | None = None,
    ) -> None:
        super().__init__(url, limits, durability)
        self.payloads = ApiPayloads(self, url, storage_url)
        self.quota = Quota.from_limits(limits)

    async def replay(self, owner: str, idempotency: Idempotency) -> JobRecord | BatchRecord | None:
        """Return the job or batch created by an earlier request with `idempotency`, or None."""
        if await self.run("replay", owner=owner, idempotency=idempotency) is None:
            return None
        # The earlier request may have failed because its write was not durable.
        previous = await self.run_durably("replay", owner=owner, idempotency=idempotency)
        if previous is None:
            return None
        self.check_outcome(previous[0])
        return _decode_record(previous[1])

    async def accept(
        self,
        owner: str,
        jobs: list[NewJob],
        batch_id: str | None,
        idempotency: Idempotency | None,
        batch_webhook: NewWebhook | None = None,
    ) -> JobRecord | BatchRecord:
        """Accept `jobs` atomically. Return the job or batch, or on a replay the original one."""
        outcome, fields = await self.run_durably(
            "accept",
            owner=owner,
            jobs=jobs,
            batch=batch_id,
            webhook=batch_webhook,
            idempotency=idempotency,
            quota=self.quota,
        )
        if outcome != b"accepted":
            await self.payloads.unstage(handle for job in jobs for handle in job.staged_handles)
        self.check_outcome(outcome)
        return _decode_record(fields)

    async def accept_internal(self, account: str, job: NewJob) -> None:
        """Accept the internal `job`, charging its runtime and bytes to the owner `account`."""
        outcome = await self.run_durably(
            "accept_internal", owner=INTERNAL_OWNER, account=account, job=job, quota=self.quota
        )
        self.check_outcome(outcome)

    async def read_job(self, owner: str, job_id: str, payload: str | None) -> JobRecord | None:
        """Return the job with the handle of its payload named `payload`, or None if absent."""
        fields = await self._read_statuses(
            "read_job", _is_unsuccessful, owner=owner, id=job_id, payload=payload
        )
        return JobRecord(*fields) if fields else None

    async def read_contents(
        self, owner: str, job_id: str
    ) -> tuple[bytes, dict[str, Handle]] | None:
        """Return the job's header and its payload handles by name, or None if absent."""
        reply = await self.run("read_contents", owner=owner, id=job_id)
        return (reply[0], pairs_to_dict(reply[1])) if reply else None

    async def list_jobs(
        self,
        owner: str,
        *,
        ids: Sequence[str],
        status: JobStatus | None,
        batch: str | None,
        before: int | None,
        limit: int,
        payload: str | None,
    ) -> tuple[list[JobRecord], bytes | None]:
        """Return a page of jobs, newest first, and the `before` cursor of the next page."""
        page, last_sequence = await self._read_statuses(
            "list_jobs",
            lambda reply: any(map(_is_unsuccessful, reply[0])),
            owner=owner,
            ids=list(set(ids)) or None,
            status=status,
            batch=batch,
            before=before,
            limit=limit,
            payload=payload,
        )
        return [JobRecord(*fields) for fields in page], last_sequence

    async def cancel_job(self, owner: str, job_id: str) -> JobRecord | None:
        fields = await self.run_durably("cancel_job", owner=owner, id=job_id, payload="result")
        return JobRecord(*fields) if fields else None

    async def delete_job(self, owner: str, job_id: str) -> bool:
        return bool(await self.run_durably("delete_job", owner=owner, id=job_id))

    async def read_batch(self, owner: str, batch_id: str) -> BatchRecord | None:
        fields = await self._read_statuses(
            "read_batch", _has_unsuccessful_job, owner=owner, id=batch_id
        )
        return _decode_batch(*fields) if fields else None

    async def cancel_batch(self, owner: str, batch_id: str) -> BatchRecord | None:
        fields = await self.run_durably("cancel_batch", owner=owner, id=batch_id)
        return _decode_batch(*fields) if fields else None

    async def reserve_upload(self, owner: str, upload_id: str, size: int, seconds: float) -> None:
        """Reserve `size` bytes of the quota of `owner` for `seconds`. Size 0 releases them."""
        outcome = await self.run(
            "reserve_upload",
            owner=owner,
            id=upload_id,
            size=size,
            ttl_ms=to_milliseconds(seconds),
            quota=self.quota,
        )
        self.check_outcome(outcome)

    async def put_dataset(
        self, owner: str, dataset_id: str, header: bytes, content: Handle | PayloadReference
    ) -> None:
        outcome = await self.run_durably(
            "put_dataset",
            owner=owner,
            id=dataset_id,
            header=header,
            payloads={"dataset": content},
            ttl_ms=to_milliseconds(self.limits.dataset_ttl_seconds),
            quota=self.quota,
        )
        self.check_outcome(outcome)

    async def read_dataset(self, owner: str, dataset_id: str) -> DatasetRecord | None:
        fields = await self.run("read_dataset", owner=owner, id=dataset_id)
        return DatasetRecord(*fields) if fields else None

    async def list_datasets(
        self, owner: str, *, before: int | None, limit: int, page_bytes: int
    ) -> tuple[dict[str, DatasetRecord], int | None]:
        """Return a page of datasets by id, newest first, and the next page's `before` cursor."""
        page, last_sequence = await self.run(
            "list_datasets", owner=owner, before=before, limit=limit, page_bytes=page_bytes
        )
        return {id_.decode(): DatasetRecord(*fields) for id_, fields in page}, last_sequence

    async def delete_dataset(self, owner: str, dataset_id: str) -> bool:
        return bool(await self.run_durably("delete_dataset", owner=owner, id=dataset_id))

    async def read_metrics(self) -> ServiceMetrics:
        return msgspec.json.decode(await self.run("read_metrics"), type=ServiceMetrics)

    async def _read_statuses(
        self, operation: str, must_be_durable: Callable[[Any], bool], /, **arguments: Any
    ) -> Any:
        """Return the reply to `operation`, read again durably if `must_be_durable(reply)`.

        A fail-over can undo a job's final status, and the job then runs again. A success is
        reproducible. A timeout or a cancellation is not, so it is reported only once replicated.
        """
        reply = await self.run(operation, **arguments)
        if reply and self.durability.waits_for_replicas and must_be_durable(reply):
            return await self.run_durably(operation, **arguments)
        return reply


def _is_unsuccessful(fields: list[Any]) -> bool:
    return JobRecord(*fields).status.decode() in _UNSUCCESSFUL_STATUSES


def _has_unsuccessful_job(fields: list[Any]) -> bool:
    counts = _decode_batch(*fields).counts
    return any(counts[status] for status in _UNSUCCESSFUL_STATUSES)


def _decode_record(fields: list[Any]) -> JobRecord | BatchRecord:
    return JobRecord(*fields) if len(fields) == len(JobRecord._fields) else _decode_batch(*fields)


def _decode_batch(
    batch_id: bytes, job_ids: bytes, counts: list[bytes | None], webhook: bytes | None
) -> BatchRecord:
    count_by_status = {
        status.value: int(n or 0) for status, n in zip(JobStatus, counts, strict=True)
    }
    return BatchRecord(batch_id, job_ids, count_by_status, webhook)
