"""The store operations of the webhook sender."""

from collections.abc import Iterable
from typing import NamedTuple

from exemplar_jobs.redis_store.acknowledgement import Durability
from exemplar_jobs.redis_store.connection import AsyncConnection, generate_id, to_milliseconds
from exemplar_jobs.runtime.settings import Settings

DUE_KEY = "exemplar:webhooks_due"
# Maximum concurrent attempts per sender and owner: per URL without its query, and per scheme, host
# and port. The numbers of API keys and prefixes bound the total.
MAX_ACTIVE_PER_ENDPOINT, MAX_ACTIVE_PER_ORIGIN = 8, 128


class Delivery(NamedTuple):
    """A leased webhook. `id` is that of its job or batch, and `event` is JSON."""

    id: str
    url: str
    event: bytes
    attempt: int
    owner: str
    needs_root_signature: bool
    is_url_disabled: bool


def get_message_id(subject_id: str) -> str:
    """Return the `webhook-id` for a job or batch, which is the same in every attempt."""
    return f"msg_{subject_id}"


async def enable_url(store: AsyncConnection, owner: str, url: str) -> None:
    """Undo the effect of a 410 from `url` on the webhooks of `owner`."""
    await store.run("enable_webhook_url", owner=owner, url=url)


class WebhookStore(AsyncConnection):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.get_redis_url(), settings, Durability.from_settings(settings))
        self._token, self._lease_ms = generate_id(), to_milliseconds(settings.lease_seconds)

    async def lease_due(self, leased_ids: Iterable[str]) -> list[Delivery]:
        """Renew the leases of `leased_ids`, then lease and return the due webhooks."""
        replies = await self.run(
            "lease_webhooks",
            token=self._token,
            leased_ids=list(leased_ids),
            lease_ms=self._lease_ms,
            per_endpoint=MAX_ACTIVE_PER_ENDPOINT,
            per_origin=MAX_ACTIVE_PER_ORIGIN,
        )
        return [
            Delivery(id_.decode(), url.decode(), event, attempt, owner.decode(), *map(bool, flags))
            for id_, url, event, attempt, owner, *flags in replies
        ]

    async def confirm_durable(self, deliveries: list[Delivery]) -> list[Delivery]:
        """Return those `deliveries` whose events a fail-over of Redis cannot undo.

        The leases are read again, because the server may have failed over since it granted them.
        """
        ids = [delivery.id for delivery in deliveries]
        leased_ids = await self.run_durably("filter_leased_webhooks", token=self._token, ids=ids)
        return [delivery for delivery in deliveries if delivery.id.encode() in leased_ids]

    async def wait_for_due(self, seconds: float) -> None:
        await self.redis.blpop([DUE_KEY], seconds)

    async def record_attempt(
        self,
        delivery: Delivery,
        error: str | None,
        retry_seconds: float | None,
        *,
        throttle_seconds: float | None,
        disables_url: bool,
    ) -> str | None:
        """Record an attempt. Return the webhook's status, or None if its lease was lost."""
        status = await self.run(
            "record_webhook_attempt",
            id=delivery.id,
            token=self._token,
            error=error,
            retry_ms=None if retry_seconds is None else to_milliseconds(retry_seconds),
            throttle_ms=None if throttle_seconds is None else to_milliseconds(throttle_seconds),
            disables_url=disables_url,
        )
        return status.decode() if status else None
