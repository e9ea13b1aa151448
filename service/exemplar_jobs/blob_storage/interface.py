"""The protocol and the errors of blob storage backends."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from exemplar_jobs.formats import Bytes
from exemplar_jobs.schemas import ProblemError

# Large enough to amortize per-chunk overhead, and small enough for many concurrent uploads.
CHUNK_BYTES = 4 * 1024**2


class StorageUnavailableError(ProblemError):
    """The storage is temporarily unavailable. This does not imply data loss."""

    def __init__(self, detail: str) -> None:
        super().__init__(503, "storage_unavailable", detail)


class WriteFailedError(StorageUnavailableError):
    """A write or sync of a blob failed, and any of its chunks may be lost.

    Linux reports a write-back error once, so a retry would succeed and prove nothing. The whole
    blob must be written again.
    """


class DiskFullError(ProblemError):
    def __init__(self, path: object) -> None:
        detail = f"The disk that holds {path} is full. Delete jobs or datasets, or free disk space."
        super().__init__(503, "disk_full", detail)


class ChunkStore(Protocol):
    """A blob is written once, as equal-sized chunks and a final partial chunk.

    A call may be retried unless it raised WriteFailedError or DiskFullError.
    """

    def write(self, blob_id: str, index: int, pieces: Sequence[Bytes]) -> None:
        """Store the concatenated `pieces` as chunk `index`."""

    def sync(self, blob_id: str) -> None:
        """Block until the blob is durable."""

    def read(self, blob_id: str, index: int) -> Bytes:
        """Return chunk `index`, unverified, or empty bytes if it is missing."""


class Storage(ChunkStore, Protocol):
    url: str

    def get_inode(self) -> int | None:
        """Return the directory's inode, which is the same on every mount. A bucket has none."""

    def check_access(self) -> None:
        """Raise StorageUnavailableError unless blobs can be written, read and deleted."""

    def delete(self, blob_id: str) -> None:
        """Delete all existing chunks of the blob."""

    def list_blobs_older_than(self, timestamp: float) -> Iterator[str]:
        """Yield the ids of blobs with data written before `timestamp`, possibly repeated."""
