"""Runs jobs while the service's processes are killed and its storage is made unavailable.

`--long` submits 500 jobs, with a directory and with a bucket. Each kill targets a running job, and
is repeated until the job's record shows an interruption. Every job has a webhook, whose receiver is
slow, so that kills interrupt deliveries, and rejects some first attempts.
"""

import json
import random
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import httpx
import psutil
import pytest
from redis import Redis

from tests.service.storages import list_referenced_blob_ids, open_test_storage
from tests.service.workload import (
    build_points_job,
    encode_npy,
    extract_result,
    generate_points,
    has_exited,
    list_job_keys,
)
from tests.support.client import assert_status, wait_until
from tests.support.receiver import SECRET, Receiver
from tests.support.service import serve

ROLES = ["child", "worker", "api", "redis"]
N_SENDERS = 8
SLOW = {"textbook": True, "max_iter": 3000, "convergence_iter": 3000}
TARGET = build_points_job(2500, parameters=SLOW)


def build_workload(n_jobs):
    """Return `n_jobs` requests: mostly small, some long enough to interrupt, and some files."""

    def build_request(seed):
        if seed % 10 == 0:
            return build_points_job(2500, seed, parameters=SLOW)
        return (
            encode_npy(generate_points(300, seed, 2000))
            if seed % 10 == 5
            else build_points_job(30 + seed, seed)
        )

    return list(map(build_request, range(n_jobs)))


def post_until_accepted(client, path, **options):
    def attempt():
        with suppress(httpx.TransportError):
            response = client.post(path, **options)
            return response.status_code != 503 and assert_status(response, 200, 201, 202)

    return wait_until(attempt, 120, interval_seconds=0.1)


def submit_until_accepted(client, key, request, **fields):
    """Retry `request` with the idempotency `key` until the response is a 2xx."""
    if isinstance(request, bytes):
        dataset = post_until_accepted(client, "/v1/datasets", content=request)
        request = {"input": {"dataset": dataset["id"]}}
    headers = {"Idempotency-Key": str(key)}
    return post_until_accepted(client, "/v1/jobs", json=request | fields, headers=headers)


def is_ready_for_next_kill(client):
    """Return whether a new job runs and no unfinished job is on its last allowed retry."""
    with suppress(httpx.TransportError):
        probe = client.post("/v1/jobs?wait=60", json=build_points_job(3))
        if probe.status_code == 200 and client.delete(probe.headers["location"]).is_success:
            jobs = assert_status(client.get("/v1/jobs?limit=1000"), 200)["items"]
            return all(job["finished_at"] or job["attempts"] < 2 for job in jobs)
    return False


def find_target_processes(service, role, job):
    """The processes of a role that the running job depends on."""
    if role in ("all", "api", "redis"):
        return service.get_descendants(None if role == "all" else role)

    def list_start_events():
        return [
            event for event in service.get_events("job_started") if event["job_id"] == job["id"]
        ]

    worker = psutil.Process(wait_until(list_start_events)[-1]["pid"])
    children = [
        child for child in service.get_descendants("large child") if child.ppid() == worker.pid
    ]
    return [worker] if role == "worker" else children


def kill_during_job(service, role, generator, expected):
    """Kill `role` during a job and check its result. Return whether the job was interrupted."""
    client = service.client
    target = submit_until_accepted(client, uuid.uuid4(), TARGET)
    wait_until(
        lambda: client.get_job(target["id"])["status"] != "queued", 120, interval_seconds=0.005
    )
    targets = find_target_processes(service, role, target)
    time.sleep(generator.uniform(0, 0.05))
    for process in targets:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    killed_at = datetime.now(UTC)
    wait_until(lambda: all(map(has_exited, targets)))
    wait_until(lambda: is_ready_for_next_kill(client), 120)
    target = client.wait_for_job(target, 120)
    client.delete(f"/v1/jobs/{target['id']}")
    assert extract_result(target) == expected
    if role in ("api", "redis"):
        return bool(targets) and datetime.fromisoformat(target["finished_at"]) > killed_at
    return target["attempts"] > 1


def interrupt_storage(service, storage, seconds, expected):
    """Interrupt `storage` for `seconds`. Return whether the job finished after it returned."""
    client = service.client
    target = submit_until_accepted(client, uuid.uuid4(), TARGET)
    with storage.make_unavailable():
        time.sleep(seconds)
        restored_at = datetime.now(UTC)
    target = client.wait_for_job(target, 120)
    client.delete(f"/v1/jobs/{target['id']}")
    assert extract_result(target) == expected
    return datetime.fromisoformat(target["finished_at"]) > restored_at


def respond_slowly(request):
    time.sleep(0.3)
    name = request.headers["webhook-id"]
    is_first = sum(one.headers["webhook-id"] == name for one in request.server.received) == 1
    request.reply(503 if is_first and int(request.path[1:]) % 5 == 0 else 204)


def assert_webhooks_delivered(client, receiver, jobs):
    wait_until(lambda: client.get_metrics()["exemplar_webhooks_pending",] == 0, 120)
    for job in jobs:
        webhook, requests = client.get_job(job["id"])["webhook"], receiver.get_requests_for(job)
        assert webhook["status"] == "delivered"
        assert {request.headers["webhook-id"] for request in requests} == {webhook["id"]}
        (body,) = {request.body for request in requests}
        assert json.loads(body)["data"]["status"] == job["status"]
    assert len({request.headers["webhook-id"] for request in receiver.received}) == len(jobs)
    print("webhooks by arrivals:", Counter(len(receiver.get_requests_for(job)) for job in jobs))


def assert_no_orphan_is_left(service, storage):
    def storage_contains_only(blob_ids):
        # Expire a killed writer's staged blobs and reservations now, instead of after minutes.
        for key in redis.keys("exemplar:upload:*"):
            redis.zadd("exemplar:expiry", {key: 0}, xx=True)
        for handle in redis.zrange("exemplar:staged", 0, -1):
            redis.zadd("exemplar:staged", {handle: 0}, xx=True)
        return storage.blob_ids() == blob_ids

    with Redis.from_url(service.redis_url) as redis:
        referenced_ids = list_referenced_blob_ids(redis)
        assert referenced_ids
        wait_until(partial(storage_contains_only, referenced_ids), 60)
        for kind in ("job", "dataset"):
            for key in redis.keys(f"exemplar:{kind}:*"):
                service.client.delete(f"/v1/{kind}s/{key.decode().rpartition(':')[2]}")
        wait_until(lambda: storage_contains_only(set()) and not list_job_keys(redis), 60)


@pytest.mark.parametrize(
    ("kind", "n_jobs", "n_rounds", "away_seconds", "settings"),
    [
        pytest.param("directory", 40, 1, 1, {"lease_seconds": 2, "erase_seconds": 60}, id="short"),
        pytest.param("directory", 500, 8, 15, {"workers": 2}, id="full", marks=pytest.mark.long),
        pytest.param("s3", 500, 8, 15, {"workers": 2}, id="s3", marks=pytest.mark.long),
    ],
)
def test_no_job_is_lost_stuck_or_changed(
    kind, n_jobs, n_rounds, away_seconds, settings, tmp_path, monkeypatch
):
    generator, requests = random.Random(0), build_workload(n_jobs)
    roles = [*ROLES * n_rounds, "all", "storage"]
    generator.shuffle(roles)
    with (
        open_test_storage(kind, tmp_path, monkeypatch) as storage,
        Receiver(respond_slowly) as receiver,
        serve(
            storage_url=storage.url,
            webhook_prefixes=receiver.url,
            webhook_secret=SECRET,
            **settings,
        ) as service,
        ThreadPoolExecutor(N_SENDERS) as senders,
    ):
        client = service.client
        reference_job, *reference_jobs = [
            client.wait_for_job(submit_until_accepted(client, uuid.uuid4(), request))
            for request in (TARGET, *requests)
        ]
        for job in (reference_job, *reference_jobs):
            client.delete(f"/v1/jobs/{job['id']}")

        def send(number):
            url = f"{receiver.url}/{number}"
            return submit_until_accepted(client, number, requests[number], webhook_url=url)

        sending = []
        for round_index, role in enumerate(roles):
            numbers = range(
                round_index * n_jobs // len(roles), (round_index + 1) * n_jobs // len(roles)
            )
            sending += [senders.submit(send, number) for number in numbers]
            if role == "storage":
                fault = partial(interrupt_storage, service, storage, away_seconds)
            else:
                fault = partial(kill_during_job, service, role, generator)
            wait_until(partial(fault, extract_result(reference_job)), 120)
        ids = [future.result()["id"] for future in sending]

        jobs = [client.wait_for_job(client.get_job(job_id), 120) for job_id in ids]
        lost_attempts = client.get_metrics()["exemplar_lost_attempts_total",]
        print("hits:", Counter(roles), "lost attempts:", lost_attempts)
        assert lost_attempts >= sum(role not in ("api", "redis", "storage") for role in roles)
        assert [extract_result(job) for job in jobs] == [
            extract_result(job) for job in reference_jobs
        ]
        listed = assert_status(client.get("/v1/jobs?limit=1000"), 200)["items"]
        assert sorted(job["id"] for job in listed) == sorted(set(ids))
        assert len(listed) == n_jobs
        assert_webhooks_delivered(client, receiver, jobs)
        assert_no_orphan_is_left(service, storage)
