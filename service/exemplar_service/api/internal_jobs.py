"""Internal jobs: work that a request waits for and that a worker performs."""

import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import msgspec
from redis import RedisError
from starlette.requests import ClientDisconnect

from exemplar_jobs.redis_store.api_store import INTERNAL_OWNER
from exemplar_jobs.redis_store.connection import PayloadGoneError
from exemplar_jobs.redis_store.records import (
    Handle,
    InternalKind,
    JobRecord,
    NewJob,
    PayloadReference,
    QueueName,
)
from exemplar_jobs.schemas import ProblemError
from exemplar_service.api.backend import RequestContext
from exemplar_service.api.common_errors import decode_problem

# A request without `wait` fails if no worker is ready within this time.
START_TIMEOUT_SECONDS = 120
RUN_TIMEOUT_MS = 900_000
# How long an output is retained if no request collects it.
OUTPUT_TTL_MS = 900_000
POLL_SECONDS = 1


class InternalJob:
    """Its id is a digest of the owner, `kind` and `id_parts`, so any API process can resume it."""

    def __init__(
        self, call: RequestContext, kind: InternalKind, wait: float | None, *id_parts: str
    ) -> None:
        """`wait` is the timeout in seconds, or None to wait until the job completes."""
        self._call, self._kind, self._wait = call, kind, wait
        self.id = hashlib.sha256(msgspec.json.encode([call.owner, kind, *id_parts])).hexdigest()[
            :32
        ]
        self._read = partial(call.store.read_job, INTERNAL_OWNER, self.id, "output")

    async def start(self, header: object, payloads: dict[str, Handle | PayloadReference]) -> None:
        """Enqueue the job with `header` and `payloads`, unless it already exists."""
        header_and_view = msgspec.json.encode(header), b"{}"
        job = NewJob(
            self.id,
            self._kind,
            QueueName.SMALL,
            *header_and_view,
            RUN_TIMEOUT_MS,
            OUTPUT_TTL_MS,
            payloads,
        )
        await self._call.store.accept_internal(self._call.owner, job)

    async def wait_for_output(self) -> Handle | None:
        """Return the output's handle, or None if `wait` elapses first."""
        async with self.discard_on_error():
            if self._wait is None:
                record: JobRecord | None = await self._wait_for_completion()
            else:
                record = await self._call.backend.completions.wait(self.id, self._read, self._wait)
        if record is None:
            raise PayloadGoneError
        if not record.is_done:
            return None
        if record.error is not None:
            await self.discard()
            raise decode_problem(record.error)
        assert record.payload is not None
        return record.payload

    async def discard(self) -> None:
        """Delete the job. If Redis is unavailable, it expires later."""
        with suppress(RedisError):
            await self.delete()

    async def delete(self) -> bool:
        return await self._call.store.delete_job(INTERNAL_OWNER, self.id)

    @asynccontextmanager
    async def discard_on_error(self) -> AsyncIterator[None]:
        """Delete the job on an exception, unless the error is retryable and the job resumable."""
        try:
            yield
        except BaseException as error:
            is_final = isinstance(error, ProblemError) and error.problem.status not in (429, 503)
            if is_final or self._wait is None:
                await self.discard()
            raise

    async def _wait_for_completion(self) -> JobRecord:
        """Return the finished job. While any worker is alive, wait until the job expires."""
        completions, store = self._call.backend.completions, self._call.store
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while record := await completions.wait(self.id, self._read, POLL_SECONDS):
            if record.is_done:
                return record
            if await self._call.request.is_disconnected():
                raise ClientDisconnect
            if record.started_at or any((await store.read_metrics()).workers.values()):
                deadline = time.monotonic() + START_TIMEOUT_SECONDS
            if completions.closing or time.monotonic() > deadline:
                break
        raise ProblemError(503, "no_worker", "No worker was free for this request. Try again.")
