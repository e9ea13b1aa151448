"""The caller's webhook secret, and its disabled webhook URLs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from exemplar_jobs.redis_store.webhook_store import enable_url
from exemplar_jobs.schemas import ProblemError
from exemplar_jobs.schemas.webhooks import WebhookSecret
from exemplar_service.api.backend import RequestContextDependency
from exemplar_service.api.errors import document_errors
from exemplar_service.webhooks.signing import derive_owner_secret

router = APIRouter(prefix="/v1/webhooks", tags=["webhooks"])


@router.get("/secret", responses=document_errors(404))
async def get_webhook_secret(call: RequestContextDependency, response: Response) -> WebhookSecret:
    """The secret that signs this API key's webhooks. Each key has its own."""
    root_secrets = call.request.app.state.webhook_root_secrets
    if not root_secrets:
        detail = "Webhooks are disabled: the operator has not set EXEMPLAR_WEBHOOK_SECRET."
        raise ProblemError(404, "webhooks_disabled", detail)
    response.headers["Cache-Control"] = "no-store"
    return WebhookSecret(secret=derive_owner_secret(root_secrets[0], call.owner))


@router.post("/enable", status_code=204)
async def enable_webhook_url(
    call: RequestContextDependency,
    url: Annotated[str, Query(description="The `webhook_url`, exactly as submitted.")],
) -> None:
    """Send this API key's webhooks to a URL again, after a 410 has disabled it."""
    await enable_url(call.store, call.owner, url)
