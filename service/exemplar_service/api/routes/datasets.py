"""Uploading, reading, listing and deleting datasets."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

import msgspec
from fastapi import APIRouter, Path, Query, Response

from exemplar_jobs.formats.npy import ArrayScanner
from exemplar_jobs.redis_store.connection import PayloadGoneError, generate_id
from exemplar_jobs.redis_store.records import InternalKind, PayloadReference
from exemplar_jobs.runtime.logs import log
from exemplar_jobs.schemas import Dataset, DatasetList, UploadOptions
from exemplar_service.api.backend import RequestContext, RequestContextDependency
from exemplar_service.api.bodies import compute_wait_seconds, reserve_upload_stream
from exemplar_service.api.common_errors import require_record
from exemplar_service.api.errors import document_errors
from exemplar_service.api.internal_jobs import InternalJob
from exemplar_service.api.paging import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, Cursor
from exemplar_service.api.rendering import (
    build_dataset_json,
    render_dataset,
    render_json,
    render_pending,
)
from exemplar_service.api.spec import BINARY, PENDING, OptionalWait, Wait

# A page ends early once its descriptions pass this size, as those of wide tables can.
PAGE_BYTES = 1024**2

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])

DatasetId = Annotated[str, Path(description="The dataset's id.")]


class UploadQuery(UploadOptions):
    wait: OptionalWait = None


def _get_inspect_job(
    call: RequestContext, dataset_id: str, wait: float | None = None
) -> InternalJob:
    """Return the internal job that parses the upload for `dataset_id`."""
    return InternalJob(call, InternalKind.INSPECT, wait, dataset_id)


async def _store_inspected_dataset(
    call: RequestContext, dataset_id: str, wait: float | None
) -> bool:
    """Store the parsed upload as the dataset. Return False if `wait` elapses first."""
    job = _get_inspect_job(call, dataset_id, wait)
    if (output := await job.wait_for_output()) is None:
        return False
    async with job.discard_on_error():
        header = await call.store.payloads.read(output)
        await call.store.put_dataset(
            call.owner, dataset_id, header, PayloadReference("job", job.id, "dataset")
        )
    await job.discard()
    return True


def _render_pending_upload(dataset_id: str, wait: float | None) -> Response:
    return render_pending(dataset_id, f"{router.prefix}/{dataset_id}?wait={wait or 0:g}")


@router.post(
    "",
    status_code=201,
    response_model=Dataset,
    response_description="The dataset, and what was found in it.",
    responses=PENDING | document_errors(400, 408, 413, 429),
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/octet-stream": BINARY}}
    },
)
async def upload_dataset(
    call: RequestContextDependency, query: Annotated[UploadQuery, Query()]
) -> Response:
    """Upload a table, an array or a matrix, plain or gzipped.

    CSV, TSV, xlsx, Parquet, JSON Lines, `.npy`, sparse `.npz`, Matrix Market and PHYLIP are read.
    """
    limits, dataset_id = call.backend.limits, generate_id()
    scanner = ArrayScanner(limits)

    async def scan_parts(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for part in body:
            scanner.feed_chunk(part)
            yield part

    async with reserve_upload_stream(call) as body:
        upload = await call.store.payloads.stage_stream(scan_parts(body))
    try:
        # A plain array is already in the form that a job reads, so it is stored only once.
        if header := scanner.finish():
            await call.store.put_dataset(
                call.owner, dataset_id, msgspec.json.encode(header), upload
            )
        else:
            request = {"options": query.model_dump(exclude={"wait"}), "limits": limits.model_dump()}
            await _get_inspect_job(call, dataset_id).start(request, {"upload": upload})
    except BaseException:
        await call.store.payloads.unstage([upload])
        raise
    wait = query.wait and compute_wait_seconds(call.request, query.wait)
    if not header and not await _store_inspected_dataset(call, dataset_id, wait):
        log("upload_pending", dataset_id=dataset_id)
        return _render_pending_upload(dataset_id, query.wait)
    log("dataset_stored", dataset_id=dataset_id)
    dataset = require_record(await call.store.read_dataset(call.owner, dataset_id), "dataset")
    return render_dataset(dataset_id, dataset, is_new=True)


@router.get("", response_model=DatasetList)
async def list_datasets(
    call: RequestContextDependency,
    limit: Annotated[
        int, Query(ge=1, le=MAX_PAGE_SIZE, description="The most datasets on the page.")
    ] = DEFAULT_PAGE_SIZE,
    cursor: Cursor = None,
) -> Response:
    """Datasets, newest first."""
    before = None if cursor is None else int(cursor)
    datasets, last_sequence = await call.store.list_datasets(
        call.owner, before=before, limit=limit, page_bytes=PAGE_BYTES
    )
    items = [build_dataset_json(dataset_id, dataset) for dataset_id, dataset in datasets.items()]
    return render_json({"items": items, "next_cursor": last_sequence and str(last_sequence)})


@router.get(
    "/{dataset_id}", response_model=Dataset, responses=PENDING | document_errors(404, 413, 429)
)
async def get_dataset(
    call: RequestContextDependency, dataset_id: DatasetId, wait: Wait = 0
) -> Response:
    """What a dataset holds, and when it expires.

    After an upload's 202, this gives another 202, the dataset, or why the file was refused.
    """
    if not (dataset := await call.store.read_dataset(call.owner, dataset_id)):
        # The upload does not exist, or a concurrent request has just stored its dataset.
        with suppress(PayloadGoneError):
            if not await _store_inspected_dataset(call, dataset_id, wait):
                return _render_pending_upload(dataset_id, wait)
            log("dataset_stored", dataset_id=dataset_id)
        dataset = await call.store.read_dataset(call.owner, dataset_id)
    return render_dataset(dataset_id, require_record(dataset, "dataset"))


@router.delete("/{dataset_id}", status_code=204, responses=document_errors(404))
async def delete_dataset(call: RequestContextDependency, dataset_id: DatasetId) -> None:
    """Remove a dataset. Jobs that were given it keep its data until they go."""
    was_pending = await _get_inspect_job(call, dataset_id).delete()
    require_record(
        await call.store.delete_dataset(call.owner, dataset_id) or was_pending, "dataset"
    )
    log("dataset_deleted", dataset_id=dataset_id)
