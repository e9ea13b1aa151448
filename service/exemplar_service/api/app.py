"""The ASGI application. As a script, it prints the content of `openapi/openapi.json`."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from exemplar_jobs.runtime.settings import Settings
from exemplar_service.api.auth import AuthMiddleware
from exemplar_service.api.backend import Backend
from exemplar_service.api.compression import GzipMiddleware
from exemplar_service.api.cors import CorsMiddleware
from exemplar_service.api.durability import AofSyncMiddleware
from exemplar_service.api.errors import document_errors, register_error_handlers
from exemplar_service.api.prefix import PathPrefixMiddleware
from exemplar_service.api.routes import batches, datasets, jobs, models, outputs, service, webhooks
from exemplar_service.api.spec import complete_spec

DESCRIPTION = (
    "Affinity Propagation clustering. Submit points, similarities, a graph or strings as a job, "
    "and get labels, exemplars and scores by its id."
)
TAGS = [
    {"name": "jobs", "description": "Clustering, and what comes of it."},
    {"name": "datasets", "description": "Files, uploaded once for any number of jobs."},
    {"name": "batches", "description": "Many jobs in one request."},
    {"name": "webhooks", "description": "The signing secret, and disabled URLs."},
    {"name": "service", "description": "Limits, health and metrics."},
]


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    backend: Backend = app.state.backend
    listener_task = asyncio.create_task(backend.completions.listen())
    yield
    listener_task.cancel()
    await asyncio.wait([listener_task], timeout=1)
    await backend.store.redis.aclose()


def _build_routed_app() -> FastAPI:
    app = FastAPIOffline(
        title="Exemplar",
        version=version("exemplar"),
        description=DESCRIPTION,
        openapi_tags=TAGS,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=_lifespan,
        generate_unique_id_function=lambda route: route.name,
        # The default would have each visitor's browser call a validator on the internet.
        swagger_ui_parameters={"validatorUrl": None},
    )
    for routes in (jobs, outputs, models, datasets, batches, webhooks):
        app.include_router(routes.router, responses=document_errors(401, 403, 422, 503))
    app.include_router(service.router, responses=document_errors(403))
    complete_spec(app)
    return app


def create_app(settings: Settings, backend: Backend) -> ASGIApp:
    app = _build_routed_app()
    app.state.backend = backend
    app.state.webhook_root_secrets = settings.webhook_secret
    if settings.redis_log_dir:
        app.add_middleware(AofSyncMiddleware, log_dir=settings.redis_log_dir)
    app.add_middleware(AuthMiddleware, settings=settings)
    app.add_middleware(PathPrefixMiddleware, root_path=settings.root_path)
    app.add_middleware(GzipMiddleware)
    register_error_handlers(app)
    # Wraps the whole application, because a 500 is sent from outside its middleware stack.
    return CorsMiddleware(app, settings.cors_origins) if settings.cors_origins else app


def render_spec() -> str:
    return json.dumps(_build_routed_app().openapi(), indent=2) + "\n"


if __name__ == "__main__":
    print(render_spec(), end="")
