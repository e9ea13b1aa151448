"""Vectors, bits and dates, and the types of Parquet and JSON Lines."""

import io
import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support.offline import Upload, capture_problem, get_warning_codes

VECTORS = [[1.5, -2.0, 0.25], [0.0, 4.0, 1e-05], [7.0, 8.5, 9.0]]
X = [0.5, 2.5, 1.5]


def as_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def as_parquet(**columns):
    parquet.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def as_json_lines(**columns):
    rows = zip(*columns.values(), strict=True)
    return "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


@pytest.mark.parametrize(
    "format_vector",
    [
        str,
        lambda vector: str(tuple(vector)),
        lambda vector: np.array2string(np.array(vector), max_line_width=12),
        lambda vector: repr(np.array(vector, np.float32)),
        lambda vector: str(list(np.array(vector))),
        lambda vector: "{" + ",".join(map(str, vector)) + "}",
        *(
            lambda vector, separator=separator: separator.join(map(str, vector))
            for separator in ",;| "
        ),
    ],
)
def test_a_vector_written_as_text(format_vector):
    job = Upload(
        as_csv(id=list("abc"), tokens=[90, 5, 7], v=list(map(format_vector, VECTORS)))
    ).load_job()
    np.testing.assert_allclose(job.arrays["values"], VECTORS)
    assert (job.ids, get_warning_codes(job)) == (list("abc"), ["columns_ignored"])


@pytest.mark.parametrize("serialize", [as_csv, as_parquet, as_json_lines])
@pytest.mark.parametrize("blank", [None, []])
def test_a_missing_vector_is_a_missing_row(serialize, blank):
    upload = Upload(serialize(n=[5, 6, 7, 9], v=[blank, *VECTORS]))
    np.testing.assert_array_equal(upload.load_values(missing="drop"), [[np.nan] * 3, *VECTORS])


@pytest.mark.parametrize(
    ("cell", "message"),
    [("[1, 2]", "has 2 numbers"), ("[1. ... 3.]", "'...'"), ("[1, inf, 2]", "infinite")],
)
def test_an_invalid_vector_fails_only_jobs_that_use_it(cell, message):
    upload = Upload(as_csv(x=range(10, 17), v=[*VECTORS, *VECTORS, cell]))
    detail = capture_problem(upload.load_job).detail
    assert "row 6 (line 8 of the file), column 'v'" in detail
    assert message in detail
    assert upload.load_values(columns=["x"])[0] == [10]


@pytest.mark.parametrize("serialize", [as_csv, as_parquet])
def test_a_vector_beside_other_features_must_be_named(serialize):
    for other_columns in ({"w": VECTORS}, {"x": X, "y": X, "z": X}):
        upload = Upload(serialize(v=VECTORS, **other_columns))
        assert "in `columns`" in capture_problem(upload.load_job).detail
        assert upload.load_values(columns=["V"]) == VECTORS


@pytest.mark.parametrize("serialize", [as_csv, as_parquet, as_json_lines])
@pytest.mark.parametrize("repeat", [1, 300])
def test_bit_strings(serialize, repeat):
    bits = [text * repeat for text in ("0011", "1010", "1111")]
    job = Upload(serialize(weight=X, bits=bits)).load_job(metric=None if repeat > 1 else "jaccard")
    assert job.arrays["values"].tolist() == [list(map(int, text)) for text in bits]
    assert job.spec.schema.metric == "jaccard"


def test_round_numbers_and_short_codes_are_not_bits():
    job = Upload(
        as_csv(people=[10**7, 11 * 10**6, 10**7], zone=["0011", "1010", "1111"])
    ).load_job()
    assert job.arrays["values"].tolist() == [[10**7, 0], [11 * 10**6, 1], [10**7, 2]]


def test_jaccard_takes_true_and_false_as_bits():
    upload = Upload(as_parquet(a=[True, False, True], b=[0, 1, 1], c=["No", "no", "Yes"]))
    assert upload.load_values(metric="jaccard") == [[1, 0, 0], [0, 1, 0], [1, 1, 1]]


TIMES = [datetime(2024, 2, 1), datetime(1999, 12, 31), datetime(2024, 3, 5)]
DAYS = [[(time - datetime(1970, 1, 1)).days] for time in TIMES]


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y", "%m/%d/%Y %I:%M %p"),
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT02:00+02:00"),
    ],
)
def test_dates_are_days(date_format):
    cells = [time.strftime(date_format) for time in TIMES]
    assert Upload(as_csv(id=list("abc"), opened=cells)).load_values() == DAYS
    assert Upload("\n".join(["opened", *cells])).load_values() == DAYS


def test_typed_dates_are_days():
    workbook = io.BytesIO()
    pd.DataFrame({"opened": TIMES}).to_excel(workbook, index=False)
    zoned = pa.array(TIMES, pa.timestamp("ms", "Asia/Tokyo"))
    for cells in (TIMES, [time.date() for time in TIMES], zoned):
        assert Upload(as_parquet(opened=cells)).load_values() == DAYS
    assert Upload(workbook.getvalue()).load_values() == DAYS


def test_dates_beside_other_features_are_used_only_by_name():
    upload = Upload(as_csv(x=X, day=[date(1970, 1, 2), date(1970, 1, 2), date(1970, 1, 9)]))
    assert (upload.load_values(), get_warning_codes(upload.load_job())) == (
        [[x] for x in X],
        ["columns_ignored"],
    )
    assert upload.load_values(columns=["day", "x"]) == [[1, 0.5], [1, 2.5], [8, 1.5]]


def test_dates_with_an_ambiguous_field_order():
    content = "x,day\n5,01/02/1970\n7,01/03/1970\n"
    assert Upload(content).load_values() == [[5], [7]]
    assert "`day_first=true`" in capture_problem(Upload(content).load_job, columns=["day"]).detail
    assert Upload(content, day_first=True).load_values(columns=["day"]) == [[31], [59]]
    assert Upload(content, day_first=False).load_values(columns=["day"]) == [[1], [2]]
    for invalid in ("soon", "01/14/1970", "31/02/1970"):
        upload = Upload(f"day\n13/01/1970\n14/01/1970\n{invalid}\n")
        assert (
            f"(line 4 of the file), column 'day': '{invalid}'"
            in capture_problem(upload.load_job).detail
        )


UUIDS = [UUID(int=n * 2**120 + 255) for n in (3, 1, 2)]


@pytest.mark.parametrize(
    ("stored", "ids"),
    [
        (pa.array(map(Decimal, (2**40, 5, 7)), pa.decimal128(38)), [2**40, 5, 7]),
        ([Decimal(10**25 + n) for n in range(3)], [str(10**25 + n) for n in range(3)]),
        (pa.array([one.bytes for one in UUIDS], pa.uuid()), list(map(str, UUIDS))),
        (["007", "7", "1e3"], ["007", "7", "1e3"]),
        ([2**62 + n for n in range(3)], [2**62 + n for n in range(3)]),
    ],
)
def test_typed_ids_keep_their_values(stored, ids):
    assert Upload(as_parquet(id=stored, x=X)).load_job().ids == ids


@pytest.mark.parametrize(
    ("index", "ids"),
    [
        (pd.RangeIndex(10, 16, 2), [10, 12, 14]),
        (pd.RangeIndex(3, name="customer"), [0, 1, 2]),
        (pd.RangeIndex(3), None),
    ],
)
def test_a_range_index_is_the_id(index, ids):
    job = Upload(pd.DataFrame({"x": X}, index=index).to_parquet()).load_job()
    assert (job.ids, job.spec.schema.column_names) == (ids, ["x"])


@pytest.mark.parametrize(
    ("serialize", "name"), [(as_parquet, "area"), (as_json_lines, "area"), (as_csv, "ZIP code")]
)
def test_typed_strings_and_postcodes_are_not_numbers(serialize, name):
    job = Upload(serialize(**{name: ["8001", "3000", "8001"]}, x=X)).load_job()
    assert (job.vocabularies, job.spec.schema.metric) == ({0: ["8001", "3000"]}, "gower")


def test_tensors_decimals_and_durations_are_numbers():
    tensors = np.arange(12.0).reshape(3, 2, 2)
    for cells in (pa.FixedShapeTensorArray.from_numpy_ndarray(tensors), tensors.tolist()):
        assert Upload(as_parquet(t=cells)).load_values() == tensors.reshape(3, 4).tolist()
    file = as_parquet(price=[Decimal("1.200"), Decimal("2.350")], wait=[timedelta(minutes=1)] * 2)
    assert Upload(file).load_values() == [[1.2, 60], [2.35, 60]]


@pytest.mark.parametrize(
    "unused",
    [
        [["a"], ["a", "b"], None],
        [[1], [2, 3], [4, 5, 6]],
        [{"a": 1, "b": "c"}] * 3,
        [[{"a": 1}], [], None],
        [[], [], []],
        [None] * 3,
    ],
)
@pytest.mark.parametrize("serialize", [as_parquet, as_json_lines])
def test_an_unused_column_causes_no_error(serialize, unused):
    job = Upload(serialize(x=X, unused=unused)).load_job()
    assert job.arrays["values"].ravel().tolist() == X
    assert "'unused'" in job.spec.warnings[0].message


def test_bytes_and_maps_fail_only_a_job_that_selects_them():
    pairs = pa.array([[("a", 1)]] * 3, pa.map_(pa.string(), pa.int8()))
    upload = Upload(as_parquet(x=X, image=[b"\xff1", b"\xff2", b"\xff3"], pairs=pairs))
    assert upload.load_job().spec.schema.column_names == ["x"]
    assert "'pairs' holds objects" in capture_problem(upload.load_job, columns=["pairs"]).detail


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinity_in_json_lines_is_not_a_missing_value(value):
    scalars = Upload(as_json_lines(x=[1.5, value, np.nan], y=[1, 2, 7]))
    assert "is infinite" in capture_problem(scalars.load_job, missing="mean").detail
    vectors = [[1.5, value], [2.5, 3], [1, 7]]
    for content in (as_json_lines(x=vectors), "\n".join(map(json.dumps, vectors))):
        assert "infinite value" in capture_problem(Upload(content).load_job, missing="mean").detail


def test_nan_in_json_lines_changes_no_other_value():
    ids = ['"NaN" to Infinity', "b"]
    job = Upload(as_json_lines(id=ids, x=[np.nan, 2.5], y=[1, 4])).load_job(missing="mean")
    assert job.ids == ids
    np.testing.assert_array_equal(job.arrays["values"], [[np.nan, 1], [2.5, 4]])


@pytest.mark.parametrize("template", ["# export\n\n// v2\n{}", "```jsonl\r\n{}```\r\n"])
def test_comments_and_fences_around_json_lines_are_skipped(template):
    content = template.format(as_json_lines(x=[1.5, 4], y=[7, 2]))
    assert Upload(content).load_values() == [[1.5, 7], [4, 2]]
    assert "one JSON value" in capture_problem(Upload, template.format('[{"x": 1}]\n')).detail


@pytest.mark.parametrize("target_type", [pa.int64(), pa.int8()])
def test_endpoints_of_mixed_integer_types_keep_their_values(target_type):
    source, target = pa.array([2**63 + 1, 5], pa.uint64()), pa.array([5, -1], target_type)
    job = Upload(as_parquet(source=source, target=target, weight=[0.5, 2])).load_job(
        read_as="edges"
    )
    assert (job.ids, job.arrays["target"].tolist()) == ([2**63 + 1, 5, -1], [1, 2])


def test_json_lines_variants():
    content = '\ufeff{"id": 9007199254740993, "x": 1}\r\n\r\n{"y": 2, "x": NaN, "id": 5}\r\n'
    job = Upload(content).load_job(missing="mean")
    assert job.ids == ["9007199254740993", "5"]
    np.testing.assert_array_equal(job.arrays["values"], [[1, np.nan], [np.nan, 2]])
    assert "row 1 (line 3 of the file)" in capture_problem(Upload(content).load_job).detail
    assert Upload("".join(f"{vector}\n" for vector in VECTORS)).load_values() == VECTORS
    assert "line 2 is not" in capture_problem(Upload, '{"x": 1}\n{"x": \n').detail
