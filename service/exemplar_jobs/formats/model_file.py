"""The model download format. docs/models.md gives its layout."""

import hashlib
import struct
from collections.abc import Sequence

import msgspec

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.packing import ALIGNMENT
from exemplar_jobs.formats.stored_structs import JobSpec
from exemplar_jobs.schemas.problems import ProblemError, make_field_error

MAGIC, VERSION = b"EXEMPLAR-MODEL\r\n", 1
# The magic, the version, the header's length, and the SHA-256 of all that follows.
PREFIX = struct.Struct("<16sII32s")
MAX_HEADER_BYTES = 64 * 1024**2


def make_invalid_model_error(reason: str) -> ProblemError:
    return make_field_error("body", f"invalid model file: {reason}", "invalid_model")


def write_model_file(fitted: JobSpec, model: Sequence[Bytes]) -> list[Bytes]:
    header = msgspec.json.encode(fitted)
    header += b" " * (-(PREFIX.size + len(header)) % ALIGNMENT)
    digest = hashlib.sha256(header)
    for part in model:
        digest.update(part)
    return [PREFIX.pack(MAGIC, VERSION, len(header), digest.digest()), header, *model]


def read_model_file(file: Bytes) -> tuple[JobSpec, memoryview]:
    """Return the fitted job's spec and the model's payload, after verifying the checksum."""
    view = memoryview(file)
    if view[: len(MAGIC)] != MAGIC:
        raise make_invalid_model_error(
            "it does not start as one. Send the bytes of GET /v1/jobs/{id}/model"
        )
    if len(view) < PREFIX.size:
        raise make_invalid_model_error("it is cut short")
    _, version, header_size, digest = PREFIX.unpack_from(view)
    content = view[PREFIX.size :]
    if hashlib.sha256(content).digest() != digest or header_size > min(
        len(content), MAX_HEADER_BYTES
    ):
        raise make_invalid_model_error("its checksum is wrong, so it was changed or cut short")
    if version != VERSION:
        raise make_invalid_model_error(
            f"it has version {version}, and this release reads {VERSION}"
        )
    try:
        return msgspec.json.decode(content[:header_size], type=JobSpec), content[header_size:]
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        raise make_invalid_model_error("its header cannot be read") from None
