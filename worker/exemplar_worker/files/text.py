"""Converts a text file to UTF-8, which Arrow requires, and iterates over its lines."""

import codecs
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from bs4.dammit import UnicodeDammit

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.stored_structs import WarningMessage
from exemplar_jobs.schemas.problems import make_file_error, quote

LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
SCAN_BYTES = 256 * 1024
BINARY_ERROR = (
    t"this is not CSV, xlsx, Parquet, .npy or .npz; if it is text, set {'encoding':field}"
)


class LineIterator(Iterator[str]):
    """An iterator over the lines of UTF-8 bytes. `remaining` is the unread remainder."""

    def __init__(self, utf8: memoryview) -> None:
        self.remaining = utf8

    def __next__(self) -> str:
        line = LINE.match(self.remaining)
        if line is None:
            raise StopIteration
        self.remaining = self.remaining[line.end() :]
        # A sample of the file may end inside a character.
        return line[0].decode(errors="ignore")


def convert_to_utf8(file: Bytes, encoding: str | None) -> tuple[memoryview, list[WarningMessage]]:
    """Return `file` as UTF-8 without a BOM, and any warnings. UTF-8 input is not copied."""
    warnings = []
    if encoding is not None:
        try:
            file = bytes(file).decode(encoding).encode()
        except (LookupError, ValueError) as error:
            reason = "is unknown" if isinstance(error, LookupError) else "does not fit this file"
            raise make_file_error(f"{quote(encoding)} {reason}", "query.encoding") from None
    elif not _is_utf8(file):
        decoded = UnicodeDammit(bytes(file), user_encodings=["cp1252"])
        detected = decoded.original_encoding or ""
        if decoded.contains_replacement_characters or not detected.startswith(("utf", "cp1252")):
            raise make_file_error(BINARY_ERROR)
        file = (decoded.unicode_markup or "").encode()
        if detected == "cp1252":
            message = (
                t"The file is not UTF-8 and was read as cp1252; {'encoding':field} overrides this."
            )
            warnings.append(WarningMessage.from_message("encoding_assumed", message))
    start = bytes(file[:100])
    if b"\0" in start:
        raise make_file_error(BINARY_ERROR)
    return memoryview(file)[3 * start.startswith(codecs.BOM_UTF8) :], warnings


def count_character(utf8: memoryview, character: str) -> int:
    codes = np.frombuffer(utf8, np.uint8)
    chunks = (codes[start : start + SCAN_BYTES] for start in range(0, len(codes), SCAN_BYTES))
    return sum(int(np.count_nonzero(chunk == ord(character))) for chunk in chunks)


def _is_utf8(file: Bytes) -> bool:
    buffers = [None, pa.py_buffer(np.array([0, len(file)], np.int64)), pa.py_buffer(file)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
