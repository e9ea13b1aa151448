"""The service's limits, health and metrics."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from exemplar_jobs.redis_store.diagnosis import diagnose_redis
from exemplar_jobs.redis_store.worker_registry import is_any_worker_alive
from exemplar_jobs.schemas import Limits, ProblemError
from exemplar_jobs.schemas.base import ResponseModel
from exemplar_service.api.backend import RequestContextDependency
from exemplar_service.api.errors import document_errors

router = APIRouter(tags=["service"])


class Health(ResponseModel):
    """The answer of a check that passes."""

    status: Literal["ok"]
    """Always `ok`. A check that fails answers with a problem."""


@router.get("/", include_in_schema=False)
async def go_to_docs(request: Request) -> Response:
    # Relative if no prefix is known, in case a proxy adds one.
    return RedirectResponse("/docs" if request.scope.get("root_path") else "docs")


@router.get("/v1/limits", responses=document_errors(401))
async def get_limits(context: RequestContextDependency) -> Limits:
    """The limits in force."""
    return context.backend.limits


@router.get("/healthz")
async def get_health() -> Health:
    """Whether the API is alive."""
    return Health(status="ok")


@router.get("/readyz", responses=document_errors(503))
async def get_readiness(context: RequestContextDependency) -> Health:
    """Whether jobs can be stored and run. If not, the problem names the cause."""
    if error := await diagnose_redis(context.store):
        raise ProblemError(503, error.code, error.detail)
    await context.store.payloads.check_storage()
    if not any((await context.store.read_metrics()).workers.values()):
        detail = (
            "The workers are starting, which takes a few seconds. Jobs queue meanwhile."
            if await is_any_worker_alive(context.store)
            else "No worker is running on this Redis. Start one, or see in its log why it stopped."
        )
        raise ProblemError(503, "no_worker", detail)
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse, responses=document_errors(503))
async def get_metrics(context: RequestContextDependency) -> Response:
    """Prometheus metrics of the whole service. Every API gives the same."""
    from exemplar_service.api.metrics import CONTENT_TYPE, render_metrics

    return Response(render_metrics(await context.store.read_metrics()), media_type=CONTENT_TYPE)
