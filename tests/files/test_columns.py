"""Selection of a table's feature columns, and the roles of the other columns."""

import io

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from exemplar_jobs.formats.stored_structs import JobSpec
from tests.support.offline import Upload, capture_problem, get_warning_codes, submit_body


def upload_table(**columns):
    rows = zip(*columns.values(), strict=True)
    return Upload("\n".join(",".join(map(str, row)) for row in [columns, *rows]))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", [30, 10, 20]),
        ("customer_id", [30, 10, 20]),
        ("CustomerID", [30, 10, 20]),
        ("No.", [1, 2, 3]),
        ("name", ["Ann", "Bob", "Cy"]),
        ("id", ["007", "7", "0070"]),
        ("id", ["9007199254740993", "9007199254740992", "1"]),
        ("id", ["1.1", "1.10", "2"]),
        ("id", ["NA", "null", "12"]),
    ],
)
def test_an_id_column_is_not_a_feature_and_keeps_its_text(name, values):
    job = upload_table(**{name: values}, x=[1, 2, 3]).load_job()
    assert (job.ids, job.spec.schema.column_names, job.spec.schema.metric) == (
        values,
        ["x"],
        "sqeuclidean",
    )


def test_a_name_that_only_ends_in_id_is_a_feature():
    assert upload_table(acid=[3, 1, 2], paid=[1, 2, 3]).load_job().spec.schema.column_names == [
        "acid",
        "paid",
    ]


def test_a_saved_index_without_a_header_is_the_id():
    job = Upload("".join(f"{row},{row % 3}.5,7\n" for row in range(12))).load_job()
    assert (job.ids, job.spec.schema.n_columns) == (list(range(12)), 2)


def test_ignored_columns_are_reported():
    job = upload_table(id=[1, 2, 3], note=list("abc"), blank=[""] * 3, x=[1, 2, 3]).load_job()
    messages = " ".join(warning.message for warning in job.spec.warnings)
    assert job.spec.schema.column_names == ["x"]
    assert "'note'" in messages
    assert "'blank'" in messages


@pytest.mark.parametrize(
    "remarks", [["checked"] * 20, ["odd", "late"] * 10, ["odd", "late"] + [""] * 18]
)
def test_a_column_of_remarks_does_not_change_the_metric(remarks):
    job = upload_table(x=range(20), remarks=remarks).load_job()
    assert (job.spec.schema.metric, get_warning_codes(job)) == ("sqeuclidean", ["columns_ignored"])


def test_other_metrics_take_categories_only_by_name():
    upload = upload_table(x=[1, 2, 3], kind=list("aab"))
    default_job = upload.load_job(metric="euclidean")
    assert (default_job.spec.schema.column_names, get_warning_codes(default_job)) == (
        ["x"],
        ["columns_ignored"],
    )
    explicit_job = upload.load_job(metric="euclidean", columns=["KIND", "x"]).to_data()
    assert explicit_job.categorical.tolist() == [True, False]


def test_numbers_and_mixed_columns_can_be_declared_categories():
    upload = upload_table(doors=[2, 4, "5more", 2], zone=[1, 2, "1.0", ""])
    assert "category_columns" in capture_problem(upload.load_job).detail
    values = upload.load_values(category_columns=["doors", "zone"])
    np.testing.assert_array_equal(values, [[0, 0], [1, 1], [2, 0], [0, np.nan]])


def test_na_among_country_codes_is_namibia():
    upload = upload_table(
        x=[1, 2, "NA", 4], country=["NA", "DE", "NA", ""], sex=["NA", "male", "male", "female"]
    )
    job = upload.load_job()
    assert job.vocabularies == {1: ["NA", "DE"], 2: ["male", "female"]}
    assert upload.load_job(label_column="country").to_items().true_labels.tolist() == [0, 1, 0, -1]


def test_none_and_dash_are_categories_unless_numbers_use_them_too():
    job = upload_table(x=[1, 2, 3], pain=["None", "Mild", "None"], sign=list("+--")).load_job()
    assert job.vocabularies == {1: ["None", "Mild"], 2: ["+", "-"]}


def test_strings_are_never_missing_or_numbers():
    names = ["Nan", "NA", "null", "007", "Bern"]
    assert upload_table(name=names, x=range(5)).load_job(read_as="strings").strings == names


def test_categories_that_differ_only_in_case_or_padding_are_one():
    job = upload_table(
        shop_kind=["Corner shop", " CORNER  SHOP", "Straße", "STRASSE", "corner shop"]
    ).load_job()
    assert job.arrays["values"].ravel().tolist() == [0, 0, 1, 1, 0]
    assert job.vocabularies == {0: ["Corner shop", "Straße"]}


@pytest.mark.parametrize("name", ["class", "Label", "true_label", "target", "cluster"])
def test_a_label_column_is_a_feature_only_if_selected(name):
    upload = upload_table(x=[5, 2, 3], class_2=[1, 0, 0], **{name: [1, 1, 2]})
    job = upload.load_job()
    assert job.spec.schema.column_names == ["x", "class_2"]
    assert f"'{name}'" in job.spec.warnings[0].message
    assert upload.load_job(columns=["x", name]).spec.warnings == []


def test_result_columns_are_not_features():
    job = upload_table(
        x=[5, 2, 3], cluster=[0, 0, 1], exemplar=[0, 0, 2], similarity=[0, -9, 0]
    ).load_job()
    assert job.spec.schema.column_names == ["x"]


def test_a_column_with_duplicates_is_not_inferred_or_accepted_as_ids():
    upload = upload_table(id=[7, 8, 7], x=[1, 5, 3])
    job = upload.load_job()
    assert (job.ids, job.spec.schema.column_names) == (None, ["x"])
    assert "'id'" in job.spec.warnings[0].message
    assert (
        "column 'id': 7 is already row 0's id"
        in capture_problem(upload.load_job, id_column="id").detail
    )


def test_an_unnamed_first_column_of_measurements_is_not_an_index():
    assert Upload(",y\n2.5,1\n0.5,2\n1.5,7\n").load_values() == [[2.5, 1], [0.5, 2], [1.5, 7]]


def test_weights_roles_and_labels_come_from_columns():
    upload = upload_table(x=[1, 2, 3], w=[1, 0, 2], role=["Always", "", "never"], truth=[5, 5, 6])
    job = upload.load_job(weight_column="w", role_column="role", label_column="truth")
    items = job.to_items()
    assert job.spec.schema.column_names == ["x"]
    assert items.weights.tolist() == [1, 0, 2]
    assert items.roles.tolist() == [2, 0, 1]
    assert items.true_labels.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("longitude", "latitude"),
    [("Longitude", "lat"), ("decimalLongitude", "decimalLatitude"), ("LNG_DD", "LAT_DD")],
)
def test_latitude_and_longitude_are_found_by_name(longitude, latitude):
    upload = upload_table(**{longitude: [20, 10], "people": [5, 9], latitude: [30, 40]})
    for fields in ({"metric": "haversine"}, {"columns": [longitude, latitude]}):
        job = upload.load_job(**fields)
        assert job.arrays["values"].tolist() == [[30, 20], [40, 10]]
        assert job.spec.schema.metric == "haversine"
    assert get_warning_codes(upload.load_job()) == ["looks_like_coordinates"]


def test_coordinates_are_taken_by_position_only_without_names_or_as_stated():
    upload = upload_table(X=[20.5, 10.5], Y=[30.5, 40.5])
    assert "which the longitude" in capture_problem(upload.load_job, metric="haversine").detail
    assert (
        "latitude" in capture_problem(upload_table(id=[1, 2]).load_job, metric="haversine").detail
    )
    expected = [[30.5, 20.5], [40.5, 10.5]]
    assert upload.load_values(metric="haversine", columns=["Y", "X"]) == expected
    assert Upload("30.5,20.5\n40.5,10.5\n").load_values(metric="haversine") == expected


def test_coordinates_use_haversine_despite_index_and_name_columns():
    names = ["Bern", "Sion", "Bern", "Chur"]
    upload = upload_table(
        stop=[1, 2, 3, 4], FID=[9, 4, 7, 2], place=names, lon=[1, 7, 3, 4], lat=[5] * 4
    )
    form = upload.load_job().spec.schema
    assert (form.metric, form.column_names) == ("haversine", ["lat", "lon"])
    for parameters in ({"max_distance": 5}, {"preference": -5}):
        assert "set `metric=haversine`" in capture_problem(upload.load_job, parameters).detail
        assert upload.load_job(parameters, metric="euclidean").spec.schema.metric == "euclidean"
    assert upload.load_job({"preference_quantile": 0.5}).spec.schema.metric == "haversine"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"columns": ["z"]}, "no column 'z'; there are 'x', 'w', 'kind'"),
        ({"columns": ["x", "X"]}, "twice"),
        ({"weight_column": "kind"}, "holds text"),
        ({"weight_column": "w"}, "row 1 (line 3 of the file), column 'w'"),
        ({"role_column": "kind"}, "row 0 (line 2 of the file), column 'kind': 'a'"),
        ({"weights": [1]}, "3 rows"),
        ({"weights": [1, 1, 1], "weight_column": "w"}, "not both"),
        ({"scale": "standard"}, "category columns"),
        ({"read_as": "distance"}, "input.dataset: a distance matrix must be square"),
        ({"directed": True}, "edges"),
    ],
)
def test_an_invalid_column_selection_is_rejected(fields, message):
    assert (
        message
        in capture_problem(
            upload_table(x=[1, 2, 3], w=[1, -1, 1], kind=list("aab")).load_job, **fields
        ).detail
    )


def test_a_large_table_keeps_the_digits_that_numbers_would_lose():
    rows = "".join(f"{row:07},{row},0.5\n" for row in range(400_000))
    job = Upload("id,x,y\n" + rows).load_job()
    assert job.ids[7] == "0000007"
    assert job.arrays["values"][-1].tolist() == [399_999, 0.5]


def test_auto_needs_explicit_fields_for_a_text_table_in_store_format_1():
    upload = Upload("name,street\nAcme Ltd,High St\nACME,High St\nZenith,Mill Rd\nApex,Mill Rd\n")
    request = {"input": {"dataset": "d"}, "variant": "auto"}
    submit_body(request, dataset=upload.header)
    for column in upload.header.column_details:
        column.n_distinct = 0
    assert "upload it again" in capture_problem(submit_body, request, dataset=upload.header).detail
    for metric in "ngram", "gower":
        submit_body(request | {"input": {"dataset": "d", "metric": metric}}, dataset=upload.header)


@pytest.mark.parametrize("blank", [None, "", "N/A"])
def test_auto_takes_names_beside_a_blank_column_of_strings(blank):
    file, notes = io.BytesIO(), pa.array([blank] * 4, pa.string())
    pq.write_table(pa.table({"name": ["Acme Ltd", "ACME", "Zenith", "Apex"], "city": notes}), file)
    request = {"input": {"dataset": "d"}, "variant": "auto"}
    job = submit_body(request, dataset=Upload(file.getvalue()).header)
    assert msgspec.json.decode(job.header, type=JobSpec).schema.metric == "ngram"
