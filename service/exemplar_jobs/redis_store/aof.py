"""Syncs the append-only file (AOF) of a local Redis before the API responds.

With `appendfsync always`, Redis would block on each of a job's four writes. With `no`, it still
writes before it replies, so one sync before a response covers all earlier writes.

Linux reports a write-back error only once, and later syncs succeed without the lost pages. A file
whose sync failed is therefore marked, and all syncs fail until an AOF rewrite removes it.
"""

import errno
import fcntl
import logging
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from exemplar_jobs.runtime.disks import get_min_free_bytes, measure_disk, preallocate_blocks
from exemplar_jobs.runtime.logs import log

# Redis itself syncs the base file and the manifest.
INCREMENTAL_FILE_NAME = re.compile(r".+\.([0-9]+)\.incr\.aof")
# A mode bit needs no free block, is seen by every process, and is removed with its file.
SYNC_FAILED_BIT = stat.S_ISVTX
# Files whose sync failed in this process, which may lack permission to change their mode.
_failed_paths: set[Path] = set()


class _FileState(NamedTuple):
    sequence: int
    size: int
    modified_ns: int
    has_failed: bool


class AppendOnlyFile:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._synced: dict[str, _FileState] = {}

    def is_synced(self) -> bool:
        return self._stat_incremental_files() == self._synced

    def has_failed_sync(self) -> bool:
        return any(state.has_failed for state in self._stat_incremental_files().values())

    def sync(self) -> None:
        """Block until every write that Redis has acknowledged is on disk."""
        files = self._stat_incremental_files()
        for name, _ in files.items() - self._synced.items():
            # A rewrite removes a file only when its successor is on the disk.
            with suppress(FileNotFoundError), (self.directory / name).open("rb") as file:
                _sync_file(self.directory / name, file.fileno())
        self._synced = files

    def preallocate(self) -> None:
        """Preallocate blocks for the next writes, so that deletes work on a full disk."""
        if files := self._stat_incremental_files():
            newest = max(files, key=lambda name: files[name].sequence)
            with suppress(FileNotFoundError), (self.directory / newest).open("r+b") as file:
                preallocate_blocks(
                    file.fileno(), get_min_free_bytes(measure_disk(self.directory)[0]) // 4
                )

    def _stat_incremental_files(self) -> dict[str, _FileState]:
        """Return the state of each incremental file by name. There are two during a rewrite."""
        files = {}
        with suppress(FileNotFoundError), os.scandir(self.directory) as entries:
            for entry in entries:
                if match := INCREMENTAL_FILE_NAME.fullmatch(entry.name):
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        has_failed = _is_marked(self.directory / entry.name, status)
                        files[entry.name] = _FileState(
                            int(match[1]), status.st_size, status.st_mtime_ns, has_failed
                        )
        return files


def _is_marked(path: Path, status: os.stat_result) -> bool:
    return bool(status.st_mode & SYNC_FAILED_BIT) or path in _failed_paths


def _sync_file(path: Path, descriptor: int) -> None:
    # Without the lock, another sync could succeed between a failure and its mark.
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    status = os.fstat(descriptor)
    if _is_marked(path, status):
        raise OSError(errno.EIO, "an earlier sync failed, and the AOF has not been rewritten")
    try:
        getattr(os, "fdatasync", os.fsync)(descriptor)
    except OSError as error:
        _failed_paths.add(path)
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode) | SYNC_FAILED_BIT)
        log("redis_log_sync_failed", logging.ERROR, file=path.name, reason=error.strerror)
        raise
