"""Blobs: payloads too large to be stored inline, kept in Redis or in a blob storage.

All calls block and are not retried. `lua/payloads.lua` does the accounting.
"""

import mmap
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_64

from exemplar_jobs.blob_storage import open_storage
from exemplar_jobs.blob_storage.directory import Directory
from exemplar_jobs.blob_storage.interface import ChunkStore, Storage
from exemplar_jobs.formats import Bytes
from exemplar_jobs.redis_store.connection import Connection, PayloadGoneError, generate_id
from exemplar_jobs.redis_store.records import Handle
from exemplar_jobs.schemas import ProblemError

BLOB_PREFIX = b"@"
# Small enough not to block other Redis clients. With its header, it fills an allocator size class.
REDIS_CHUNK_BYTES = 1024**2 - 64
# A staged blob expires after two minutes without renewal, and a stalled body times out after one.
RENEW_SECONDS = 20


class PayloadDamagedError(ProblemError):
    def __init__(self, reason: str = "does not match its checksum") -> None:
        detail = f"Stored data that this needs {reason}, so it was not used. Send it again."
        super().__init__(500, "payload_damaged", detail)


class Blob(NamedTuple):
    """A stored blob's location and metadata. `checksum` is None in store format 1."""

    id: str
    chunk_store: ChunkStore
    size: int
    n_chunks: int
    checksum: str | None


class RedisChunks:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def write(self, blob_id: str, index: int, pieces: Sequence[Bytes]) -> None:
        chunk = pieces[0] if len(pieces) == 1 else b"".join(pieces)
        self._connection.redis.set(f"exemplar:blob:{blob_id}:{index}", chunk, xx=True)

    def sync(self, blob_id: str) -> None:
        """Do nothing: the chunks precede their record in the AOF."""

    def read(self, blob_id: str, index: int) -> Bytes:
        chunk = self._connection.redis.get(f"exemplar:blob:{blob_id}:{index}")
        return chunk if isinstance(chunk, bytes) else b""


class Blobs:
    """Reads blobs. New ones are written to `storage_url`, or to Redis if it is None."""

    def __init__(self, connection: Connection, storage_url: str | None) -> None:
        self.connection, self.storage_url = connection, storage_url

    def resolve_storage(self, original_url: str, store_id: bytes) -> Storage:
        """Return the storage of a blob that was written to `original_url`.

        `storage_url` takes precedence if it has the same scheme, because the data may have been
        moved.
        """
        current_url = self.storage_url or ""
        is_same_scheme = current_url.partition(":")[0] == original_url.partition(":")[0]
        return open_storage(current_url if is_same_scheme else original_url, store_id.decode())

    def check_storage(self) -> None:
        """Raise if the storage cannot write, read or delete a blob."""
        if self.storage_url:
            store_id, is_used = self.connection.try_once("read_storage_state", url=self.storage_url)
            storage = open_storage(self.storage_url, (store_id or b"unused").decode())
            if is_used or not isinstance(storage, Directory):
                storage.check_access()

    def find(self, handle: Handle) -> Blob:
        """Return the blob of `handle`. Raise PayloadGoneError if it does not exist."""
        if not (fields := self.connection.try_once("find_blob", handle=handle)):
            raise PayloadGoneError
        size, n_chunks, checksum, url, store_id = fields
        chunk_store = (
            self.resolve_storage(url.decode(), store_id) if url else RedisChunks(self.connection)
        )
        return Blob(
            handle[1:].decode(),
            chunk_store,
            int(size),
            int(n_chunks),
            checksum and checksum.decode(),
        )

    def read(self, blob: Blob) -> Bytes:
        """Return `blob` as a verified read-only buffer, which is unmapped with its last view."""
        if isinstance(blob.chunk_store, Directory):
            content = blob.chunk_store.map(blob.id)
            self._verify_blob(blob, len(content), xxh3_64(content))
            return content
        buffer = mmap.mmap(-1, blob.size, flags=mmap.MAP_PRIVATE)
        # Huge pages, only on Linux, avoid one page fault per 4 KB.
        with suppress(AttributeError, OSError):
            buffer.madvise(mmap.MADV_HUGEPAGE)
        for chunk in self.stream(blob):
            buffer.write(chunk)
        return memoryview(buffer).toreadonly()

    def stream(self, blob: Blob) -> Iterator[Bytes]:
        """Yield the chunks of `blob`, verifying its size and checksum before the last."""
        size, digest = 0, xxh3_64()
        for index in range(blob.n_chunks):
            chunk = blob.chunk_store.read(blob.id, index)
            size += len(chunk)
            digest.update(chunk)
            if index == blob.n_chunks - 1 or not chunk or size >= blob.size:
                self._verify_blob(blob, size, digest)
            yield chunk

    def _verify_blob(self, blob: Blob, size: int, digest: xxh3_64) -> None:
        if size == blob.size and blob.checksum in (None, digest.hexdigest()):
            return
        # A concurrently deleted blob raises PayloadGoneError instead.
        self.find(BLOB_PREFIX + blob.id.encode())
        if size == blob.size:
            raise PayloadDamagedError
        raise PayloadDamagedError(
            f"has {size:,} of its {blob.size:,} bytes" if size else "is missing"
        )


class BlobWriter:
    """Writes one blob sequentially, chunk by chunk.

    Each chunk is allocated in Redis before it is written, so that the reaper can free it if the
    writer dies. A failed call may be retried under the rules of `ChunkStore`.
    """

    def __init__(self, blobs: Blobs, quota: dict[str, int | str]) -> None:
        self._blobs, self._quota, self._id = blobs, quota, generate_id()
        self.handle = BLOB_PREFIX + self._id.encode()
        self._chunk_store: ChunkStore | None = None
        self._digest = xxh3_64()
        self._size = self._n_chunks = 0
        self._allocated_at = time.monotonic()

    @property
    def is_renewal_due(self) -> bool:
        return (
            self._chunk_store is not None and time.monotonic() - self._allocated_at > RENEW_SECONDS
        )

    def renew(self) -> bytes:
        return self._allocate_chunks(self._n_chunks, self._size)

    def write(self, pieces: Sequence[Bytes]) -> bytes:
        """Store `pieces` as the next chunk. Return `ok`, or the rejection reason."""
        size = self._size + sum(map(len, pieces))
        if (outcome := self._allocate_chunks(self._n_chunks + 1, size)) == b"ok":
            assert self._chunk_store is not None
            self._chunk_store.write(self._id, self._n_chunks, pieces)
            for piece in pieces:
                self._digest.update(piece)
            self._size, self._n_chunks = size, self._n_chunks + 1
        return outcome

    def seal(self) -> bytes:
        """Make the blob durable, so that a record can reference it. Return `ok` or `gone`."""
        assert self._chunk_store is not None
        self._chunk_store.sync(self._id)
        metadata = {"handle": self.handle, "size": self._size, "checksum": self._digest.hexdigest()}
        outcome: bytes = self._blobs.connection.try_once("seal_blob", **metadata)
        return outcome

    def _allocate_chunks(self, n_chunks: int, size: int) -> bytes:
        url, connection = self._blobs.storage_url, self._blobs.connection
        outcome, store_id, is_unused = connection.try_once(
            "allocate_chunks",
            handle=self.handle,
            n_chunks=n_chunks,
            size=size,
            is_new=self._chunk_store is None,
            url=url,
            new_store_id=self._id,
            **self._quota,
        )
        self._allocated_at = time.monotonic()
        if outcome == b"ok" and self._chunk_store is None:
            chunk_store = open_storage(url, store_id.decode()) if url else RedisChunks(connection)
            # If the storage has blobs, a missing directory means an unmounted disk.
            if is_unused and isinstance(chunk_store, Directory):
                chunk_store.create()
            self._chunk_store = chunk_store
        return bytes(outcome)
