"""The stored form of inputs, tables and models: one JSON header and named numeric arrays.

It is the magic, the format version, the index's length, the index as JSON, and then each
array's bytes. Arrays are aligned, so they are read without a copy, and nothing is pickled.
"""

import math
import struct
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from exemplar_jobs.formats import Bytes
from exemplar_jobs.schemas import ProblemError

type Arrays = dict[str, NDArray[Any]]

FORMAT_VERSION = 1
MAGIC = b"EXEMPLAR"
PREFIX = struct.Struct("<8sII")
ALIGNMENT = 64


class _Index(msgspec.Struct):
    header: msgspec.Raw = msgspec.field(name="record")
    arrays: list[tuple[str, str, list[int]]] = msgspec.field(name="arrays")
    """Name, dtype and shape, in stored order."""


def pack(
    header: object, arrays: Mapping[str, NDArray[Any]], tail: tuple[str, list[Bytes]] | None = None
) -> list[memoryview]:
    """Return the buffers of a payload. Contiguous arrays are not copied.

    `tail` is the name and the chunks of one more byte array, which are not concatenated either.
    """
    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError("arrays of objects cannot be stored")
    entries = [(name, array.dtype.str, list(array.shape)) for name, array in arrays.items()]
    if tail:
        entries.append((tail[0], "|u1", [sum(map(len, tail[1]))]))
    index = msgspec.json.encode(_Index(msgspec.Raw(encode_json(header)), entries))
    head = PREFIX.pack(MAGIC, FORMAT_VERSION, len(index)) + index
    parts = [memoryview(head + _make_padding(len(head)))]
    for array in arrays.values():
        parts += [np.ravel(array).view(np.uint8).data, memoryview(_make_padding(array.nbytes))]
    parts += map(memoryview, tail[1] if tail else ())
    return [part for part in parts if part.nbytes]


def unpack[Header](payload: Bytes, header_type: type[Header]) -> tuple[Header, Arrays]:
    """Return the header, and the arrays as views of `payload`."""
    magic, version, length = PREFIX.unpack_from(payload)
    if magic != MAGIC or version > FORMAT_VERSION:
        raise ProblemError(
            500, "unknown_format", "The stored data was written by a newer release than this one."
        )
    offset = PREFIX.size + length
    index = msgspec.json.decode(memoryview(payload)[PREFIX.size : offset], type=_Index)
    arrays: Arrays = {}
    for name, dtype, shape in index.arrays:
        offset += -offset % ALIGNMENT
        arrays[name] = np.frombuffer(payload, dtype, math.prod(shape), offset).reshape(shape)
        offset += arrays[name].nbytes
    return msgspec.json.decode(index.header, type=header_type), arrays


def encode_json(value: object) -> bytes:
    """Encode a value that may hold NumPy arrays and scalars. NaN becomes null."""
    return msgspec.json.encode(value, enc_hook=lambda numbers: numbers.tolist())


def encode_json_array(value: object) -> NDArray[np.uint8]:
    """Encode `value` as a byte array of JSON, so that only the tasks that need it decode it."""
    return np.frombuffer(encode_json(value), np.uint8)


def decode_json_array(array: NDArray[np.uint8]) -> Any:
    return msgspec.json.decode(array.data)


def select_by_prefix[Value](entries: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    """Return the entries whose names start with `prefix`, with the prefix removed."""
    return {
        name[len(prefix) :]: value for name, value in entries.items() if name.startswith(prefix)
    }


def _make_padding(length: int) -> bytes:
    return bytes(-length % ALIGNMENT)
