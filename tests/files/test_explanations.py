"""Cluster explanations and result tables, over HTTP."""

import csv
import io
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.cluster.hierarchy import fcluster

from exemplar_jobs.schemas import Result
from tests.core.samples import canonicalize_labels, generate_separated_blobs
from tests.support.client import assert_status


def run_table_job(client, table, variant="ap", parameters=None, **fields):
    file = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
    fields["dataset"] = client.upload_dataset(file.encode() if isinstance(file, str) else file)[
        "id"
    ]
    job = client.run_job({"input": fields, "variant": variant, "parameters": parameters})
    assert job["status"] == "succeeded", job["error"]
    assert Result.model_validate(job["result"]).model_dump() == job["result"]
    return job


def fetch_table(client, job, name, **query):
    content = client.get(f"/v1/jobs/{job['id']}/{name}", params=query).raise_for_status().content
    if name.endswith("parquet"):
        return pq.read_table(io.BytesIO(content))
    return list(csv.DictReader(io.StringIO(content.decode())))


def make_customers(n=120):
    rng, is_rich = np.random.default_rng(0), np.arange(n) % 2
    return pd.DataFrame(
        {
            "customer_id": [f"C{row}" for row in range(n)],
            "name": [f"Firm {row}" for row in range(n)],
            "income": (30_000 + 60_000 * is_rich + rng.normal(0, 3000, n)).round(),
            "age": rng.normal(45, 10, n).round(),
            "plan": np.where(is_rich ^ (rng.random(n) < 0.1), "gold", "basic"),
            "visits": rng.integers(1, 9, n),
        }
    )


def test_cluster_has_exemplar_values_and_a_profile(client):
    table = make_customers()
    table.loc[3, "income"] = np.nan
    job = run_table_job(client, table, "auto", weight_column="visits")
    result = job["result"]
    assert result["n_clusters"] == 2
    assert result["parameters"]["scaled_columns"] == {
        "income": "standard",
        "age": "standard",
        "plan": "category",
    }
    for index, (cluster, line) in enumerate(
        zip(result["clusters"], fetch_table(client, job, "clusters.csv"), strict=True)
    ):
        assert cluster["values"] == table.loc[cluster["exemplar"]].to_dict()
        assert cluster["name"] == line["name"] == f"Firm {cluster['exemplar']}"
        income, plan = cluster["profile"][:2]
        assert (income["column"], plan["category"]) == ("income", cluster["values"]["plan"])
        for field, rows in ("value", table[np.equal(result["labels"], index)]), ("overall", table):
            complete_rows = rows.dropna()
            assert income[field] == pytest.approx(
                np.average(complete_rows.income, weights=complete_rows.visits)
            )
            fraction = np.average(rows.plan == plan["category"], weights=rows.visits)
            assert plan[field] == pytest.approx(fraction)
        assert line["profile"].startswith(f"income {income['value']:,.0f} (all ")
        assert float(line["mean_distance"]) > 0


def test_embeddings_are_explained_by_their_text(client):
    texts = [
        "My card is lost",
        "I lost my card!",
        "Lost card",
        "Refund is late",
        "late refund",
        "A refund?",
    ]
    vectors = [[1, n / 10] if n < 3 else [n / 10, 9] for n in range(6)]
    pq.write_table(pa.table({"text": texts, "embedding": vectors}), file := io.BytesIO())
    job = run_table_job(client, file.getvalue(), parameters={"n_clusters": 2})
    assert job["result"]["parameters"]["scale"] == "none"
    cards = job["result"]["clusters"][0]
    assert cards["name"] == cards["values"]["text"] == texts[1]
    assert {trait["word"] for trait in cards["profile"][:2]} == {"card", "lost"}
    assert (cards["profile"][0]["value"], cards["profile"][0]["overall"]) == (1, 0.5)
    assert "embedding[0]" not in fetch_table(client, job, "clusters.csv")[0]
    result_columns = ["cluster", "exemplar", "similarity"]
    for selected, input_columns in {
        "text": ["text"],
        "": ["id"],
        "embedding,TEXT": ["embedding[0]", "embedding[1]", "text"],
    }.items():
        assert (
            list(fetch_table(client, job, "result.csv", columns=selected)[0])
            == input_columns + result_columns
        )
        assert (
            fetch_table(client, job, "result.parquet", columns=selected).column_names
            == input_columns + result_columns
        )
    problem = assert_status(client.get(f"/v1/jobs/{job['id']}/result.csv?columns=txet"), 422)
    assert problem["errors"][0]["location"] == "query.columns[0]"


@pytest.mark.parametrize(
    "ids", [["@alice", "=1+1", "007", "-x"], [2**53 - 1, 7, -3, 0], ["1.10", "1.1", "2", "3"]]
)
def test_parquet_keeps_ids_and_values_exact(client, ids):
    table = {"id": ids, "x": [0.1234567890123456, 0.2, None, 9.5], "count": [1, 1, 9, 9]}
    file = pd.DataFrame(table).to_csv(index=False)
    inline = {"input": {"points": [[0], [1], [None], [9]], "ids": ids, "missing": "drop"}}
    parameters = {"n_clusters": 2}
    for job in (
        run_table_job(client, file, parameters=parameters, missing="drop"),
        client.run_job(inline | {"parameters": parameters}),
    ):
        actual = fetch_table(client, job, "result.parquet").to_pydict()
        assert actual["exemplar"] == [ids[0], ids[0], None, ids[3]]
        assert (actual["cluster"], actual["similarity"]) == (
            [0, 0, -1, 1],
            job["result"]["similarities"],
        )
        assert all(actual[name] == table[name] for name in actual.keys() & table.keys())


@pytest.mark.parametrize(
    ("fields", "parameters", "scale"),
    [
        ({}, {}, "auto"),
        ({}, {"preference_quantile": 0.1}, "auto"),
        ({"columns": ["age", "visits"], "column_weights": {"age": 2}}, {}, "none"),
        ({"metric": "sqeuclidean"}, {}, "none"),
        ({"metric": "manhattan", "scale": "auto"}, {"max_distance": 1}, "auto"),
        *(
            ({}, {name: value}, "none")
            for name, value in [
                ("textbook", True),
                ("preference", -1e9),
                ("max_distance", 1e8),
                ("outlier_distance", 1e8),
            ]
        ),
    ],
)
def test_scale_defaults_to_auto_unless_a_parameter_uses_data_units(
    client, fields, parameters, scale
):
    job = run_table_job(
        client, make_customers().drop(columns="plan"), parameters=parameters, **fields
    )
    assert job["result"]["parameters"]["scale"] == scale


def test_large_column_weight_dominates_and_zero_excludes(client):
    table, parameters = make_customers(), {"n_clusters": 2}
    by_age = run_table_job(client, table, parameters=parameters, column_weights={"AGE": 1000})[
        "result"
    ]
    assert by_age["clusters"][0]["profile"][0]["column"] == "age"
    without = run_table_job(
        client, table, parameters=parameters, column_weights={"plan": 0, "income": 0}
    )["result"]
    selected = run_table_job(client, table, parameters=parameters, columns=["age", "visits"])[
        "result"
    ]
    assert (without["columns"], without["labels"]) == (selected["columns"], selected["labels"])


RECORDS = """record_id,name,address,zip,state,added
r1,Acme Ltd,1 High Street,01234,MA,2024-01-05
r2,ACME LTD.,1 High St,01234,MA,2024-03-09
r3,Acme Ltd,77 Harbour Road,90210,CA,2024-01-05
r4,Zenith Works,9 Mill Lane,90210,CA,2024-02-01
r5,Zenith Work,9 Mill Lane,,CA,2024-07-01
"""


@pytest.mark.parametrize(
    "options", [{"variant": "auto"}, {"metric": "ngram", "parameters": {"max_distance": 0.4}}]
)
def test_records_are_matched_on_all_text_columns(client, options):
    job = run_table_job(client, RECORDS, **options)
    result = job["result"]
    assert (result["columns"], result["id_column"]) == (
        ["name", "address", "zip", "state"],
        "record_id",
    )
    assert (result["labels"], result["parameters"]["metric"]) == ([0, 0, 1, 2, 2], "ngram")
    assert (
        fetch_table(client, job, "result.csv")[1]["exemplar_text"]
        == "Acme Ltd | 1 High Street | 01234 | MA"
    )


def test_auto_does_not_use_ngram_for_categorical_or_numeric_tables(client):
    table = make_customers()
    for columns in ["plan", "age"], ["name", "age"]:
        assert (
            run_table_job(client, table[columns], "auto")["result"]["parameters"]["metric"]
            != "ngram"
        )
    answers = pd.DataFrame({"plan": table.plan, "size": np.where(table.age > 45, "L", "S")})
    for categories in answers, answers.assign(name=table.name):
        assert (
            run_table_job(client, categories, "auto")["result"]["parameters"]["metric"] == "gower"
        )
    invalid_csv = table[["name", "age"]].to_csv(index=False) + "Firm X,unknown age\n"
    request = {
        "input": {"dataset": client.upload_dataset(invalid_csv.encode())["id"]},
        "variant": "auto",
    }
    assert "is not a number" in assert_status(client.post("/v1/jobs", json=request), 422)["detail"]


def test_a_hierarchy_is_cut_at_any_count(client):
    points, classes = generate_separated_blobs(0, 90, 3)
    job = client.run_job(
        {"input": {"points": points.tolist()}, "parameters": {"n_clusters": 7, "hierarchy": True}}
    )
    result = job["result"]
    for count in 1, 3, 5, 7:
        rows = fetch_table(client, job, "result.parquet", n_clusters=count).to_pandas()
        expected = fcluster(np.array(result["linkage"]), count, "maxclust")[result["labels"]]
        assert canonicalize_labels(rows.cluster) == canonicalize_labels(expected)
        assert count != 3 or canonicalize_labels(rows.cluster) == classes.tolist()
        distances = ((points - points[rows.exemplar]) ** 2).sum(axis=1)
        assert -rows.similarity.to_numpy() == pytest.approx(distances)
        themes = fetch_table(client, job, "clusters.csv", n_clusters=count)
        assert [int(theme["size"]) for theme in themes] == np.bincount(rows.cluster).tolist()
    assert (
        "at most 7"
        in assert_status(client.get(f"/v1/jobs/{job['id']}/result.csv?n_clusters=8"), 422)["detail"]
    )
    flat_job = client.run_job({"input": {"points": [[0], [1]]}})
    assert (
        "ran with `hierarchy`"
        in client.get(f"/v1/jobs/{flat_job['id']}/result.csv?n_clusters=1").text
    )


def test_groups_come_from_a_column_or_an_array(client):
    file = "country,x\nNA,1\nDE,1\nna ,2\nDE,9\n,5\nNA,9\n"
    by_column = run_table_job(client, file, parameters={"max_distance": 1}, group_column="country")
    fields = {
        "points": [[1], [1], [2], [9], [5], [9]],
        "groups": ["NA", "DE", "NA", "DE", "", "NA"],
    }
    by_array = client.run_job({"input": fields, "parameters": {"max_distance": 1}})
    for job, name in (by_column, "country"), (by_array, "group"):
        result = job["result"]
        assert result["labels"] == [0, 1, 0, 2, 3, 4]
        assert [(g["group"], g["n_rows"], g["n_clusters"]) for g in result["groups"]] == [
            ("NA", 3, 2),
            ("DE", 2, 2),
            ("", 1, 1),
        ]
        names = [line[name] for line in fetch_table(client, job, "clusters.csv")]
        assert (
            names
            == [cluster["group"] for cluster in result["clusters"]]
            == ["NA", "DE", "DE", "", "NA"]
        )
    predict_request = {
        "input": {"dataset": client.upload_dataset(b"x,country\n9,de\n9,NA\n9,FR\n")["id"]}
    }
    assert client.compute_result(predict_request, f"/v1/jobs/{by_column['id']}/predict")[
        "labels"
    ] == [
        2,
        4,
        -1,
    ]


@pytest.mark.parametrize(
    ("fields", "parameters", "reason"),
    [
        ({"column_weights": {"height": 1}}, {}, "has no column 'height'"),
        ({"column_weights": {"name": 1}}, {}, "not among the columns clustered on"),
        ({"column_weights": {"age": 0}, "columns": ["age"]}, {}, "leaves no column"),
        ({"column_weights": {"age": 2}, "metric": "correlation"}, {}, "no sum over columns"),
        ({"group_column": "plan"}, {"hierarchy": True}, "merges all groups"),
        ({"group_column": "plan", "groups": [1] * 120}, {}, "not both"),
        ({"groups": [1, 2]}, {}, "has 2 values"),
        ({"metric": "dtw", "scale": "standard"}, {}, "scale each series"),
        ({"metric": "dtw", "columns": ["age", "plan"]}, {}, "needs numbers"),
        ({"metric": "ngram"}, {"max_distance": 2}, "1 apart"),
        (
            {"metric": "levenshtein", "columns": ["name", "plan"]},
            {},
            "`metric=ngram` takes several",
        ),
    ],
)
def test_invalid_combination_returns_422_with_the_reason(client, fields, parameters, reason):
    dataset = client.upload_dataset(make_customers().to_csv(index=False).encode())["id"]
    request = {"input": {"dataset": dataset, **fields}, "parameters": parameters}
    assert reason in assert_status(client.post("/v1/jobs", json=request), 422)["detail"]


def test_parquet_round_trip_preserves_types(client):
    table = pa.table(
        {
            "id": [2**62 + 1, 2**62 + 2, 5],
            "x": pa.array([0.1, 0.2, 9], pa.float32()),
            "n": [2**60 + 1, None, 3],
            "note": ["", None, " =x "],
            "flag": [True, False, None],
            "day": [date(2024, 1, 5), None, date(2024, 3, 1)],
        }
    )
    pq.write_table(table, file := io.BytesIO())
    job = run_table_job(client, file.getvalue(), parameters={"n_clusters": 2}, columns=["x"])
    actual = fetch_table(client, job, "result.parquet")
    assert actual.select(table.column_names).to_pydict() == table.to_pydict()
    assert actual["exemplar"].to_pylist() == [2**62 + 1, 2**62 + 1, 5]


def test_numeric_looking_codes_are_preserved_as_text(client):
    file = (
        "x,account,mobile\n0,12345678901234567891,07700900123\n9,12345678901234567892,07700900124\n"
    )
    job = run_table_job(client, file, parameters={"n_clusters": 2}, columns=["x"])
    first = {"x": 0, "account": "12345678901234567891", "mobile": "07700900123"}
    assert job["result"]["clusters"][0]["values"] == first
    assert fetch_table(client, job, "result.parquet").to_pylist()[0].items() >= first.items()


def test_records_do_not_match_on_missing_values(client):
    file = "name,mobile\nAnn Lee,N/A\nBob Ray,N/A\nCy Young,NULL\nDi Fox,ask Joe\nEd Hill,NULL\n"
    job = run_table_job(client, file, parameters={"max_distance": 0.9}, metric="ngram")
    assert job["result"]["n_clusters"] == 5


def test_name_column_with_some_duplicates_is_not_a_feature(client):
    table = make_customers().assign(name=[f"Person {row % 80}" for row in range(120)])
    result = run_table_job(client, table, "auto")["result"]
    assert "name" not in result["columns"]
    assert result["clusters"][0]["name"].startswith("Person")


def test_numeric_groups_match_when_the_column_has_missing_values(client):
    job = run_table_job(client, "shop,x\n1.0,0\n2.0,0\n,0\n", group_column="shop")
    predict_request = {"input": {"dataset": client.upload_dataset(b"shop,x\n2,0\n1,0\n")["id"]}}
    assert client.compute_result(predict_request, f"/v1/jobs/{job['id']}/predict")["labels"] == [
        1,
        0,
    ]


def test_the_similarities_of_themes_are_all_direct(client):
    points = np.array([0, 1, 2, 3, 4, 7, 8, 9, 10, 11])
    parameters = {"n_clusters": 2, "hierarchy": True}
    request = {"input": {"points": points[:, None].tolist()}, "variant": "minimax"}
    job = client.run_job(request | {"parameters": parameters})
    rows = fetch_table(client, job, "result.parquet", n_clusters=1).to_pandas()
    assert rows.similarity.tolist() == (-((points - points[rows.exemplar]) ** 2)).tolist()


def test_cluster_table_formats_dates_and_weighted_means(client):
    file = "day,w\n2024-01-01,8\n2024-01-02,1\n2024-01-04,1\n2024-06-01,10\n"
    job = run_table_job(
        client, file, parameters={"n_clusters": 2}, weight_column="w", metric="euclidean"
    )
    first = fetch_table(client, job, "clusters.csv")[0]
    assert first["profile"] == "day 2024-01-01 (all 2024-03-17)"
    assert (
        float(first["mean_distance"]) == -job["result"]["clusters"][0]["weighted_similarity"] == 0.4
    )
