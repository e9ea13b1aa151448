"""Admission control. No worker runs, so every Redis key is created by the API."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from exemplar_service.api.submission import MAX_IN_PROCESS_BODY_BYTES
from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    build_points_job,
    encode_npy,
    generate_points,
    get_stored_bytes,
    list_job_keys,
)
from tests.support.client import assert_status, wait_until
from tests.support.service import start_api

LIMITS = {
    "max_body_bytes": MAX_IN_PROCESS_BODY_BYTES + 100_000,
    "max_upload_bytes": 5_000_000,
    "max_queued_jobs": 3,
    "max_stored_bytes": 3_000_000,
}
STAGED_JOB = build_points_job(5000)


@pytest.fixture(scope="module")
def api(redis_server):
    with start_api(redis_server.url, **LIMITS) as running:
        yield running


@pytest.fixture
def client(api, bare_redis):
    """A client whose test must leave the store unchanged."""
    yield api.client
    wait_until(lambda: not list_job_keys(bare_redis.client), 10)
    assert get_stored_bytes(bare_redis.client) == 0


def pad_body(request, size):
    yield json.dumps(request).encode()
    for _ in range(size // 50_000):
        yield b" " * 50_000


def start_partial_post(api, path, length):
    connection = socket.create_connection((api.client.base_url.host, api.client.base_url.port), 30)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def test_limits_are_listed_and_other_settings_are_not(client):
    limits = assert_status(client.get("/v1/limits"), 200)
    assert limits.items() >= LIMITS.items()
    assert not {"api_keys", "redis_url", "data_dir"} & set(limits)


def test_without_a_worker_it_is_alive_but_not_ready(client):
    assert assert_status(client.get("/healthz"), 200) == {"status": "ok"}
    assert_problem(client.get("/readyz"), 503, "no_worker")


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("path", "limit"), [("/v1/jobs", b"max_body_bytes"), ("/v1/datasets", b"max_upload_bytes")]
)
def test_excessive_content_length_is_rejected_before_the_body(api, path, limit):
    with start_partial_post(api, path, 10**12) as connection, connection.makefile("rb") as reply:
        assert b" 413 " in reply.readline()
        received = b""
        while limit not in received:
            received += reply.read1()


def test_chunked_body_is_rejected_when_it_exceeds_the_limit(client):
    response = client.post(
        "/v1/jobs", content=pad_body(TWO_PAIRS, MAX_IN_PROCESS_BODY_BYTES + 200_000)
    )
    assert "max_body_bytes" in assert_problem(response, 413, "limit_exceeded")["detail"]


def test_a_big_body_is_accepted_replayed_and_refused_like_a_small_one(client):
    size, headers = MAX_IN_PROCESS_BODY_BYTES + 50_000, {"Idempotency-Key": "big"}
    first, again = (
        assert_status(
            client.post("/v1/jobs", content=pad_body(TWO_PAIRS, size), headers=headers), 202
        )
        for _ in range(2)
    )
    assert first == again
    client.delete(f"/v1/jobs/{first['id']}")
    ragged = {"input": {"points": [[1, 2], [3]]}}
    big, small = (client.post("/v1/jobs", content=pad_body(ragged, n)) for n in (size, 0))
    assert assert_problem(big, 422, "invalid_request") == small.json()


@pytest.mark.parametrize(
    ("death", "status", "code"),
    [(signal.SIGSEGV, 500, "internal_error"), (signal.SIGKILL, 413, "memory_budget_exceeded")],
)
def test_only_a_killed_parser_is_reported_as_out_of_memory(api, client, death, status, code):
    with ThreadPoolExecutor(1) as pool:
        body = pad_body(TWO_PAIRS, MAX_IN_PROCESS_BODY_BYTES + 50_000)
        sending = pool.submit(client.post, "/v1/jobs", content=body)
        wait_until(lambda: api.get_descendants("parser"))[0].send_signal(death)
        assert_problem(sending.result(), status, code)
    assert api.get_events("parser_died")[-1]["exit_code"] == -death


def test_a_full_queue_refuses_a_job_and_the_whole_of_a_batch(client):
    jobs = [client.submit_job(STAGED_JOB) for _ in range(2)]
    assert_problem(client.post("/v1/batches", json={"jobs": [STAGED_JOB] * 2}), 429, "queue_full")
    jobs.append(client.submit_job(TWO_PAIRS))
    response = client.post("/v1/jobs", json=STAGED_JOB)
    assert "max_queued_jobs" in assert_problem(response, 429, "queue_full")["detail"]
    assert int(response.headers["retry-after"]) > 0

    client.post(f"/v1/jobs/{jobs[0]['id']}/cancel")
    for job in [*jobs, client.submit_job(TWO_PAIRS)]:
        client.delete(f"/v1/jobs/{job['id']}")


def test_full_store_rejects_requests_until_data_is_deleted(client):
    content = encode_npy(generate_points(125_000))
    dataset = client.upload_dataset(content)
    job = client.submit_job({"input": {"dataset": dataset["id"]}})
    client.delete(f"/v1/datasets/{dataset['id']}")
    # The job still holds the deleted dataset's bytes.
    response = client.post("/v1/datasets", content=content)
    assert "max_stored_bytes" in assert_problem(response, 429, "store_full")["detail"]
    assert_problem(client.post("/v1/jobs", json=build_points_job(80_000)), 429, "store_full")
    client.delete(f"/v1/jobs/{job['id']}")
    client.delete(f"/v1/datasets/{client.upload_dataset(content)['id']}")


@pytest.mark.parametrize(
    "bad", [{"input": {"points": [[1], []]}}, {"input": {"dataset": "0" * 32}}, {"surprise": 1}]
)
def test_one_invalid_job_rejects_the_whole_batch(client, bad):
    assert client.post("/v1/batches", json={"jobs": [STAGED_JOB, bad]}).status_code in (404, 422)


def test_aborted_upload_leaves_no_data(api, client, bare_redis):
    with start_partial_post(api, "/v1/datasets", 2_500_000) as connection:
        connection.sendall(b"1,2\n" * 400_000)
        wait_until(lambda: list_job_keys(bare_redis.client))
