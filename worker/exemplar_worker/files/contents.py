"""Detects and parses text columns of dates, durations, points, vectors, bits or booleans.

An upload only detects the content type, from a sample. A job parses the columns that it uses.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import ColumnMetadata, Content
from exemplar_worker.files.cells import CellError, count_true, find_first_true, match_cells
from exemplar_worker.files.coordinates import WKT_GEOMETRY, WKT_POINT, read_wkt_points
from exemplar_worker.files.durations import is_duration_column, read_durations
from exemplar_worker.files.numbers import sample_cells
from exemplar_worker.files.patterns import BOOLEANS, COMPACT_DATE, DATE
from exemplar_worker.files.times import DateFormat, read_times
from exemplar_worker.files.vectors import (
    MIN_BIT_COUNT,
    infer_bit_count,
    infer_vector_length,
    read_bits,
    read_vectors,
)

SAMPLE_CELLS = 50
BITS_OR_DATE = re.compile(rf"\s*([01]{{{MIN_BIT_COUNT},}}|{COMPACT_DATE})\s*")


def is_bits_or_dates(cells: pa.ChunkedArray) -> bool:
    """Whether numeric-looking `cells` are bit strings, or dates such as 20240131."""
    if not any(map(BITS_OR_DATE.fullmatch, cells[:10].to_pylist())):
        return False
    sample = sample_cells(cells)
    return bool(infer_bit_count(sample)) or count_true(match_cells(sample, COMPACT_DATE)) == len(
        sample
    )


def detect_content(cells: pa.ChunkedArray) -> tuple[Content | None, int]:
    """Return the content type of `cells` and their vector length (0 for scalars)."""
    sample = sample_cells(cells)
    if not len(sample):
        return None, 0
    if pc.all(pc.is_in(pc.ascii_lower(sample), pa.array(BOOLEANS))).as_py():
        return "booleans", 0
    sample = sample.take(np.arange(0, len(sample), 1 + len(sample) // SAMPLE_CELLS))
    if length := infer_bit_count(sample):
        return "bits", length
    if 2 * count_true(match_cells(sample, DATE)) > len(sample):
        return "times", 0
    if is_duration_column(sample):
        return "durations", 0
    if 2 * count_true(match_cells(sample, WKT_GEOMETRY)) > len(sample):
        return (
            ("points", 2)
            if 2 * count_true(match_cells(sample, WKT_POINT)) > len(sample)
            else ("nested", 0)
        )
    if (length := infer_vector_length(sample)) is not None:
        return ("vectors" if length else "nested"), length
    return None, 0


def read_content(
    cells: pa.ChunkedArray, metadata: ColumnMetadata, date_format: DateFormat
) -> NDArray[Any]:
    """Parse `cells` to shape (n_rows,) or (n_rows, length), with NaN for null cells."""
    match metadata.holds:
        case "times":
            return read_times(cells, date_format)
        case "durations":
            return read_durations(cells)
        case "points":
            return read_wkt_points(cells)
        case "vectors":
            return read_vectors(cells, metadata.length)
        case "bits":
            return read_bits(cells, metadata.length)
    indices = pc.index_in(pc.ascii_lower(cells), pa.array(BOOLEANS))
    if (row := find_first_true(pc.and_(pc.is_valid(cells), pc.is_null(indices)))) >= 0:
        raise CellError(row, "is neither true nor false")
    return np.asarray(indices.to_numpy() % 2, np.float32)
