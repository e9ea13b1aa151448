"""Per-owner limits on concurrent parsing and on buffered request bytes."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager


class FairSemaphore:
    """A FIFO semaphore with `slot_count` slots.

    If `is_shared`, each owner holds or awaits at most one slot at a time, so owners alternate.
    """

    def __init__(self, slot_count: int, *, is_shared: bool) -> None:
        self._slots = asyncio.Semaphore(slot_count)
        self._slots_by_owner: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(1 if is_shared else slot_count)
        )

    @asynccontextmanager
    async def acquire(self, owner: str) -> AsyncIterator[None]:
        async with self._slots_by_owner[owner], self._slots:
            yield


class BodyByteLimiter:
    """Limits the received bytes of one owner's buffered bodies to `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes_by_body: dict[object, int] = {}
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Callable[[int], Awaitable[None]]]:
        """Register one body, and yield the function that acquires `size` more bytes for it."""
        body = object()

        async def acquire(size: int) -> None:
            # The oldest body never waits, which prevents deadlock among partial bodies.
            while next(iter(self._bytes_by_body)) is not body and self._is_full(size):
                self._freed.clear()
                await self._freed.wait()
            self._bytes_by_body[body] += size

        self._bytes_by_body[body] = 0
        try:
            yield acquire
        finally:
            del self._bytes_by_body[body]
            self._freed.set()

    def _is_full(self, size: int) -> bool:
        return sum(self._bytes_by_body.values()) + size > self._max_bytes
