"""Repairs Redis's AOF after a power failure.

The AOF is synced before each response, so only its tail can be truncated or zero-filled. That tail
was never acknowledged, and is dropped. Corruption that is followed by valid commands is an error,
because those commands may have been acknowledged.
"""

import logging
import mmap
import os
import re
import shlex
from pathlib import Path

from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.logs import log

_END_OF_LINE = b"\r\n"
_COUNT = re.compile(rb"\*([1-9]\d{0,9})\r\n")
_LENGTH = re.compile(rb"\$(\d{1,10})\r\n")
_COMMAND = re.compile(rb"\*\d+\r\n\$\d+\r\n([A-Za-z]+)\r\n")
_LISTED_FILE = re.compile(rb"^file ([\w.-]{1,200}\.aof) seq \d+ type ([bi])\b", re.MULTILINE)
MANIFEST_NAME = "appendonly.aof.manifest"


def repair_aof(directory: Path, load_failed: bool) -> None:
    """Repair the AOF in `directory`. A file is scanned only if `load_failed` or it lacks a CRLF."""
    try:
        files = _read_manifest(directory)
        for index, (path, is_base) in enumerate(files):
            # Redis syncs a base file before adding it to the manifest, so it is never incomplete.
            is_last = not any(_has_content(later) for later, _ in files[index + 1 :])
            if _has_content(path):
                _repair_file(path, load_failed, may_truncate=is_last and not is_base)
    except OSError as error:
        raise SetupError(f"Cannot check Redis's log in {directory}: {error.strerror}.") from None


def _read_manifest(directory: Path) -> list[tuple[Path, bool]]:
    """Return (path, is_base) for each AOF file in `directory`, in order."""
    manifest = directory / MANIFEST_NAME
    # Without a manifest Redis would start empty, and its first rewrite would remove the data.
    if not _has_content(manifest):
        if any(map(_has_content, directory.glob("appendonly.aof.*.aof"))):
            raise SetupError(
                f"The manifest of Redis's log, {manifest}, is missing or empty. The log was not "
                "modified. Restore the data directory from a backup."
            )
        return []
    entries = _LISTED_FILE.findall(manifest.read_bytes())
    return [(directory / name.decode(), file_type == b"b") for name, file_type in entries]


def _repair_file(path: Path, load_failed: bool, *, may_truncate: bool) -> None:
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if not load_failed and content[-2:] == _END_OF_LINE:
                return
            size = len(content)
            valid_size, corruption_offset = _scan_commands(content)
            has_later_commands = _COMMAND.search(content, corruption_offset + 1) is not None
        if valid_size == size:
            return
        if has_later_commands or not may_truncate:
            raise _make_corruption_error(path, valid_size, size)
        file.truncate(valid_size)
        os.fsync(file.fileno())
    log("redis_log_mended", logging.WARNING, file=path.name, dropped_bytes=size - valid_size)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _scan_commands(content: mmap.mmap) -> tuple[int, int]:
    """Return the end offsets of the last complete transaction and the last complete command."""
    valid_size, offset, in_transaction = 0, 0, False
    while (command := _COMMAND.match(content, offset)) and (
        end := _find_command_end(content, offset)
    ):
        offset = end
        in_transaction = {b"MULTI": True, b"EXEC": False}.get(command[1].upper(), in_transaction)
        if not in_transaction:
            valid_size = offset
    return valid_size, offset


def _find_command_end(content: mmap.mmap, offset: int) -> int | None:
    if not (count := _COUNT.match(content, offset)):
        return None
    offset = count.end()
    for _ in range(int(count[1])):
        if not (length := _LENGTH.match(content, offset)):
            return None
        offset = length.end() + int(length[1]) + len(_END_OF_LINE)
        if content[offset - len(_END_OF_LINE) : offset] != _END_OF_LINE:
            return None
    return offset


def _make_corruption_error(path: Path, valid_size: int, size: int) -> SetupError:
    return SetupError(
        f"Redis's log {path} is damaged after byte {valid_size:,} of {size:,}, and valid commands "
        "follow the damage. It was not modified. Restore the data directory from a backup. Or "
        "copy it, and discard the commands in the rest of this file with: "
        f"truncate -s {valid_size} {shlex.quote(str(path))}"
    )
