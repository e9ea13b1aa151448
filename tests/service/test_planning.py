"""Candidates, loads, pairwise constraints and outliers, from a request to each of its outputs."""

import csv
from unittest.mock import ANY

import pytest

from tests.support.client import Client, assert_status
from tests.support.service import serve

TOWNS = b"town,x,y,orders\nLeeds,0,0,5\nYork,0,2,3\nLyon,9,9,1\nNice,9,7,4\n"
SITES = b"depot,y,x,rent\nfar,50,50,0\nsouth,8,9,2\nnorth,1,0,3\n"
ROWS = {"points": [[0, 0], [0, 2], [9, 9], [9, 7]], "metric": "manhattan"}
SITE_IDS = ["far", "south", "north"]
DISTANCES = [[100, 17, 1], [98, 15, 1], [82, 1, 17], [84, 1, 15]]
EDGES = {
    "source": [row for row in range(4) for _ in SITE_IDS],
    "target": SITE_IDS * 4,
    "distance": [distance for row in DISTANCES for distance in row],
}
CANDIDATE_IDS = {"candidates": {"ids": SITE_IDS}}


def get_csv_rows(client, job, name):
    text = client.get(f"/v1/jobs/{job['id']}/{name}").raise_for_status().text
    return list(csv.reader(text.splitlines()))


def upload_tables(client, sites=SITES):
    candidates = {"dataset": client.upload_dataset(sites)["id"], "opening_cost_column": "rent"}
    rows = {
        "dataset": client.upload_dataset(TOWNS)["id"],
        "weight_column": "orders",
        "metric": "manhattan",
    }
    return {**rows, "candidates": candidates}


@pytest.mark.parametrize(
    ("job_input", "new_input"),
    [
        (
            {**ROWS, "candidates": {"points": [[50, 50], [9, 8], [0, 1]], "ids": SITE_IDS}},
            {"points": [[1, 1]]},
        ),
        ({"distance": DISTANCES, **CANDIDATE_IDS}, {"distance": [[0, 5, 1]]}),
        (
            {"edges": EDGES, **CANDIDATE_IDS},
            {"edges": {"source": [0, 0], "target": ["far", "north"], "distance": [0, 1]}},
        ),
    ],
    ids=["points", "matrix", "edges"],
)
def test_all_candidate_formats_give_the_same_result(client, job_input, new_input):
    job = client.run_job({"input": job_input, "parameters": {"n_clusters": 2}})
    result, path = job["result"], f"/v1/jobs/{job['id']}"
    assert (result["exemplars"], result["exemplar_ids"]) == ([1, 2], ["south", "north"])
    assert (result["labels"], result["scores"]["net_similarity"]) == ([1, 1, 0, 0], -4)
    assigned = client.compute_result({"input": new_input}, f"{path}/predict")
    assert (assigned["labels"], assigned["similarities"]) == ([1], [-1])
    assert assigned["exemplar_ids"] == ["south", "north"]
    assert get_csv_rows(client, job, "result.csv")[1] == ["0", "1", "north", "-1"]
    for kind in ("clusters", "heatmap"):
        assert client.get(f"{path}/plot.png", params={"kind": kind}).content.startswith(b"\x89PNG")


def test_job_retains_a_deleted_candidate_dataset(client):
    # A table this large is not stored inline in the record.
    job_input = upload_tables(
        client, SITES + b"".join(b"s%d,99,%d,9\n" % (n, n) for n in range(2_000))
    )
    job = client.submit_job({"input": job_input})
    for dataset in (job_input["dataset"], job_input["candidates"]["dataset"]):
        assert client.delete(f"/v1/datasets/{dataset}").status_code == 204
    assert client.wait_for_job(job)["result"]["scores"]["net_similarity"] == -13 - 5
    assert get_csv_rows(client, job, "clusters.csv") == [
        [
            "cluster",
            "exemplar",
            "depot",
            "y",
            "x",
            "rent",
            "size",
            "weight",
            "load",
            "mean_distance",
            "profile",
        ],
        ["0", "south", "south", "8", "9", "2", "2", "5", "5", "1", ANY],
        ["1", "north", "north", "1", "0", "3", "2", "8", "8", "1", ANY],
    ]
    assert (
        assert_status(client.post("/v1/jobs", json={"input": job_input}), 404)["code"]
        == "dataset_not_found"
    )


def test_clusters_csv_reports_the_weighted_mean_distance(client):
    job_input = {"points": [[0], [1], [4]], "weights": [1, 6, 1], "demands": [1, 1, 0.5]}
    job = client.run_job({"input": job_input, "parameters": {"n_clusters": 1}})
    assert get_csv_rows(client, job, "clusters.csv")[1] == ["0", "1", "3", "8", "2.5", "1.25", ""]
    assert job["result"]["clusters"][0]["load"] == 2.5
    predicted = client.run_job({"input": {"points": [[0]]}}, f"/v1/jobs/{job['id']}/predict")
    assert client.get(f"/v1/jobs/{predicted['id']}/clusters.csv").status_code == 422


def test_batch_computes_coverage_for_each_cluster_count(client):
    job_input = upload_tables(client)
    del job_input["candidates"]["opening_cost_column"]
    coverage = {"objective": "coverage", "max_distance": 2}
    jobs = [{"input": job_input, "parameters": coverage | {"n_clusters": k}} for k in (1, 2, 4)]
    problem = assert_status(client.post("/v1/batches", json={"jobs": jobs}), 422)
    assert problem["errors"][0]["location"] == "jobs[2].parameters.n_clusters"
    batch = assert_status(client.post("/v1/batches", json={"jobs": jobs[:2]}), 202)
    results = [client.get_job(job_id, wait=60)["result"] for job_id in batch["job_ids"]]
    covered = [result["scores"]["covered_weight"] for result in results]
    assert covered == pytest.approx([8 / 13, 1])


def test_outlier_is_unassigned_and_costs_outlier_distance(client):
    job_input = {"points": [[0], [1], [2], [50]], "metric": "manhattan"}
    result = client.compute_result(
        {"input": job_input, "parameters": {"n_clusters": 1, "outlier_distance": 5}}
    )
    assert (result["labels"], result["scores"]["net_similarity"]) == ([0, 0, 0, -1], -7)


def test_constraints_override_nearest_site_assignment(client):
    sites = {"ids": SITE_IDS, "roles": ["never", "always", "always"]}
    job_input = {"distance": DISTANCES, "ids": list("abcd"), "candidates": sites}
    for constraints, parameters, labels in (
        ({"candidates": sites | {"capacities": [None, None, 1]}}, {}, [1, 0, 0, 0]),
        ({"demands": [1, 2, 3, 3]}, {"max_load": 5}, [1, 0, 0, 1]),
        ({"must_link": [["b", "c"]]}, {}, [1, 0, 0, 0]),
        ({"cannot_link_dataset": client.upload_dataset(b"from,to\nc,d\n")["id"]}, {}, [1, 1, 0, 1]),
    ):
        job = client.run_job(
            {"input": job_input | constraints, "parameters": parameters | {"n_clusters": 2}}
        )
        assert job["result"]["labels"] == labels, constraints
    new_input = client.compute_result(
        {"input": {"distance": [[0, 1, 2]]}}, f"/v1/jobs/{job['id']}/predict"
    )
    (warning,) = new_input["warnings"]
    assert (warning["code"], "cannot_link" in warning["message"]) == ("rules_not_applied", True)
    assert {"text": "`cannot_link`", "field": "cannot_link"} in warning["parts"]


def test_error_names_the_threshold_field_of_the_request(client):
    parameters = {"n_clusters": 1, "max_distance": 1}
    error = client.run_job({"input": {"edges": EDGES, **CANDIDATE_IDS}, "parameters": parameters})[
        "error"
    ]
    assert (error["code"], "max_distance" in error["detail"]) == ("n_clusters_infeasible", True)
    parts = error["errors"][0]["parts"]
    assert {"text": "`objective=coverage`", "field": "objective", "value": "coverage"} in parts


def test_error_names_the_infeasible_constraint(client):
    error = client.run_job({"input": ROWS, "parameters": {"n_clusters": 2, "max_load": 1}})["error"]
    assert (error["code"], "max_load" in error["detail"]) == ("rules_infeasible", True)


@pytest.mark.long
def test_another_keys_upload_cannot_be_used():
    with serve(api_keys=f"{'a' * 32},{'b' * 32}", warm=False) as service:
        with Client(service.url, "b" * 32) as other:
            other_dataset = other.upload_dataset(b"0,1\n2,3\n")["id"]
        for fields in (
            {"candidates": {"dataset": other_dataset}},
            {"must_link_dataset": other_dataset},
        ):
            response = service.client.post("/v1/jobs", json={"input": ROWS | fields})
            assert assert_status(response, 404)["code"] == "dataset_not_found"
