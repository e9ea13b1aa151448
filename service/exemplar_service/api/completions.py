"""Long polling for the completion of jobs and batches, which the store publishes on a channel."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from redis import RedisError
from redis.asyncio import Redis

from exemplar_jobs.redis_store.connection import COMPLETION_CHANNEL, RECONNECT_SECONDS
from exemplar_jobs.redis_store.records import BatchRecord, JobRecord

# A connection can fail silently, so waiters also poll at this interval.
RECHECK_SECONDS = 5.0
# A subscription can remain on a demoted primary, so an idle one is recreated.
RESUBSCRIBE_SECONDS = 5.0
# nginx and many load balancers time out a request after 60 seconds.
MAX_WAIT_SECONDS = 55


class CompletionListener:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._waiters: dict[bytes, set[asyncio.Event]] = {}
        self.closing = False
        # While this count is unchanged, no completion has been received.
        self.message_count = 0

    async def listen(self) -> None:
        """Notify waiters of completions until cancelled."""
        while True:
            with suppress(RedisError, OSError):
                async with self._redis.pubsub() as subscription:
                    await subscription.subscribe(COMPLETION_CHANNEL)
                    while message := await subscription.get_message(timeout=RESUBSCRIBE_SECONDS):
                        self.message_count += 1
                        if message["type"] == "message":
                            self._notify_waiters(message["data"])
                        else:
                            # Completions may have been missed before this subscription.
                            self._notify_all()
                continue
            await asyncio.sleep(RECONNECT_SECONDS)

    def release_waiters(self) -> None:
        """Make all waiting requests return immediately, for shutdown."""
        self.closing = True
        self._notify_all()

    async def wait[Record: (JobRecord, BatchRecord)](
        self,
        record_id: str,
        read: Callable[[], Awaitable[Record | None]],
        seconds: float,
        cached_record: Record | None = None,
    ) -> Record | None:
        """Return `read()` once the record is done or deleted, or after `seconds`.

        `cached_record` replaces the first read. Pass it only if `message_count` has not changed
        since it was requested.
        """
        if seconds <= 0:
            return await read()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + min(seconds, MAX_WAIT_SECONDS)
        key, waiter = record_id.encode(), asyncio.Event()
        # The waiter is registered before the first read, so that no completion is missed.
        self._waiters.setdefault(key, set()).add(waiter)
        try:
            while True:
                record, cached_record = cached_record or await read(), None
                remaining = deadline - loop.time()
                if record is None or record.is_done or remaining <= 0 or self.closing:
                    return record
                timer = loop.call_later(min(remaining, RECHECK_SECONDS), waiter.set)
                await waiter.wait()
                waiter.clear()
                timer.cancel()
        finally:
            self._waiters[key].discard(waiter)
            if not self._waiters[key]:
                del self._waiters[key]

    def _notify_waiters(self, record_id: bytes) -> None:
        for waiter in self._waiters.get(record_id, ()):
            waiter.set()

    def _notify_all(self) -> None:
        for key in self._waiters:
            self._notify_waiters(key)
