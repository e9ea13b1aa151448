"""Seeded mutations of valid files: each is parsed or raises `ProblemError`, and nothing else."""

import io
import random
import zipfile
from collections import Counter
from contextlib import suppress
from datetime import date, timedelta

import openpyxl
import pytest

from exemplar_jobs.schemas import Limits, ProblemError
from tests.files.test_sheet_structure import SHOPS, write_workbook
from tests.support.offline import Upload, capture_problem

LIMITS = Limits(max_cells=1_000_000)
SAMPLES = {
    "delimited": [
        b'Title\nid,x,y,town\n,kg,%,\na,1.5,"1,200",Bern\n'
        b"b,-2,7,Sion\nc,NA,9,Bern\nTotal,-0.5,1216,\n",
        b"day;lap;price\nSat 10/02/2024;1:02:03;1,5\n"
        b"13/02/24;0:59:01;2,5\n14-Feb-24;2:00:00;-999\n",
        b"day\n3/14/76 9:30 PM\n3/15/77\n2024-03-14T09:30+02:00\nMarch 14, 2024\n",
        b'id,geometry,lat_lon\na,POINT (5 51),"51, 5"\n'
        b'b,POINT (0 0),"0, 0"\nc,POINT (4 52),"52, 4"\n',
        b"from to km\na b 2\nb c 3\nc d 40\n",
        b",a,b,c\na,0,1,2\nb,1,0,3\nc,2,3,0\n",
        b"v\tbits\twait\n[1, 2]\t01101001\tPT2H1M\n"
        b"[3, 4]\t11100001\t1h 5m\n[5, 6]\t00100111\tPT5S\n",
        b"lat,lon\n51.5,5\n0,0\n52,4\nSubtotal,9\n48,11\nSubtotal,11\nTotal,20\n",
    ],
    "json_lines": [
        b'{"id": 1, "x": 1.5, "v": [1, 2], "s": "a"}\n'
        b'{"id": 2, "x": NaN, "v": [3, 4], "s": null}\n',
        b'{"day": "13/02/24", "o": {"a": true}, "x": -999}\n'
        b'{"day": "14/02/24", "x": 1}\n{"x": 2}\n',
        b"[1, 2, 3]\n[4, 5, 6]\n[7, 8, 9]\n",
    ],
    "phylip": [
        b"3\nAlpha 0 0.1 0.2\nBeta 0.1 0\n 0.3\nE. coli 0.2 0.3 0\n",
        b"4\na\nb\t98.5\nc\tNA\t81\nd\t80.5\t81.5\t97\n",
        b"   3\nstrain 123 1 2\nstrain 4   3\nxxxxxxxxxx\n",
    ],
    "workbook": [
        write_workbook([*SHOPS, ["Total", 24, 13]], ["A2:A3", "A4:A5", "B2:B3"]),
        write_workbook([["day", "lap"], *[[date(2024, 1, 1), timedelta(hours=3)]] * 3]),
    ],
}
TOKENS = [
    *(bytes([byte]) for byte in b"\n\r\t ,;|\"'#-+.:/%()[]{}<>\\019eE\0\xff"),
    *(
        b"NA",
        b"inf",
        b"1e999",
        b"9" * 25,
        b"-999",
        b"Total",
        b"null",
        b"\\ud800",
        b"\n\n",
        b"1e308",
    ),
    *(b"ZZZ", b"1048576", b"4294967296", b' t="s"', b' t="e"', b' t="d"', b' s="1"', b"sep=;\n"),
    *(text.encode() for text in "é€\u0663\u00b2\u00a0\u2028\ufeff\u017f\u2212"),
]
UPLOAD_OPTIONS = [
    *({},) * 12,
    *({"header": True}, {"header": False}, {"header_rows": 2}, {"skip_rows": 1}),
    *({"decimal": ","}, {"delimiter": " "}, {"day_first": True, "min_year": 1950}),
    {"missing_values": ["-999", "0,0"]},
]
INPUT_FIELDS = [
    *({}, {"missing": "drop"}, {"metric": "haversine"}, {"read_as": "strings"}),
    *({"read_as": "distance"}, {"read_as": "similarity_edges"}),
]


def mutate_bytes(content, generator):
    for _ in range(generator.choice([1, 1, 2, 3, 8])):
        start = generator.randrange(len(content) + 1)
        end = start + generator.choice([0, 0, 1, 1, 3, 12, len(content)])
        source = generator.randrange(len(content) + 1)
        copied = content[source : source + generator.randrange(40)]
        replacement = generator.choice([b"", copied, *generator.choices(TOKENS, k=2)])
        content = content[:start] + replacement + content[end:]
    return content


def mutate_workbook(content, generator):
    """Mostly inside one member, since the archive's checksum rejects any other change."""
    if generator.random() < 0.05:
        return mutate_bytes(content, generator)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = generator.choice([*members, *["xl/worksheets/sheet1.xml"] * 20])
    # Changing one attribute or one text keeps the XML well-formed more often.
    separator = generator.choice([b'"', b">"])
    parts = members[name].split(separator)
    index = generator.randrange(len(parts))
    parts[index] = mutate_bytes(parts[index], generator)
    members[name] = separator.join(parts)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return file.getvalue()


def generate_input(file_format, seed):
    generator = random.Random(seed)
    mutate = mutate_workbook if file_format == "workbook" else mutate_bytes
    content = mutate(generator.choice(SAMPLES[file_format]), generator)
    return content, generator.choice(UPLOAD_OPTIONS)


def read_input(content, options):
    """Whether the upload is accepted. Each kind of job is then tried on it."""
    try:
        upload = Upload(content, LIMITS, **options)
    except ProblemError:
        return False
    columns = [{"columns": [name]} for name in upload.summary["columns"][:3]]
    for fields in INPUT_FIELDS + columns:
        with suppress(ProblemError):
            upload.load_job(**fields)
    return True


@pytest.mark.parametrize("file_format", SAMPLES)
def test_a_mutated_file_is_read_or_refused(file_format):
    outcomes = Counter(read_input(*generate_input(file_format, seed)) for seed in range(100))
    assert min(outcomes[True], outcomes[False]) >= 5


@pytest.mark.parametrize(("value", "number_format"), [(1e300, "[h]:mm:ss"), (-1e300, "yyyy-mm-dd")])
def test_a_date_out_of_range_in_a_workbook_is_refused(value, number_format):
    book = openpyxl.Workbook()
    book.active.cell(1, 1, value).number_format = number_format
    book.save(file := io.BytesIO())
    assert "out of range" in capture_problem(Upload, file.getvalue()).detail
