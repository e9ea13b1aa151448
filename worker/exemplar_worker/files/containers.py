"""Decompresses gzip and zip files, within the limit on unpacked size."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator

from exemplar_jobs.formats import Bytes
from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.problems import make_file_error

GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
CHUNK_BYTES = 1024**2
MAX_BUFFERED_RATIO = 12
MAX_MEMBERS = 10_000
CORRUPTION_ERRORS = (OSError, EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile)


def decompress_gzip(file: Bytes, limits: Limits) -> bytes:
    chunks, size = [], 0
    for chunk in _inflate_chunks(file, limits):
        size += len(chunk)
        if size <= MAX_BUFFERED_RATIO * len(file) + CHUNK_BYTES:
            chunks.append(chunk)
    # A possible decompression bomb is only measured on the first pass, to bound memory use.
    return b"".join(chunks if size == sum(map(len, chunks)) else _inflate_chunks(file, limits))


def _inflate_chunks(file: Bytes, limits: Limits) -> Iterator[bytes]:
    try:
        with gzip.open(io.BytesIO(file)) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                limits.check_unpacked_size(stream.tell(), len(file), "bytes or more unpacked")
                yield chunk
    except CORRUPTION_ERRORS:
        raise make_file_error("the gzip file is damaged or cut short") from None


def extract_zip(file: Bytes, limits: Limits) -> dict[str, bytes]:
    """Return the members by name. `zipfile` truncates each at its declared, checked size."""
    try:
        with zipfile.ZipFile(io.BytesIO(file)) as archive:
            members = [
                member
                for member in archive.infolist()
                if not member.filename.endswith("/") and not member.filename.startswith("__MACOSX/")
            ]
            if len(members) > MAX_MEMBERS:
                raise make_file_error(f"the zip file has more than {MAX_MEMBERS:,} members")
            if any(
                m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members
            ):
                raise make_file_error("the zip file must be stored or deflated")
            size = sum(member.file_size for member in members)
            limits.check_unpacked_size(size, len(file))
            # Without a size, `read` would inflate the whole stream before truncating it.
            return {m.filename: archive.open(m).read(m.file_size + 1) for m in members}
    except CORRUPTION_ERRORS:
        raise make_file_error(
            "the zip, xlsx or npz file is damaged, cut short or encrypted"
        ) from None
