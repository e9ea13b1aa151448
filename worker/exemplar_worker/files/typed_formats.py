"""Reads tables with typed columns: Parquet, and NumPy's structured and string arrays."""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import parquet

from exemplar_jobs.formats import Bytes
from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.problems import make_file_error, quote
from exemplar_worker.files import arrow_times
from exemplar_worker.files.grid import Grid

Field = tuple[str, pa.ChunkedArray]

PARQUET_MAGIC = b"PAR1"
CORRUPTION_ERRORS = (
    pa.ArrowException,
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
)
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
UUID_BYTES = 16


def read_parquet(file: Bytes, limits: Limits) -> Grid:
    try:
        metadata = parquet.read_metadata(pa.BufferReader(file))
        text_columns = _check_size(metadata, len(file), limits)
        # Dictionary encoding keeps repeated strings small until their decoded size is checked.
        table = _read_table(file, text_columns, "ns")
        size = table.nbytes + sum(
            _count_decoded_bytes(part) for c in table.columns for part in c.chunks
        )
        limits.check_unpacked_size(size, len(file))
        if any(column.physical_type == "INT96" for column in metadata.schema):
            table = _restore_timestamps(table, _read_table(file, text_columns, "ms"))
        pandas = metadata.schema.to_arrow_schema().pandas_metadata or {}
        index_columns = pandas.get("index_columns", [])
        fields = list(zip(table.column_names, table.columns, strict=True))
        index = [
            *_read_range_index(index_columns, table.num_rows),
            *(f for f in fields if f[0] in index_columns),
        ]
        categories = {
            column["field_name"]
            for column in pandas.get("columns", [])
            if column["pandas_type"] == "categorical"
        }
        grid = _build_grid(
            index + [f for f in fields if f[0] not in index_columns], categories, limits
        )
    except CORRUPTION_ERRORS:
        raise make_file_error("the Parquet file is damaged or cut short") from None
    grid.index_columns = len(index)
    return grid


def _read_table(file: Bytes, dictionary_columns: list[str], int96_unit: str) -> pa.Table:
    table = parquet.ParquetFile(
        pa.BufferReader(file),
        read_dictionary=dictionary_columns,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
    ).read()
    table.validate(full=True)
    return table


def _restore_timestamps(nanoseconds: pa.Table, milliseconds: pa.Table) -> pa.Table:
    """INT96 has more range and precision than any one Arrow unit, so it is read in two."""
    for index, (fine, coarse) in enumerate(
        zip(nanoseconds.columns, milliseconds.columns, strict=True)
    ):
        if fine.type != coarse.type:
            restored = arrow_times.map_leaves(
                arrow_times.restore_int96, fine.combine_chunks(), coarse.combine_chunks()
            )
            nanoseconds = nanoseconds.set_column(index, nanoseconds.field(index).name, restored)
    return nanoseconds


def read_structured(values: NDArray[Any], limits: Limits) -> Grid:
    """Read a NumPy string array or structured array."""
    has_fields = bool(values.dtype.names) and values.ndim == 1
    try:
        if has_fields:
            fields = [(name, values[name]) for name in values.dtype.names or ()]
        elif values.dtype.kind == "c":
            raise TypeError("complex numbers have no order")
        else:
            columns = values.reshape(len(values), -1).T
            fields = [(f"column_{n}", column) for n, column in enumerate(columns, 1)]
        arrays = [(name, pa.chunked_array([_from_numpy(field)])) for name, field in fields]
        grid = _build_grid(arrays, set(), limits)
    except (*CORRUPTION_ERRORS, SystemError):
        raise make_file_error(
            f"an array of {quote(str(values.dtype))} cannot be clustered"
        ) from None
    if not has_fields:
        # A string array stores its numbers as strings too.
        grid.declared_text = frozenset()
    return grid


def _from_numpy(field: NDArray[Any]) -> pa.Array:
    return pa.array(field.astype(str) if field.dtype.kind == "M" else field.tolist())


def _check_size(metadata: Any, file_size: int, limits: Limits) -> list[str]:
    """Check the declared sizes against `limits`, and return the names of the string columns."""
    limits.check_shape(metadata.num_rows, metadata.num_columns, "file", row_limit="max_edges")
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    limits.check("max_cells", sum(chunk.num_values for chunk in chunks), "file", "cells")
    size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
    limits.check_unpacked_size(size, file_size)
    return sorted({c.path_in_schema for c in chunks if c.physical_type == "BYTE_ARRAY"})


def _count_decoded_bytes(values: pa.Array) -> int:
    """Return the decoded size in bytes of the dictionary arrays in `values`."""
    if isinstance(values, pa.DictionaryArray):
        lengths = pc.binary_length(values.dictionary).take(values.indices)
        return int(pc.sum(lengths, min_count=0).as_py())
    if isinstance(values, pa.StructArray):
        return sum(map(_count_decoded_bytes, values.flatten()))
    if isinstance(values, pa.ExtensionArray):
        return _count_decoded_bytes(values.storage)
    return _count_decoded_bytes(values.values) if pa.types.is_nested(values.type) else 0


def _read_range_index(index_columns: list[Any], n_rows: int) -> Iterator[Field]:
    """Yield pandas' RangeIndex, stored as its bounds, unless it is the default row numbering."""
    for index in index_columns:
        if isinstance(index, dict) and index["kind"] == "range":
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == n_rows and (index["name"] is not None or ids != range(n_rows)):
                name = "__index_level_0__" if index["name"] is None else str(index["name"])
                yield name, pa.chunked_array([np.arange(ids.start, ids.stop, ids.step)])


def _build_grid(fields: list[Field], categories: set[str], limits: Limits) -> Grid:
    columns: list[Field] = []
    element_fields: list[Field] = []
    nested = set()
    for position, (name, stored) in enumerate(fields):
        values = _unwrap_column(stored)
        max_width = limits.max_columns - len(columns) - len(fields[position + 1 :])
        if (parts := _split_vectors(values, max_width)) is not None:
            elements = [(f"{name}[{index}]", part) for index, part in enumerate(parts)]
            columns += elements
            element_fields += elements
        elif pa.types.is_nested(values.type):
            nested.add(name)
            columns.append((name, _serialize_cells(values)))
        else:
            columns.append((name, _convert_scalars(values, name in categories)))
    return Grid(
        [values for _, values in columns],
        [name for name, _ in columns],
        declared_text=frozenset(name for name, values in columns if values.type == pa.string()),
        nested=frozenset(nested),
        is_typed=True,
        originals={
            name: _unwrap_column(stored) for name, stored in reversed(fields + element_fields)
        },
    )


def _unwrap_column(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert extension arrays (tensor, UUID) to their storage, and decode dictionaries."""
    if isinstance(values.type, pa.BaseExtensionType):
        chunks = [chunk.storage for chunk in values.chunks]
        values = pa.chunked_array(chunks, values.type.storage_type)
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def _split_vectors(values: pa.ChunkedArray, max_columns: int) -> list[pa.ChunkedArray] | None:
    """Split numeric lists of one shape into at most `max_columns` columns, or return None."""
    if not isinstance(values.type, LIST_TYPES):
        return None
    is_present = pc.fill_null(pc.list_value_length(values), 0).to_numpy() > 0
    elements = values if is_present.all() else values.filter(is_present)
    while isinstance(elements.type, LIST_TYPES):
        lengths = pc.unique(pc.list_value_length(elements)).to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            return None
        elements = _unwrap_column(pc.list_flatten(elements))
    if pa.types.is_boolean(elements.type):
        elements = elements.cast(pa.int8())
    if not _is_number(elements.type) or len(elements) > max_columns * is_present.sum():
        return None
    if pa.types.is_float16(elements.type):
        elements = elements.cast(pa.float64())
    width = len(elements) // is_present.sum()
    if pa.types.is_floating(elements.type):
        matrix = elements.to_numpy().reshape(-1, width)
        if not is_present.all():
            present_rows, matrix = matrix, np.full((len(values), width), np.nan, matrix.dtype)
            matrix[is_present] = present_rows
        # A null has become NaN, which `from_pandas` turns back into null.
        return [pa.chunked_array([pa.array(column, from_pandas=True)]) for column in matrix.T]
    # NumPy would round decimals, and integers beside a null, to float64.
    offsets, elements = (np.cumsum(is_present) - 1) * width, elements.combine_chunks()
    indices = (pa.array(offsets + index, mask=~is_present) for index in range(width))
    return [pa.chunked_array([elements.take(index)]) for index in indices]


def _is_number(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(data_type)
        or pa.types.is_floating(data_type)
        or pa.types.is_decimal(data_type)
    )


def _convert_scalars(values: pa.ChunkedArray, is_category: bool) -> pa.ChunkedArray:
    data_type = values.type
    if _is_number(data_type) and not is_category:
        return values.cast(pa.float64()) if pa.types.is_float16(data_type) else values
    if pa.types.is_duration(data_type):
        seconds = values.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(seconds, arrow_times.TICKS_PER_SECOND[data_type.unit])
    if pa.types.is_null(data_type):
        return values.cast(pa.float64())
    if data_type == pa.binary(UUID_BYTES):
        uuids = ["" if cell is None else str(UUID(bytes=cell)) for cell in values.to_pylist()]
        return pa.chunked_array([uuids], pa.string())
    try:
        if arrow_times.is_instant(data_type):
            values = pa.chunked_array(map(arrow_times.format_times, values.chunks), pa.string())
        return pc.fill_null(values.cast(pa.string()), "")
    except pa.ArrowException:
        return _serialize_cells(values)


def _serialize_cells(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Serialize the cells as JSON text, and bytes as hexadecimal."""

    def serialize_cell(cell: object) -> str:
        if isinstance(cell, bytes):
            return cell.hex()
        return "" if cell is None else msgspec.json.encode(cell, enc_hook=str).decode()

    arrays = (arrow_times.map_leaves(arrow_times.make_python_compatible, c) for c in values.chunks)
    chunks = [list(map(serialize_cell, array.to_pylist())) for array in arrays]
    return pa.chunked_array(chunks, pa.string())
