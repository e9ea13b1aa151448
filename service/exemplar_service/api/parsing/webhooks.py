"""Validates a request's `webhook_url` and builds the webhook record."""

import hashlib
from collections.abc import Sequence

from exemplar_jobs.redis_store.records import NewWebhook
from exemplar_jobs.runtime.webhook_urls import parse_allowed_target
from exemplar_jobs.schemas.problems import make_field_error


def create_webhook(
    url: str | None, prefixes: Sequence[str], location_prefix: str = ""
) -> NewWebhook | None:
    if url is None:
        return None
    try:
        target = parse_allowed_target(url, prefixes)
    except ValueError as error:
        raise make_field_error(f"{location_prefix}webhook_url", str(error)) from None
    return NewWebhook(url, _compute_digest(target.origin), _compute_digest(target.segments))


def _compute_digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
