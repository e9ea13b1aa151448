"""10,000 jobs come and expire, and leave no trace."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from tests.service.workload import (
    build_points_job,
    encode_npy,
    generate_points,
    get_stored_bytes,
    list_job_keys,
)
from tests.support.client import assert_status, wait_until
from tests.support.service import serve, start_api

MIB = 1024**2
ROLES = ("api", "worker", "small child", "large child", "redis")


def send_round(client, n_jobs, label):
    """Lone jobs with idempotency keys, a batch, a dataset, a prediction and an export."""

    def run(number):
        request = build_points_job(20 + number % 40, number, ttl_seconds=3)
        headers = {"Idempotency-Key": f"{label} {number}"}
        return assert_status(client.post("/v1/jobs?wait=60", json=request, headers=headers), 200)[
            "status"
        ]

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, range(n_jobs // 2))) == {"succeeded"}
    requests = [build_points_job(30, seed, ttl_seconds=3) for seed in range(n_jobs // 2)]
    batch = client.submit_job({"jobs": requests}, "/v1/batches")
    batch = assert_status(client.get(f"/v1/batches/{batch['id']}?wait=60"), 200)
    assert batch["counts"]["succeeded"] == len(requests)

    dataset = client.upload_dataset(encode_npy(generate_points(100, n_columns=50)))
    job = client.run_job({"input": {"dataset": dataset["id"]}})
    path = f"/v1/jobs/{job['id']}"
    client.compute_result(
        {"input": {"dataset": dataset["id"]}, "ttl_seconds": 3}, f"{path}/predict"
    )
    assert client.get(f"{path}/result.csv").is_success
    client.delete(path)
    client.delete(f"/v1/datasets/{dataset['id']}")


def measure_resident_memory(service):
    return {role: service.get_descendants(role)[0].memory_info().rss / MIB for role in ROLES}


@pytest.mark.long
def test_memory_is_flat_and_redis_returns_to_idle():
    n_rounds, n_jobs = 10, 1000
    with serve() as service, Redis.from_url(service.redis_url) as redis:
        send_round(service.client, n_jobs, "warm-up")
        before = measure_resident_memory(service)
        for number in range(n_rounds):
            send_round(service.client, n_jobs, number)
        with start_api(service.redis_url, dataset_ttl_seconds=3) as api:
            api.client.upload_dataset(encode_npy(generate_points(100, n_columns=50)))
        wait_until(lambda: not list_job_keys(redis), interval_seconds=0.2)
        assert get_stored_bytes(redis) == 0

        after = measure_resident_memory(service)
        print({role: f"{before[role]:.1f} -> {after[role]:.1f} MiB" for role in ROLES})
        print("keys:", sorted(key.decode() for key in redis.scan_iter()))
        assert {role: after[role] for role in ROLES if after[role] > before[role] + 10} == {}
