"""Candidate tables, rectangular matrices, distance edge lists and constraint pairs, as files."""

import numpy as np
import pytest
from scipy import sparse

from tests.support.offline import Upload, capture_problem, encode_npy, get_warning_codes, load_files

TOWNS = "town,lat,lon,orders\nLeeds,53.8,-1.5,5\nYork,54,-1.1,2\nLyon,45.8,4.8,3\n"
COSTS = "id,depot,cost,room\n1,south,20,\n2,north,10,7\n"
MATRIX = "customer,north,south\nann,1,5\nbob,2,4\ncy,6,3\n"
VALUES = [[1, 5], [2, 4], [6, 3]]
EDGES = "customer,site,km\nann,north,1\nann,south,5\nbob,south,4\n"


def make_towns_input(**fields):
    return {"dataset": Upload(TOWNS), "weight_column": "orders", **fields}


def make_matrix_input(content=MATRIX, **candidates):
    return {"dataset": Upload(content), "read_as": "distance", "candidates": candidates}


def make_edges_input(content=EDGES, **candidates):
    return {"dataset": Upload(content), "read_as": "distance_edges", "candidates": candidates}


@pytest.mark.parametrize("header", ["LON,lat", "Longitude,Latitude"])
def test_a_second_tables_columns_are_found_by_name(header):
    upload = Upload(
        f"{header},depot,rent,room,role\n-1,53,N,10,,always\n5,45,S,20,4,\n6,46,A,0,1,\n"
    )
    columns = {"opening_cost_column": "rent", "capacity_column": "room", "role_column": "role"}
    job = load_files(make_towns_input(candidates={"dataset": upload, **columns}))
    candidates = job.to_items().candidates
    assert candidates.points.tolist() == [[53, -1], [45, 5], [46, 6]]
    assert (candidates.opening_costs.tolist(), candidates.roles.tolist()) == (
        [10, 20, 0],
        [2, 0, 0],
    )
    assert (candidates.capacities.tolist(), job.candidates.ids) == ([np.inf, 4, 1], ["N", "S", "A"])


def test_a_category_has_one_code_in_both_tables():
    rows, candidates = Upload("x,kind\n1,a\n2,b\n3,a\n4,b\n"), Upload("kind,x\nB,1\nc,2\nB,3\n")
    job = load_files({"dataset": rows, "candidates": {"dataset": candidates}})
    assert job.to_items().candidates.points[:, 1].tolist() == [1, 2, 1]
    assert job.vocabularies == {1: ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("content", "ids", "candidate_ids"),
    [
        (MATRIX, ["ann", "bob", "cy"], ["north", "south"]),
        ("customer,north,south\n17,1,5\n12,2,4\n40,6,3\n", [17, 12, 40], ["north", "south"]),
        (",north,south\n0,1,5\n1,2,4\n2,6,3\n", [0, 1, 2], ["north", "south"]),
        ("north,south\n1,5\n2,4\n6,3\n", None, ["north", "south"]),
        ("site 1,site 2\n1,5\n2,4\n6,3\n", None, ["site 1", "site 2"]),
        ("1,5\n2,4\n6,3\n", None, None),
        (encode_npy(np.array(VALUES)), None, None),
    ],
)
def test_a_rectangular_matrix(content, ids, candidate_ids):
    job = load_files(make_matrix_input(content))
    assert (job.arrays["values"].tolist(), job.ids) == (VALUES, ids)
    assert (job.to_items().candidates.n, job.candidates.ids) == (2, candidate_ids)


def test_a_sparse_matrix_may_be_rectangular():
    items = load_files(
        make_matrix_input(encode_npy(sparse.csr_array(VALUES), sparse.save_npz))
    ).to_items()
    assert (items.data.n, items.candidates.n, items.data.target.tolist()) == (3, 2, [0, 1] * 3)


def test_a_matrixs_columns_follow_the_candidates_names():
    swapped = [row[::-1] for row in VALUES]
    assert (
        load_files(make_matrix_input(ids=["south", "north"])).arrays["values"].tolist() == swapped
    )
    assert load_files(make_matrix_input(ids=["N", "S"])).arrays["values"].tolist() == VALUES
    job = load_files(make_matrix_input(dataset=Upload(COSTS), opening_cost_column="cost"))
    assert (job.arrays["values"].tolist(), job.candidates.ids) == (swapped, ["south", "north"])
    assert job.to_items().candidates.opening_costs.tolist() == [20, 10]


def test_a_blank_on_the_diagonal_of_a_rectangle_is_a_forbidden_pair():
    assert "forbidden_pairs" in get_warning_codes(
        load_files(make_matrix_input(MATRIX.replace("1", "")))
    )


@pytest.mark.parametrize(
    "content",
    [
        EDGES,
        "depot,km,client\nnorth,1,ann\nsouth,5,ann\nsouth,4,bob\n",
        "shop,warehouse,time\nann,north,1\nann,south,5\nbob,south,4\n",
    ],
)
def test_distance_edges_have_separate_row_and_candidate_ids(content):
    job = load_files(make_edges_input(content))
    edges = job.to_data()
    assert (job.ids, job.candidates.ids) == (["ann", "bob"], ["north", "south"])
    assert (edges.source.tolist(), edges.target.tolist()) == ([0, 0, 1], [0, 1, 1])


def test_distance_edges_take_weights_from_rows_and_capacities_from_a_table():
    content = "customer,site,orders,km\nann,north,7,1\nann,south,7,5\nbob,south,2,4\n"
    fields = make_edges_input(content, dataset=Upload(COSTS), capacity_column="room")
    items = load_files(fields | {"weight_column": "orders"}).to_items()
    assert (items.weights.tolist(), items.data.similarity.tolist()) == ([7, 2], [-1, -5, -4])
    assert (items.data.target.tolist(), items.candidates.capacities[1]) == ([1, 0, 0], 7)


@pytest.mark.parametrize("header", [None, False])
@pytest.mark.parametrize(
    "content",
    [
        "Leeds,Lyon\nYork,Lyon\n",
        "from,to\nLeeds,Lyon\nYork,Lyon\n",
        "a,b\n0,2\n1,2\n",
        "0,2\n1,2\n",
        "0,1\nLeeds,Lyon\nYork,Lyon\n",
        ",a,b\n0,Leeds,Lyon\n1,York,Lyon\n",
    ],
)
def test_a_list_of_pairs_with_or_without_a_header(content, header):
    job = load_files(make_towns_input(cannot_link_dataset=Upload(content, header=header)))
    assert job.to_items().cannot_link.tolist() == [[0, 2], [1, 2]]


def test_numbered_sites_are_joined_by_their_numbers():
    costs = {"dataset": Upload("site,rent\n2,20\n1,10\n"), "opening_cost_column": "rent"}
    job = load_files(make_edges_input("customer,site,km\n1,1,3\n2,2,4\n", **costs))
    assert (job.to_data().target.tolist(), job.candidates.ids) == ([1, 0], [2, 1])
    assert get_warning_codes(job) == []


def test_pairs_in_an_array():
    job = load_files(make_towns_input(must_link_dataset=Upload(encode_npy(np.array([[0.0, 2.0]])))))
    assert job.to_items().must_link.tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("items", "code"),
    [
        (make_matrix_input("Kunde,101,205\nann,1,2\nbob,3,4\ncy,5,6\n"), "header_assumed"),
        (make_edges_input(EDGES + "bob,North,2\n"), "similar_ids"),
        (make_towns_input(must_link_dataset=Upload("0,1\n1,2\n", header=False)), "header_assumed"),
        (make_matrix_input(dataset=Upload(COSTS)), "columns_ignored"),
    ],
)
def test_ambiguous_input_gives_a_warning(items, code):
    assert code in get_warning_codes(load_files(items))


def make_sites_input(content, **fields):
    return make_towns_input(candidates={"dataset": Upload(content), **fields})


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (make_sites_input("a,b\n1,2\n"), "input.candidates.dataset: the table has no column 'lat'"),
        (
            make_sites_input("lat,lon\n1,2\n3,\n"),
            "input.candidates.dataset: row 1 (line 3 of the file)",
        ),
        (
            make_sites_input("lat,lon\n100,2\n"),
            "input.candidates.dataset: row 0 has the latitude 100",
        ),
        (
            make_sites_input("lat,lon,c\n1,2,3\n1,2,\n", opening_cost_column="c"),
            "input.candidates.opening_cost_column: row 1 (line 3 of the file), column 'c'",
        ),
        (
            make_sites_input("lat,lon,c\n1,2,-3\n", capacity_column="c"),
            "a capacity must be a number",
        ),
        (
            make_sites_input("lat,lon,r\n1,2,open\n", role_column="r"),
            "input.candidates.role_column: row 0",
        ),
        (make_sites_input("lat,lon,n\n1,2,a\n1,2,a\n", id_column="n"), "'a' is already row 0's id"),
        (make_sites_input("lat,lon\n1,2\n", capacities=[1, 2]), "the input has 1 candidates"),
        (make_matrix_input() | {"candidates": None}, "set `candidates={}`"),
        (make_matrix_input("n,a,b\nx,1,2\ny,3,4\n") | {"candidates": None}, "set `candidates={}`"),
        (make_matrix_input() | {"read_as": None}, "set `read_as`"),
        (make_matrix_input(ids=["north", "east"]), "the matrix's column 'south'"),
        (
            make_matrix_input(dataset=Upload("id,cost\n1,5\n2,6\n")),
            "the matrix's column 'north', 'south'",
        ),
        (
            make_matrix_input(dataset=Upload("id,cost\n1,5\n")),
            "has 1 rows, but the matrix has 2 columns",
        ),
        (make_matrix_input("n,demand,a\nx,1,2\n"), "the column 'demand' would be a candidate"),
        (
            make_matrix_input("nr7,a\n" + "".join(f"{n},0.5\n" for n in (9, 4, 7, 2, 5))),
            "'nr7' could hold",
        ),
        (make_matrix_input("n,a,b\n,5,6\nx,1,2\ny,3,4\n"), "the row has no name"),
        (make_edges_input("warehouse,shop,km\nnorth,ann,1\n"), "may have the candidates first"),
        (
            make_edges_input("from,to,fixed_cost,km\na,x,9,1\n"),
            "any of 'fixed_cost', 'km' could be",
        ),
        (make_edges_input(ids=["north"]), "target 'south' is not one of the candidates"),
        (make_edges_input(opening_costs=[1, 2]), "list them in input.candidates.ids"),
        (
            make_edges_input("from,to,km,n\na,x,1,3\na,y,1,4\n") | {"demand_column": "n"},
            "input.demand_column: row 1 (line 3 of the file), column 'n': an earlier line",
        ),
        (
            make_towns_input(must_link=[["Leeds", "Hull"]]),
            "input.must_link[0][1]: 'Hull' is neither",
        ),
        (
            make_towns_input(must_link_dataset=Upload("from,to\nLeeds,Hull\n")),
            "(line 2 of the file)",
        ),
        (
            make_towns_input(must_link_dataset=Upload("Leeds,Hull\nYork,Lyon\n", header=True)),
            "'Hull'",
        ),
        (
            make_towns_input(must_link_dataset=Upload("a,b,c\n0,1,2\n")),
            "and no others; this one has 3",
        ),
    ],
)
def test_the_error_names_the_invalid_value(items, message):
    assert message in capture_problem(load_files, items).detail
