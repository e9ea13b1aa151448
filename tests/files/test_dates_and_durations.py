"""A column of dates has one format, whatever the current date. Durations are seconds."""

from datetime import date, timedelta

import numpy as np
import pytest

from exemplar_worker.inputs.loading import load_job_input
from tests.files.test_sheet_structure import write_workbook
from tests.support.offline import Upload, capture_problem, submit_body

EPOCH = date(1970, 1, 1)


def upload_column(cells, **options):
    return Upload("id,value\n" + "".join(f'r{n},"{c}"\n' for n, c in enumerate(cells)), **options)


def read_dates(cells, **options):
    return [EPOCH + timedelta(days) for (days,) in upload_column(cells, **options).load_values()]


@pytest.mark.parametrize(
    "pattern",
    ["%a %d/%m/%Y", "%A, %d-%m-%Y", "%a %d.%m.%Y", "%a %d/%m/%y %H:%M", "%a %m/%d/%Y", "%d-%b-%y"],
)
@pytest.mark.parametrize("is_explicit", [False, True])
def test_consecutive_days_stay_consecutive(pattern, is_explicit):
    expected = [date(2024, 2, day) for day in range(10, 16)]
    options = {"day_first": "%m/%d" not in pattern} if is_explicit else {}
    assert read_dates([day.strftime(pattern) for day in expected], **options) == expected


def test_a_weekday_does_not_hide_an_ambiguous_order():
    cells = ["Sat 10/02/2024", "Sun 11/02/2024"]
    assert "`day_first=true`" in capture_problem(read_dates, cells).detail
    assert read_dates(cells, day_first=True) == [date(2024, 2, 10), date(2024, 2, 11)]


def test_a_cell_in_the_other_order_is_refused():
    cells = ["Tue 13/02/2024", "Wed 14/02/2024", "Thu 02/15/2024"]
    assert "'Thu 02/15/2024' is not a date like" in capture_problem(read_dates, cells).detail


@pytest.mark.parametrize("pattern", ["3/14/{:02}", "14-Mar-{:02}", "14MAR{:02}", "Mon 3/14/{:02}"])
def test_two_digit_years_have_a_fixed_century(pattern):
    years = range(1969, 2040)
    cells = [pattern.format(year % 100) for year in years]
    assert read_dates(cells) == [date(year, 3, 14) for year in years]


def test_an_ambiguous_century_needs_min_year():
    cells = ["3/14/68", "3/14/69", "3/14/05"]
    assert (
        "1968 or 2068; read the file with `min_year`" in capture_problem(read_dates, cells).detail
    )
    assert [day.year for day in read_dates(cells, min_year=1920)] == [1968, 1969, 2005]


def test_a_year_that_may_come_first_is_refused():
    cells = ["24-03-14", "24-03-15", "24-03-16"]
    assert "year first or last" in capture_problem(read_dates, cells).detail
    assert [day.year for day in read_dates(cells, day_first=True)] == [2014, 2015, 2016]


def test_dates_beyond_the_range_of_nanoseconds():
    expected = [date(9999, 12, 31), date(1500, 1, 2), date(2024, 1, 2)]
    assert read_dates([day.isoformat() for day in expected]) == expected


def test_a_finished_job_reloads_despite_ambiguous_dates():
    upload = upload_column(["Mon 1/2/55", "Tue 1/3/55"])
    payloads = submit_body({"input": {"dataset": "d"}}, dataset=upload.header).payloads
    job = load_job_input({**payloads, "dataset": upload.payload}, has_run=True)
    assert np.isfinite(job.arrays["values"]).all()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["02:01:55", "0:00:07.5", "125:00:00", "-0:01:00"], [7315, 7.5, 450_000, -60]),
        (["24:35", "3:07", "61:00"], [1475, 187, 3660]),
        (["0 days 02:01:55", "1 day, 0:00:01", "-1 days +23:00:00"], [7315, 86_401, -3600]),
        (["PT2H1M55S", "PT45S", "P1DT1S"], [7315, 45, 86_401]),
        (["2h 1m 55s", "1h 5min", "45m"], [7315, 3900, 2700]),
    ],
)
def test_durations_are_seconds(cells, expected):
    assert upload_column(cells).load_values() == [[seconds] for seconds in expected]


def test_a_workbook_has_the_same_durations():
    rows = [["id", "lap"], *([f"r{n}", timedelta(hours=n, seconds=5)] for n in (1, 2, 30))]
    assert Upload(write_workbook(rows)).load_values() == [[3605], [7205], [108_005]]


@pytest.mark.parametrize(
    ("cell", "message"), [("DNF", "is not a duration"), ("59:40", "may be hours:minutes")]
)
def test_an_invalid_duration_is_refused(cell, message):
    upload = upload_column(["1:00:00", "2:00:00", cell])
    assert f"'{cell}' {message}" in capture_problem(upload.load_job).detail


def test_a_duration_is_a_feature_but_a_time_of_day_is_not():
    rows = "2024-01-01,1:00:00,5\n2024-01-02,,7\n2024-01-03,0:00:09,8\n"
    values = Upload("date,finish,x\n" + rows).load_values(missing="mean")
    np.testing.assert_array_equal(values, [[3600, 5], [np.nan, 7], [9, 8]])
    assert Upload("date,time,x\n" + rows).load_values() == [[5], [7], [8]]
    log = Upload("time,x\n" + "".join(f"09:0{n}:00,{n % 2}.5\n" for n in range(6)))
    assert log.load_job().spec.schema.column_names == ["x"]


def test_lengths_and_codes_are_not_durations():
    for cells in (["5m", "10m", "5m"], ["P1D", "P2D", "P1D"], ["1:2", "3:0", "1:2"]):
        assert upload_column(cells).header.column_details[1].holds is None
