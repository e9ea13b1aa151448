"""A container's CPU quota and memory limit. The limits are files that each test writes."""

import gzip
import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from exemplar_jobs.runtime import cgroups
from exemplar_jobs.runtime.memory import (
    MIB,
    REDIS_MEMORY_FRACTION,
    RESERVED_BYTES,
    compute_memory_limits,
    get_usable_memory,
)
from exemplar_jobs.runtime.settings import Settings
from tests.service.workload import encode_npy, generate_points, wait_for_status
from tests.support.client import wait_until
from tests.support.container import build_cgroup_prefix, write_limits
from tests.support.service import EXEMPLAR, Process, serve, start_api

GIB = 1024 * MIB


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "cgroup")
    return tmp_path


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 300 * MIB}),
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": 300 * MIB}),
        ("3:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 300 * MIB}),
    ],
)
def test_memory_limit_is_read_from_cgroups(cgroup_root, membership, limits):
    write_limits(cgroup_root, membership, limits)
    assert get_usable_memory() == 300 * MIB


@pytest.mark.parametrize(
    ("membership", "limits", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/box", {"pod/box/cpu.max": "400000 100000", "pod/cpu.max": "75000 50000"}, 1.5),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, math.inf),
        (
            "2:cpu,cpuacct:/docker/abc",
            {"cpu,cpuacct/cpu.cfs_quota_us": 300, "cpu,cpuacct/cpu.cfs_period_us": 100},
            3,
        ),
    ],
)
def test_cpu_quota_is_read_from_cgroups(cgroup_root, membership, limits, cores):
    write_limits(cgroup_root, membership, limits)
    assert cgroups.read_cpu_quota() == cores


@pytest.mark.parametrize("n_workers", [1, 2, 4])
@pytest.mark.parametrize("memory", [4 * GIB, 16 * GIB, 512 * GIB])
def test_workers_and_redis_fit_in_memory(memory, n_workers):
    scaled = compute_memory_limits(Settings(), {"host": memory}, {"host": n_workers})
    assert scaled == compute_memory_limits(Settings(workers=n_workers), {"host": memory}, {})
    assert scaled.job_bytes <= scaled.compute_process_bytes <= scaled.worker_bytes - RESERVED_BYTES
    assert n_workers * scaled.worker_bytes + REDIS_MEMORY_FRACTION * memory <= 0.9 * memory + 1


def test_workers_with_limits_of_their_own_divide_only_the_host():
    def get_worker_bytes(n_workers):
        pools = {"host": 32 * GIB, "mine": 8 * GIB}
        return compute_memory_limits(Settings(), pools, {"host": n_workers, "mine": 1}).worker_bytes

    assert get_worker_bytes(1) == get_worker_bytes(4) == 2 * get_worker_bytes(8)


@pytest.mark.long
def test_workers_divide_memory_automatically(bare_redis, tmp_path):
    container = build_cgroup_prefix(tmp_path, {"memory.max": 2 * GIB})
    with ExitStack() as stack:
        client = stack.enter_context(start_api(bare_redis.url)).client
        # Its matrix is rejected before the job allocates, so the whole budget is left.
        request = {"input": {"strings": list(map(str, range(19_000)))}}

        def add_worker():
            command = [*container, *EXEMPLAR, "worker"]
            worker = stack.enter_context(Process(command, redis_url=bare_redis.url))
            worker.wait_for_event("child_warm")

        def get_remaining_budget():
            job = client.run_job(request)
            remaining_mib = job["error"]["detail"].partition("only ")[2].partition(" MiB")[0]
            return int(remaining_mib.replace(",", "")) * MIB

        add_worker()
        single_worker_budget = get_remaining_budget()
        add_worker()
        wait_until(lambda: get_remaining_budget() < single_worker_budget * 0.75)


@pytest.mark.long
def test_a_worker_takes_as_many_threads_as_its_quota_allows(bare_redis, tmp_path):
    command = [*build_cgroup_prefix(tmp_path, {"cpu.max": "50000 100000"}), *EXEMPLAR, "worker"]
    with Process(command, redis_url=bare_redis.url) as worker:
        assert worker.wait_for_event("child_warm")[0]["n_threads"] == 1


def test_without_a_quota_every_core_is_used(service):
    cores = min(len(os.sched_getaffinity(0)), cgroups.read_cpu_quota())
    expected = int(os.environ.get("NUMBA_NUM_THREADS", math.ceil(cores)))
    assert service.get_events("child_warm")[0]["n_threads"] == expected


@pytest.mark.long
def test_small_job_is_requeued_when_both_jobs_exceed_memory(tmp_path):
    with serve(
        command=[*build_cgroup_prefix(tmp_path, {"memory.max": 2 * GIB}), *EXEMPLAR]
    ) as service:
        client = service.client
        endless = {"textbook": True, "max_iter": 10**6, "convergence_iter": 10**6}
        dataset = client.upload_dataset(encode_npy(generate_points(5500, n_columns=50)))
        parameters = {**endless, "preference": -1e6}
        large = client.submit_job({"input": {"dataset": dataset["id"]}, "parameters": parameters})
        wait_until(lambda: (client.get_job(large["id"])["progress"] or {}).get("iteration"), 120)
        table = gzip.compress((b"1.5," * 99 + b"1\n") * 10_000) * 34
        with ThreadPoolExecutor() as pool:
            upload = pool.submit(client.upload_dataset, table, header=False)
            wait_until(lambda: upload.done() or service.get_events("job_moved_to_large_queue"), 120)
            assert [e["reason"] for e in service.get_events("job_moved_to_large_queue")] == [
                "memory"
            ]
            wait_for_status(client, large, "running", attempts=1)
            client.delete(f"/v1/jobs/{large['id']}")
            assert upload.result()["n_rows"] == 340_000
