"""Times and numbers of a Parquet upload reach the CSV, Parquet and JSON outputs as stored."""

import csv
import io
import json
import struct
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support.offline import Upload, capture_problem
from tests.support.tasks import export_table, run_request

INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}
MAX_INT64 = 2**63 - 1
TIMES = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1), None, datetime(1500, 3, 1)]


def write_parquet(column, **options):
    file = io.BytesIO()
    table = pa.table({"x": np.arange(len(column)) + 0.5, "value": column})
    parquet.write_table(table, file, compression="none", **options)
    return file.getvalue()


def get_outputs(file, name="value"):
    """The column `name` in result.csv and in result.parquet, and the JSON result."""
    upload = Upload(file)
    parameters = {"n_clusters": upload.header.n_rows}
    job = run_request({"input": {"dataset": upload, "columns": ["x"]}, "parameters": parameters})
    rows = csv.DictReader(io.StringIO(export_table(job, "csv").decode()))
    table = parquet.read_table(io.BytesIO(export_table(job, "parquet")))
    return [row[name] for row in rows], table[name], json.loads(job["result"])


@pytest.mark.parametrize("row_group_size", [1, 10])
def test_int96_outside_the_nanosecond_range(row_group_size):
    file = write_parquet(pa.array(TIMES), row_group_size=row_group_size, **INT96)
    texts, column, result = get_outputs(file)
    assert texts == [time.isoformat(" ", "microseconds") if time else "" for time in TIMES]
    assert column.to_pylist() == TIMES
    assert result["clusters"][0]["values"]["value"] == texts[0]


@pytest.mark.parametrize("options", [INT96, INT96 | {"store_schema": True}], ids=str)
@pytest.mark.parametrize(
    "column",
    [
        pa.array([TIMES, None, []]),
        pa.array([TIMES, TIMES], pa.list_(pa.timestamp("us"), 4)),
        pa.array([TIMES, None], pa.large_list(pa.timestamp("us"))),
        pa.array([{"name": "a", "end": TIMES[0]}, None, {"name": None, "end": None}]),
        pa.array([[{"ends": TIMES}], [None]]),
        pa.array([[("a", TIMES[0])], None], pa.map_(pa.string(), pa.timestamp("us"))),
    ],
    ids=lambda column: str(column.type),
)
def test_nested_int96(column, options):
    texts, exported, _ = get_outputs(write_parquet(column, **options))
    assert exported.to_pylist() == column.to_pylist()
    assert "9999-12-31 23:59:59.999999" in texts[0]


def test_int96_keeps_nanoseconds():
    column = pa.array([1, -1, MAX_INT64, None], pa.timestamp("ns"))
    texts, exported, _ = get_outputs(write_parquet(column, **INT96))
    assert texts[:2] == ["1970-01-01 00:00:00.000000001", "1969-12-31 23:59:59.999999999"]
    assert exported.combine_chunks() == column


def test_int96_that_no_arrow_unit_holds_is_text():
    file = write_parquet(pa.array([1, 7, None], pa.timestamp("ns")), **INT96)
    # Nanoseconds of the day, and the Julian day.
    old, new = struct.pack("<qi", 7, 2_440_588), struct.pack("<qi", 86_400 * 10**9 - 1, 5_373_484)
    texts, exported, _ = get_outputs(file.replace(old, new))
    assert texts == ["1970-01-01 00:00:00.000000001", "9999-12-31 23:59:59.999999999", ""]
    assert exported.to_pylist() == [*texts[:2], None]


@pytest.mark.parametrize(
    ("data_type", "ticks", "expected"),
    [
        (pa.timestamp("us"), MAX_INT64, "294247-01-10 04:00:54.775807"),
        (pa.timestamp("us", "UTC"), MAX_INT64, "294247-01-10 04:00:54.775807Z"),
        (pa.timestamp("ms", "UTC"), 2 * 10**15, "65347-06-24 03:33:20.000Z"),
        (pa.timestamp("ns", "Asia/Tokyo"), MAX_INT64, "2262-04-11 23:47:16.854775807Z"),
        (pa.timestamp("ms", "Africa/Monrovia"), 0, "1970-01-01 00:00:00.000Z"),
        (pa.date32(), 2**31 - 1, "5881580-07-11"),
        (pa.date32(), (date.max - date(1970, 1, 1)).days + 1, "10000-01-01"),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_extreme_times(data_type, ticks, expected, is_nested):
    column = pa.array([ticks, None], data_type)
    if is_nested:
        column, expected = pa.ListArray.from_arrays([0, 1, 2], column), f'["{expected}"]'
    texts, exported, _ = get_outputs(write_parquet(column))
    assert texts[0] == expected
    assert exported.combine_chunks().equals(column)


def test_ordinary_times_keep_their_zone():
    column = pa.array([0, None], pa.timestamp("ms", "Asia/Tokyo"))
    assert get_outputs(write_parquet(column))[0] == ["1970-01-01 09:00:00.000+0900", ""]


@pytest.mark.parametrize("number", [2**53 + 1, Decimal("1234567890123456789.0123456789")])
@pytest.mark.parametrize("second_row", [None, [None, 1]], ids=str)
def test_vector_elements_keep_their_digits(number, second_row):
    file = write_parquet(pa.array([[number, number], second_row]))
    texts, exported, _ = get_outputs(file, "value[0]")
    assert (texts, exported.to_pylist()) == ([str(number), ""], [number, None])


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_page_checksums_are_verified(use_dictionary):
    options = {"write_page_checksum": True, "write_statistics": False}
    file = write_parquet(pa.array([1.25, 2.75]), use_dictionary=use_dictionary, **options)
    assert Upload(file).load_values(columns=["value"]) == [[1.25], [2.75]]
    damaged = file.replace(struct.pack("d", 2.75), struct.pack("d", 3.75))
    assert "damaged" in capture_problem(Upload, damaged).detail
