"""Reads and writes payloads: inputs, datasets, results and models.

A record references a payload by a handle, which is opaque outside this module, `blobs` and
`lua/payloads.lua`. `stage` stores bytes and returns a handle. `read` returns the bytes, verified
against their length and checksum. A staged payload expires unless a record references it.
"""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from redis import RedisError
from xxhash import xxh3_64_digest

from exemplar_jobs.blob_storage.directory import require_disk_space
from exemplar_jobs.blob_storage.interface import (
    CHUNK_BYTES,
    DiskFullError,
    StorageUnavailableError,
    WriteFailedError,
)
from exemplar_jobs.formats import Bytes
from exemplar_jobs.redis_store.blobs import (
    BLOB_PREFIX,
    REDIS_CHUNK_BYTES,
    Blobs,
    BlobWriter,
    PayloadDamagedError,
)
from exemplar_jobs.redis_store.connection import (
    AsyncConnection,
    Connection,
    PayloadGoneError,
    retry_until_connected,
)
from exemplar_jobs.redis_store.records import Handle
from exemplar_jobs.runtime.disks import parse_directory_url

INLINE_BYTES = 32 * 1024
# INLINE_PREFIX is followed by the checksum and the bytes. Format 1 used UNCHECKED_PREFIX and no
# checksum.
INLINE_PREFIX, UNCHECKED_PREFIX = b"#", b"="
CHECKSUM_BYTES = 8
STORAGE_RETRY_SECONDS = 0.5
# A dedicated pool for blob I/O, so that a hung storage blocks no other work.
API_THREAD_COUNT = 16
PROBE_TIMEOUT_SECONDS = 3


class WorkerPayloads:
    """Blocking payload access, which retries during outages of Redis or the storage."""

    def __init__(self, connection: Connection, storage_url: str | None) -> None:
        self._blobs = Blobs(connection, storage_url)

    def stage(self, parts: Sequence[Bytes]) -> Handle:
        """Store `parts` and return the handle. No quota applies, so that accepted jobs finish."""
        try:
            return _encode_inline(parts) or self._stage_blob(self._blobs, parts)
        except DiskFullError:
            if sum(map(len, parts)) > CHUNK_BYTES:
                raise
            # The AOF has preallocated blocks, so small results still fit in Redis.
            return self._stage_blob(Blobs(self._blobs.connection, None), parts)

    def read(self, handle: Handle) -> Bytes:
        """Return the payload of `handle` as a read-only buffer, memory-mapped if it is a file."""
        if not _is_blob(handle):
            return _decode_inline(handle)
        return _retry_until_available(lambda: self._blobs.read(self._blobs.find(handle)))

    def _stage_blob(self, blobs: Blobs, parts: Sequence[Bytes]) -> Handle:
        """Write `parts` as a blob, starting again with a new blob after a failed write or sync."""
        while True:
            with suppress(WriteFailedError):
                return self._write_blob(blobs, parts)
            time.sleep(STORAGE_RETRY_SECONDS)

    def _write_blob(self, blobs: Blobs, parts: Sequence[Bytes]) -> Handle:
        writer, chunker = BlobWriter(blobs, {}), _Chunker(blobs)
        chunks = [chunk for part in parts for chunk in chunker.feed(part)] + chunker.flush()
        steps: list[Callable[[], bytes]] = [partial(writer.write, chunk) for chunk in chunks]
        try:
            for step in [*steps, writer.seal]:
                if _retry_until_available(step) != b"ok":
                    raise PayloadGoneError
        except DiskFullError, WriteFailedError:
            blobs.connection.run("unstage", handles=[writer.handle])
            raise
        return writer.handle


class ApiPayloads:
    """Asynchronous payload access, which enforces the byte quota and minimum free disk space."""

    def __init__(self, connection: AsyncConnection, url: str, storage_url: str | None) -> None:
        self._connection = connection
        self._blobs = Blobs(Connection(url), storage_url)
        self._directory = parse_directory_url(storage_url)
        self._threads = ThreadPoolExecutor(API_THREAD_COUNT, "payloads")
        self._probe: Future[None] | None = None

    def require_disk_space(self, size: int) -> None:
        if self._directory:
            require_disk_space(self._directory, size)

    async def check_storage(self) -> None:
        """Raise the error that a new payload would cause. Concurrent calls share one probe."""
        self.require_disk_space(0)
        if self._probe is None or self._probe.done():
            self._probe = self._threads.submit(self._blobs.check_storage)
        try:
            await asyncio.wait_for(
                asyncio.shield(asyncio.wrap_future(self._probe)), PROBE_TIMEOUT_SECONDS
            )
        except TimeoutError:
            storage_url = self._blobs.storage_url
            raise StorageUnavailableError(
                f"The payloads' storage {storage_url} is not answering."
            ) from None

    async def stage(self, parts: Sequence[Bytes]) -> Handle:
        self.require_disk_space(sum(map(len, parts)))
        return _encode_inline(parts) or await self.stage_stream(iterate_async(parts))

    async def stage_stream(self, parts: AsyncIterable[Bytes]) -> Handle:
        """Store `parts` and return the handle. At most two chunks are in memory at once."""
        quota = self._connection.limits.max_stored_bytes
        writer = BlobWriter(self._blobs, {"max_stored_bytes": quota})
        chunker, pending_step = _Chunker(self._blobs), None

        async def start_step(step: Callable[[], bytes], size: int = 0) -> Future[bytes]:
            await self._wait_for_step(pending_step)
            self.require_disk_space(size)
            return self._threads.submit(step)

        try:
            async for part in parts:
                for chunk in chunker.feed(part):
                    pending_step = await start_step(
                        partial(writer.write, chunk), chunker.chunk_bytes
                    )
                if writer.is_renewal_due:
                    pending_step = await start_step(writer.renew)
            remainder = chunker.flush()
            if pending_step is None and (
                handle := _encode_inline(remainder[0] if remainder else [])
            ):
                self.require_disk_space(0)
                return handle
            for chunk in remainder:
                pending_step = await start_step(partial(writer.write, chunk), sum(map(len, chunk)))
            await self._wait_for_step(pending_step)
            await self._wait_for_step(pending_step := self._threads.submit(writer.seal))
        except BaseException:
            if pending_step is not None:
                # A chunk written after its blob is freed would be an orphan.
                with suppress(Exception):
                    await asyncio.wrap_future(pending_step)
                await self.unstage([writer.handle])
            raise
        return writer.handle

    async def unstage(self, handles: Iterable[Handle]) -> None:
        """Release the staged `handles`. If Redis is unavailable, they expire later."""
        if blobs := list(filter(_is_blob, handles)):
            with suppress(RedisError):
                await self._connection.run("unstage", handles=blobs)

    async def read(self, handle: Handle) -> bytes:
        return b"".join(await self.read_chunks(handle))

    async def read_chunks(self, handle: Handle) -> list[Bytes]:
        """Return all chunks of `handle`, verified as a whole."""
        if not _is_blob(handle):
            return [_decode_inline(handle)]
        return await self._run_in_thread(lambda: list(self._blobs.stream(self._blobs.find(handle))))

    async def open_stream(self, handle: Handle) -> AsyncIterator[bytes]:
        """Return an iterator over the chunks of `handle`.

        The first chunk is read immediately, so that most errors precede the response. A later error
        aborts the stream before its last chunk.
        """
        if not _is_blob(handle):
            return iterate_async([_decode_inline(handle)])
        chunks = self._blobs.stream(await self._run_in_thread(partial(self._blobs.find, handle)))

        def read_next() -> bytes:
            return bytes(next(chunks, b""))

        async def stream_from(chunk: bytes) -> AsyncIterator[bytes]:
            while chunk:
                yield chunk
                chunk = await self._run_in_thread(read_next)

        return stream_from(await self._run_in_thread(read_next))

    async def _run_in_thread[T](self, action: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(action))

    async def _wait_for_step(self, step: Future[bytes] | None) -> None:
        if step is None:
            return
        outcome = step.result() if step.done() else await asyncio.wrap_future(step)
        if outcome == b"gone":
            raise StorageUnavailableError(
                "Redis lost a part of this data while it was being stored, as it can in a "
                "fail-over. Nothing was accepted. Send it again."
            )
        self._connection.check_outcome(outcome)


def _retry_until_available[T](action: Callable[[], T]) -> T:
    while True:
        try:
            return retry_until_connected(action)
        except WriteFailedError:
            raise
        except StorageUnavailableError:
            time.sleep(STORAGE_RETRY_SECONDS)


def _encode_inline(parts: Sequence[Bytes]) -> Handle | None:
    """Return an inline handle for `parts`, or None if they exceed INLINE_BYTES."""
    if sum(map(len, parts)) > INLINE_BYTES:
        return None
    content = b"".join(parts)
    return INLINE_PREFIX + xxh3_64_digest(content) + content


def _decode_inline(handle: Handle) -> bytes:
    if handle.startswith(UNCHECKED_PREFIX):
        return handle[1:]
    checksum, content = handle[1 : 1 + CHECKSUM_BYTES], handle[1 + CHECKSUM_BYTES :]
    if xxh3_64_digest(content) != checksum:
        raise PayloadDamagedError
    return content


def _is_blob(handle: Handle) -> bool:
    return handle.startswith(BLOB_PREFIX)


async def iterate_async[T](parts: Iterable[T]) -> AsyncIterator[T]:
    for part in parts:
        yield part


class _Chunker:
    """Splits a stream of parts into chunks. Each is a list of buffers, to avoid copying."""

    def __init__(self, blobs: Blobs) -> None:
        self.chunk_bytes = CHUNK_BYTES if blobs.storage_url else REDIS_CHUNK_BYTES
        self._pieces: list[Bytes] = []
        self._free_bytes = self.chunk_bytes

    def feed(self, part: Bytes) -> Iterator[list[Bytes]]:
        remainder = memoryview(part)
        while len(remainder):
            piece, remainder = remainder[: self._free_bytes], remainder[self._free_bytes :]
            self._append_piece(piece)
            self._free_bytes -= len(piece)
            if self._free_bytes == 0:
                yield from self.flush()

    def flush(self) -> list[list[Bytes]]:
        """Return the incomplete chunk, as a list of at most one."""
        pieces, self._pieces, self._free_bytes = self._pieces, [], self.chunk_bytes
        return [pieces] if pieces else []

    def _append_piece(self, piece: memoryview) -> None:
        # Small pieces are joined, or a body sent byte by byte would take 200 times its size.
        if len(piece) > INLINE_BYTES:
            self._pieces.append(piece)
        elif self._pieces and isinstance(last := self._pieces[-1], bytearray):
            last += piece
        else:
            self._pieces.append(bytearray(piece))
