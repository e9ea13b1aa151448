"""Submitting, following and cancelling batches."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Response

from exemplar_jobs.formats.stored_structs import SubmissionContext
from exemplar_jobs.redis_store.records import BatchRecord
from exemplar_jobs.runtime.logs import log
from exemplar_jobs.schemas import Batch, BatchRequest
from exemplar_service.api.backend import RequestContextDependency
from exemplar_service.api.common_errors import require_record
from exemplar_service.api.errors import document_errors
from exemplar_service.api.rendering import render_batch
from exemplar_service.api.spec import Wait, describe_json_body
from exemplar_service.api.submission import IdempotencyKey, submit_request

router = APIRouter(prefix="/v1/batches", tags=["batches"])

BatchId = Annotated[str, Path(description="The batch's id.")]


@router.post(
    "",
    status_code=202,
    response_model=Batch,
    response_description="The batch. Each of its jobs is stored and will end.",
    responses=document_errors(400, 404, 408, 409, 413, 429),
    openapi_extra=describe_json_body(BatchRequest),
)
async def submit_batch(call: RequestContextDependency, key: IdempotencyKey = None) -> Response:
    """Submit many jobs, which are all accepted or all refused."""
    batch = await submit_request(call, SubmissionContext("batch", call.owner), key)
    assert isinstance(batch, BatchRecord)
    return render_batch(batch, is_new=True)


@router.get("/{batch_id}", response_model=Batch, responses=document_errors(404))
async def get_batch(call: RequestContextDependency, batch_id: BatchId, wait: Wait = 0) -> Response:
    """How far a batch has got. Its results are at `/v1/jobs?batch=ID&include=result`."""
    read = partial(call.store.read_batch, call.owner, batch_id)
    return render_batch(
        require_record(await call.backend.completions.wait(batch_id, read, wait), "batch")
    )


@router.post("/{batch_id}/cancel", response_model=Batch, responses=document_errors(404))
async def cancel_batch(call: RequestContextDependency, batch_id: BatchId) -> Response:
    """Cancel every job of a batch that has not ended."""
    batch = require_record(await call.store.cancel_batch(call.owner, batch_id), "batch")
    log("batch_cancel_requested", batch_id=batch_id)
    return render_batch(batch)
