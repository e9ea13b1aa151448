"""Upload, cluster, predict, and fetch the table and the plots, through a live service."""

import csv
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.image import imread
from scipy import sparse

from exemplar_jobs.schemas import Result
from exemplar_worker.plots.style import PALETTE
from tests.support.client import assert_status
from tests.support.offline import encode_npy

LINE = np.array([0, 1, 2, 20, 21, 22.0])
DISTANCES = abs(LINE - LINE[:, None])
LABELS = [0, 0, 0, 1, 1, 1]
TABLE = b"id,size,kind\na,0,u\nb,1,u\nc,2,u\nd,20,v\ne,21,v\nf,22,v\n"
EDGES = b"from,to,score\na,b,1\nb,c,1\nd,e,1\ne,f,1\n"
NAMED_MATRIX = ",a,b,c,d,e,f\n" + "".join(
    f"{name},{','.join(map(str, row))}\n" for name, row in zip("abcdef", DISTANCES, strict=True)
)
NEW_DISTANCES = [abs(LINE - 19).tolist(), abs(LINE - 3).tolist()]


def encode_sparse_npz(matrix):
    return encode_npy(sparse.csr_array(matrix), sparse.save_npz)


def upload_input(client, items):
    """Upload the file content in `items["dataset"]`, and replace it with the dataset id."""
    if "dataset" not in items:
        return items
    return {**items, "dataset": client.upload_dataset(items["dataset"])["id"]}


def run_fit(client, items, variant="ap", **parameters):
    job = client.run_job(
        {"input": upload_input(client, items), "variant": variant, "parameters": parameters}
    )
    assert job["status"] == "succeeded", job["error"]
    return job


def get_result_rows(client, job):
    response = client.get(f"/v1/jobs/{job['id']}/result.csv")
    assert response.status_code == 200, response.text
    return list(csv.reader(io.StringIO(response.text, newline="")))


def get_plot_pixels(client, job, kind):
    response = client.get(f"/v1/jobs/{job['id']}/plot.png", params={"kind": kind})
    assert response.status_code == 200, response.text
    return imread(io.BytesIO(response.content))


# The input to fit, and two new items that belong to clusters 1 and 0.
KINDS = {
    "table": ({"dataset": TABLE}, {"dataset": b"Kind;extra;size\nV;1;19\nnew;1;3\n"}),
    "table, one-hot": (
        {"dataset": TABLE, "metric": "euclidean", "columns": ["kind", "size"]},
        {"dataset": b"size,kind\n19,v\n3,u\n"},
    ),
    "table with country codes": (
        {"dataset": b"x,land\n0,DE\n1,DE\n2,DE\n0,NA\n1,NA\n2,NA\n", "scale": "none"},
        {"dataset": b"x,land\n1,NA\n1,\n"},
    ),
    "table, then points": ({"dataset": TABLE, "columns": ["size"]}, {"points": [[19], [3]]}),
    "array": ({"dataset": encode_npy(LINE)}, {"dataset": encode_npy([19, 3])}),
    "named matrix": (
        {"dataset": NAMED_MATRIX, "read_as": "distance"},
        {"dataset": b",f,e,d,c,b,a\nx,3,2,1,17,18,19\ny,19,18,17,1,2,3\n"},
    ),
    "matrix, then sparse": (
        {"distance": DISTANCES.tolist()},
        {"dataset": encode_sparse_npz(NEW_DISTANCES)},
    ),
    "sparse, then matrix": (
        {"dataset": encode_sparse_npz(DISTANCES), "read_as": "distance"},
        {"distance": NEW_DISTANCES},
    ),
    "edge table": (
        {"dataset": EDGES, "read_as": "edges"},
        {"dataset": b"new,old,score\nx,e,1\ny,b,1\ny,e,0.5\n"},
    ),
    "edge table, then edges": (
        {"dataset": EDGES, "read_as": "edges"},
        {"edges": {"source": ["x", "y"], "target": ["e", "b"], "similarity": [1, 1]}},
    ),
    "edges of distances": (
        {"dataset": EDGES, "read_as": "distance_edges"},
        {"dataset": b"new,old,km\nx,e,1\ny,b,1\ny,e,2\n"},
    ),
    "vectors": (
        {"dataset": "v,n\n" + "".join(f'"[{x}, 0]",{x % 2}\n' for x in LINE)},
        {"dataset": b'{"v": [19, 1]}\n{"v": [3, 1]}\n'},
    ),
    "places": (
        {"dataset": "lon,lat\n" + "".join(f"{x},60\n" for x in LINE)},
        {"dataset": b"lat,lon\n60,19\n60,3\n"},
    ),
    "dates": (
        {"dataset": "day\n" + "".join(f"2024-05-{x + 1:02.0f}\n" for x in LINE)},
        {"dataset": b"day\n20 May 2024\n4 May 2024\n"},
    ),
    "bits": (
        {"dataset": b"b\n11000000\n11100000\n01100000\n00000110\n00000111\n00000011\n"},
        {"dataset": b"b\n00001111\n11110000\n"},
    ),
    "strings": (
        {"dataset": b"name\naaab\naaaa\nbaaa\nzzzy\nzzzz\nyzzz\n", "read_as": "strings"},
        {"strings": ["zzz", "aaa"]},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_gives_every_output(client, kind):
    items, new_items = KINDS[kind]
    job = run_fit(client, items, n_clusters=2)
    assert (job["result"]["labels"], job["result"]["exemplars"]) == (LABELS, [1, 4])
    assert Result.model_validate(job["result"]).model_dump() == job["result"]
    assert [int(row[-3]) for row in get_result_rows(client, job)[1:]] == LABELS

    pixels = get_plot_pixels(client, job, "clusters").reshape(-1, 4)
    present = [bool((abs(pixels - color) < 0.01).all(axis=1).any()) for color in PALETTE[:3]]
    assert present == [True, True, False]
    assert get_plot_pixels(client, job, "heatmap").std() > 0.05

    prediction = client.run_job(
        {"input": upload_input(client, new_items)}, f"/v1/jobs/{job['id']}/predict"
    )
    assert prediction["result"]["labels"] == [1, 0]
    assert prediction["result"]["exemplar_ids"] == job["result"]["exemplar_ids"]
    assert [row[-3] for row in get_result_rows(client, prediction)] == ["cluster", "1", "0"]


def test_the_result_lists_the_columns_used(client):
    dataset = client.upload_dataset(b"Report\n" + TABLE)
    assert dataset["columns"] == ["id", "size", "kind"]
    assert (dataset["kind"], dataset["n_rows"], dataset["skipped_rows"]) == ("table", 6, 1)
    result = client.compute_result(
        {"input": {"dataset": dataset["id"]}, "parameters": {"n_clusters": 2}}
    )
    assert (result["columns"], result["id_column"]) == (["size", "kind"], "id")
    assert (result["exemplar_ids"], result["parameters"]["metric"]) == (["b", "e"], "gower")


def test_a_non_numeric_cell_is_rejected_before_the_job_is_queued(client):
    dataset = client.upload_dataset(TABLE.replace(b"21", b"soon"))
    problem = assert_status(
        client.post("/v1/jobs", json={"input": {"dataset": dataset["id"]}}), 422
    )
    assert "row 4 (line 6 of the file), column 'size': 'soon'" in problem["detail"]


def test_a_threshold_on_sparse_distances(client):
    job = run_fit(
        client, {"dataset": encode_sparse_npz(DISTANCES), "read_as": "distance"}, max_distance=1
    )
    assert (job["result"]["labels"], job["result"]["parameters"]["max_distance"]) == (LABELS, 1)


def test_a_threshold_on_edges_of_distances(client):
    edges = {"source": [0, 1, 2, 3, 4], "target": [1, 2, 3, 4, 5], "distance": [1, 1, 18, 1, 1]}
    result = run_fit(client, {"edges": edges}, max_distance=1)["result"]
    assert (result["labels"], result["parameters"]["max_distance"]) == (LABELS, 1)


@pytest.mark.parametrize("parameters", [{"n_clusters": 2}, {"max_distance": 2}, {"preference": -5}])
def test_every_distance_as_an_edge_gives_the_matrixs_result(client, parameters):
    pairs = "".join(f"{a},{b},{DISTANCES[a, b]}\n" for a in range(6) for b in range(a + 1, 6))
    edges = run_fit(
        client, {"dataset": "from,to,km\n" + pairs, "read_as": "distance_edges"}, **parameters
    )
    matrix = run_fit(client, {"distance": DISTANCES.tolist()}, **parameters)
    for name in ("labels", "exemplars", "similarities"):
        assert edges["result"][name] == matrix["result"][name]


def test_the_table_keeps_the_users_cells(client):
    content = 'code;x;cluster;note\n007;0,50;old;"a, ""b""\nc"\n008;NA;old;é\n009;-1;old;-\n'
    items = {"dataset": content.encode(), "columns": ["x"], "id_column": "code", "missing": "drop"}
    rows = get_result_rows(
        client, run_fit(client, {**items, "exemplar_roles": ["always", "never", "never"]})
    )
    assert rows[0] == ["code", "x", "input_cluster", "note", "cluster", "exemplar", "similarity"]
    assert rows[1][:6] == ["007", "0.50", "old", 'a, "b"\nc', "0", "007"]
    assert rows[2] == ["008", "NA", "old", "é", "-1", "", ""]
    assert rows[3] == ["009", "-1", "old", "-", "0", "007", "-2.25"]


def test_text_that_starts_like_a_formula_stays_text(client):
    ids = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "$x^$"]
    job = run_fit(client, {"points": [[n] for n in range(8)], "ids": [*ids, -5]}, n_clusters=8)
    expected = [f"'{text}" for text in ids[:-1]] + ["$x^$", "-5"]
    rows = get_result_rows(client, job)[1:]
    assert [row[0] for row in rows] == [row[2] for row in rows] == expected
    assert get_plot_pixels(client, job, "clusters").std() > 0.01
    uploaded = run_fit(client, {"dataset": b"=head,x\n=cell,1\n=cell,2\n", "columns": ["x"]})
    assert [row[0] for row in get_result_rows(client, uploaded)] == ["'=head", "'=cell", "'=cell"]


@pytest.mark.parametrize(
    "items",
    [
        {"points": [[1, 2, 3]]},
        {"points": [[1, 2, 3]] * 5},
        {"points": [[1e-30, 1], [None, 1], [3e-30, 1]], "missing": "drop"},
        {"points": [[1, 2, 3], [None, 1, 1], [4, 1, 1], [0, 0, 7]], "missing": "drop"},
        {"similarity": [[0, None, None], [None, 0, 1], [None, 1, 0]]},
        {"edges": {"source": [], "target": [], "similarity": [], "n": 3}},
        {"strings": ["", "東京"]},
    ],
)
def test_degenerate_input_can_be_drawn(client, items):
    job = run_fit(client, items)
    for kind in ("clusters", "heatmap"):
        assert get_plot_pixels(client, job, kind).std() > 0.01


def test_only_a_search_has_a_curve(client):
    items = {"points": LINE[:, None].tolist()}
    assert get_plot_pixels(client, run_fit(client, items, "adaptive"), "search").std() > 0.01
    response = client.get(f"/v1/jobs/{run_fit(client, items)['id']}/plot.png?kind=search")
    assert "adaptive" in assert_status(response, 422)["detail"]


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        (pa.list_(pa.timestamp("ns")), [123]),
        (pa.struct([("at", pa.time64("ns"))]), {"at": 123}),
        (pa.map_(pa.string(), pa.duration("ns")), [("took", 123)]),
    ],
    ids=str,
)
def test_nested_nanoseconds_are_read_without_pandas(client, kind, cell):
    file = io.BytesIO()
    pq.write_table(pa.table({"x": LINE, "times": pa.array([cell] * len(LINE), kind)}), file)
    job = client.run_job({"input": {"dataset": client.upload_dataset(file.getvalue())["id"]}})
    assert job["result"]["labels"] == LABELS
    rows = csv.DictReader(io.StringIO(client.get(f"/v1/jobs/{job['id']}/result.csv").text))
    assert ["123" in row["times"] for row in rows] == [True] * len(LINE)
