"""The routes' shared dependencies, and the per-request context."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from exemplar_jobs.redis_store.acknowledgement import Durability
from exemplar_jobs.redis_store.api_store import ApiStore
from exemplar_jobs.schemas import Limits
from exemplar_service.api.completions import CompletionListener
from exemplar_service.api.fair_semaphore import BodyByteLimiter, FairSemaphore

# Parsing takes several times a body's size in memory, so concurrency is limited.
MAX_CONCURRENT_SMALL_BODIES = 16
MAX_CONCURRENT_MEDIUM_BODIES = 4
MAX_CONCURRENT_LARGE_BODIES = 2
# One owner's buffered bodies may total this multiple of `max_body_bytes`.
BUFFERED_BODY_FACTOR = 2


class Backend:
    def __init__(
        self,
        url: str,
        limits: Limits,
        storage_url: str | None,
        webhook_prefixes: Sequence[str] = (),
        durability: Durability | None = None,
    ) -> None:
        self.url, self.storage_url = url, storage_url
        self.limits, self.webhook_prefixes = limits, webhook_prefixes
        self.store = ApiStore(url, limits, storage_url, durability)
        self.completions = CompletionListener(self.store.redis)
        is_shared = limits.max_share_percent < 100
        self.small_body_semaphore = FairSemaphore(MAX_CONCURRENT_SMALL_BODIES, is_shared=is_shared)
        self.medium_body_semaphore = FairSemaphore(
            MAX_CONCURRENT_MEDIUM_BODIES, is_shared=is_shared
        )
        self.large_body_semaphore = FairSemaphore(MAX_CONCURRENT_LARGE_BODIES, is_shared=is_shared)
        self.body_limiters: dict[str, BodyByteLimiter] = defaultdict(
            lambda: BodyByteLimiter(BUFFERED_BODY_FACTOR * limits.max_body_bytes)
        )


class RequestContext(NamedTuple):
    """One request, with the `owner` id of its API key."""

    request: Request
    backend: Backend
    owner: str

    @property
    def store(self) -> ApiStore:
        return self.backend.store


async def _get_request_context(request: Request) -> RequestContext:
    return RequestContext(request, request.app.state.backend, request.scope["owner"])


RequestContextDependency = Annotated[RequestContext, Depends(_get_request_context)]
