"""Renders records as response JSON. Stored results are embedded without parsing."""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from fastapi import Response
from fastapi.responses import StreamingResponse
from msgspec import Raw

from exemplar_jobs.redis_store.api_store import ApiStore
from exemplar_jobs.redis_store.payloads import iterate_async
from exemplar_jobs.redis_store.records import BatchRecord, DatasetRecord, JobRecord
from exemplar_jobs.redis_store.webhook_store import get_message_id
from exemplar_jobs.schemas import DatasetSummary

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NULL = b"null"
_RETRY_AFTER_HEADER = {"Retry-After": "1"}


def _format_timestamp(milliseconds: bytes | None) -> str | None:
    if milliseconds is None:
        return None
    timestamp = _EPOCH + timedelta(milliseconds=int(milliseconds))
    return timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _build_webhook_json(record: JobRecord | BatchRecord) -> dict[str, Any] | None:
    if record.webhook is None:
        return None
    state = msgspec.json.decode(record.webhook)
    return {
        "id": get_message_id(record.id.decode()),
        "url": state["url"],
        "status": state["status"],
        "attempts": int(state["attempts"]),
        "last_error": state["last_error"],
        "next_attempt_at": _format_timestamp(state["next_attempt_at"]),
        "delivered_at": _format_timestamp(state["delivered_at"]),
    }


def render_json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def render_pending(pending_id: str, location: str) -> Response:
    return render_json({"id": pending_id}, 202, {"Location": location, **_RETRY_AFTER_HEADER})


async def build_job_json(store: ApiStore, job: JobRecord) -> dict[str, Any]:
    result = await store.payloads.read(job.payload) if job.payload else _NULL
    return {**_build_job_fields(job), "result": Raw(result)}


def _build_job_fields(job: JobRecord) -> dict[str, Any]:
    return {
        "id": job.id.decode(),
        "kind": job.kind.decode(),
        "status": job.status.decode(),
        **msgspec.json.decode(job.view, type=dict[str, Raw]),
        "batch_id": job.batch and job.batch.decode(),
        "progress": Raw(job.progress or _NULL),
        "attempts": int(job.attempts),
        "created_at": _format_timestamp(job.created_at),
        "started_at": _format_timestamp(job.started_at),
        "finished_at": _format_timestamp(job.finished_at),
        "expires_at": _format_timestamp(job.expires_at),
        "error": Raw(job.error or _NULL),
        "webhook": _build_webhook_json(job),
    }


async def render_job(store: ApiStore, job: JobRecord, *, is_new: bool = False) -> Response:
    headers = {} if job.is_done else dict(_RETRY_AFTER_HEADER)
    if is_new:
        headers["Location"] = f"/v1/jobs/{job.id.decode()}"
    status = 202 if is_new and not job.is_done else 200
    chunks = await store.payloads.read_chunks(job.payload) if job.payload else [_NULL]
    pieces = [msgspec.json.encode(_build_job_fields(job))[:-1] + b',"result":', *chunks, b"}"]
    if len(chunks) == 1:
        return Response(b"".join(pieces), status, headers, "application/json")
    # Joining a large result would copy it and block the event loop.
    headers["Content-Length"] = str(sum(map(len, pieces)))
    return StreamingResponse(
        iterate_async(map(memoryview, pieces)), status, headers, "application/json"
    )


def render_batch(batch: BatchRecord, *, is_new: bool = False) -> Response:
    batch_id = batch.id.decode()
    headers = {} if batch.is_done else dict(_RETRY_AFTER_HEADER)
    if is_new:
        headers["Location"] = f"/v1/batches/{batch_id}"
    body = {
        "id": batch_id,
        "job_ids": Raw(batch.job_ids),
        "counts": batch.counts,
        "done": batch.is_done,
        "webhook": _build_webhook_json(batch),
    }
    return render_json(body, 202 if is_new else 200, headers)


def describe_dataset(header: bytes) -> dict[str, Any]:
    """Return the fields of the `Dataset` schema in `header`: all except the id and the expiry."""
    fields = msgspec.json.decode(header)
    names = [column["name"] for column in fields["column_details"]]
    return DatasetSummary.model_validate({**fields, "columns": names}).model_dump()


def build_dataset_json(dataset_id: str, dataset: DatasetRecord) -> dict[str, Any]:
    return {
        "id": dataset_id,
        **describe_dataset(dataset.header),
        "expires_at": _format_timestamp(dataset.expires_at),
    }


def render_dataset(dataset_id: str, dataset: DatasetRecord, *, is_new: bool = False) -> Response:
    body = build_dataset_json(dataset_id, dataset)
    if is_new:
        return render_json(body, 201, {"Location": f"/v1/datasets/{dataset_id}"})
    return render_json(body)
