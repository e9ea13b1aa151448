"""Validates a numeric `.npy` upload while it streams, so that it is stored once, unchanged."""

import io
import math
import sys
import warnings
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.stored_structs import DatasetHeader, NonFiniteLocations
from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.problems import make_file_error

MAGIC = npy_format.MAGIC_PREFIX
# NumPy rejects a header of more than 10,000 bytes.
HEAD_BYTES = 10_100
NUMERIC_KINDS = "biuf"


@dataclass(frozen=True)
class NpyLayout:
    """The fields of a `.npy` header, and the byte offset of the data."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    offset: int

    @property
    def file_size(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def check_size(self, size: int) -> None:
        if size != self.file_size:
            raise make_file_error(
                f"the .npy header's shape does not match the file's {size:,} bytes; "
                "the file is damaged or cut short"
            )

    def view_array(self, file: Bytes) -> NDArray[Any]:
        """Return the array as a view of `file`."""
        self.check_size(len(file))
        flat = np.frombuffer(file, self.dtype, math.prod(self.shape), self.offset)
        _check_code_points(flat)
        return flat.reshape(self.shape, order="F" if self.is_fortran else "C")


def is_npy(file: Bytes) -> bool:
    return file[: len(MAGIC)] == MAGIC


def read_layout(file: Bytes) -> NpyLayout:
    head = io.BytesIO(file[:HEAD_BYTES])
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, is_fortran, dtype = _parse_header(head)
    except (
        ValueError,
        SyntaxError,
        TypeError,
        LookupError,
        TokenError,
        MemoryError,
        RecursionError,
    ):
        raise make_file_error("the .npy header is damaged") from None
    if dtype.hasobject:
        raise make_file_error(
            "the array holds pickled objects; save it with a numeric or string dtype"
        )
    if (
        min(shape, default=0) < 0
        or dtype.itemsize == 0
        or dtype.subdtype
        or _has_empty_subarray(dtype)
    ):
        raise make_file_error("the .npy header is damaged")
    return NpyLayout(tuple(map(int, shape)), is_fortran, dtype, head.tell())


def _parse_header(head: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    version = npy_format.read_magic(head)
    if version == (1, 0):
        return npy_format.read_array_header_1_0(head)
    if version == (3, 0):
        # Version 3 is version 2 in UTF-8, for which NumPy has no public reader.
        text = head.read(int.from_bytes(head.read(4), "little")).decode()
        escaped = text.encode("ascii", "backslashreplace")
        head = io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)
    return npy_format.read_array_header_2_0(head)


def _has_empty_subarray(dtype: np.dtype[Any]) -> bool:
    """A field of shape (10**9, 0) takes no bytes, so the file's size does not bound its length."""
    if dtype.subdtype:
        return dtype.itemsize == 0 or _has_empty_subarray(dtype.base)
    return any(_has_empty_subarray(dtype[name]) for name in dtype.names or ())


def _check_code_points(values: NDArray[Any]) -> None:
    """NumPy makes strings of invalid code points, which then corrupt whatever encodes them."""
    for name in values.dtype.names or ():
        _check_code_points(values[name])
    if values.dtype.kind == "U" and values.nbytes:
        code_points = np.ascontiguousarray(values).view(f"{values.dtype.byteorder}u4")
        if code_points.max() > sys.maxunicode:
            raise make_file_error("the array has a string that is not valid Unicode")


def get_table_shape(layout: NpyLayout, limits: Limits) -> tuple[int, int]:
    """Return the row and column counts, checked against `limits`. A 1-D array is one column."""
    if len(layout.shape) not in (1, 2):
        raise make_file_error(f"the array has {len(layout.shape)} dimensions; it needs 1 or 2")
    n_rows, n_columns = (*layout.shape, 1)[:2]
    if not n_rows or not n_columns:
        raise make_file_error("the array is empty")
    limits.check_shape(n_rows, n_columns, "file", row_limit="max_edges")
    return n_rows, n_columns


def find_non_finite(values: NDArray[Any]) -> dict[str, int]:
    """Return the first index of NaN and of each infinity, by `NonFiniteLocations` field."""
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return {}
    masks = {
        "missing": np.isnan(values),
        "plus_infinity": values == np.inf,
        "minus_infinity": values == -np.inf,
    }
    return {name: int(mask.argmax()) for name, mask in masks.items() if mask.any()}


class ArrayScanner:
    """Scans an upload's chunks in order. It ignores any file but a numeric `.npy`."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._pending = bytearray()
        self._size = 0
        self._layout: NpyLayout | None = None
        self._is_other_file = False
        self._n_values = 0
        self._non_finite: dict[str, int] = {}

    def feed_chunk(self, chunk: Bytes) -> None:
        self._size += len(chunk)
        if self._is_other_file:
            return
        view = memoryview(chunk)
        if self._layout is None:
            n_missing_bytes = HEAD_BYTES - len(self._pending)
            self._pending += view[:n_missing_bytes]
            if len(view) < n_missing_bytes:
                return
            self._read_header()
            view = view[n_missing_bytes:]
        if self._layout is not None:
            self._scan_chunk(view, self._layout)

    def finish(self) -> DatasetHeader | None:
        """Return the dataset's header, or None if the upload is not a numeric array."""
        if not self._size:
            raise make_file_error("the file is empty")
        if self._layout is None and not self._is_other_file:
            self._read_header()
        if (layout := self._layout) is None:
            return None
        layout.check_size(self._size)
        shape = get_table_shape(layout, self._limits)
        locations = {}
        for name, index in self._non_finite.items():
            row, column = np.unravel_index(index, shape, order="F" if layout.is_fortran else "C")
            locations[name] = f"row {row}, column {column}"
        return DatasetHeader("array", *shape, non_finite=NonFiniteLocations(**locations))

    def _read_header(self) -> None:
        head, self._pending = self._pending, bytearray()
        layout = read_layout(head) if is_npy(head) else None
        if layout is None or layout.dtype.kind not in NUMERIC_KINDS:
            self._is_other_file = True
            return
        get_table_shape(layout, self._limits)
        self._layout = layout
        self._scan_chunk(memoryview(head)[layout.offset :], layout)

    def _scan_chunk(self, view: memoryview, layout: NpyLayout) -> None:
        """Scan the complete values in `view`, and buffer a trailing partial one in `_pending`."""
        item_size = layout.dtype.itemsize
        if self._pending:
            n_missing_bytes = item_size - len(self._pending)
            self._pending += view[:n_missing_bytes]
            if len(view) < n_missing_bytes:
                return
            self._record_non_finite(bytes(self._pending), layout)
            view = view[n_missing_bytes:]
        aligned_size = len(view) - len(view) % item_size
        self._record_non_finite(view[:aligned_size], layout)
        self._pending = bytearray(view[aligned_size:])

    def _record_non_finite(self, data: Bytes, layout: NpyLayout) -> None:
        values = np.frombuffer(data, layout.dtype)
        for name, index in find_non_finite(values).items():
            self._non_finite.setdefault(name, self._n_values + index)
        self._n_values += len(values)
