"""Distance matrices and edge lists, in the formats that other programs write."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite
from scipy.spatial.distance import pdist, squareform

from exemplar_jobs.schemas import Limits
from tests.support.offline import (
    Upload,
    capture_problem,
    encode_npy,
    get_warning_codes,
    load_inline_job,
)

CONDENSED = pdist([[0], [1.5], [4], [11], [12.25]])
FULL = squareform(CONDENSED)
NAMES = ["ant", "bee", "cod", "doe", "eel"]
BELOW = np.tri(5, k=-1, dtype=bool)


def make_frame(values=FULL, index=NAMES, columns=NAMES):
    return pd.DataFrame(values, index=index, columns=columns)


def format_rows(cells, separator=" ", names=NAMES):
    rows = ([name, *map(str, cells(row))] for row, name in enumerate(names))
    return "".join(separator.join(row) + "\n" for row in rows)


def write_matrix_market(matrix, **options):
    mmwrite(file := io.BytesIO(), matrix, **options)
    return file.getvalue()


NAMED = {
    "upper, zeros": make_frame(np.triu(FULL)).to_csv(),
    "lower, zeros": make_frame(np.tril(FULL)).to_csv(),
    "upper, blanks": make_frame().mask(BELOW).to_csv(),
    "lower, blanks": make_frame().mask(BELOW.T).to_csv(),
    "upper, blank diagonal": make_frame().where(BELOW.T).to_csv(),
    "lower, blank diagonal": make_frame().where(BELOW).to_csv(),
    "lower, NA": make_frame().where(BELOW).to_csv(na_rep="NA"),
    "lower, no header": make_frame().mask(BELOW.T).to_csv(header=False),
    "upper, no header": make_frame().mask(BELOW).to_csv(header=False),
    "lower, no row names": make_frame().mask(BELOW.T).to_csv(index=False),
    "upper, no row names": make_frame().mask(BELOW).to_csv(index=False),
    "lower, short lines": ",".join(["", *NAMES])
    + "\n"
    + format_rows(lambda i: FULL[i, : i + 1], ","),
    "lower, short lines, no header": format_rows(lambda i: FULL[i, : i + 1], "\t"),
    "reordered": make_frame()[NAMES[::-1]].to_csv(),
    "names last, and remarks": make_frame().assign(remark="ok", name=NAMES).to_csv(index=False),
    "a saved index too": make_frame().reset_index(names="name").to_csv(),
    "R": make_frame().to_csv(sep=" ", index_label=False, quoting=2),
    "R, unquoted": make_frame().to_csv(sep=" ", index_label=False),
    "R, unnamed columns": make_frame(columns=["V1", "V2", "V3", "V4", "V5"]).to_csv(),
    "numbered rows": make_frame(index=range(5)).to_csv(),
    "PHYLIP": "   5\n" + format_rows(lambda i: FULL[i]),
    "PHYLIP, tabs": "5\r\n" + format_rows(lambda i: FULL[i], "\t"),
    "PHYLIP, lower": "5\n" + format_rows(lambda i: FULL[i, :i]),
    "PHYLIP, lower with diagonal": "5\n" + format_rows(lambda i: FULL[i, : i + 1]),
    "PHYLIP, upper": "5\n" + format_rows(lambda i: FULL[i, i + 1 :]),
    "PHYLIP, wrapped": "5\n" + format_rows(lambda i: [*FULL[i, :3], "\n", *FULL[i, 3:]]),
}
UNNAMED = {
    "condensed": encode_npy(CONDENSED),
    "condensed, as text": "\n".join(map(str, CONDENSED)),
    "upper": encode_npy(np.triu(FULL)),
    "lower, blanks": make_frame().mask(BELOW.T).to_csv(index=False, header=False),
    "lower, short lines": "".join(",".join(map(str, FULL[i, : i + 1])) + "\n" for i in range(5)),
    "Matrix Market": write_matrix_market(FULL),
}


@pytest.mark.parametrize(
    ("content", "ids"),
    [pytest.param(content, NAMES, id=form) for form, content in NAMED.items()]
    + [pytest.param(content, None, id=form) for form, content in UNNAMED.items()],
)
def test_every_format_gives_the_full_matrix(content, ids):
    job = Upload(content).load_job(read_as="distance")
    assert np.nan_to_num(job.to_data().values).tolist() == FULL.tolist()
    assert (job.ids, job.spec.schema.has_forbidden_pairs) == (ids, False)


@pytest.mark.parametrize(
    "names", [["E. coli", "B. cereus", "C"], ["strain 123", "strain 4  ", "x" * 10]]
)
def test_phylip_is_distances_and_its_names_may_hold_spaces(names):
    job = Upload("3\n" + format_rows(lambda i: FULL[i, :3], names=names)).load_job()
    assert (job.ids, job.to_data().is_distance) == ([name.strip() for name in names], True)
    assert job.to_data().values.tolist() == FULL[:3, :3].tolist()


def test_a_column_of_numbers_is_not_phylip():
    assert Upload("2\n5\n7\n8\n").load_values() == [[2], [5], [7], [8]]


def test_a_triangle_is_mirrored_unless_it_is_directed():
    upload = Upload(encode_npy(np.triu(FULL)))
    assert get_warning_codes(upload.load_job(read_as="distance")) == ["triangle_mirrored"]
    assert upload.load_values(read_as="distance", directed=True) == np.triu(FULL).tolist()
    upload = Upload(encode_npy(sparse.csr_array(np.triu(FULL)), sparse.save_npz))
    assert not upload.load_job(read_as="distance").to_data().directed
    assert upload.load_job(read_as="distance", directed=True).to_data().directed


def test_a_triangle_that_lacks_its_diagonal_is_refused():
    upload = Upload(make_frame().where(BELOW).to_csv(index=False, header=False))
    for kind in ("distance", "similarity"):
        assert (
            "a row and a column may be missing"
            in capture_problem(upload.load_job, read_as=kind).detail
        )
    named = Upload(make_frame(FULL + 1).mask(BELOW).to_csv())
    assert named.load_values(read_as="distance") == (FULL + 1).tolist()


def test_columns_are_matched_by_name_regardless_of_ids():
    upload = Upload(NAMED["reordered"])
    for ids in (NAMES, list("vwxyz")):
        assert upload.load_values(read_as="distance", ids=ids) == FULL.tolist()
    assert upload.load_values(read_as="distance", ids=NAMES[::-1]) == FULL[::-1, ::-1].tolist()
    no_row_names = Upload(make_frame()[NAMES[::-1]].to_csv(index=False))
    assert no_row_names.load_values(read_as="distance", ids=NAMES) == FULL.tolist()


def test_names_mangled_or_numbered_by_r_are_matched():
    rows, columns = ["1a", "b-c", "d e", "f", "g"], ["X1a", "b.c", "d.e", "f", "g"]
    changed = make_frame(index=rows, columns=columns)[columns[::-1]].to_csv()
    numbers = list("12345")
    numbered = make_frame(index=numbers, columns=numbers).to_csv(
        sep=" ", index_label=False, quoting=2
    )
    zones = [205, 101, 307, 9, 40]
    zoned = make_frame(index=zones, columns=zones)[zones[::-1]].to_csv(index_label="zone")
    for content in (changed, numbered, zoned):
        assert Upload(content).load_values(read_as="distance") == FULL.tolist()


@pytest.mark.parametrize("columns", [["ant", "bee", "cod", "doe", "elk"], list("vwxyz")])
@pytest.mark.parametrize("ids", [None, NAMES])
def test_names_that_do_not_match_are_refused(columns, ids):
    upload = Upload(make_frame(columns=columns).to_csv())
    assert (
        "names of its rows" in capture_problem(upload.load_job, read_as="distance", ids=ids).detail
    )


@pytest.mark.parametrize("unit", [1, 1e7])
@pytest.mark.parametrize(
    "serialize", [encode_npy, lambda m: encode_npy(sparse.csr_array(m), sparse.save_npz)]
)
def test_a_distance_may_be_negative_only_by_rounding(serialize, unit):
    values = FULL * unit
    values[1, 3] = -1e-7
    assert Upload(serialize(values)).load_job(read_as="distance").n_rows == 5
    values[1, 3] = -1
    detail = capture_problem(Upload(serialize(values)).load_job, read_as="distance").detail
    assert "row 1, column 3: the distance -1 is negative" in detail


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_matrix_market(symmetry):
    graph = (
        Upload(write_matrix_market(sparse.coo_array(FULL), symmetry=symmetry)).load_job().to_data()
    )
    read = sparse.coo_array((graph.similarity, (graph.source, graph.target)))
    assert read.toarray().tolist() == FULL.tolist()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("2 2 2\n1 2 1\n", "damaged"),
        ("2 2 1\n1 3 1\n", "damaged"),
        ("2 2 1\n1 2 x", "damaged"),
        ("2 2 40000000\n", "damaged"),
        ("99999999999 2 1\n", "max_rows"),
    ],
)
def test_damaged_matrix_market(body, message):
    content = "%%MatrixMarket matrix coordinate real general\n" + body
    assert message in capture_problem(Upload, content).detail


def test_edges_of_distances():
    edges = {"source": [0, 1], "target": [1, 2], "distance": [2, 0.5]}
    matrix = sparse.coo_array(([2, 0.5], ([0, 1], [1, 2])), shape=(3, 3))
    files = ["from,to,year,km\na,b,1999,2\nb,c,2001,0.5\n", encode_npy(matrix, sparse.save_npz)]
    jobs = [Upload(file).load_job({"max_distance": 1}, read_as="distance_edges") for file in files]
    for job in (
        *jobs,
        load_inline_job({"input": {"edges": edges}, "parameters": {"max_distance": 1}}),
    ):
        assert (job.to_data().similarity.tolist(), job.to_data().directed) == ([-2, -0.5], False)
    invalid = capture_problem(
        Upload(files[0]).load_job, {"min_similarity": 1}, read_as="distance_edges"
    )
    assert "use `max_distance`" in invalid.detail
    both = {"input": {"edges": {**edges, "similarity": [1, 1]}}}
    assert "exactly one" in capture_problem(load_inline_job, both).detail


@pytest.mark.parametrize(
    "content",
    [
        "from,to,Distance_km\na,b,2\nb,c,1\n",
        "id,neighbour,dist\na,b,2\nb,c,1\n",
        "a,b,2\nb,c,1\na,a,0\nb,b,0\nc,c,0\n",
    ],
)
def test_distance_like_edges_are_rejected_as_similarities(content):
    upload = Upload(content)
    assert "distance_edges" in capture_problem(upload.load_job, read_as="edges").detail
    assert upload.load_job(read_as="similarity_edges").to_data().similarity[:2].tolist() == [2, 1]


def test_other_edges_are_accepted_as_similarities():
    for content in ("a,b,2\nb,c,1\na,a,9\nb,b,9\n", "from,to,district\na,b,2\nb,c,1\n"):
        assert Upload(content).load_job(read_as="edges").to_data().similarity[:2].tolist() == [2, 1]


def test_an_edge_table_is_not_read_as_points_by_default():
    upload = Upload("from,to,km\n5,7,2\n7,9,1\n")
    assert "read_as" in capture_problem(upload.load_job).detail
    assert upload.load_values(read_as="points") == [[5, 7, 2], [7, 9, 1]]


def test_an_edge_table_is_subject_to_max_rows():
    upload = Upload("a,b,1\nb,c,1\nc,d,1\n", Limits(max_rows=3))
    assert (
        "4 rows; the limit max_rows is 3"
        in capture_problem(upload.load_job, read_as="edges").detail
    )
