"""Encodes a table as CSV with formulas escaped, or as Parquet with exact values."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from exemplar_jobs.formats import Bytes
from exemplar_worker.files.cells import match_cells
from exemplar_worker.results.tables import InputColumn, Table

# A lone + or - is no formula, and is a common category.
FORMULA_START = r"^([\t\r]|\s*([=@\x{ff1d}\x{ff20}]|[-+\x{ff0b}\x{ff0d}][\s\S]))"
# Spreadsheets in many countries split at semicolons, where a formula could then begin.
NEEDS_QUOTES = r'[",;\t\r\n]'
CELLS_PER_BATCH = 2_000_000


def _get_exact_values(input_column: InputColumn) -> pa.ChunkedArray:
    original = input_column.column.original
    return input_column.column.to_typed_array(input_column.is_id) if original is None else original


def encode_parquet(table: Table) -> list[Bytes]:
    columns = {
        name: _get_exact_values(column) if isinstance(column, InputColumn) else column
        for name, column in table.items()
    }
    # Dictionary encoding of floats is slow and rarely reduces the size.
    dictionary_columns = [
        name for name, column in columns.items() if not pa.types.is_floating(column.type)
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, use_dictionary=dictionary_columns)
    return [memoryview(sink.getvalue()).cast("B")]


def encode_csv(table: Table) -> list[Bytes]:
    header, columns = _escape_cells(pa.array(list(table))), list(map(_format_cells, table.values()))
    parts: list[Bytes] = [",".join(header.to_pylist()).encode() + b"\n"]
    batch_size = max(CELLS_PER_BATCH // len(columns), 1)
    for start in range(0, len(columns[0]), batch_size):
        cells = (column[start : start + batch_size] for column in columns)
        lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
        parts.append(_join_lines(lines))
    return parts


def _format_cells(column: InputColumn | pa.Array) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, InputColumn):
        text = column.column.to_text()
        return text if column.column.metadata.type == "number" else _escape_cells(text)
    return _escape_cells(column) if pa.types.is_string(column.type) else column.cast(pa.string())


def _join_lines(lines: pa.Array | pa.ChunkedArray) -> Bytes:
    """Return the newline-terminated `lines` as a view of Arrow's data buffer."""
    terminated = pc.binary_join_element_wise(lines, "", "\n").cast(pa.large_string())
    terminated = (
        terminated.combine_chunks() if isinstance(terminated, pa.ChunkedArray) else terminated
    )
    return memoryview(terminated.buffers()[2]).cast("B")[
        : pc.sum(pc.binary_length(terminated)).as_py()
    ]


def _escape_cells(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Quote cells as CSV requires, and prefix an apostrophe to spreadsheet formulas."""
    is_formula = pc.match_substring_regex(text, FORMULA_START)
    if pc.any(is_formula).as_py():
        is_formula = pc.and_not(
            is_formula, match_cells(text, r"[-+][0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")
        )
        text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    needs_quotes = pc.match_substring_regex(text, NEEDS_QUOTES)
    if not pc.any(needs_quotes).as_py():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, text)
