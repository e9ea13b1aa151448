"""Merged cells, totals and headers of several rows."""

import io

import openpyxl
import pytest

from tests.support.offline import Upload, capture_problem, get_warning_codes


def write_workbook(rows, merged=(), row_offset=0, column_offset=0):
    book = openpyxl.Workbook()
    for row_number, row in enumerate(rows, 1 + row_offset):
        for column_number, value in enumerate(row, 1 + column_offset):
            book.active.cell(row_number, column_number, value)
    for cell_range in merged:
        book.active.merge_cells(cell_range)
    book.save(file := io.BytesIO())
    return file.getvalue()


SHOPS = [["region", "rent", "x"], ["North", 7, 1], [None, None, 2], ["South", 9, 4], [None, 8, 6]]
FILLED = [[0, 7, 1], [0, 7, 2], [1, 9, 4], [1, 8, 6]]


@pytest.mark.parametrize(
    ("merged", "offsets"),
    [(["A2:A3", "A4:A5", "B2:B3"], (0, 0)), (["C5:C6", "C7:C1048", "D5:D6"], (3, 2))],
)
def test_a_merged_cell_applies_to_each_of_its_rows(merged, offsets):
    assert Upload(write_workbook(SHOPS, merged, *offsets)).load_values() == FILLED


def test_a_merged_title_stays_a_title():
    file = write_workbook([["Our shops"], [], *SHOPS], ["A1:C2", "A4:A5", "A6:A7", "B4:B5"])
    assert Upload(file).load_values() == FILLED


def test_a_record_that_is_merged_in_every_column_is_one_row():
    file = write_workbook([["x", "y"], [1, 2], [], [3, 5], [7, 9]], ["A2:A3", "B2:B3"])
    assert Upload(file).load_values() == [[1, 2], [3, 5], [7, 9]]


def test_a_merged_header_of_two_rows():
    rows = [["id", "sales"], [None, "Q1", "Q2"], ["a1", 1, 2], ["a2", 3, 5], ["a3", 7, 9]]
    job = Upload(write_workbook(rows, ["A1:A2", "B1:C1"])).load_job()
    assert job.arrays["values"].tolist() == [[1, 2], [3, 5], [7, 9]]
    assert (job.ids, job.spec.schema.column_names) == (["a1", "a2", "a3"], ["sales Q1", "sales Q2"])


VALUES = [[1, 10], [2, 30], [4, 70], [8, 20]]
NORTH, SOUTH = "a,1,10\nb,2,30\n", "c,4,70\nd,8,20\n"


@pytest.mark.parametrize(
    "body",
    [
        f"{NORTH}North Total,3,40\n{SOUTH}South Total,12,90\nGrand Total,15,130\n",
        f"{NORTH}Subtotal,3,40\n\n{SOUTH}Subtotal,12,90\n",
        f"{NORTH}Total for North,,40\n{SOUTH}Total for South,,90\n",
        f"{NORTH}Zwischensumme,3,40\n{SOUTH}Zwischensumme,12,90\nSumme,15,130\n",
        f"Total North,3,40\n{NORTH}Total South,12,90\n{SOUTH}",
        f"Total,15,130\n{NORTH}{SOUTH}",
        f"{NORTH}{SOUTH}Total sales,15,130\n",
        "a,1,10\nA Total,1,10\nb,2,30\nB Total,2,30\nNorth Total,3,40\n"
        f"{SOUTH}C Total,12,90\nSouth Total,12,90\nGrand Total,15,130\n",
    ],
)
def test_totals_that_add_up_are_skipped(body):
    job = Upload("shop,staff,sales\n" + body).load_job()
    assert (job.arrays["values"].tolist(), job.ids) == (VALUES, list("abcd"))
    assert "totals_skipped" in get_warning_codes(job)


@pytest.mark.parametrize(
    "body",
    [
        f"{NORTH}{SOUTH}Total Recall,5,7\n",
        f"{NORTH}Total,9,9\n{SOUTH}",
        f"{NORTH}Total Care,3,40\n{SOUTH}Total Fresh,5,6\nTotal White,2,3\n",
    ],
)
def test_rows_that_are_only_named_total_are_data(body):
    assert Upload("name,x,y\n" + body).summary["n_rows"] == body.count("\n")


@pytest.mark.parametrize(
    "body",
    [
        f"{NORTH}{SOUTH}Average,3.75,32.5\n",
        f"{NORTH}{SOUTH}Mean:,3.8,33\n",
        f"{NORTH}{SOUTH}\nMittelwert,,32.5\n",
        f"Mean,3.75,32.5\n{NORTH}{SOUTH}",
        f"{NORTH}{SOUTH}Total,15,130\nAverage,3.75,32.5\n",
        f"{NORTH}{SOUTH}Average,3.75,32.5\nTotal,15,130\n",
        f"{NORTH}North Average,1.5,20\n{SOUTH}South Average,6,45\nGrand Average,3.75,32.5\n",
        f"{NORTH}{SOUTH}count,4,4\nmean,3.75,32.5\nstd,3.1,26.3\nmin,1,10\n50%,3,25\nmax,8,70\n",
    ],
)
def test_rows_of_means_are_skipped(body):
    job = Upload("shop,staff,sales\n" + body).load_job()
    assert (job.arrays["values"].tolist(), job.ids) == (VALUES, list("abcd"))
    assert "totals_skipped" in get_warning_codes(job)


def test_a_mean_ignores_missing_values_and_a_saved_index():
    content = ",name,x,y\n0,Ann,1,\n1,Bob,2,10\n2,Max,9,30\n3,Mean,4,20\n"
    assert Upload(content).load_job(missing="mean").ids == ["Ann", "Bob", "Max"]


@pytest.mark.parametrize(
    "body",
    [
        f"{NORTH}{SOUTH}Mean Girls,5,7\n",
        f"{NORTH}{SOUTH}Average Joe,4,50\n",
        "Good,1,10\nPoor,3,30\nAverage,2,20\nGood,7,70\nAverage,1,5\n",
        "a,0.2,0.1\nb,0.4,0.3\nAverage,0,0\n",
        f"{NORTH}{SOUTH}Max,8,70\n",
    ],
)
def test_rows_that_are_only_named_mean_are_data(body):
    assert Upload("name,x,y\n" + body).summary["n_rows"] == body.count("\n")


def test_subtotals_may_hold_means_beside_a_sum():
    content = "shop,x,y,z\na,1,2,6\nb,2,4,8\nA Total,3,3,7\nc,4,1,1\nd,5,3,5\nB Total,9,2,3\n"
    assert Upload(content).load_job().ids == list("abcd")


def test_errors_below_a_subtotal_name_the_right_line():
    content = f"shop,x,y\n{NORTH}Subtotal,3,40\nc,4,\nd,8,20\nSubtotal,12,20\n"
    assert "row 2 (line 5 of the file)" in capture_problem(Upload(content).load_job).detail


@pytest.mark.parametrize(
    "header",
    [
        "id,mass,speed\n,kg,km/h\n",
        "id,mass,speed\n-,[kg],(knots)\n",
        "id,mass,speed\nunit,%,%\n",
        "id,mass,speed\n,kg,\n",
        "id,mass,speed\n,-,-\n",
        "id,mass,speed\n,stone,knots\n",
        "id,mass,speed\nResponse ID,How heavy is it?,How fast is it?\n",
        "id,mass,speed\n,Dry mass,Top speed\n,kg,m/s\n",
        "Fleet survey\nid,mass,speed\n,kg,km/h\n",
    ],
)
@pytest.mark.parametrize("as_workbook", [False, True])
def test_further_header_rows_are_skipped(header, as_workbook):
    content = header + NORTH + SOUTH
    if as_workbook:
        content = write_workbook([line.split(",") for line in content.splitlines()])
    job = Upload(content).load_job()
    assert (job.arrays["values"].tolist(), job.ids) == (VALUES, list("abcd"))
    assert job.spec.schema.column_names == ["mass", "speed"]


def test_units_do_not_replace_names_that_have_spaces():
    upload = Upload("air temperature,wind speed\ndegC,km/h\n1,10\n2,30\n4,70\n")
    assert upload.summary["columns"] == ["air temperature", "wind speed"]


def test_a_second_row_that_may_be_data_needs_header_rows():
    content = f"id,mass,speed\nkey,heavy,fast\n{NORTH}{SOUTH}"
    assert "header_rows=2" in capture_problem(Upload(content).load_job).detail
    assert Upload(content, header_rows=2).load_values() == VALUES
    assert Upload(f"id,mass,speed\n,kg,m/s\n{NORTH}{SOUTH}", header_rows=1).summary["n_rows"] == 5
    assert "header=false" in capture_problem(Upload, content, header=False, header_rows=2).detail


def test_lower_header_rows_complete_repeated_names():
    upload = Upload(f",sales,sales\nid,Q1,Q2\n{NORTH}{SOUTH}", header_rows=2, skip_rows=0)
    assert upload.summary["columns"] == ["id", "sales Q1", "sales Q2"]
