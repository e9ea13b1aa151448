import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    build_points_job,
    encode_npy,
    generate_points,
)
from tests.support.client import assert_status


@pytest.fixture
def key():
    return {"Idempotency-Key": str(uuid.uuid4())}


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/batches", "/v1/jobs/{parent}/predict"])
def test_concurrent_replays_create_one_record(client, key, path):
    path = path.format(parent=client.run_job(TWO_PAIRS)["id"])
    # Big enough to be parsed in a thread and staged, so that the replays overlap.
    request = build_points_job(6000, metadata=key)
    body = {"jobs": [request]} if "batches" in path else request
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: client.post(path, json=body, headers=key), range(8)))
    assert len({assert_status(response, 200, 202)["id"] for response in responses}) == 1
    jobs = assert_status(client.get("/v1/jobs"), 200)["items"]
    assert [job["metadata"] for job in jobs].count(key) == 1


def test_the_same_key_with_another_body_or_route_is_a_conflict(client, key):
    job = client.wait_for_job(
        assert_status(client.post("/v1/jobs", json=TWO_PAIRS, headers=key), 202)
    )
    other_body = client.post("/v1/jobs", json=build_points_job(5), headers=key)
    assert_problem(other_body, 409, "idempotency_conflict")
    other_route = client.post(f"/v1/jobs/{job['id']}/predict", json=TWO_PAIRS, headers=key)
    assert_problem(other_route, 409, "idempotency_conflict")


def test_replay_returns_the_current_job_after_its_dataset_is_deleted(client, key):
    dataset = client.upload_dataset(encode_npy(generate_points(10)))
    request = {"input": {"dataset": dataset["id"]}}
    job = assert_status(client.post("/v1/jobs?wait=60", json=request, headers=key), 200)
    client.delete(f"/v1/datasets/{dataset['id']}")
    assert assert_status(client.post("/v1/jobs", json=request, headers=key), 200) == job


def test_key_is_reusable_after_a_rejection_or_deletion(client, key):
    assert client.post("/v1/jobs", json={}, headers=key).status_code == 422
    first = assert_status(client.post("/v1/jobs", json=TWO_PAIRS, headers=key), 202)
    client.delete(f"/v1/jobs/{first['id']}")
    assert (
        assert_status(client.post("/v1/jobs", json=TWO_PAIRS, headers=key), 202)["id"]
        != first["id"]
    )
