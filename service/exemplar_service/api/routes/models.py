"""Loads a downloaded model file as a job that `predict` can use."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from exemplar_jobs.formats.stored_structs import SubmissionContext
from exemplar_jobs.redis_store.records import JobRecord
from exemplar_jobs.schemas import Job
from exemplar_service.api.backend import RequestContextDependency
from exemplar_service.api.bodies import compute_wait_seconds
from exemplar_service.api.common_errors import decode_problem
from exemplar_service.api.completions import MAX_WAIT_SECONDS
from exemplar_service.api.errors import document_errors
from exemplar_service.api.rendering import render_job
from exemplar_service.api.routes.jobs import wait_for_job
from exemplar_service.api.spec import BINARY
from exemplar_service.api.submission import IdempotencyKey, submit_request

router = APIRouter(prefix="/v1/models", tags=["models"])


@router.post(
    "",
    response_model=Job,
    response_description="A job that has succeeded, and that `predict` can use.",
    responses={
        202: {"model": Job, "description": "No worker was free in time. Wait as for any job."},
        **document_errors(400, 408, 409, 413, 429),
    },
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/octet-stream": BINARY}}
    },
)
async def load_model(
    call: RequestContextDependency,
    ttl_seconds: Annotated[
        int | None, Query(ge=1, description="How long the job is kept. Default: 7 days.")
    ] = None,
    key: IdempotencyKey = None,
) -> Response:
    """Load a file from `GET /v1/jobs/{job_id}/model`, of this service or of another."""
    origin = SubmissionContext("model", call.owner)
    origin.ttl_seconds = ttl_seconds or origin.ttl_seconds
    job = await submit_request(call, origin, key)
    assert isinstance(job, JobRecord)
    wait = compute_wait_seconds(call.request, MAX_WAIT_SECONDS)
    job = await wait_for_job(call, job.id.decode(), wait) or job
    if job.error is not None:
        await call.store.delete_job(call.owner, job.id.decode())
        raise decode_problem(job.error)
    return await render_job(call.store, job, is_new=True)
