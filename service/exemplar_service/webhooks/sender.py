"""The loop that leases due webhooks, posts them concurrently, and records each outcome."""

import asyncio
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from redis import RedisError

from exemplar_jobs.redis_store.aof import AppendOnlyFile
from exemplar_jobs.redis_store.webhook_store import MAX_ACTIVE_PER_ORIGIN, Delivery, WebhookStore
from exemplar_jobs.runtime.logs import describe_error, log
from exemplar_jobs.runtime.settings import Settings
from exemplar_jobs.runtime.webhook_urls import parse_allowed_target
from exemplar_service.webhooks.retries import Failure, compute_retry_delay, compute_throttle_seconds

# A new webhook notifies a sender immediately. Retries and expired leases are found by polling.
POLL_SECONDS = 1.0
# Each DNS lookup uses a thread, and one origin's slow lookups must not exhaust the pool.
MAX_THREADS = 4 * MAX_ACTIVE_PER_ORIGIN
URL_DISABLED_MESSAGE = (
    "Not sent: the URL is disabled because it answered 410 to an earlier webhook. "
    "POST /v1/webhooks/enable enables it again."
)


def start_sender(settings: Settings, stop: threading.Event) -> None:
    """Start the sender thread. It runs even without prefixes, to finish earlier webhooks."""
    sender = Sender(settings)
    threading.Thread(
        target=lambda: asyncio.run(sender.run_until_stopped(stop)), name="webhooks", daemon=True
    ).start()


class Sender:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._store = settings, WebhookStore(settings)
        self._aof = AppendOnlyFile(settings.redis_log_dir) if settings.redis_log_dir else None
        self._webhook_ids_by_task: dict[asyncio.Task[None], str] = {}
        if settings.webhook_prefixes:
            # Imported here, as httpx would slow every other start.
            from exemplar_service.webhooks.posting import WebhookClient

            self._client = WebhookClient(settings)

    async def run_until_stopped(self, stop: threading.Event) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))
        poll_seconds = min(POLL_SECONDS, self._settings.lease_seconds / 3)
        while not stop.is_set():
            try:
                await self._start_due_deliveries()
                await self._store.wait_for_due(poll_seconds)
            except RedisError, OSError:
                # The reaper logs Redis outages, and the API reports disk errors.
                await asyncio.sleep(poll_seconds)

    async def _start_due_deliveries(self) -> None:
        deliveries = await self._store.lease_due(self._webhook_ids_by_task.values())
        if deliveries and any(self._store.durability):
            deliveries = await self._store.confirm_durable(deliveries)
        if deliveries and self._aof:
            # A power failure must not undo a completion that a receiver was notified of.
            await asyncio.to_thread(self._aof.sync)
        for delivery in deliveries:
            task = asyncio.create_task(self._send_delivery(delivery))
            self._webhook_ids_by_task[task] = delivery.id
            task.add_done_callback(self._webhook_ids_by_task.pop)

    async def _send_delivery(self, delivery: Delivery) -> None:
        failure = await self._attempt_delivery(delivery)
        reason, retry_seconds, throttle_seconds = None, None, None
        if failure:
            reason = failure.reason
            retry_seconds = compute_retry_delay(
                failure, delivery.attempt, self._settings.webhook_attempts
            )
            throttle_seconds = compute_throttle_seconds(failure, delivery.attempt)
        # If recording fails, the lease expires and the webhook is sent again.
        with suppress(RedisError):
            status = await self._store.record_attempt(
                delivery,
                reason,
                retry_seconds,
                throttle_seconds=throttle_seconds,
                disables_url=bool(failure and failure.disables_url),
            )
            subject = json.loads(delivery.event)["type"].partition(".")[0]
            log_fields = {
                f"{subject}_id": delivery.id,
                "attempt": delivery.attempt,
                "status": status,
            }
            level = logging.WARNING if failure else logging.INFO
            log("webhook_attempted", level, **log_fields, reason=reason)

    async def _attempt_delivery(self, delivery: Delivery) -> Failure | None:
        if delivery.is_url_disabled:
            return Failure(URL_DISABLED_MESSAGE, is_final=True)
        try:
            # The prefixes may have changed since. While they do, another API may still allow it.
            target = parse_allowed_target(delivery.url, self._settings.webhook_prefixes)
        except ValueError as error:
            return Failure(f"The URL {error}.")
        try:
            return await self._client.post(delivery, target.url)
        except Exception as error:
            log("webhook_fault", logging.ERROR, **describe_error(error))
            return Failure("The attempt failed with an internal error.")
