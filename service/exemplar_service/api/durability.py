"""Delays each 2xx response until the AOF is synced."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from redis import RedisError, ResponseError
from redis.asyncio import Redis
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from exemplar_jobs.blob_storage.interface import DiskFullError, StorageUnavailableError
from exemplar_jobs.redis_store.aof import AppendOnlyFile
from exemplar_jobs.runtime.disks import get_min_free_bytes, measure_disk
from exemplar_jobs.schemas import ProblemError

_SCOPE_KEY = "receipt"


class PendingSync:
    """An AOF sync that runs while its request waits for the job."""

    def __init__(self, start_sync: Callable[[], Future[None]] | None = None) -> None:
        self._start_sync = start_sync
        self.future: Future[None] | None = None
        self.covers_response = False
        """Whether the response is reproducible from the writes that `start` synced."""

    @classmethod
    def from_request(cls, request: Request) -> PendingSync:
        return request.scope.get(_SCOPE_KEY) or cls()

    def start(self) -> None:
        if self._start_sync:
            self.future = self._start_sync()


class AofSyncMiddleware:
    def __init__(self, app: ASGIApp, log_dir: Path) -> None:
        self._app, self._aof = app, AppendOnlyFile(log_dir)
        # With one thread, responses that queue behind a sync share the next one.
        self._thread = ThreadPoolExecutor(1, "sync")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[_SCOPE_KEY] = pending_sync = PendingSync(self._start_sync)

        sync_errors: list[Exception] = []

        async def send_when_synced(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] < 300:
                try:
                    if scope["method"] != "GET":
                        await self._confirm_write(scope["app"].state.backend.store.redis)
                    await self._complete_sync(pending_sync)
                except (ProblemError, RedisError) as error:
                    sync_errors.append(error)
                    raise
            await send(message)

        try:
            path = scope.get("path", "")
            needs_sync = "/v1/" in path or path.endswith("/readyz")
            await self._app(scope, receive, send_when_synced if needs_sync else send)
        except Exception:
            if not sync_errors:
                raise
            # The application considers the response started, so it will not call its error
            # handlers.
            handler = scope["app"].exception_handlers[ProblemError]
            response = await handler(Request(scope), sync_errors[0])
            await response(scope, receive, send)

    async def _confirm_write(self, redis: Redis) -> None:
        """Raise if the disk is full: Redis acknowledges the first write that it cannot log."""
        total, free = measure_disk(self._aof.directory)
        if free < get_min_free_bytes(total):
            try:
                await redis.ping()
            except ResponseError as error:
                raise DiskFullError(self._aof.directory) from error

    def _start_sync(self) -> Future[None]:
        return self._thread.submit(self._aof.sync)

    async def _complete_sync(self, pending_sync: PendingSync) -> None:
        try:
            if (early_sync := pending_sync.future) and (
                not early_sync.done() or early_sync.exception()
            ):
                await asyncio.wrap_future(early_sync)
            if not (early_sync and pending_sync.covers_response) and not self._aof.is_synced():
                await asyncio.wrap_future(self._start_sync())
        except OSError as error:
            directory = self._aof.directory
            detail = f"Redis's log in {directory} cannot be synced to disk: {error.strerror}."
            raise StorageUnavailableError(detail) from error
