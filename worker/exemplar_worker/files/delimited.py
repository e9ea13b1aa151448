"""Reads CSV and other delimited text."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from exemplar_jobs.formats.stored_structs import WarningMessage
from exemplar_jobs.schemas import Limits, UploadOptions
from exemplar_jobs.schemas.problems import make_file_error, quote
from exemplar_worker.files.delimiters import detect_delimiter, is_lower_triangular, split_rows
from exemplar_worker.files.grid import Grid, RowLines, build_columns
from exemplar_worker.files.layout import HEAD_ROWS, find_layout
from exemplar_worker.files.text import LineIterator, count_character

EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]')
HEAD_BYTES = 256 * 1024
BYTES_PER_CELL = 64


def read_delimited(utf8: memoryview, options: UploadOptions, limits: Limits) -> Grid:
    lines = LineIterator(utf8)
    hint = EXCEL_HINT.match(next(LineIterator(utf8[:10]), ""))
    n_skipped = sum(1 for _ in islice(lines, options.skip_rows or bool(hint)))
    sample = _sample_lines(lines.remaining, limits)
    delimiter = options.delimiter or (hint[1] if hint else detect_delimiter(sample))
    if delimiter in '"\r\n' or not delimiter.isascii():
        raise make_file_error(f"{quote(delimiter)} cannot separate cells", "query.delimiter")
    reader = split_rows(sample, delimiter)
    head, start_lines = [], [n_skipped + 1]
    for row in islice(reader, HEAD_ROWS):
        head.append(row)
        start_lines.append(n_skipped + reader.line_num + 1)
    limits.check("max_columns", max(map(len, head), default=0), "file", "columns")
    layout = find_layout(head, options, start_lines)
    first_line = start_lines[layout.start]
    for _ in islice(lines, first_line - n_skipped - 1):
        pass
    widths = [len(row) for row in head[layout.start :] if any(map(str.strip, row))]
    if not widths:
        raise make_file_error("the table has no rows of data")
    width = Counter(widths).most_common(1)[0][0]
    if is_triangle := is_lower_triangular(widths):
        width = widths[0] - 1 + sum(1 for line in LineIterator(lines.remaining) if line.strip())
        limits.check("max_columns", width, "file", "columns")
    if layout.names is not None:
        width = _resolve_width(layout.names, width)
    # Arrow cannot skip the spaces before a quote, nor take a run of spaces as one delimiter.
    is_regular = delimiter != " " and not any(f'{delimiter} "' in line for line in sample)
    is_regular |= delimiter == " " and not any(re.search(r"^ | \s", line) for line in sample)
    columns = _read_with_arrow(lines.remaining, delimiter, width, limits) if is_regular else None
    row_lines = RowLines(first_line)
    if columns is None:
        line_numbers = array("q", [first_line])
        rows = _parse_rows(
            lines, delimiter, width, widths[0] if is_triangle else None, line_numbers
        )
        columns = build_columns(rows, width, limits)
        if line_numbers[-1] - first_line >= len(line_numbers):
            row_lines = RowLines(first_line, np.frombuffer(line_numbers, np.int64))
    warnings = layout.warnings
    if is_triangle:
        warnings.append(
            WarningMessage(
                "rows_padded",
                "Each row is a cell longer than the last, so the rest of each was taken as blank.",
            )
        )
    return Grid(
        columns,
        layout.names,
        row_lines,
        n_skipped + layout.skipped_rows,
        delimiter,
        warnings,
        layout.header_rows,
    )


def _sample_lines(utf8: memoryview, limits: Limits) -> list[str]:
    """Return the lines of the first rows. A row with a quoted line break spans several lines."""
    size = max(HEAD_BYTES, 3 * BYTES_PER_CELL * limits.max_columns)
    lines, sample = LineIterator(utf8[:size]), list[str]()
    n_rows = n_quotes = 0
    for line in lines:
        if len(utf8) > size and not lines.remaining:
            if not sample:
                raise limits.make_limit_error(
                    "max_columns", "file", f"a line of over {size:,} bytes"
                )
            break
        sample.append(line)
        n_quotes += line.count('"')
        n_rows += n_quotes % 2 == 0
        is_long = min(size, len(utf8)) - len(lines.remaining) > HEAD_BYTES
        if n_rows == HEAD_ROWS or (is_long and (n_rows > 2 or len(sample) > HEAD_ROWS)):
            break
    return sample


def _resolve_width(names: list[str], row_width: int) -> int:
    """Return the header's column count, ignoring a trailing delimiter in the header or the rows."""
    named_width = max((position for position, name in enumerate(names, 1) if name), default=0)
    return row_width if named_width <= row_width <= len(names) else len(names)


def _read_with_arrow(
    body: memoryview, delimiter: str, width: int, limits: Limits
) -> list[pa.ChunkedArray] | None:
    """Parse `body` with Arrow (the fast path). None if it needs line-by-line parsing."""
    n_lines = count_character(body, "\n") or count_character(body, "\r")
    n_lines += bytes(body[-1:]) not in b"\r\n"
    limits.check_shape(n_lines, width, "file", row_limit="max_edges")
    names = [str(position) for position in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=names, block_size=max(4096, 8 * width) * 1024),
            arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    # Fewer rows than lines means a quoted line break or an unclosed quote.
    return list(table.columns) if table.num_rows == n_lines else None


def _parse_rows(
    lines: LineIterator,
    delimiter: str,
    width: int,
    triangle_width: int | None,
    line_numbers: array[int],
) -> Iterator[list[str]]:
    """Yield rows of a valid width, appending each next row's line number to `line_numbers`.

    `triangle_width` is the first row's cell count in a lower-triangular file, and otherwise None.
    """
    reader = split_rows(lines, delimiter, strict=True)
    min_width = triangle_width or width
    try:
        for row in reader:
            is_filled = any(map(str.strip, row))
            if any(map(str.strip, row[width:])) or (len(row) < min_width and is_filled):
                advice = t"; if it is a title, set {'skip_rows':field}"
                raise make_file_error(
                    t"line {line_numbers[-1]}, which starts with {quote(row[0])}, has {len(row):,} "
                    t"cells, but the table has {width:,} columns"
                    t"{advice if len(line_numbers) == 1 else ''}"
                )
            yield row
            min_width = min(min_width + is_filled, width)
            line_numbers.append(line_numbers[0] + reader.line_num)
    except csv.Error:
        message = f"line {line_numbers[-1]} has a quote that does not close at a cell's end"
        raise make_file_error(message) from None
