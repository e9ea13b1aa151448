"""Latency of small jobs, batches, polling and restarts, and a large job's overhead."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import numpy as np
from sklearn.cluster import AffinityPropagation

from benchmarks.harness import (
    delete_job_and_dataset,
    encode_npy,
    format_duration,
    measure_median_time,
    post_json,
    print_heading,
    print_row,
    run_file_job,
    run_inline_job,
    time_call,
)
from benchmarks.inputs import load_named_input
from benchmarks.peers import time_scikit_learn
from tests.core.samples import generate_blobs
from tests.support.client import Client, wait_until
from tests.support.service import serve


def _print_comparison(workload, seconds, baseline, baseline_seconds):
    print_row(
        workload,
        format_duration(seconds),
        baseline,
        format_duration(baseline_seconds),
        f"{seconds / baseline_seconds:.2f}",
    )


def _benchmark_small_job(client):
    title, points, _ = load_named_input("wine")
    job = partial(run_inline_job, client, {"points": points})
    sklearn_seconds = measure_median_time(partial(time_scikit_learn, points))[0]
    _print_comparison(
        title, measure_median_time(job)[0], "scikit-learn in process", sklearn_seconds
    )
    nonterminating = {"textbook": True, "max_iter": 100_000, "convergence_iter": 100_000}
    long_job = post_json(
        client,
        "/v1/jobs",
        {"input": {"points": generate_blobs(0, 20_000)}, "parameters": nonterminating},
    )
    wait_until(lambda: (client.get_job(long_job["id"])["progress"] or {}).get("iteration"))
    _print_comparison(
        "the same, while a long job runs",
        measure_median_time(job)[0],
        "scikit-learn in process",
        sklearn_seconds,
    )
    assert client.post(f"/v1/jobs/{long_job['id']}/cancel").json()["status"] == "cancelled"


def _benchmark_batch(client):
    inputs = [generate_blobs(seed, 50) for seed in range(1000)]

    def run_batch():
        batch = post_json(
            client, "/v1/batches", {"jobs": [{"input": {"points": points}} for points in inputs]}
        )
        while not batch["done"]:
            batch = client.get(f"/v1/batches/{batch['id']}?wait=60").json()
        query, results = {"batch": batch["id"], "include": "result", "limit": 1000}, []
        while query:
            page = msgspec.json.decode(client.get("/v1/jobs", params=query).content)
            results += [job["result"]["labels"] for job in page["items"]]
            query = page["next_cursor"] and query | {"cursor": page["next_cursor"]}
        assert len(results) == len(inputs)

    seconds, workload = (
        measure_median_time(run_batch)[0],
        "1,000 jobs of 50 x 2, with their results",
    )
    _print_comparison(
        workload,
        seconds,
        "a scikit-learn loop",
        time_call(lambda: [time_scikit_learn(points) for points in inputs])[0],
    )
    default_seconds = time_call(
        lambda: [AffinityPropagation(random_state=0).fit(points) for points in inputs]
    )[0]
    _print_comparison(
        "the same", seconds, "the loop at scikit-learn's own defaults", default_seconds
    )


def _benchmark_overhead(client):
    """Measure the time outside the core's stages. One cluster keeps those stages short."""
    rng = np.random.default_rng(0)
    for values in (
        generate_blobs(0, 1_000_000),
        rng.integers(256, size=(70_000, 784), dtype=np.uint8),
        rng.random((70_000, 784), np.float32),
    ):
        job = partial(run_file_job, client, encode_npy(values), variant="landmark", n_clusters=1)
        seconds, result = time_call(job)
        delete_job_and_dataset(client, result)
        core_seconds = sum(result["seconds"].values()) - result["seconds"]["input"]
        workload = f"{len(values):,} x {values.shape[1]} of {values.dtype}, outside the core"
        _print_comparison(workload, seconds - core_seconds, "the whole round trip", seconds)


def _benchmark_polling(service):
    job = run_inline_job(service.client, {"points": [[0], [1]]})["id"]
    values = np.random.default_rng(0).random((100, 3300)).tolist()
    body = msgspec.json.encode({"input": {"distance": values * 33}})

    def time_poll():
        return time_call(partial(service.client.get_job, job))[0]

    idle_times, busy_times = [time_poll() for _ in range(1000)], []
    with ThreadPoolExecutor(1) as pool, Client(service.url) as sender:
        submission = pool.submit(
            sender.post, "/v1/jobs", content=body, headers={"Content-Type": "application/json"}
        )
        while not submission.done():
            busy_times.append(time_poll())
        service.client.delete(f"/v1/jobs/{submission.result().raise_for_status().json()['id']}")
    workload = f"p99 of a poll during a {len(body) / 1e6:.0f} MB JSON submission"
    _print_comparison(
        workload, np.quantile(busy_times, 0.99), "p99 when idle", np.quantile(idle_times, 0.99)
    )


def _benchmark_restart():
    def start_and_stop():
        with serve(warm=False) as service:
            wait_until(service.client.is_ready)
            return time_call(service.stop)[0]

    start_times = [
        total_seconds - stop_seconds
        for total_seconds, stop_seconds in (time_call(start_and_stop) for _ in range(5))
    ]
    imports = partial(subprocess.run, [sys.executable, "-c", "import numba, fastapi"], check=True)
    _print_comparison(
        "`serve` until ready",
        np.median(start_times),
        "importing Numba and FastAPI",
        measure_median_time(imports)[0],
    )


def run_suite(service):
    print_heading("Work", "Time", "Against", "Its time", "Ratio")
    _benchmark_small_job(service.client)
    _benchmark_batch(service.client)
    _benchmark_overhead(service.client)
    _benchmark_polling(service)
    _benchmark_restart()
