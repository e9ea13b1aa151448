"""Blobs as files, which workers memory-map."""

import errno
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from exemplar_jobs.blob_storage.interface import (
    CHUNK_BYTES,
    DiskFullError,
    StorageUnavailableError,
    WriteFailedError,
)
from exemplar_jobs.formats import Bytes
from exemplar_jobs.runtime.disks import get_min_free_bytes, measure_disk, start_writeback, sync_path


class _MappedFile(mmap.mmap):
    """Distinguishes a file mapping, which changes with the file, from an anonymous one."""


def is_mapped(content: Bytes) -> bool:
    return isinstance(memoryview(content).obj, _MappedFile)


def require_disk_space(path: Path, size: int) -> None:
    """Raise DiskFullError if `size` more bytes at `path` would leave too little free space."""
    total, free = measure_disk(path)
    if free - size < get_min_free_bytes(total):
        raise DiskFullError(path)


class Directory:
    def __init__(self, path: Path) -> None:
        self._path, self.url = path, path.absolute().as_uri()

    def get_inode(self) -> int:
        with self._translate_errors():
            return self._path.stat().st_ino

    def check_access(self) -> None:
        with self._translate_errors():
            self._path.stat()
            if not os.access(self._path, os.R_OK | os.W_OK | os.X_OK):
                raise PermissionError(errno.EACCES, "it is read-only or access is denied")

    def create(self) -> None:
        if self._path.is_dir():
            return
        with self._translate_errors():
            missing = [path for path in (self._path, *self._path.parents) if not path.exists()]
            for path in reversed(missing):
                path.mkdir(0o700, exist_ok=True)
                try:
                    sync_path(path.parent)
                except OSError:
                    # Otherwise the next call would find the directory and assume that it is synced.
                    path.rmdir()
                    raise

    def write(self, blob_id: str, index: int, pieces: Sequence[Bytes]) -> None:
        def open_owner_only(path: str, _: int) -> int:
            return os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)

        with (
            self._translate_errors(is_write=True),
            open(self._path / blob_id, "wb", opener=open_owner_only) as file,
        ):
            start = file.seek(index * CHUNK_BYTES)
            file.writelines(pieces)
            file.flush()
            start_writeback(file.fileno(), start, CHUNK_BYTES)

    def sync(self, blob_id: str) -> None:
        with self._translate_errors(is_write=True):
            sync_path(self._path / blob_id)
            sync_path(self._path)

    def read(self, blob_id: str, index: int) -> Bytes:
        with (
            self._translate_errors(),
            self._ignore_missing_file(),
            (self._path / blob_id).open("rb") as file,
        ):
            return os.pread(file.fileno(), CHUNK_BYTES, index * CHUNK_BYTES)
        return b""

    def map(self, blob_id: str) -> Bytes:
        """Return the whole blob, read-only and unverified, or empty bytes if it is missing."""
        with (
            self._translate_errors(),
            self._ignore_missing_file(),
            (self._path / blob_id).open("rb") as file,
        ):
            if os.fstat(file.fileno()).st_size:
                return memoryview(_MappedFile(file.fileno(), 0, prot=mmap.PROT_READ))
        return b""

    def delete(self, blob_id: str) -> None:
        with self._translate_errors(), self._ignore_missing_file():
            (self._path / blob_id).unlink()

    def list_blobs_older_than(self, timestamp: float) -> Iterator[str]:
        with self._translate_errors(), os.scandir(self._path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.stat().st_mtime < timestamp:
                        yield entry.name

    @contextmanager
    def _ignore_missing_file(self) -> Iterator[None]:
        """Suppress a missing file, but not a missing directory, which may be an unmounted disk."""
        try:
            yield
        except FileNotFoundError:
            self._path.stat()

    @contextmanager
    def _translate_errors(self, *, is_write: bool = False) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFullError(self._path.parent) from error
            if error.errno == errno.ENOMEM:
                raise MemoryError from error
            may_have_lost_data = is_write and error.errno not in (errno.ENOENT, errno.EACCES)
            raise (WriteFailedError if may_have_lost_data else StorageUnavailableError)(
                f"The payloads' directory {self._path} cannot be used: {error.strerror}. "
                "Every API and worker must be able to read and write it."
            ) from error
