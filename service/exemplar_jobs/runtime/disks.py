"""File syncing and disk space management."""

import ctypes
import os
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

MAX_RESERVED_DISK_BYTES = 256 * 1024**2
_SYNC_FILE_RANGE_WRITE = 2
_FALLOC_FL_KEEP_SIZE = 1
_libc = ctypes.CDLL(None)


def measure_disk(path: Path) -> tuple[int, int]:
    """Return the (total, free) bytes of the file system of `path`, which need not exist."""
    try:
        total, _, free = shutil.disk_usage(path)
    except OSError:
        if path == path.parent:
            raise
        return measure_disk(path.parent)
    return total, free


def parse_directory_url(url: str | None) -> Path | None:
    parts = urlsplit(url or "")
    return Path(unquote(parts.path)) if parts.scheme == "file" else None


def get_min_free_bytes(disk_bytes: int) -> int:
    """Return the bytes that new requests must leave free on a disk of `disk_bytes`."""
    return min(MAX_RESERVED_DISK_BYTES, disk_bytes // 16)


def sync_path(path: Path) -> None:
    """Fsync the file or directory at `path`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def start_writeback(descriptor: int, offset: int, size: int) -> None:
    """Start writing `size` bytes at `offset` to disk, to shorten the final sync (Linux only)."""
    if hasattr(_libc, "sync_file_range"):
        byte_range = ctypes.c_int64(offset), ctypes.c_int64(size)
        _libc.sync_file_range(descriptor, *byte_range, _SYNC_FILE_RANGE_WRITE)


def preallocate_blocks(descriptor: int, size: int) -> None:
    """Allocate `size` bytes past the end of a file without changing its length (Linux only)."""
    if hasattr(_libc, "fallocate"):
        byte_range = ctypes.c_int64(os.fstat(descriptor).st_size), ctypes.c_int64(size)
        _libc.fallocate(descriptor, _FALLOC_FL_KEEP_SIZE, *byte_range)
