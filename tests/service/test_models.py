import json
import zipfile

import msgspec
import numpy as np
import pytest

from exemplar_jobs.formats.model_file import read_model_file, write_model_file
from exemplar_worker.results.model import StoredModel
from tests.service.record_models import (
    CASES,
    LINE,
    MODELS,
    NEW,
    SHOPS,
    fit_and_predict,
    predicted,
    uploaded,
)
from tests.support.client import assert_status


def download_model(client, job):
    return client.get(f"/v1/jobs/{job['id']}/model").raise_for_status().content


def load_model(client, file, **query):
    job = assert_status(client.post("/v1/models", content=file, params=query), 200)
    assert (job["kind"], job["status"]) == ("model", "succeeded")
    return job


def read_recorded_model(archive, case):
    return zipfile.ZipFile(MODELS / f"{archive}.zip").read(f"{case}.model")


@pytest.mark.parametrize("case", CASES)
def test_model_predicts_the_same_after_its_job_is_deleted(client, case):
    job, prediction = fit_and_predict(client, case)
    file = download_model(client, job)
    client.delete(f"/v1/jobs/{job['id']}")
    loaded = load_model(client, file)
    assert predicted(client, loaded, CASES[case][2]) == prediction
    assert download_model(client, loaded) == file


@pytest.mark.parametrize("name", ["first-release", "version-2"])
def test_models_of_earlier_formats_predict_the_same(client, name):
    archive = zipfile.ZipFile(MODELS / f"{name}.zip")
    cases = [file.removesuffix(".json") for file in archive.namelist() if file.endswith(".json")]
    assert len(cases) >= 9
    for case in cases:
        expected = json.loads(archive.read(f"{case}.json"))
        prediction = predicted(
            client, load_model(client, read_recorded_model(name, case)), expected["new"]
        )
        assert prediction.pop("similarities") == pytest.approx(
            expected["answer"].pop("similarities")
        ), case
        assert prediction == expected["answer"], case


def test_a_model_holds_only_its_exemplars_rows(client):
    rows = [(f"person-{n}", f"town-{n // 2}-", 1000.5 + n) for n in range(40)]
    table = "id,town,income\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    job = client.run_job(
        {"input": uploaded(client, {"dataset": table}), "parameters": {"n_clusters": 2}}
    )
    file, exemplars = download_model(client, job), job["result"]["exemplars"]
    assert [n for n, row in enumerate(rows) if f'"{row[0]}"'.encode() in file] == exemplars
    assert {town for _, town, _ in rows if town.encode() in file} == {rows[n][1] for n in exemplars}
    assert len(StoredModel.from_payload(read_model_file(file)[1]).arrays["coordinates"]) == 2


def assert_model_rejected(client, file):
    before = client.get("/v1/jobs", params={"limit": 1}).json()["items"]
    assert assert_status(client.post("/v1/models", content=file), 422)["code"] == "invalid_model"
    assert client.get("/v1/jobs", params={"limit": 1}).json()["items"] == before


def test_corrupt_file_is_rejected_and_creates_no_job(client):
    file = read_recorded_model("version-2", "minimax")
    for offset in [*range(0, 60, 4), *range(60, len(file), len(file) // 9)]:
        assert_model_rejected(
            client, file[:offset] + bytes([file[offset] ^ 1]) + file[offset + 1 :]
        )
        assert_model_rejected(client, file[:offset])
    for other in file + b"\0", b"x,y\n1,2\n", write_model_file({"form": 3}, [])[0]:
        assert_model_rejected(client, other)


@pytest.mark.parametrize(
    ("case", "name", "mutation"),
    [
        ("minimax", "chain_order", lambda order: order + 10**6),
        ("minimax", "chain_steps", lambda steps: steps[:2]),
        ("geodesic", "labels", lambda labels: labels + 5),
        ("nearest", "coordinates", lambda rows: rows[:, :1]),
        ("nearest", "coordinates", lambda rows: rows * np.nan),
        ("nearest", "exemplars", lambda rows: rows.astype(float)),
        ("nearest", "divisor", None),
        ("matrix", "anchors", lambda rows: rows + 6),
        ("gower", "categories", lambda counts: counts + 10**9),
        ("records", "rarities", lambda rarities: rarities[:0]),
        ("scaled groups", "1.whole_labels", lambda labels: labels * 0),
    ],
)
def test_inconsistent_model_with_a_valid_checksum_is_rejected(client, case, name, mutation):
    fitted, payload = read_model_file(read_recorded_model("version-2", case))
    model = StoredModel.from_payload(payload)
    array = model.arrays.pop(name)
    model.arrays |= {name: mutation(array)} if mutation else {}
    assert_model_rejected(client, b"".join(write_model_file(fitted, model.to_payload())))


@pytest.mark.parametrize(
    "mutation", [{"n_columns": 3}, {"kind": "strings"}, {"n_rows": 5}, {"metric": "dtw"}]
)
def test_mismatched_header_is_rejected(client, mutation):
    fitted, payload = read_model_file(read_recorded_model("version-2", "nearest"))
    fitted.schema = msgspec.structs.replace(fitted.schema, **mutation)
    assert_model_rejected(client, b"".join(write_model_file(fitted, [payload])))


def test_loaded_model_has_a_ttl_and_no_rows(client):
    job = load_model(client, read_recorded_model("version-2", "nearest"), ttl_seconds=86_400)
    assert (
        job["expires_at"][:10]
        < load_model(client, read_recorded_model("version-2", "nearest"))["expires_at"][:10]
    )
    for output in "result.csv", "clusters.csv", "plot.png":
        assert (
            "has no rows"
            in assert_status(client.get(f"/v1/jobs/{job['id']}/{output}"), 422)["detail"]
        )


def test_a_grown_job_keeps_ids_and_categories_and_outlives_its_parent(client):
    request = {"input": uploaded(client, {"dataset": SHOPS, "columns": ["kind", "age"]})}
    fit = client.run_job(request | {"parameters": {"max_distance": 0.2}})
    count, new_input = (
        fit["result"]["n_clusters"],
        {"dataset": "id,kind,age\nu,p,21\nv,z,99\nw,Z,98\n"},
    )
    request = {"input": uploaded(client, new_input), "parameters": {"grow": True}}
    grown = client.run_job(request, f"/v1/jobs/{fit['id']}/predict")
    assert grown["result"]["labels"] == [fit["result"]["labels"][0], count, count]
    assert grown["result"]["exemplar_ids"] == [*fit["result"]["exemplar_ids"], "v"]
    assert f"\nw,Z,98,{count},v," in client.get(f"/v1/jobs/{grown['id']}/result.csv").text
    client.delete(f"/v1/jobs/{fit['id']}")
    later_input = {"dataset": "kind,age\nz,97\nother,97\n"}
    for job in grown, load_model(client, download_model(client, grown)):
        assert predicted(client, job, later_input)["labels"] == [count, -1]


@pytest.mark.parametrize(
    ("case", "new_input", "parameters", "reason"),
    [
        ("cosine", NEW, {"grow": True}, "requires `max_distance`"),
        ("cosine", NEW, {"min_similarity": 0.9}, "use `max_distance`"),
        ("cosine", NEW, {"n_clusters": 2}, "not allowed here"),
        ("cosine", NEW | {"groups": [1, 1, 2]}, {}, "has no groups"),
        ("matrix", CASES["matrix"][2], {"grow": True, "max_distance": 1}, "with each other"),
        ("records", {"strings": ["Acme"]}, {}, "needs 2 values"),
        ("scaled groups", {"dataset": "kind,age,spent\np,1,1\n"}, {}, "has groups"),
    ],
)
def test_invalid_prediction_request_is_rejected(client, case, new_input, parameters, reason):
    job = load_model(client, read_recorded_model("version-2", case))
    request = {"input": uploaded(client, new_input), "parameters": parameters}
    assert (
        reason
        in assert_status(client.post(f"/v1/jobs/{job['id']}/predict", json=request), 422)["detail"]
    )


def test_a_plain_prediction_has_no_model(client):
    job = client.run_job(
        {"input": NEW}, f"/v1/jobs/{client.run_job({'input': LINE})['id']}/predict"
    )
    assert (
        assert_status(client.get(f"/v1/jobs/{job['id']}/model"), 409)["code"] == "not_a_cluster_job"
    )


def test_growth_renames_duplicate_exemplar_ids(client):
    fit = client.run_job(
        {"input": {"points": [[0], [9]], "ids": [1, 2]}, "parameters": {"max_distance": 1}}
    )
    request = {
        "input": {"points": [[20], [30], [0]], "ids": [2, 3, 4]},
        "parameters": {"grow": True},
    }
    grown = client.run_job(request, f"/v1/jobs/{fit['id']}/predict")
    assert grown["result"]["exemplar_ids"] == [1, 2, "2@2", 3]
    assert [warning["code"] for warning in grown["result"]["warnings"]] == ["renamed_exemplars"]
    lines = client.get(f"/v1/jobs/{grown['id']}/clusters.csv").text.splitlines()
    assert [line.split(",")[1:3] for line in lines[1:]] == [
        ["1", "1"],
        ["2", "0"],
        ["2@2", "1"],
        ["3", "1"],
    ]


def test_new_series_may_be_longer_or_shorter(client):
    table = {"dataset": "t1,t2,t3\n0,1,0\n0,9,9\n", "metric": "dtw"}
    fit = client.run_job({"input": uploaded(client, table), "parameters": {"n_clusters": 2}})
    for new_input in (
        {"dataset": "price,t1,t2,t3,t4,t5\n5,0,1,0,9,9\n5,0,1,,,\n"},
        {"points": [[0, 1, 0, 9, 9], [0, 1]]},
    ):
        assert predicted(client, fit, new_input)["similarities"] == [-1, -1]
    assert predicted(client, fit, {"dataset": "t1,t2\n0,9\n"})["labels"] == [1]
