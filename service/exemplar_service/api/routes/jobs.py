"""Submitting, reading, listing and ending jobs."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Response
from redis import RedisError

from exemplar_jobs.blob_storage.interface import StorageUnavailableError
from exemplar_jobs.formats.stored_structs import SubmissionContext
from exemplar_jobs.redis_store.connection import PayloadGoneError
from exemplar_jobs.redis_store.records import JobRecord
from exemplar_jobs.runtime.logs import log
from exemplar_jobs.schemas import Job, JobList, JobRequest, JobStatus, PredictRequest
from exemplar_service.api.backend import RequestContext, RequestContextDependency
from exemplar_service.api.bodies import compute_wait_seconds
from exemplar_service.api.common_errors import require_record
from exemplar_service.api.durability import PendingSync
from exemplar_service.api.errors import document_errors
from exemplar_service.api.paging import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, Cursor
from exemplar_service.api.rendering import build_job_json, render_job, render_json
from exemplar_service.api.spec import Wait, describe_json_body
from exemplar_service.api.submission import IdempotencyKey, submit_request

# A page ends early once its results pass this size.
PAGE_BYTES = 64 * 1024**2

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

JobId = Annotated[str, Path(description="The job's id.")]
_SUBMIT_ROUTE_OPTIONS: dict[str, Any] = {
    "status_code": 202,
    "response_model": Job,
    "response_description": "The job, which is stored and will end. `Location` is its address.",
    "responses": {
        200: {"model": Job, "description": "The job, which has ended, in any way, within `wait`."},
        **document_errors(400, 404, 408, 409, 413, 429),
    },
}


async def wait_for_job(
    call: RequestContext, job_id: str, wait: float, cached_record: JobRecord | None = None
) -> JobRecord | None:
    read = partial(call.store.read_job, call.owner, job_id, "result")
    return await call.backend.completions.wait(job_id, read, wait, cached_record)


async def _submit_and_wait(
    call: RequestContext, origin: SubmissionContext, key: str | None, wait: float
) -> Response:
    completions, pending_sync = call.backend.completions, PendingSync.from_request(call.request)
    message_count = completions.message_count
    job = await submit_request(call, origin, key)
    assert isinstance(job, JobRecord)
    if wait:
        pending_sync.start()
        wait = compute_wait_seconds(call.request, wait)
        cached_record = job if completions.message_count == message_count else None
        # The job is accepted, so the response must report it even if the store now fails.
        with suppress(RedisError, PayloadGoneError, StorageUnavailableError):
            if latest := await wait_for_job(call, job.id.decode(), wait, cached_record):
                # If a power failure loses the result, the job runs again and reproduces it.
                pending_sync.covers_response = latest.status.decode() == JobStatus.SUCCEEDED
                return await render_job(call.store, latest, is_new=True)
    return await render_job(call.store, job, is_new=True)


@router.post("", openapi_extra=describe_json_body(JobRequest), **_SUBMIT_ROUTE_OPTIONS)
async def submit_job(
    call: RequestContextDependency, wait: Wait = 0, key: IdempotencyKey = None
) -> Response:
    """Cluster points, a matrix, a graph, strings or a dataset."""
    return await _submit_and_wait(call, SubmissionContext("job", call.owner), key, wait)


@router.get("/{job_id}", response_model=Job, responses=document_errors(404))
async def get_job(call: RequestContextDependency, job_id: JobId, wait: Wait = 0) -> Response:
    """A job, with its result once it has succeeded. `Retry-After` is set until it ends."""
    return await render_job(
        call.store, require_record(await wait_for_job(call, job_id, wait), "job")
    )


@router.get("", response_model=JobList)
async def list_jobs(
    call: RequestContextDependency,
    ids: Annotated[
        list[str] | None,
        Query(
            alias="id",
            max_length=MAX_PAGE_SIZE,
            description="Only these jobs. Repeat it to poll many; unknown ids are left out.",
        ),
    ] = None,
    status: Annotated[JobStatus | None, Query(description="Only jobs with this status.")] = None,
    batch: Annotated[str | None, Query(description="Only the jobs of this batch.")] = None,
    include: Annotated[
        Literal["result"] | None, Query(description="`result` adds the jobs' results.")
    ] = None,
    limit: Annotated[
        int | None,
        Query(
            ge=1,
            le=MAX_PAGE_SIZE,
            description=f"The most jobs on the page. Default: {DEFAULT_PAGE_SIZE}, "
            "or every `id` given.",
        ),
    ] = None,
    cursor: Cursor = None,
) -> Response:
    """Jobs, newest first."""
    jobs, last_sequence = await call.store.list_jobs(
        call.owner,
        ids=ids or [],
        status=status,
        batch=batch,
        before=None if cursor is None else int(cursor),
        limit=limit or (len(ids) if ids else DEFAULT_PAGE_SIZE),
        payload=include,
    )
    items, size = [], 0
    for job in jobs:
        # A concurrently deleted job is omitted.
        with suppress(PayloadGoneError):
            items.append(await build_job_json(call.store, job))
            size += len(items[-1]["result"])
        if size > PAGE_BYTES and job is not jobs[-1]:
            last_sequence = job.sequence
            break
    return render_json({"items": items, "next_cursor": last_sequence and last_sequence.decode()})


@router.post("/{job_id}/cancel", response_model=Job, responses=document_errors(404))
async def cancel_job(call: RequestContextDependency, job_id: JobId) -> Response:
    """Stop a job and keep its record. A job that has ended stays as it is."""
    job = require_record(await call.store.cancel_job(call.owner, job_id), "job")
    log("job_cancel_requested", job_id=job_id, status=job.status.decode())
    return await render_job(call.store, job)


@router.delete("/{job_id}", status_code=204, responses=document_errors(404))
async def delete_job(call: RequestContextDependency, job_id: JobId) -> None:
    """Stop a job, and remove it with its data."""
    require_record(await call.store.delete_job(call.owner, job_id), "job")
    log("job_deleted", job_id=job_id)


@router.post(
    "/{job_id}/predict", openapi_extra=describe_json_body(PredictRequest), **_SUBMIT_ROUTE_OPTIONS
)
async def predict(
    call: RequestContextDependency, job_id: JobId, wait: Wait = 0, key: IdempotencyKey = None
) -> Response:
    """Assign new items to the exemplars of a job that has succeeded. This makes a new job."""
    return await _submit_and_wait(call, SubmissionContext("predict", call.owner, job_id), key, wait)
