"""Separate `exemplar api` and `exemplar worker` processes that share only Redis."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    build_endless_job,
    build_points_job,
    encode_npy,
    extract_result,
    generate_points,
    has_exited,
    start_running_job,
    wait_for_status,
)
from tests.support.client import assert_status, wait_until
from tests.support.service import start_api, start_worker

WORKER_SETTINGS = {"lease_seconds": 2, "shutdown_grace_seconds": 0.2}


@pytest.fixture(scope="module")
def processes(redis_server):
    with ExitStack() as stack:
        apis = [stack.enter_context(start_api(redis_server.url)) for _ in range(2)]
        yield SimpleNamespace(apis=apis, workers=[], stack=stack)


@pytest.fixture
def deployment(processes, redis_server):
    """Two APIs and two warm workers, whatever an earlier test has killed."""
    workers = processes.workers = [w for w in processes.workers if w.popen.poll() is None]
    while len(workers) < 2:
        worker = start_worker(redis_server.url, **WORKER_SETTINGS)
        workers.append(processes.stack.enter_context(worker))
    for worker in workers:
        worker.wait_for_event("child_warm", 2)
    return processes


@pytest.fixture
def client(deployment):
    return deployment.apis[0].client


def find_worker_for_job(deployment, job, attempt):
    def find():
        for worker in deployment.workers:
            for event in worker.get_events("job_started"):
                if (event["job_id"], event["attempt"]) == (job["id"], attempt):
                    return worker
        return None

    return wait_until(find, 60)


def test_two_apis_and_two_workers_serve_one_workload(deployment):
    clients = [api.client for api in deployment.apis]
    dataset = clients[1].upload_dataset(encode_npy(generate_points(2000)))
    requests = [build_points_job(20 + seed, seed) for seed in range(40)]
    requests += [{"input": {"dataset": dataset["id"]}}] * 4
    expected = [extract_result(clients[0].run_job(request)) for request in requests]

    def submit_to_both_and_read_from_one(number):
        headers = {"Idempotency-Key": str(number)}
        first, second = (
            assert_status(client.post("/v1/jobs", json=requests[number], headers=headers), 200, 202)
            for client in (clients if number % 2 else clients[::-1])
        )
        assert first["id"] == second["id"]
        return clients[number % 2].wait_for_job(first)

    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(submit_to_both_and_read_from_one, range(len(requests))))
    assert [extract_result(job) for job in jobs] == expected

    def ran():
        ids = {job["id"] for job in jobs}
        ends = [worker.get_events("job_ended") for worker in deployment.workers]
        return [[end["job_id"] for end in found if end["job_id"] in ids] for found in ends]

    wait_until(lambda: sum(map(len, ran())) == len(jobs))
    assert all(ran())


def test_api_reports_a_redis_outage_and_recovers(deployment, redis_server, client):
    done = client.run_job(TWO_PAIRS)
    with start_running_job(client) as running, ThreadPoolExecutor() as pool:
        held = pool.submit(client.post, "/v1/jobs?wait=1", json=build_endless_job())
        wait_until(lambda: client.get("/v1/jobs?limit=1").json()["items"][0]["id"] != running["id"])
        redis_server.kill()
        for response in (client.post("/v1/jobs", json=TWO_PAIRS), client.get("/readyz")):
            assert_problem(response, 503, "store_unavailable")
            assert response.headers["retry-after"] == "1"
        assert client.get("/healthz").status_code == 200
        accepted = assert_status(held.result(), 202)
        redis_server.start()

        assert client.get_job(done["id"]) == done
        assert client.delete(f"/v1/jobs/{accepted['id']}").status_code == 204
        client.compute_result(TWO_PAIRS)
        running = client.get_job(running["id"])
        assert (running["status"], running["attempts"]) == ("running", 1)
    assert all(worker.popen.poll() is None for worker in deployment.workers)


def test_job_that_crashes_its_compute_process_fails_after_three_attempts(deployment, client):
    job = client.submit_job(build_endless_job())
    for attempt in (1, 2, 3):
        (child,) = find_worker_for_job(deployment, job, attempt).get_descendants("large child")
        child.kill()
    job = client.wait_for_job(job)
    assert (job["status"], job["attempts"], job["error"]["code"]) == ("failed", 3, "worker_crashed")
    client.compute_result(build_points_job(2000))


def test_killed_workers_job_is_retried_and_its_subprocesses_exit(deployment, client):
    with start_running_job(client) as job:
        worker = find_worker_for_job(deployment, job, 1)
        children = worker.get_descendants()
        worker.popen.kill()
        worker.popen.wait()
        wait_until(lambda: all(map(has_exited, children)))
        wait_for_status(client, job, "running", attempts=2)


def test_sigterm_requeues_a_job_without_counting_the_attempt(deployment, client):
    with start_running_job(client) as job:
        busy = find_worker_for_job(deployment, job, 1)
        (idle,) = set(deployment.workers) - {busy}
        assert [worker.stop(signal.SIGTERM) for worker in (idle, busy)] == [0, 0]
        job = client.get_job(job["id"])
        assert (job["status"], job["attempts"], job["started_at"]) == ("queued", 0, None)
