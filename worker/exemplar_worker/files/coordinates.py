"""Parses a point stored in one cell, as WKT or as a latitude and a longitude."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import AxisOrder, ColumnMetadata
from exemplar_jobs.tables.column_names import COORDINATES, LOCATION
from exemplar_worker.files.cells import CellError, count_true, find_first_true, match_cells
from exemplar_worker.files.numbers import sample_cells
from exemplar_worker.files.vectors import read_vectors

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
SRID = "(?:SRID=[0-9]+;)?"
WKT_POINT = (
    rf"(?i){SRID}POINT ?Z?M? ?(?:EMPTY|\( *(?P<xy>{NUMBER} +{NUMBER})(?: +{NUMBER}){{0,2}} *\))"
)
WKT_GEOMETRY = rf"(?i){SRID}(?:MULTI)?(?:POINT|LINESTRING|POLYGON) ?Z?M? ?(?:EMPTY|\([-+.(0-9 ].*)"
# The names of the axes may be joined, as in `latlng`.
LATITUDE_FIRST = re.compile(r"lat(itude)?[\W_]*(and[\W_]*)?(lon|lng)", re.IGNORECASE)
LONGITUDE_FIRST = re.compile(r"(long?|lng|longitude)[\W_]*(and[\W_]*)?lat", re.IGNORECASE)


def read_wkt_points(cells: pa.ChunkedArray) -> NDArray[np.float64]:
    """Return x and y, shape (n_rows, 2), with NaN for null cells and POINT EMPTY."""
    if (row := find_first_true(pc.invert(match_cells(cells, WKT_POINT)))) >= 0:
        raise CellError(row, "is not a WKT point like the others")
    return read_vectors(pc.struct_field(pc.extract_regex(cells, WKT_POINT), "xy"), 2)


def find_axis_order(metadata: ColumnMetadata, cells: pa.ChunkedArray) -> AxisOrder | None:
    """Infer the axis order of a column of number pairs. None unless they are geographic degrees."""
    sample = sample_cells(cells)
    if metadata.holds == "points":
        points = read_wkt_points(sample.filter(match_cells(sample, WKT_POINT)))
        return "lon_lat" if _is_in_degrees(points[:, ::-1]) else None
    if LATITUDE_FIRST.search(metadata.name):
        return "lat_lon"
    if LONGITUDE_FIRST.search(metadata.name):
        return "lon_lat"
    is_geographic = LOCATION.search(metadata.name)
    if not (is_geographic or COORDINATES.search(metadata.name)):
        return None
    try:
        points = read_vectors(sample, 2)
    except CellError:
        return None
    is_lat_lon, is_lon_lat = _is_in_degrees(points), _is_in_degrees(points[:, ::-1])
    # ISO 6709 puts the latitude first, and a GeoJSON list the longitude.
    if is_geographic and is_lat_lon and not count_true(pc.starts_with(sample, "[")):
        return "lat_lon"
    return "unknown" if is_lat_lon or is_lon_lat else None


def _is_in_degrees(points: NDArray[np.float64]) -> bool:
    """Whether `points`, as (latitude, longitude) rows, are within the range of degrees."""
    return not (np.abs(points) > (90, 180)).any()
