"""Each variant of a saved table gives the same input as the clean file, or a specific error."""

import gzip
import io
import re
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.support.offline import Upload, capture_problem, get_warning_codes

CLEAN = """\
id,width,height,town
a1,1.5,1200,Zürich
a2,-0.25,1350,Genève
a3,,900,Zürich
a4,12.75,15000,
a5,3.0,7,Genève
a6,4.5,80,Zürich
"""
VALUES = [
    [1.5, 1200, 0],
    [-0.25, 1350, 1],
    [np.nan, 900, 0],
    [12.75, 15000, np.nan],
    [3, 7, 1],
    [4.5, 80, 0],
]
IDS = ["a1", "a2", "a3", "a4", "a5", "a6"]
FRAME = pd.read_csv(io.StringIO(CLEAN))
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def write_to_bytes(write, **options):
    file = io.BytesIO()
    write(file, **options)
    return file.getvalue()


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("table.csv", CLEAN)


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "thousands points": SEMICOLONS.replace("1200", "1.200").replace("15000", "15.000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("15000", '"15,000"'),
    "thousands spaces": SEMICOLONS.replace("15000", "15\u00a0000"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "currency and a typographic minus": CLEAN.replace("1.5", "$1.5").replace("-0", "\u22120"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Excel's sep line": "sep=;\n" + SEMICOLONS,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("Zürich", unicodedata.normalize("NFD", "Zürich"), 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Survey of 2024\n" + CLEAN,
    "title with commas": "Survey, north, 2024\nExported,1 May\n\n" + CLEAN,
    "title as Excel saves it": "Survey;;;\n;;;\n" + SEMICOLONS,
    "comments": "# made by hand\n# widths, heights\n" + CLEAN,
    "empty rows": CLEAN.replace("a3", "\n,,,\n  \na3") + "\n,,,\n",
    "totals": CLEAN + "Total,21.5,18537,\n",
    "padded cells": CLEAN.replace(",", " ,  "),
    "quoted cells": FRAME.to_csv(index=False, quoting=1),
    "padded, quoted cells": FRAME.to_csv(index=False, quoting=1).replace('","', '", "'),
    "delimiter after every line": CLEAN.replace("\n", ",\n"),
    "delimiter after the rows": CLEAN.replace("\n", ",\n").replace("town,", "town"),
    "delimiter after the header": CLEAN.replace("town", "town,"),
    "letter case": CLEAN.replace("id,width", "ID,Width"),
    "pandas index": FRAME.to_csv(),
    "pandas index, read and saved again": FRAME.to_csv(index_label="Unnamed: 0"),
    "R row names": FRAME.to_csv(index_label=False),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": write_to_bytes(write_zip),
    "xlsx": write_to_bytes(FRAME.to_excel, index=False),
    "xlsx, offset and with its index": write_to_bytes(FRAME.to_excel, startrow=3, startcol=2),
    "xlsx, gzipped": gzip.compress(write_to_bytes(FRAME.to_excel, index=False)),
    "Parquet": write_to_bytes(FRAME.to_parquet),
    "Parquet with an index": write_to_bytes(FRAME.set_index("id").to_parquet),
    "Parquet with categories": write_to_bytes(FRAME.astype({"town": "category"}).to_parquet),
} | {
    f"missing as {word}": FRAME.to_csv(index=False, na_rep=word)
    for word in ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "?", "-", ".")
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_input(form):
    upload = Upload(FORMS[form])
    for fields in ({}, {"columns": ["width", "height", "town"], "id_column": "id"}):
        job = upload.load_job(**fields)
        np.testing.assert_array_equal(job.arrays["values"], VALUES)
        assert job.ids == IDS
        assert job.vocabularies == {2: ["Zürich", "Genève"]}
        assert job.spec.schema.metric == "gower"


@pytest.mark.parametrize(
    ("form", "count"), [("clean", 0), ("title", 1), ("title with commas", 3), ("empty rows", 3)]
)
def test_skipped_rows_are_counted(form, count):
    assert Upload(FORMS[form]).summary["skipped_rows"] == count


ROWS = [[1.5, 2], [3, 4.25], [5, 6]]
BARE = "1.5,2\n3,4.25\n5,6\n"


@pytest.mark.parametrize(
    "content",
    [
        BARE,
        "x,y\n" + BARE,
        "Title\n" + BARE,
        "Title\nx,y\n" + BARE,
        "Measured in May, 2024\n\nx,y\n" + BARE,
        "Measured in May, 2024 and later\nx,y\n" + BARE,
        "Title,\n,\nx,y\n" + BARE,
        "# x,y\n" + BARE,
        "# one, two\nx,y\n" + BARE,
        "1,5;2\n3;4,25\n5;6\n",
        "1,5\t2\n3\t4,25\n5\t6\n",
        "  1.5   2\n  3     4.25\n  5     6\n",
        "# x y\n1.5e0 2\n3 4.25\n5 6\n",
        "x y\n1.5 2\n3 4.25\n5 6\n",
        pd.DataFrame(ROWS).to_csv(),
        pd.DataFrame(ROWS).to_csv(index=False),
    ],
)
def test_narrow_tables_keep_every_row(content):
    assert Upload(content).load_values() == ROWS


@pytest.mark.parametrize(
    ("content", "n_rows"),
    [
        ("0,1\n2,3\n4,5\n", 3),
        ("0,1,2\n1,0,1\n2,1,0\n", 3),
        ("1,,\n2,3,4\n5,6,7\n", 3),
        ("NA,2\n3,4\n", 2),
        ("a,1\nb,2\n", 2),
        ("x,s\ny,s\nx,t\ny,t\nx,s\n", 5),
        ("shape,skin\ny,s\nx,t\ny,t\nx,s\n", 4),
        ("7\n", 1),
        (",shape,skin\n0,y,s\n1,x,t\n", 2),
        ("0,1\n" + "500,700\n510,900\n" * 10, 20),
        ("0,1\n" + "0,2\n9,0\n" * 10, 21),
        ("My towns\nname\nBern\nBasel\n", 2),
        ("town\nBern\nBasel\n\nNo name\nSion\n", 4),
        ("country,2019,2020\nPeru,1.5,2.5\nChad,3.5,4.5\n", 2),
        ("x\n1,5\n2,5\n3\n", 3),
        ('name\n"Smith, Jo"\n"Lee, Al"\n', 2),
        ("name\nSmith, Jo\nLee\nKim\nOrr\n", 4),
        ('id,note,x\n1,"two\nlines",5\n2,5" pipe,6\n', 2),
    ],
)
def test_the_first_row_is_data_unless_it_names_the_columns(content, n_rows):
    assert Upload(content).summary["n_rows"] == n_rows


def test_an_ambiguous_first_row_needs_the_header_option():
    assert "header=false" in capture_problem(Upload, "apple\npear\nplum\n").detail
    message = Upload("apple\npear\nplum\n", header=False).load_job(read_as="strings").strings
    assert message == ["apple", "pear", "plum"]
    job = Upload("fruit\nPear\nPlum\n").load_job(read_as="strings")
    assert (job.strings, get_warning_codes(job)) == (["Pear", "Plum"], ["header_assumed"])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("title", "'Survey of 2024'"),
        ("empty rows", "line 4"),
        ("totals", "totals"),
        ("cp1252", "cp1252"),
        ("pandas index", "'column_1'"),
    ],
)
def test_a_job_includes_the_warnings_of_its_upload(form, message):
    (warning,) = Upload(FORMS[form]).load_job().spec.warnings
    assert message in warning.message


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x;y\n1.200;0,5\n3.400;1,5\n", [[1200, 0.5], [3400, 1.5]]),
        ("x;y\n1,200;0,5\n3,400;1,5\n", [[1.2, 0.5], [3.4, 1.5]]),
        ("x;y\n1.200;0.5\n3.400;1.5\n", [[1.2, 0.5], [3.4, 1.5]]),
        ('x,y\n1.200,"0,5"\n3.400,"1,5"\n', [[1.2, 0.5], [3.4, 1.5]]),
        ("x,y\n$5,EUR 1\n$7,EUR 2\n", [[5, 1], [7, 2]]),
        ("id x y\na 1.5 2\nb 3 4\n", [[1.5, 2], [3, 4]]),
        ("a 1 2\nb 3 4\nc 5 6\n", [[1, 2], [3, 4], [5, 6]]),
        ("id  x    y\na   1,5  2,5\nb   3,5  4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ('"x" "y"\n"New York" 1 2\n"Bern" 3 4\n"Sion" 5 6\n', [[1, 2], [3, 4], [5, 6]]),
        ("name x\nAnn 1\nBob 5\nCy 2\n", [[1], [5], [2]]),
    ],
)
def test_formatted_numbers_are_parsed(content, values):
    assert Upload(content).load_values() == values


def test_a_cell_outside_the_sample_determines_the_decimal_mark():
    rows = ["1.200;7"] * 5_000
    rows[301] = "1.200,5;7"
    assert Upload("\n".join(["x;y", *rows])).load_values()[300:302] == [[1200, 7], [1200.5, 7]]


def test_addresses_are_not_split_at_their_spaces():
    lines = ["12 Elm Street", "4 Oak Road", "77 Mill Lane"]
    assert Upload("\n".join(["address", *lines])).load_job(read_as="strings").strings == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n \n", "no table"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n3\n4,5\n", "line 3, which starts with '3', has 1 cells"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3"),
        ("1\n2,3\n4,5\n6,7\n", "line 1"),
        ("x,y\n" + "1,2\n" * 500 + "3\n", "line 502"),
        ('x,name\n1,a\n2,"b\n3,c\n4,d\n', "line 3 has a quote"),
        ("Title\nx,y\n1,2\n\n3,oops\n4,5\n", "row 1 (line 5 of the file), column 'y': 'oops'"),
        ("x,y\n" + "1,2\n" * 5_000 + "3,oops\n", "row 5000 (line 5002 of the file), column 'y'"),
        ("1.5,oops,2\n3,4,5\n6,7,8\n", "line 1 has the word 'oops' in column 2"),
        ("id,x\na,1\nb,2\n\nid,x\nc,3\n", "line 5 of the file), column 'x': 'x'"),
        ("who,body mass\na,oops\nb,2\nc,3\nd,4\n", "line 2 of the file), column 'body mass'"),
        ("My data\n10,25\n30,45\n", "two numbers or one"),
        ("x,y\n1,2 kg\n3,4 kg\n", "'2 kg' is not a number"),
        ("x,y\n1,2%\n3,4\n", "no % sign"),
        ("x\ty\n1,234\t2\n5,678\t4\n", "decimal mark or a thousands separator"),
        ("x;y\n1.234;2\n950;4\n", "decimal mark or a thousands separator"),
        ("x;y\n1,5;2\n2,5;3\n3.5;4\n", "'3.5' is not a number"),
        ("x;y\n1.234;2\n5.678;4\n", "decimal mark or a thousands separator"),
        ("x;y\n1,234;2\n5,678;4\n", "decimal mark or a thousands separator"),
        ("x,y\n$1,2\n€3,4\n", "'€3' is in another currency"),
        ("x,y\n1 USD,2\n3 CHF,4\n", "'3 CHF' is in another currency"),
        ("x,,z\nn.d.,1,2\n3,4,5\n6,7,8\n", "(line 2 of the file), column 'x': 'n.d.'"),
        ("x,,z\nn.d.,n.d.,n.d.\n3,4,5\n6,7,8\n7,8,9\n", "(line 2 of the file), column 'x'"),
        ("x,\nn.d.,1\n3,4\n6,7\n", "may hold the column names or data"),
        ("a1,,\nb2,3,4\nc3,6,7\n", "row 0 (line 1 of the file), column 'column_2' is missing"),
        ("a1,b1,oops\na1,b2,3\na2,b1,4\n", "may hold the column names or data"),
        ("Ann,#DIV/0!\nBob,3\nCy,4\n", "may hold the column names or data"),
        ("a1\nb2,3,4\nc3,6,7\n", "line 1, which starts with 'a1', has 1 cells"),
        ("Apollo 11\nGemini 4\nSoyuz 9\n", "set `delimiter`"),
        ("town x y\nBern 1 2\nNew York 3 4\nSion 5 6\n", "line 3"),
        ('"my\nnote",x\n"a\nb\nc",1\nd,oops\ne,2\n', "row 1 (line 6 of the file), column 'x'"),
        ('note,x\n"a\nb",1\nc,2\nd\ne,3\n', "line 5, which starts with 'd'"),
        ("x,y\n1,2\n3,\n", "row 1 (line 3 of the file), column 'y' is missing"),
        ("x,y\n1,2\n3,-inf\n", "column 'y' is infinite"),
        ("x,y\n1,2\n".encode("utf-16-le"), "encoding"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not CSV"),
        (b'{"input": {"points": [[1]]}}', "JSON"),
        (gzip.compress(b"1,2\n" * 100)[:-9], "cut short"),
    ],
)
def test_a_parse_error_gives_its_cause_and_location(content, message):
    problem = capture_problem(lambda: Upload(content).load_job())
    assert problem.status == 422
    assert message in problem.detail


def test_upload_options_resolve_ambiguities():
    assert Upload("x\ty\n1,234\t2\n", decimal=",").load_values() == [[1.234, 2]]
    assert Upload("x\ty\n1,234\t2\n", decimal=".").load_values() == [[1234, 2]]
    assert Upload("x:y\n1:2\n", delimiter=":").load_values() == [[1, 2]]
    assert Upload("a,b\nx,y\n1,2\n", skip_rows=1).summary["columns"] == ["x", "y"]
    assert Upload("10,20\n1,2\n", header=True).summary["columns"] == ["10", "20"]
    polish = Upload("name\nŁódź\n".encode("cp1250"), encoding="cp1250")
    assert polish.load_job(read_as="strings").strings == ["Łódź"]
    for encoding in ("klingon", "ascii", "hex"):
        assert (
            capture_problem(Upload, "x\né\n", encoding=encoding).errors[0].location
            == "query.encoding"
        )


def test_a_workbook_with_several_tables_needs_a_sheet():
    def write(file, **frames):
        with pd.ExcelWriter(file) as writer:
            for name, frame in frames.items():
                frame.to_excel(writer, sheet_name=name, index=False)

    both = write_to_bytes(write, North=FRAME, South=FRAME[:4])
    assert "'North', 'South'" in capture_problem(Upload, both).detail
    assert Upload(both, sheet="south").summary["n_rows"] == 4
    with_notes = write_to_bytes(write, Notes=pd.DataFrame({"About": ["a survey"]}), Data=FRAME)
    assert Upload(with_notes).load_job().ids == IDS


def test_numeric_workbook_cells_have_no_thousands_separator():
    frame = pd.DataFrame({"real": [1.234, 5.0], "typed": ["0,5", "1.250,5"]})
    assert Upload(write_to_bytes(frame.to_excel, index=False)).load_values() == [
        [1.234, 0.5],
        [5, 1250.5],
    ]
