"""Per-key quotas and fair scheduling of the queue, the store and the API."""

import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from rq import Queue

from exemplar_jobs.redis_store.payloads import WorkerPayloads
from exemplar_jobs.redis_store.worker_store import WorkerStore
from tests.service.record_store import STORES, TABLE
from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    build_points_job,
    encode_npy,
    generate_points,
    get_stored_bytes,
    list_job_keys,
    start_running_job,
    suspend_processes,
)
from tests.support.client import Client, assert_status, wait_until
from tests.support.redis_server import RedisServer
from tests.support.service import EXEMPLAR, build_environment, serve, start_api, start_worker

KEYS = "flooding-key,quiet-key"
LIMITS = {"max_queued_jobs": 40, "max_stored_bytes": 4_000_000}
MEGABYTE = encode_npy(generate_points(62_500))


@pytest.fixture(scope="module")
def api(redis_server):
    with start_api(redis_server.url, api_keys=KEYS, **LIMITS) as running:
        yield running


@pytest.fixture
def clients(api, bare_redis):
    """The flooding key's and the quiet key's. No worker runs."""
    with Client(api.url, "quiet-key") as quiet:
        yield api.client, quiet


@pytest.fixture
def worker(bare_redis):
    store = WorkerStore(bare_redis.url)
    yield store
    store.redis.close()


def batch(client, n_jobs, request=TWO_PAIRS):
    return client.submit_job({"jobs": [request] * n_jobs}, "/v1/batches")["job_ids"]


def claim_next_job(worker, *queues):
    """Claim the job that any RQ worker would dequeue next."""
    fronts = (Queue(f"exemplar-{name}", worker.redis).pop_job_id() for name in queues)
    return worker.claim_job(next(filter(None, fronts)), 60)


def start_partial_post(service, path, length, head):
    url = service.client.base_url
    connection = socket.create_connection((url.host, url.port), 30)
    fields = f"Host: localhost\r\nAuthorization: Bearer flooding-key\r\nContent-Length: {length}"
    connection.sendall(f"POST {path} HTTP/1.1\r\n{fields}\r\n\r\n".encode() + head)
    return connection


def run_keys_command(*arguments, stdin="", **settings):
    command, env = [*EXEMPLAR, "keys", *arguments], build_environment(**settings)
    return subprocess.run(command, env=env, input=stdin, text=True, capture_output=True, timeout=60)


@pytest.mark.parametrize(("n_rows", "queues"), [(4, ("small", "bulk")), (1600, ("large",))])
def test_keys_alternate_in_every_queue(clients, worker, n_rows, queues):
    flooding, quiet = clients
    flood = [flooding.submit_job(build_points_job(n_rows))["id"] for _ in range(8)]
    few = batch(quiet, 3, build_points_job(n_rows))
    order = [claim_next_job(worker, *queues).id for _ in range(11)]
    assert [job_id for job_id in order if job_id in few] == few
    assert [job_id for job_id in order if job_id in flood] == flood
    assert set(few) <= set(order[:6])


def test_key_with_more_runtime_is_scheduled_later(clients, worker):
    flooding, quiet = clients
    batch(flooding, 5)
    slow = claim_next_job(worker, "small")
    few = batch(quiet, 10)
    worker.redis.hincrby(f"exemplar:job:{slow.id}", "timed_at", -60_000)
    worker.complete_job(slow, {}, b"{}")
    assert [claim_next_job(worker, "small", "bulk").id for _ in few] == few


def test_queue_quota_returns_429_or_413(clients):
    flooding, quiet = clients
    response = flooding.post("/v1/batches", json={"jobs": [TWO_PAIRS] * 31})
    assert "max_queued_jobs" in assert_problem(response, 413, "limit_exceeded")["detail"]
    batch(flooding, 30)
    assert_problem(flooding.post("/v1/jobs", json=TWO_PAIRS), 429, "queue_full")
    batch(quiet, 8)


def test_byte_quota_returns_429_or_413(clients):
    flooding, quiet = clients
    too_large = encode_npy(generate_points(190_000))
    for response in (
        flooding.post("/v1/datasets", content=too_large),
        flooding.post("/v1/datasets", content=iter([too_large])),
        flooding.post("/v1/jobs", json=build_points_job(190_000)),
    ):
        assert "max_stored_bytes" in assert_problem(response, 413, "limit_exceeded")["detail"]
    first, _ = flooding.upload_dataset(MEGABYTE), flooding.upload_dataset(MEGABYTE)
    assert_problem(flooding.post("/v1/datasets", content=MEGABYTE), 429, "store_full")
    # The job itself is tiny, but its result would not be.
    response = flooding.post("/v1/jobs", json={"input": {"dataset": first["id"]}})
    assert_problem(response, 429, "store_full")
    quiet.upload_dataset(MEGABYTE)


def test_uploads_in_progress_count_against_the_quota(api, clients, bare_redis):
    flooding, quiet = clients
    with start_partial_post(api, "/v1/datasets", 2_900_000, b"1,2\n"):
        wait_until(lambda: list_job_keys(bare_redis.client))
        assert_problem(flooding.post("/v1/datasets", content=MEGABYTE), 429, "store_full")
        quiet.submit_job(build_points_job(5000))
    wait_until(lambda: flooding.post("/v1/datasets", content=MEGABYTE).is_success)


def test_results_and_exports_count_against_the_quota(clients, worker):
    flooding, quiet = clients
    fitting, oversized = batch(flooding, 2)

    def succeed(job_id, name):
        output = WorkerPayloads(worker, None).stage([bytes(2_000_000)])
        return worker.complete_job(worker.claim_job(job_id, 60), {name: output}, b"{}")

    assert succeed(fitting, "result") == "succeeded"
    assert succeed(oversized, "result") == "failed"
    assert flooding.get_job(oversized)["error"]["code"] == "store_full"
    with ThreadPoolExecutor(1) as pool:
        path = f"/v1/jobs/{fitting}/result.csv"
        first = pool.submit(flooding.get, path, timeout=10)
        export = wait_until(lambda: worker.find_next_small_job("nobody"))
        assert_problem(flooding.get(path), 429, "store_full")
        quiet.submit_job(TWO_PAIRS)
        succeed(export, "output")
        assert_problem(first.result(), 429, "store_full")


def test_datasets_are_listed_in_pages_and_only_to_their_key(clients):
    flooding, quiet = clients
    datasets = [
        flooding.upload_dataset(encode_npy(generate_points(n_rows))) for n_rows in range(2, 7)
    ]
    flooding.delete(f"/v1/datasets/{datasets.pop(1)['id']}")
    first = assert_status(flooding.get("/v1/datasets?limit=2"), 200)
    last = assert_status(flooding.get(f"/v1/datasets?limit=2&cursor={first['next_cursor']}"), 200)
    assert (first["items"] + last["items"], last["next_cursor"]) == (datasets[::-1], None)
    assert assert_status(quiet.get("/v1/datasets"), 200) == {"items": [], "next_cursor": None}


def test_a_withdrawn_keys_data_is_removed_and_nothing_else(clients, bare_redis):
    flooding, quiet = clients
    for client in clients:
        batch(
            client,
            3,
            {"input": {"dataset": client.upload_dataset(encode_npy(generate_points(5000)))["id"]}},
        )
    settings = {"redis_url": bare_redis.url, "api_keys": "quiet-key"}
    lines = run_keys_command("list", **settings).stdout.splitlines()[1:]
    rows = {row[-1]: row for row in map(str.split, lines)}
    assert rows["withdrawn"][1:3] == rows["listed"][1:3] == ["3", "1"]
    assert (
        "3 job(s) and 1 dataset"
        in run_keys_command("purge", rows["withdrawn"][0], **settings).stdout
    )
    assert [len(client.get("/v1/jobs").json()["items"]) for client in (flooding, quiet)] == [0, 3]
    assert run_keys_command("purge", stdin="quiet-key\n", **settings).returncode == 0
    assert (list_job_keys(bare_redis.client), get_stored_bytes(bare_redis.client)) == (set(), 0)


def test_a_store_of_format_1_lists_its_datasets_and_counts_its_bytes(tmp_path):
    shutil.unpack_archive(STORES / "format-1.zip", tmp_path)
    datasets = json.loads((tmp_path / "answers.json").read_text())["fixed"]["datasets"]
    with RedisServer(tmp_path / "redis") as redis, start_api(redis.url) as api:
        listed = assert_status(api.client.get("/v1/datasets"), 200)["items"]
        assert [item["id"] for item in listed] == [item["id"] for item in datasets[::-1]]
        row = run_keys_command("list", redis_url=redis.url).stdout.splitlines()[1].split()
        assert int(row[3]) == get_stored_bytes(redis.client)
        run_keys_command("purge", "anonymous", redis_url=redis.url).check_returncode()
        assert (list_job_keys(redis.client), get_stored_bytes(redis.client)) == (set(), 0)


def test_slow_senders_block_no_other_body(api, clients):
    body = json.dumps(TWO_PAIRS).encode() + b" " * 3_000_000
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(start_partial_post(api, "/v1/jobs", 2 * len(body), body))
        for client in clients:
            assert_status(client.post("/v1/jobs", content=body, timeout=30), 202)


def test_body_below_the_minimum_rate_times_out(bare_redis):
    with (
        start_api(bare_redis.url, max_stall_seconds=1) as api,
        start_partial_post(api, "/v1/jobs", 10**6, b"{") as connection,
    ):
        connection.settimeout(0.1)

        def send_slowly():
            connection.send(b" ")
            with suppress(TimeoutError):
                return connection.recv(100)

        assert b" 408 " in wait_until(send_slowly)


@pytest.mark.long
def test_key_that_occupies_both_consumers_does_not_block_another(tmp_path):
    data_dir = tmp_path / ("too-long-for-a-socket" * 5)
    with (
        serve(api_keys=KEYS, data_dir=data_dir) as service,
        Client(service.url, "quiet-key") as quiet,
    ):
        flooding = service.client
        job = flooding.run_job(TWO_PAIRS)
        with ThreadPoolExecutor(3) as pool, start_running_job(flooding):
            with suspend_processes(service.get_descendants("small child")):
                outputs = (f"/v1/jobs/{job['id']}/{name}" for name in ("result.csv", "plot.png"))
                held = [pool.submit(flooding.get, path) for path in outputs]
                held.append(pool.submit(flooding.post, "/v1/datasets", content=TABLE))
                wait_until(lambda: flooding.get_metrics()["exemplar_queue_depth", "small"] == 2)
                jobs = [quiet.wait_for_job(quiet.get_job(job_id), 30) for job_id in batch(quiet, 5)]
                assert {job["status"] for job in jobs} == {"succeeded"}
                assert not any(request.done() for request in held)
            assert all(request.result().is_success for request in held)
        assert len(run_keys_command("list", "--data-dir", data_dir).stdout.splitlines()) == 3


@pytest.mark.long
def test_worker_without_api_keys_keeps_one_consumer_free(bare_redis):
    with (
        start_api(bare_redis.url, api_keys="first,second,third") as api,
        start_worker(bare_redis.url) as worker,
        Client(api.url, "second") as second,
        Client(api.url, "third") as third,
    ):
        assert "spare" in [event["lane"] for event in worker.wait_for_event("child_warm", 3)]
        held = worker.get_descendants("small child") + worker.get_descendants("spare child")
        with start_running_job(api.client), suspend_processes(held):
            for client in (api.client, second) * 2:
                assert_status(client.post("/v1/datasets?wait=0.3", content=TABLE), 202)
            assert third.wait_for_job(third.submit_job(TWO_PAIRS), 30)["status"] == "succeeded"
            assert api.client.get_metrics()["exemplar_queue_depth", "small"] == 2
        assert len(worker.get_descendants("spare child")) == 2
