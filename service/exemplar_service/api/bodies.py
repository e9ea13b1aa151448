"""Streams request bodies, enforcing size limits, a minimum rate and the owner's quota."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import Request
from redis import RedisError

from exemplar_jobs.redis_store.connection import generate_id
from exemplar_jobs.redis_store.quotas import check_fits_empty_store
from exemplar_jobs.schemas import Limits, ProblemError
from exemplar_service.api.backend import RequestContext
from exemplar_service.api.completions import MAX_WAIT_SECONDS
from exemplar_service.api.compression import Inflater, is_gzipped

# An upload's reservation is renewed at this interval. Without Content-Length, it grows by this
# fraction.
RENEW_SECONDS = 30
RESERVATION_GROWTH_FRACTION = 1 / 64
# Compressed input is measured in batches, each of which decompresses to at most 2 GiB. The time
# limit lets a slow upload renew its reservation.
BATCH_BYTES, BATCH_SECONDS = 2 * 1024**2, 5
_RECEIVED_AT = "received_at"


def _get_content_length(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


def compute_wait_seconds(request: Request, wait: float) -> float:
    """Return `wait`, capped so that the response precedes a proxy's timeout.

    That timeout starts at the end of the body, so the time spent parsing and storing is subtracted.
    """
    elapsed: float = time.monotonic() - request.scope[_RECEIVED_AT]
    return min(wait, MAX_WAIT_SECONDS - elapsed)


def stream_body(request: Request, limits: Limits, limit_name: str) -> AsyncIterator[bytes]:
    """Yield the body's non-empty parts. `limit_name` applies before and after decompression."""
    parts = _stream_raw_body(request, limits, limit_name)
    return _decompress_parts(parts, limits, limit_name) if is_gzipped(request.headers) else parts


async def _decompress_parts(
    parts: AsyncIterator[bytes], limits: Limits, limit_name: str
) -> AsyncIterator[bytes]:
    """Decompress `parts`, checking sizes first so that a gzip bomb never reaches the disk."""
    measurer, inflater = Inflater(), Inflater()
    compressed_size, unit = 0, "bytes or more when unpacked"
    async for batch in _batch_parts(parts):
        for compressed in batch:
            compressed_size += len(compressed)
            async for _ in measurer.feed(compressed):
                limits.check(limit_name, measurer.size, "body", unit)
                limits.check_unpacked_size(measurer.size, compressed_size, unit, "body")
        for compressed in batch:
            async for part in inflater.feed(compressed):
                yield part
    inflater.finish()


async def _batch_parts(parts: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    batch: list[bytes] = []
    size, due_at = 0, time.monotonic() + BATCH_SECONDS
    async for part in parts:
        batch.append(part)
        size += len(part)
        if size >= BATCH_BYTES or time.monotonic() > due_at:
            yield batch
            batch, size, due_at = [], 0, time.monotonic() + BATCH_SECONDS
    yield batch


async def _stream_raw_body(
    request: Request, limits: Limits, limit_name: str
) -> AsyncIterator[bytes]:
    """Yield the raw body. An excessive Content-Length is rejected before any read."""
    limits.check(limit_name, _get_content_length(request), "body", "bytes")
    size, parts = 0, request.stream()
    # A token bucket: waiting for the client drains it, and each received byte refills it.
    seconds_left: float = limits.max_stall_seconds
    while True:
        read_started_at = time.monotonic()
        try:
            async with asyncio.timeout(seconds_left):
                part = await anext(parts, b"")
        except TimeoutError:
            detail = (
                f"The body fell {limits.max_stall_seconds:,} s (max_stall_seconds) behind a pace "
                f"of {limits.min_bytes_per_second:,} bytes a second (min_bytes_per_second)."
            )
            raise ProblemError(408, "body_stalled", detail) from None
        if not part:
            request.scope[_RECEIVED_AT] = time.monotonic()
            return
        seconds_left += len(part) / limits.min_bytes_per_second - (
            time.monotonic() - read_started_at
        )
        seconds_left = min(seconds_left, limits.max_stall_seconds)
        size += len(part)
        limits.check(limit_name, size, "body", "bytes or more")
        yield part


@asynccontextmanager
async def reserve_upload_stream(call: RequestContext) -> AsyncIterator[AsyncIterator[bytes]]:
    """Yield the upload's parts, whose bytes are reserved in the owner's quota until exit."""
    limits, upload_id = call.backend.limits, generate_id()
    content_length = _get_content_length(call.request)
    limits.check("max_upload_bytes", content_length, "body", "bytes")
    check_fits_empty_store(content_length, limits)
    call.store.payloads.require_disk_space(content_length)

    async def reserve_bytes(size: int) -> float:
        """Reserve `size` bytes, and return the monotonic time of the next renewal."""
        seconds = 2 * RENEW_SECONDS + limits.max_stall_seconds
        await call.store.reserve_upload(call.owner, upload_id, size, seconds)
        return time.monotonic() + RENEW_SECONDS

    async def stream_parts() -> AsyncIterator[bytes]:
        size, reserved, renew_at = 0, content_length, await reserve_bytes(content_length)
        async for part in stream_body(call.request, limits, "max_upload_bytes"):
            size += len(part)
            if size > reserved or time.monotonic() > renew_at:
                reserved = (
                    reserved if size <= reserved else size + int(size * RESERVATION_GROWTH_FRACTION)
                )
                renew_at = await reserve_bytes(reserved)
            yield part

    try:
        yield stream_parts()
    finally:
        # If Redis is unavailable, the reservation expires later.
        with suppress(RedisError):
            await reserve_bytes(0)
