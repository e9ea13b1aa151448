import pytest

from exemplar_jobs.schemas import Batch
from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    block_small_consumer,
    build_endless_job,
    build_points_job,
)
from tests.support.client import assert_status, wait_until


def submit_batch(client, requests):
    return client.submit_job({"jobs": requests}, "/v1/batches")


def finish_batch(client, batch):
    return assert_status(client.get(f"/v1/batches/{batch['id']}?wait=60"), 200)


def test_a_batch_keeps_its_order_and_counts_its_outcomes(client):
    requests = [build_points_job(n_rows) for n_rows in range(2, 12)]
    batch = submit_batch(
        client, [*requests, {**TWO_PAIRS, "parameters": {"n_clusters": 1, "max_distance": 0}}]
    )
    assert (batch["counts"]["queued"], batch["done"]) == (11, False)

    batch = Batch.model_validate(finish_batch(client, batch))
    assert (batch.done, batch.counts.succeeded, batch.counts.failed) == (True, 10, 1)
    query = {"batch": batch.id, "status": "succeeded", "include": "result"}
    jobs = assert_status(client.get("/v1/jobs", params=query), 200)["items"][::-1]
    assert [job["id"] for job in jobs] == batch.job_ids[:10]
    assert [len(job["result"]["labels"]) for job in jobs] == list(range(2, 12))


@pytest.mark.long
def test_a_thousand_jobs_can_be_polled_in_one_request(client):
    batch = finish_batch(client, submit_batch(client, [{**TWO_PAIRS, "ttl_seconds": 60}] * 1000))
    page = assert_status(client.get("/v1/jobs", params={"id": batch["job_ids"]}), 200)
    assert [job["status"] for job in page["items"]] == ["succeeded"] * 1000
    assert page["next_cursor"] is None


def test_single_small_job_runs_before_a_queued_batch(service, client):
    with block_small_consumer(service):
        batch = submit_batch(client, [TWO_PAIRS] * 50)
        lone = client.submit_job(TWO_PAIRS)
    finish_batch(client, batch)
    assert (
        client.wait_for_job(lone)["started_at"] < client.get_job(batch["job_ids"][-1])["started_at"]
    )


def test_cancelling_a_batch_cancels_its_unfinished_jobs(client):
    batch = submit_batch(client, [TWO_PAIRS, build_endless_job(), build_endless_job()])
    client.get_job(batch["job_ids"][0], wait=60)
    batch = assert_status(client.post(f"/v1/batches/{batch['id']}/cancel"), 200)
    counts = {"queued": 0, "running": 0, "succeeded": 1, "failed": 0, "cancelled": 2}
    assert (batch["counts"], batch["done"]) == (counts, True)


def test_batch_is_deleted_with_its_last_job(client):
    batch = finish_batch(client, submit_batch(client, [TWO_PAIRS, {**TWO_PAIRS, "ttl_seconds": 1}]))
    kept, expiring = batch["job_ids"]
    wait_until(lambda: client.get(f"/v1/jobs/{expiring}").status_code == 404)
    assert finish_batch(client, batch) == batch
    client.delete(f"/v1/jobs/{kept}")
    path = f"/v1/batches/{batch['id']}"
    assert_problem(
        wait_until(lambda: (r := client.get(path)).is_error and r), 404, "batch_not_found"
    )
