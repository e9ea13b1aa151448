"""Numbers that stand for a missing value: a code such as -999, or the coordinates 0, 0.

Either may also be a measurement, so the upload option `missing_values` decides. Without it they
are only detected, and a job that clusters on their column is refused.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_jobs.schemas.datasets import NO_MISSING_VALUES, ZERO_COORDINATES
from exemplar_jobs.schemas.messages import serialize_message
from exemplar_jobs.tables.column_names import LATITUDE, LONGITUDE, normalize_name
from exemplar_worker.files.cells import CellError
from exemplar_worker.files.coordinates import read_wkt_points
from exemplar_worker.files.grid import Grid
from exemplar_worker.files.table import TypedColumn
from exemplar_worker.files.vectors import read_vectors

NINES = re.compile(r"-?9{2,}(\.9+)?")
# The gap between a code and the column's other values, as a multiple of their range.
MIN_GAP_RATIO = 3
# No land is this near to latitude 0, longitude 0.
MIN_DEGREES_FROM_ORIGIN = 4.5


class MissingCode(NamedTuple):
    text: str
    """The code, in the syntax of `missing_values`."""
    column: TypedColumn
    mask: NDArray[np.bool_]


def flag_missing_codes(columns: Sequence[TypedColumn], grid: Grid) -> None:
    """Sets `suspected_code` on each column that has one."""
    codes = [code for column in _select_measurements(columns) for code in _find_nines(column)]
    for coordinate_columns, points in _read_coordinates(columns):
        is_origin = (points == 0).all(axis=1)
        if is_origin.any() and _is_origin_isolated(points[~is_origin]):
            codes += [MissingCode(ZERO_COORDINATES, c, is_origin) for c in coordinate_columns]
    if not codes:
        return
    first, *others = dict.fromkeys(code.text for code in codes)
    options = t"{'missing_values', first:field}"
    for other in others:
        options += t" and {'missing_values', other:field}"
    for text, column, mask in codes:
        metadata = column.metadata
        metadata.suspected_code, metadata.suspected_code_parts = serialize_message(
            t"{grid.format_location(int(mask.argmax()), metadata.name)}: "
            t"{text} is far from the other "
            t"values, like a code for a missing value; read the file with {options} if it is one, "
            t"or else with {'missing_values', NO_MISSING_VALUES:field}"
        )


def mask_missing_codes(columns: Sequence[TypedColumn], codes: Sequence[str]) -> list[TypedColumn]:
    """Replaces the stated `codes` with missing values. Returns the columns that changed."""
    numbers = [float(code) for code in codes if code not in (NO_MISSING_VALUES, ZERO_COORDINATES)]
    masks = [
        (column, _match_numbers(column.to_numbers(), numbers))
        for column in (_select_measurements(columns) if numbers else ())
    ]
    if ZERO_COORDINATES in codes:
        for coordinate_columns, points in _read_coordinates(columns):
            masks += [(column, (points == 0).all(axis=1)) for column in coordinate_columns]
    masks = [(column, mask) for column, mask in masks if mask.any()]
    for column, mask in masks:
        if column.numbers is None:
            column.metadata.missing_spellings += pc.unique(
                column.to_text().filter(mask)
            ).to_pylist()
        else:
            column.numbers = pc.if_else(pa.array(mask), None, column.numbers)
    return [column for column, _ in masks]


def _select_measurements(columns: Sequence[TypedColumn]) -> list[TypedColumn]:
    return [c for c in columns if c.metadata.type == "number" and not c.metadata.identifies_rows]


def _match_numbers(values: NDArray[Any], numbers: Sequence[float]) -> NDArray[np.bool_]:
    """A Python float is compared in the array's own precision, so -99.9 matches in float32."""
    return np.asarray(np.any([values == number for number in numbers], axis=0))


def _find_nines(column: TypedColumn) -> Iterator[MissingCode]:
    """Yield extreme values such as -999 or 99.9 that lie far outside the rest of `column`."""
    extremes = pc.min_max(column.numbers).as_py().values()
    if not any(NINES.fullmatch(_format_number(value)) for value in extremes):
        return
    values = column.to_numbers()
    distinct = np.unique(values[np.isfinite(values)])
    outermost = np.unique(np.r_[distinct[:2], distinct[-2:]])
    codes = [code for code in map(_format_number, outermost) if NINES.fullmatch(code)]
    others = distinct[~_match_numbers(distinct, [float(code) for code in codes])]
    if not len(others):
        return
    low, high = float(others[0]), float(others[-1])
    for code in codes:
        value = float(code)
        mask = _match_numbers(values, [value])
        is_far = max(low - value, value - high) > MIN_GAP_RATIO * (high - low) > 0
        # A single 99 is more often an outlier than a code.
        if value < 0 <= low or (is_far and (value != 99 or mask.sum() > 1)):
            yield MissingCode(code, column, mask)


def _format_number(value: float) -> str:
    """Format `value` as an integer, or else with float32 precision."""
    return f"{value:.0f}" if float(value).is_integer() else f"{value:.7g}"


def _read_coordinates(
    columns: Sequence[TypedColumn],
) -> Iterator[tuple[list[TypedColumn], NDArray[Any]]]:
    """Yield the columns of each set of coordinates, and its points, shape (n_rows, 2)."""
    named = [
        (column, normalize_name(column.metadata.name)) for column in _select_measurements(columns)
    ]
    latitudes, longitudes = (
        [column for column, name in named if axis.fullmatch(name)] for axis in (LATITUDE, LONGITUDE)
    )
    if len(latitudes) == len(longitudes):
        for pair in zip(latitudes, longitudes, strict=True):
            yield list(pair), np.column_stack([column.to_numbers() for column in pair])
    for column in columns:
        if column.metadata.axis_order is not None:
            cells = column.to_nullable_text()
            # A job that uses the column reports its invalid cell.
            with suppress(CellError):
                is_wkt = column.metadata.holds == "points"
                yield [column], read_wkt_points(cells) if is_wkt else read_vectors(cells, 2)


def _is_origin_isolated(other_points: NDArray[Any]) -> bool:
    """Whether no point is near 0, 0 or on an axis, as points of a regular grid would be."""
    is_near = np.hypot(*other_points.T) < MIN_DEGREES_FROM_ORIGIN
    return len(other_points) > 1 and not is_near.any() and not (other_points == 0).any()
