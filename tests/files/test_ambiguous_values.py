"""Coordinates in one cell, codes for missing values, identity matrices and tables of matches."""

import numpy as np
import pytest

from exemplar_jobs.formats.stored_structs import InputSchema
from exemplar_jobs.schemas import Input
from exemplar_jobs.tables.schema import resolve_schema
from exemplar_jobs.validation.input_schema import Method
from tests.files.test_cell_contents import as_csv, as_json_lines, as_parquet
from tests.support.offline import LIMITS, Upload, capture_problem, load_files

POINTS = [[51.5, 5.25], [52.25, 4.75], [-33.75, 151.25]]
IDS = ["a", "b", "c"]


def format_points(pattern, points=POINTS):
    return [pattern.format(lat=lat, lon=lon) for lat, lon in points]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("lat_lon", "{lat}, {lon}"),
        ("LatLng", "({lat},{lon})"),
        ("Longitude/Latitude", "[{lon}, {lat}]"),
        ("location", "{lat}, {lon}"),
        ("geometry", "POINT ({lon} {lat})"),
        ("shape", "SRID=4326;Point Z({lon} {lat} 12)"),
    ],
)
def test_coordinates_in_one_cell(name, pattern):
    upload = Upload(as_csv(id=IDS, **{name: format_points(pattern)}))
    for fields in ({}, {"metric": "haversine"}, {"columns": [name]}):
        job = upload.load_job(**fields)
        assert (job.spec.schema.metric, job.arrays["values"].tolist()) == ("haversine", POINTS)
    assert "kilometres" in capture_problem(upload.load_job, {"max_distance": 10}).detail


def test_a_single_column_of_wkt_is_not_split_at_its_spaces():
    assert Upload(as_csv(geometry=format_points("POINT ({lon} {lat})"))).load_values() == POINTS


@pytest.mark.parametrize(
    ("name", "pattern"), [("location", "[{lat}, {lon}]"), ("coordinates", "{lat}, {lon}")]
)
def test_ambiguous_coordinates_need_a_name_or_a_metric(name, pattern):
    cells = format_points(pattern)
    upload = Upload(as_csv(id=IDS, **{name: cells}))
    assert "rename it lat_lon or lon_lat" in capture_problem(upload.load_job).detail
    assert (
        upload.load_values(metric="haversine") == upload.load_values(metric="sqeuclidean") == POINTS
    )
    assert Upload(as_csv(id=IDS, lat_lon=cells)).load_values() == POINTS


def test_projected_points_use_a_planar_metric():
    points = np.multiply(POINTS, 1000).tolist()
    job = Upload(as_csv(id=IDS, geometry=format_points("POINT ({lat} {lon})", points))).load_job()
    assert (job.spec.schema.metric, job.arrays["values"].tolist()) == ("sqeuclidean", points)


def test_a_point_beside_other_features_is_treated_like_two_columns():
    content = as_csv(geometry=format_points("POINT ({lon} {lat})"), x=[1, 5, 3], y=[9, 2, 4])
    form = Upload(content).load_job().spec.schema
    assert (form.column_names, form.scale) == (["geometry[0]", "geometry[1]", "x", "y"], "auto")
    assert Upload(content).load_values(metric="haversine") == POINTS


def test_candidates_may_use_another_coordinate_format():
    rows = Upload(as_csv(id=IDS, geometry=format_points("POINT ({lon} {lat})")))
    sites = Upload(as_csv(id=IDS, lon=[p[1] for p in POINTS], lat=[p[0] for p in POINTS]))
    for first, second in ((rows, sites), (sites, rows), (rows, rows)):
        job = load_files({"dataset": first, "candidates": {"dataset": second}})
        assert job.candidates.arrays["values"].tolist() == job.arrays["values"].tolist() == POINTS


def test_non_point_geometries_are_not_categories():
    shapes = [f"LINESTRING (0 0, {n} 1)" for n in (1, 1, 2)]
    assert Upload(as_csv(shape=shapes, x=[1, 5, 3])).load_values() == [[1], [5], [3]]


def resolve_predict_columns(content, form):
    return resolve_schema(Input(), Upload(content).header, Method("ap", {}, form), LIMITS).columns


def test_a_stored_model_keeps_its_column_interpretation():
    unswapped = InputSchema("points", 9, 2, "haversine", column_names=["lon_lat[0]", "lon_lat[1]"])
    content = as_csv(id=IDS, lon_lat=format_points("{lon}, {lat}"))
    assert not resolve_predict_columns(content, unswapped).swaps_axes
    names = ["shape", "slot", "kind"]
    as_categories = InputSchema("points", 9, 3, "gower", column_names=names, category_names=names)
    content = as_csv(shape=format_points("POINT ({lon} {lat})"), slot=["9:30"] * 3, kind=IDS)
    assert resolve_predict_columns(content, as_categories).categories == [0, 1, 2]


@pytest.mark.parametrize("serialize", [as_csv, as_parquet, as_json_lines])
@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([12.5, -3.5, 20], -999),
        ([12.5, -3.5, 20], -99.9),
        ([50_000, 900, 70_000], -9999),
        ([18, 45, 90], 999),
        ([1, 5, 3], 99),
    ],
)
def test_a_missing_value_code_needs_the_option(serialize, values, code):
    content = serialize(x=[code, *values, code], y=[5, 3, 8, 1, 2])
    detail = capture_problem(Upload(content).load_job, missing="mean").detail
    assert f"missing_values={code}` if" in detail
    assert "missing_values=none" in detail
    assert Upload(content).load_values(columns=["y"])[0] == [5]
    assert Upload(content, missing_values=["none"]).load_values()[0] == [code, 5]
    upload = Upload(content, missing_values=[str(code)])
    np.testing.assert_array_equal(
        np.array(upload.load_values(missing="drop"))[:, 0], [np.nan, *values, np.nan]
    )
    assert "column 'x' is missing" in capture_problem(upload.load_job).detail


def test_predict_checks_for_codes_unless_the_model_is_older():
    content = as_csv(x=[-999, 1, 2])
    fitted = Upload(as_csv(x=[5, 1, 2])).load_job().spec.schema
    assert "missing_values=-999" in capture_problem(resolve_predict_columns, content, fitted).detail
    assert resolve_predict_columns(
        content, InputSchema("points", 9, 1, column_names=["x"])
    ).features == [0]


def test_ids_keep_their_trailing_zeros_in_a_large_table(monkeypatch):
    monkeypatch.setattr("exemplar_worker.files.column_types.MAX_SOURCE_TEXT_CELLS", 1)
    upload = Upload("from,to,score\n250.1,250.10,1\n250.10,250.2,2\n")
    assert upload.load_job(read_as="similarity_edges").ids == ["250.1", "250.10", "250.2"]


def test_the_error_lists_every_missing_value_code():
    content = as_csv(x=[-999, 1, 2, -9999], y=np.array([5, 9999, 8, 1]))
    codes = ["-9999", "-999", "9999"]
    advice = " and ".join(f"`missing_values={code}`" for code in codes)
    assert advice in capture_problem(Upload(content).load_job).detail
    assert np.isnan(Upload(content, missing_values=codes).load_values(missing="mean")).sum() == 3


@pytest.mark.parametrize(
    "values", [[99, 199, 499, 999], [9.99, 19.99, 49.99, 99.99], [1, 2, 3, 99], [-99, -50, 0, 70]]
)
def test_nines_among_similar_values_are_measurements(values):
    assert Upload(as_csv(id=list("abcd"), x=values)).load_values() == [[value] for value in values]


@pytest.mark.parametrize("pattern", [None, "{lat}, {lon}", "POINT ({lon} {lat})"])
def test_isolated_zero_coordinates_need_the_option(pattern):
    points = [*POINTS, [0.0, 0.0]]
    latitudes, longitudes = np.transpose(points)
    columns = (
        {"location": format_points(pattern, points)}
        if pattern
        else {"lat": latitudes, "lng": longitudes}
    )
    content = as_csv(id=list("abcd"), **columns)
    assert "missing_values=0,0" in capture_problem(Upload(content).load_job).detail
    assert Upload(content, missing_values=["none"]).load_values() == points
    values = Upload(content, missing_values=["0,0"]).load_values(missing="drop")
    np.testing.assert_array_equal(values, [*POINTS, [np.nan, np.nan]])


@pytest.mark.parametrize("neighbor", [[0, 10], [1.5, -0.5]])
def test_zero_coordinates_among_neighbors_are_a_position(neighbor):
    latitudes, longitudes = np.transpose(points := [*POINTS, [0, 0], neighbor])
    assert Upload(as_csv(lat=latitudes, lon=longitudes)).load_values() == points


def write_phylip(matrix, diagonal_width=0, separator="\t"):
    rows = (
        separator.join([f"g{index}", *(f"{value:g}" for value in row[: index + diagonal_width])])
        for index, row in enumerate(matrix)
    )
    return f"{len(matrix)}\n" + "\n".join(rows) + "\n"


def make_grouped_matrix(within, between, diagonal):
    groups = np.arange(9) % 3
    noise = np.random.default_rng(0).uniform(0.99, 1, (9, 9))
    matrix = np.where(groups[:, None] == groups, within, between) * np.minimum(noise, noise.T)
    np.fill_diagonal(matrix, diagonal)
    return matrix


@pytest.mark.parametrize("diagonal_width", [0, 1, 9])
@pytest.mark.parametrize("levels", [(98, 81, 100), (0.98, 0.81, 1), (90, 25, 100), (98, 0, 100)])
def test_a_phylip_matrix_of_identities_needs_read_as(levels, diagonal_width):
    matrix = make_grouped_matrix(*levels)
    upload = Upload(write_phylip(matrix, diagonal_width))
    assert "set `read_as=similarity`" in capture_problem(upload.load_job).detail
    for read_as in ("similarity", "distance"):
        np.testing.assert_allclose(upload.load_values(read_as=read_as)[0][1:], matrix[0, 1:], 1e-5)


@pytest.mark.parametrize("levels", [(0.02, 0.2, 0), (0.1, 0.9, 0), (60, 95, 0), (300, 2000, 0)])
def test_a_phylip_triangle_of_distances_needs_no_option(levels):
    assert Upload(write_phylip(make_grouped_matrix(*levels))).load_job().to_data().is_distance


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("spelling", ["NA", "N/A", "?", "-"])
def test_missing_values_in_phylip_are_forbidden_pairs(separator, spelling):
    content = f"3\na\nb {spelling}\nc 0.1 0.2\n".replace(" ", separator)
    job = Upload(content).load_job()
    assert job.ids == IDS
    np.testing.assert_array_equal(job.arrays["values"][1], [np.nan, 0, 0.2])


def test_an_invalid_phylip_row_is_named():
    content = write_phylip(make_grouped_matrix(0.02, 0.2, 0))
    assert "the row after 'g7' is missing" in capture_problem(Upload, content[:-20]).detail
    assert (
        "the row after 'g8' is one too many" in capture_problem(Upload, content + "g9 1\n").detail
    )


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("score,left,right\n9,5,6\n2,6,8\n", ["left", "right", "score"]),
        ("p,u,v\n0.9,5,6\n0.2,6,8\n", ["u", "v", "p"]),
        ("id1,name1,id2,name2,sim\n5,Al,6,Bo,1\n6,Bo,8,Cy,2\n", ["id1", "id2", "sim"]),
    ],
)
def test_ambiguous_endpoint_columns_are_rejected(content, columns):
    upload = Upload(content, header=True)
    assert "in `columns`" in capture_problem(upload.load_job, read_as="similarity_edges").detail
    assert upload.load_job(read_as="similarity_edges", columns=columns).ids == [5, 6, 8]


def test_a_typo_in_ids_does_not_rename_a_matrix():
    upload = Upload(",a,b,c\na,0,1,2\nb,1,0,3\nc,2,3,0\n")
    assert (
        "no row is named 'B2'"
        in capture_problem(upload.load_job, read_as="distance", ids=["c", "B2", "a"]).detail
    )
    assert upload.load_job(read_as="distance", ids=["x", "y", "z"]).ids == ["x", "y", "z"]
