"""Arrays, matrices and edge lists, in every format."""

import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from exemplar_jobs.formats.npy import ArrayScanner
from exemplar_jobs.formats.stored_structs import NonFiniteLocations
from tests.support.offline import LIMITS, Upload, capture_problem, encode_npy, get_warning_codes

MATRIX = [[0, 1.5, 4], [2, 0, 3], [5, 6, 0]]


def make_frame(names):
    return pd.DataFrame(MATRIX, index=names, columns=names)


def test_a_named_matrix_is_not_read_as_points_by_default():
    upload = Upload(make_frame(list("abc"))[list("cab")].to_csv())
    assert "set `read_as=distance`" in capture_problem(upload.load_job).detail
    assert upload.load_job(read_as="points").spec.schema.kind == "points"
    assert Upload(make_frame([0, 1, 2]).to_csv()).load_values() == MATRIX


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        (make_frame(list("abc")).to_csv(), list("abc")),
        (make_frame(list("abc")).to_csv(index_label="town"), list("abc")),
        (make_frame(list("abc")).to_csv(index_label=False), list("abc")),
        (make_frame(list("abc")).to_csv(index=False), list("abc")),
        (make_frame(list("abc")).to_csv(header=False), list("abc")),
        (make_frame(list("abc"))[list("cab")].to_csv(), list("abc")),
        (make_frame(list("abc")).to_csv(sep=";", decimal=","), list("abc")),
        (make_frame(list("abc")).to_parquet(), list("abc")),
        (make_frame([205, 101, 307]).to_csv(), [205, 101, 307]),
        (make_frame([0, 1, 2]).to_csv(), [0, 1, 2]),
        (make_frame(list("abc")).to_csv(index=False, header=False), None),
        (encode_npy(MATRIX), None),
    ],
)
def test_a_matrix_with_or_without_names(content, ids):
    job = Upload(content).load_job(read_as="distance")
    assert (job.to_data().values.tolist(), job.to_data().is_distance, job.ids) == (
        MATRIX,
        True,
        ids,
    )


def test_a_matrix_must_be_square():
    assert (
        "2 rows and 3 columns"
        in capture_problem(Upload("1,2,3\n4,5,6\n").load_job, read_as="distance").detail
    )


def test_blank_and_infinite_distances_are_forbidden_pairs():
    job = Upload("0,,1\ninf,0,1\n1,1,\n").load_job(read_as="distance")
    assert np.argwhere(np.isnan(job.to_data().values)).tolist() == [[0, 1], [1, 0], [2, 2]]
    assert get_warning_codes(job) == ["forbidden_pairs"]
    problem = capture_problem(
        Upload(encode_npy([[np.inf, 1], [np.inf, 0]])).load_job, read_as="similarity"
    )
    assert "row 1, column 0 is infinitely close" in problem.detail


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
def test_native_floats_reach_the_core_without_a_copy(dtype):
    upload = Upload(encode_npy(np.array(MATRIX, dtype)))
    values = upload.load_job(read_as="similarity").to_data().values
    assert values.dtype == dtype
    assert np.shares_memory(values, np.frombuffer(upload.payload, np.uint8))


@pytest.mark.parametrize("dtype", ["<f2", ">f8", "u1", ">i8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "wrap", [encode_npy, lambda a: gzip.compress(encode_npy(a)), lambda a: encode_npy(a, np.savez)]
)
def test_any_numeric_array_is_points(dtype, order, wrap):
    values = (
        Upload(wrap(np.array([[1, 2, 3], [4, 5, 6]], dtype, order=order)))
        .load_job()
        .to_data()
        .values
    )
    assert values.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert values.flags.c_contiguous
    assert values.dtype in (np.float32, np.float64)


@pytest.mark.parametrize("chunk", [3, 4_099, 10**6])
@pytest.mark.parametrize("order", "CF")
def test_a_streamed_array_scan_is_independent_of_chunk_size(chunk, order):
    values = np.zeros((500, 7), order=order)
    values[411, 5], values[300, 2] = np.nan, -np.inf
    file, scanner = encode_npy(values), ArrayScanner(LIMITS)
    for start in range(0, len(file), chunk):
        scanner.feed_chunk(file[start : start + chunk])
    expected = {"missing": "row 411, column 5", "minus_infinity": "row 300, column 2"}
    assert scanner.finish().non_finite == NonFiniteLocations(**expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, None]], object), "pickled"),
        (np.zeros((2, 2, 2)), "3 dimensions"),
        (np.zeros((0, 2)), "empty"),
        (np.zeros((2, 2), complex), "complex"),
        (np.array([[1, 2], [np.nan, 3]]), "row 1, column 0 is missing"),
    ],
)
def test_arrays_that_cannot_be_clustered(array, message):
    assert message in capture_problem(lambda: Upload(encode_npy(array)).load_job()).detail


def test_arrays_of_one_dimension_strings_and_records():
    assert Upload(encode_npy([1, 2])).load_values() == [[1], [2]]
    assert Upload(encode_npy(["ab", "cd"])).load_job(read_as="strings").strings == ["ab", "cd"]
    records = Upload(
        encode_npy(np.array([(7, 0.5), (9, 1.5)], [("id", "i4"), ("x", "f4")]))
    ).load_job()
    assert (records.ids, records.arrays["values"].tolist()) == ([7, 9], [[0.5], [1.5]])


def test_a_parquet_column_of_vectors():
    upload = Upload(pd.DataFrame({"n": [5, 6], "vector": [[1.0, 2.0], [3.0, 4.0]]}).to_parquet())
    assert upload.load_values(columns=["vector"]) == [[1, 2], [3, 4]]


def list_edges(job):
    graph = job.to_data()
    return list(zip(graph.source, graph.target, graph.similarity, strict=True))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_sparse_matrix_keeps_its_explicit_zeros(layout):
    matrix = sparse.coo_array(([2.0, 0.0], ([0, 2], [1, 0])), shape=(4, 4)).asformat(layout)
    upload = Upload(encode_npy(matrix, sparse.save_npz))
    assert (list_edges(upload.load_job()), upload.load_job().to_data().n) == (
        [(0, 1, 2), (2, 0, 0)],
        4,
    )
    assert list_edges(upload.load_job(read_as="distance")) == [(0, 1, -2), (2, 0, 0)]
    assert upload.load_job().to_data().directed
    assert not upload.load_job(read_as="edges").to_data().directed
    assert upload.load_values(read_as="points") == matrix.toarray().tolist()


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("from,to,score\nc,a,1\nb,c,2\n", ["c", "a", "b"]),
        ("Weight,Target,Source\n1,5,9\n2,9,7\n", [9, 5, 7]),
        ("c,a,1\nb,c,2\n", ["c", "a", "b"]),
        ("c a 1\nb c 2\n", ["c", "a", "b"]),
        ("Source,Target,Type,Id,Weight\nc,a,x,7,1\nb,c,x,8,2\n", ["c", "a", "b"]),
        (",from,to,score,note\n0,c,a,1,x\n1,b,c,2,y\n", ["c", "a", "b"]),
        ("s,t,w\n1000000000000,5,1\n7,1000000000000,2\n", [10**12, 5, 7]),
        ("s,t,w\n3,x,1\n4,3,2\n", ["3", "x", "4"]),
        ("s,t,w\nNA,DE,1\nnull,NA,2\n", ["NA", "DE", "null"]),
        (encode_npy([[9.0, 5, 1], [7, 9, 2]]), [9, 5, 7]),
    ],
)
def test_endpoints_become_ids_in_order_of_first_appearance(content, ids):
    job = Upload(content).load_job(read_as="edges")
    assert (job.ids, list_edges(job)) == (ids, [(0, 1, 1), (2, 0, 2)])


def test_an_edge_table_with_chosen_columns_and_ids():
    upload = Upload("w,a,b\n5,x,y\n")
    fields = {"read_as": "edges", "columns": ["b", "a", "w"], "directed": True}
    job = upload.load_job(**fields, ids=["alone", "x", "y"], weights=[1, 2, 3])
    assert (list_edges(job), job.to_data().n, job.to_data().directed) == ([(2, 1, 5)], 3, True)
    assert "'x' is not one of" in capture_problem(upload.load_job, **fields, ids=["y"]).detail
    assert "list them in `ids`" in capture_problem(upload.load_job, **fields, weights=[1, 2]).detail
    blank_endpoint = Upload("a,b,w\nx,y,1\n,y,2\n")
    assert (
        "(line 3 of the file), column 'a' is blank"
        in capture_problem(blank_endpoint.load_job, read_as="edges").detail
    )
