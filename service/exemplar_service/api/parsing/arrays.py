"""Decodes long JSON arrays a slice at a time, which bounds memory and lets other threads run."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, starmap
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from exemplar_jobs.formats.packing import Arrays, encode_json_array
from exemplar_jobs.formats.stored_structs import ROLE_CODES, Id
from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.inputs import Role
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.validation.per_row import LOCATIONS, ROLE_FIELDS
from exemplar_service.api.parsing.raw_requests import convert_msgspec_error

SLICE_BYTES = 64 * 1024
AFTER_VALUE = re.compile(rb",")
AFTER_ROW = re.compile(rb"\]\s*,")
AFTER_OBJECT = re.compile(rb"\}\s*,(?=\s*\{)")
Pair = Annotated[list[Id], msgspec.Meta(min_length=2, max_length=2)]


class LabelEncoder(dict[Id, int]):
    """Assigns consecutive integer codes to keys in the order of their first lookup."""

    def __missing__(self, value: Id) -> int:
        self[value] = index = len(self)
        return index


def iterate_slices(
    raw: Raw, item_type: Any, location: str, boundary: re.Pattern[bytes] = AFTER_VALUE
) -> Iterator[list[Any]]:
    """Yield a JSON array's items in lists. `boundary` matches up to a comma between items."""
    view = memoryview(raw)
    start, last, count, size = 1, len(view) - 1, 0, SLICE_BYTES
    while start < last:
        match = boundary.search(view, start + size)
        stop = match.end() - 1 if match else last
        try:
            items = msgspec.json.decode(
                b"".join((b"[", view[start:stop], b"]")), type=list[item_type]
            )
        except msgspec.ValidationError as error:
            raise convert_msgspec_error(error, location, count) from None
        except msgspec.DecodeError:
            if stop == last:
                raise
            # Only a split between two items gives valid JSON, so this one was inside an item.
            size = 2 * (stop - start)
            continue
        yield items
        start, count, size = stop + 1, count + len(items), SLICE_BYTES


def read_list(raw: Raw, item_type: Any, location: str, limits: Limits) -> list[Any]:
    """Decode an array with one item per row."""
    items: list[Any] = []
    for part in iterate_slices(raw, item_type, location):
        items += part
        limits.check("max_rows", len(items), location, "rows or more")
    return items


def read_names(raw: Raw, item_type: object, location: str, limits: Limits) -> list[Id]:
    """Decode an array of strings or ids, and check each against `max_string_length`."""
    names = read_list(raw, item_type, location, limits)
    if max(map(len, map(str, names)), default=0) > limits.max_string_length:
        for row, name in enumerate(names):
            limits.check("max_string_length", len(str(name)), f"{location}[{row}]", "characters")
    return names


def read_numbers(raw: Raw, location: str, limits: Limits, limit: str) -> NDArray[np.float64]:
    packed = bytearray()
    for part in iterate_slices(raw, float, location):
        packed += struct.pack(f"{len(part)}d", *part)
        limits.check(limit, len(packed) // 8, location, "values or more")
    return np.frombuffer(packed)


def read_rows(raw: Raw, location: str, limits: Limits) -> tuple[NDArray[np.float64], bool]:
    """Return the matrix with NaN for null, and whether it has any null."""
    _check_row_size(raw, location, limits)
    packed, n_rows, width, has_nulls = bytearray(), 0, 0, False
    for rows in iterate_slices(raw, list[float | None], location, AFTER_ROW):
        if not rows:
            break
        width = width or len(rows[0])
        _check_row_lengths(rows, width, n_rows, location)
        n_rows += len(rows)
        limits.check_shape(n_rows, width, location)
        try:
            packed += b"".join(starmap(struct.Struct(f"{width}d").pack, rows))
        except struct.error:
            has_nulls = True
            packed += np.array(rows, np.float64).data
    if not n_rows:
        raise make_field_error(location, "has no rows")
    return np.frombuffer(packed).reshape(n_rows, width), has_nulls


def read_series(raw: Raw, location: str, limits: Limits) -> tuple[NDArray[np.float64], bool]:
    """As `read_rows`, but pad short rows with NaN."""
    _check_row_size(raw, location, limits)
    series: list[NDArray[np.float64]] = []
    width = 1
    for rows in iterate_slices(raw, list[float | None], location, AFTER_ROW):
        series += [np.array(row, np.float64) for row in rows]
        width = max(width, *map(len, rows), 1)
        limits.check_shape(len(series), width, location)
    if not series:
        raise make_field_error(location, "has no rows")
    values = np.full((len(series), width), np.nan)
    for padded, unpadded in zip(values, series, strict=True):
        padded[: len(unpadded)] = unpadded
    return values, True


def read_row_arrays(raw_arrays: Mapping[str, Raw], limits: Limits) -> Arrays:
    """Decode the per-row and per-candidate arrays that are present in `raw_arrays`."""
    arrays: Arrays = {}
    for name, location in LOCATIONS.items():
        if (raw := raw_arrays.get(name)) is None:
            continue
        if name in ("true_labels", "groups"):
            arrays[name] = _encode_values(
                read_names(raw, Id, location, limits), codes := LabelEncoder()
            )
            arrays |= {"group_names": encode_json_array(list(codes))} if name == "groups" else {}
        elif name in ROLE_FIELDS:
            arrays[name] = _encode_values(
                read_list(raw, Role.__value__, location, limits), ROLE_CODES
            )
        elif name == "capacities":
            capacities = read_list(raw, float | None, location, limits)
            arrays[name] = np.array(
                [np.inf if capacity is None else capacity for capacity in capacities], float
            )
        else:
            arrays[name] = read_numbers(raw, location, limits, "max_rows")
    return arrays


def read_pairs(raw: Raw, location: str, limits: Limits) -> list[Id]:
    """Return the pairs' endpoints as a flat list."""
    endpoints: list[Id] = []
    for pairs in iterate_slices(raw, Pair, location, AFTER_ROW):
        endpoints += chain.from_iterable(pairs)
        limits.check("max_rows", len(endpoints) // 2, location, "pairs or more")
    return endpoints


def _encode_values(values: Sequence[Id], codes: Mapping[Any, int]) -> NDArray[np.int32]:
    return np.fromiter(map(codes.__getitem__, values), np.int32, len(values))


def _check_row_lengths(rows: list[list[Any]], width: int, first_row: int, location: str) -> None:
    if width and set(map(len, rows)) == {width}:
        return
    for index, row in enumerate(rows, first_row):
        if not row:
            raise make_field_error(f"{location}[{index}]", f"row {index} is empty")
        if len(row) != width:
            message = f"row {index} has {len(row)} values, but row 0 has {width}"
            raise make_field_error(f"{location}[{index}]", message)


def _check_row_size(raw: Raw, location: str, limits: Limits) -> None:
    """Reject a huge row before decoding: slices end between rows, so it would be decoded whole."""
    view, window = memoryview(raw), max(256 * limits.max_columns, SLICE_BYTES)
    for start in range(0, len(view) - window, window):
        if not AFTER_ROW.search(view, start, start + window):
            n_values = bytes(view[start : start + window]).count(b",")
            limits.check("max_columns", n_values, location, "columns or more")
