"""Job submission: receives and parses the body, checks idempotency, and stores the jobs."""

import asyncio
import hashlib
import logging
import signal
import tempfile
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import IO, Annotated

import msgspec
from fastapi import Header

from exemplar_jobs.formats.stored_structs import SubmissionContext
from exemplar_jobs.redis_store.connection import generate_id
from exemplar_jobs.redis_store.records import BatchRecord, Idempotency, JobRecord
from exemplar_jobs.runtime.logs import log
from exemplar_jobs.runtime.processes import build_python_command, make_parent_death_hook
from exemplar_jobs.schemas import ProblemError
from exemplar_service.api import preparation
from exemplar_service.api.backend import Backend, RequestContext
from exemplar_service.api.bodies import stream_body
from exemplar_service.api.common_errors import decode_problem, make_internal_error
from exemplar_service.api.preparation import (
    ErrorResponse,
    PreparedJobs,
    make_body_too_large_error,
    prepare_jobs,
)

# A larger body is spooled to a file, so that a slow client does not occupy a parser slot.
SMALL_BODY_BYTES = 2 * 1024**2
# Above this size, a parser thread would hold the GIL long enough to delay other requests.
MAX_IN_PROCESS_BODY_BYTES = 64 * 1024**2

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Any unique text. Sending the same request with it again returns what the "
        "first made, for as long as that is kept.",
    ),
]


async def submit_request(
    call: RequestContext, origin: SubmissionContext, key: str | None
) -> JobRecord | BatchRecord:
    backend, store = call.backend, call.store
    fingerprint = hashlib.sha256(msgspec.json.encode(origin))

    async def stream_and_hash() -> AsyncIterator[bytes]:
        async for part in stream_body(call.request, backend.limits, "max_body_bytes"):
            if key is not None:
                fingerprint.update(part)
            yield part

    idempotency = None
    async with AsyncExitStack() as stack:
        received = await _receive_body(call, stream_and_hash(), stack)
        if key is not None:
            idempotency = Idempotency(
                hashlib.sha256(key.encode()).hexdigest(), fingerprint.hexdigest()
            )
            # A replay succeeds even if its dataset has been deleted or the queue is full.
            if previous := await store.replay(call.owner, idempotency):
                return previous
        prepared = await _prepare_body(backend, origin, received)
    jobs = prepared.jobs
    batch_id = generate_id() if origin.route == "batch" else None
    record = await store.accept(call.owner, jobs, batch_id, idempotency, prepared.batch_webhook)
    if batch_id is None:
        log("job_accepted", job_id=record.id.decode(), kind=jobs[0].kind, queue=jobs[0].queue)
    else:
        log("batch_accepted", batch_id=record.id.decode(), n_jobs=len(jobs))
    return record


async def _receive_body(
    call: RequestContext, body: AsyncIterator[bytes], stack: AsyncExitStack
) -> bytes | IO[bytes]:
    """Return `body` as bytes if it is small, and otherwise as a file that `stack` closes."""
    block = await _read_block(body)
    if len(block) <= SMALL_BODY_BYTES:
        return block
    acquire_bytes = await stack.enter_async_context(call.backend.body_limiters[call.owner].open())
    try:
        # The file is unlinked, so it cannot outlive the process.
        file = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        while block:
            await acquire_bytes(len(block))
            await asyncio.to_thread(_write_all, file, block)
            block = await _read_block(body)
    except OSError as error:
        detail = f"The API cannot keep this body on the disk for temporary files: {error.strerror}."
        raise ProblemError(503, "store_unavailable", detail) from error
    return file


async def _read_block(body: AsyncIterator[bytes]) -> bytes:
    """Read until SMALL_BODY_BYTES is exceeded or `body` ends."""
    parts, size = [], 0
    while size <= SMALL_BODY_BYTES and (part := await anext(body, b"")):
        parts.append(part)
        size += len(part)
    return b"".join(parts)


def _write_all(file: IO[bytes], data: bytes) -> None:
    remainder = memoryview(data)
    while remainder:
        remainder = remainder[file.write(remainder) :]


async def _prepare_body(
    backend: Backend, origin: SubmissionContext, body: bytes | IO[bytes]
) -> PreparedJobs:
    store, prefixes = backend.store, backend.webhook_prefixes
    if isinstance(body, bytes):
        async with backend.small_body_semaphore.acquire(origin.owner):
            return await prepare_jobs(store, origin, body, prefixes)
    size = body.tell()
    body.seek(0)
    if size <= MAX_IN_PROCESS_BODY_BYTES:
        async with backend.medium_body_semaphore.acquire(origin.owner):
            return await prepare_jobs(store, origin, await asyncio.to_thread(body.read), prefixes)
    async with backend.large_body_semaphore.acquire(origin.owner):
        return await _prepare_in_subprocess(backend, origin, body)


async def _prepare_in_subprocess(
    backend: Backend, origin: SubmissionContext, body: IO[bytes]
) -> PreparedJobs:
    process = await asyncio.create_subprocess_exec(
        *build_python_command(preparation.__name__, str(body.fileno())),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        pass_fds=[body.fileno()],
        preexec_fn=make_parent_death_hook(),
    )
    try:
        limits = backend.limits.model_dump()
        setup = origin, backend.url, backend.storage_url, limits, backend.webhook_prefixes
        # uvloop raises this if the process has died already.
        with suppress(RuntimeError):
            reply, _ = await process.communicate(msgspec.json.encode(setup))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode != 0:
        log("parser_died", logging.ERROR, exit_code=process.returncode)
        # The OOM killer sends SIGKILL.
        raise (
            make_body_too_large_error()
            if process.returncode == -signal.SIGKILL
            else make_internal_error()
        )
    outcome: PreparedJobs | ErrorResponse = msgspec.msgpack.decode(
        reply, type=PreparedJobs | ErrorResponse
    )
    if isinstance(outcome, ErrorResponse):
        if outcome.log_fields:
            log("parser_failed", logging.ERROR, **outcome.log_fields)
        raise decode_problem(outcome.problem.encode())
    return outcome
