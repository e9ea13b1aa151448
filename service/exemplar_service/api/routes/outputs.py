"""Downloads of a finished job: tables, plots and the model file."""

from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec
from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from exemplar_jobs.redis_store.connection import generate_id
from exemplar_jobs.redis_store.records import InternalKind, PayloadReference
from exemplar_jobs.schemas import JobKind, PlotKind
from exemplar_jobs.schemas.parameters import MAX_COUNT
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_service.api.backend import RequestContext, RequestContextDependency
from exemplar_service.api.common_errors import require_record, require_success
from exemplar_service.api.errors import document_errors
from exemplar_service.api.internal_jobs import InternalJob
from exemplar_service.api.prefix import get_route_path
from exemplar_service.api.preparation import read_fitted_header
from exemplar_service.api.rendering import render_pending
from exemplar_service.api.routes.jobs import JobId
from exemplar_service.api.spec import BINARY, PENDING, OptionalWait

router = APIRouter(
    prefix="/v1/jobs/{job_id}", tags=["jobs"], responses=document_errors(404, 409, 429)
)

Resume = Annotated[
    str | None,
    Query(pattern="^[0-9a-f]{32}$", description="The `id` of an earlier 202, to go on waiting."),
]
InputColumns = Annotated[
    list[str] | None,
    Query(
        description="The input's columns to give: repeat it, or put commas between the names. "
        "Empty gives only the ids.",
    ),
]
CutClusterCount = Annotated[
    int | None,
    Query(ge=1, le=MAX_COUNT, description="Cut the job's hierarchy at this many clusters."),
]
CSV, PARQUET, MODEL = "text/csv", "application/vnd.apache.parquet", "application/octet-stream"


def _describe_download(media_type: str, description: str) -> dict[str, Any]:
    return {
        "response_class": Response,
        "response_description": description,
        "responses": {200: {"content": {media_type: BINARY}}, **PENDING},
    }


class _Download(StreamingResponse):
    """A streaming response that deletes its internal job afterwards, even on an error."""

    job: InternalJob

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self.job.discard()


async def _run_download_job(
    call: RequestContext,
    job_id: str,
    kind: InternalKind,
    header: dict[str, Any],
    wait: float | None,
    resume: str | None,
    headers: dict[str, str],
) -> Response:
    require_success(
        source := require_record(await call.store.read_job(call.owner, job_id, None), "job")
    )
    _, payloads = require_record(await call.store.read_contents(call.owner, job_id), "job")
    names = ["model"] if "fitted" in header else list(payloads.keys() - {"model", "fitted"})
    if source.kind.decode() == JobKind.MODEL and "fitted" not in header:
        raise make_field_error("path.job_id", "a loaded model has no rows; predict from it instead")
    resume = resume or generate_id()
    job = InternalJob(call, kind, wait, job_id, resume, msgspec.json.encode(header).decode())
    await job.start(header, {name: PayloadReference("job", job_id, name) for name in names})
    if (output := await job.wait_for_output()) is None:
        query_items = [
            item for item in call.request.query_params.multi_items() if item[0] != "resume"
        ]
        query = urlencode([*query_items, ("resume", resume)])
        return render_pending(resume, f"{get_route_path(call.request.scope)}?{query}")
    async with job.discard_on_error():
        content = await call.store.payloads.open_stream(output)
    download = _Download(content, headers={"X-Content-Type-Options": "nosniff", **headers})
    download.job = job
    return download


def _build_attachment_headers(name: str, media_type: str) -> dict[str, str]:
    return {
        "Content-Type": f"{CSV}; charset=utf-8" if media_type == CSV else media_type,
        "Content-Disposition": f'attachment; filename="{name}"',
    }


@router.get("/result.csv", **_describe_download(CSV, "The table, in UTF-8."))
async def get_result_csv(
    call: RequestContextDependency,
    job_id: JobId,
    columns: InputColumns = None,
    n_clusters: CutClusterCount = None,
    wait: OptionalWait = None,
    resume: Resume = None,
) -> Response:
    """One row for each input row: its id or own columns, `cluster`, `exemplar` and `similarity`."""
    header = {"columns": columns, "n_clusters": n_clusters}
    headers = _build_attachment_headers(f"{job_id}.csv", CSV)
    return await _run_download_job(call, job_id, InternalKind.EXPORT, header, wait, resume, headers)


@router.get("/result.parquet", **_describe_download(PARQUET, "The table."))
async def get_result_parquet(
    call: RequestContextDependency,
    job_id: JobId,
    columns: InputColumns = None,
    n_clusters: CutClusterCount = None,
    wait: OptionalWait = None,
    resume: Resume = None,
) -> Response:
    """The table of `result.csv`, with numbers as numbers and text exactly as it was sent."""
    header = {"format": "parquet", "columns": columns, "n_clusters": n_clusters}
    headers = _build_attachment_headers(f"{job_id}.parquet", PARQUET)
    return await _run_download_job(call, job_id, InternalKind.EXPORT, header, wait, resume, headers)


@router.get("/clusters.csv", **_describe_download(CSV, "The table, in UTF-8."))
async def get_clusters_csv(
    call: RequestContextDependency,
    job_id: JobId,
    columns: InputColumns = None,
    n_clusters: CutClusterCount = None,
    wait: OptionalWait = None,
    resume: Resume = None,
) -> Response:
    """One row for each cluster: its exemplar's own columns, size, weight, distance and profile."""
    header = {"table": "clusters", "columns": columns, "n_clusters": n_clusters}
    headers = _build_attachment_headers(f"{job_id}-clusters.csv", CSV)
    return await _run_download_job(call, job_id, InternalKind.EXPORT, header, wait, resume, headers)


@router.get("/plot.png", **_describe_download("image/png", "The picture."))
async def get_plot(
    call: RequestContextDependency,
    job_id: JobId,
    kind: Annotated[PlotKind, Query(description="What to draw.")] = PlotKind.CLUSTERS,
    n_clusters: CutClusterCount = None,
    wait: OptionalWait = None,
    resume: Resume = None,
) -> Response:
    """A picture of the result."""
    header, headers = {"kind": kind, "n_clusters": n_clusters}, {"Content-Type": "image/png"}
    return await _run_download_job(call, job_id, InternalKind.PLOT, header, wait, resume, headers)


@router.get("/model", **_describe_download(MODEL, "The model file."))
async def get_model(
    call: RequestContextDependency, job_id: JobId, wait: OptionalWait = None, resume: Resume = None
) -> Response:
    """What `predict` needs, as a file for `POST /v1/models`. It holds the exemplars' values."""
    header = {"fitted": await read_fitted_header(call.store, call.owner, job_id)}
    headers = _build_attachment_headers(f"{job_id}.model", MODEL)
    return await _run_download_job(call, job_id, InternalKind.EXPORT, header, wait, resume, headers)
