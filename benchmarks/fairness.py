"""Latency of one API key's small batch while another key floods the service."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import msgspec
import numpy as np

from benchmarks.harness import (
    encode_npy,
    format_duration,
    post_json,
    print_heading,
    print_row,
    run_file_job,
    time_call,
)
from tests.core.samples import generate_blobs
from tests.support.client import Client
from tests.support.service import serve

SETTINGS = {"api_keys": "flooding-key,quiet-key", "max_stored_bytes": 2 * 1024**3}
N_JOBS, N_TRIALS, PAUSE_SECONDS = 20, 5, 0.4
TINY_JOB = {"input": {"points": [[0, 0], [0, 1], [0, 2], [9, 7], [9, 8], [9, 9]]}}
NONTERMINATING_PARAMETERS = {"textbook": True, "max_iter": 1_000_000, "convergence_iter": 1_000_000}
# Padded past 2 MiB, so that the batch also counts against the limit on large bodies.
BATCH = msgspec.json.encode({"jobs": [TINY_JOB] * N_JOBS}) + b" " * 3_000_000


def _run_small_batch(client):
    batch = client.post("/v1/batches", content=BATCH).raise_for_status().json()
    while not batch["done"]:
        batch = client.get(f"/v1/batches/{batch['id']}?wait=60").json()
    assert batch["counts"]["succeeded"] == N_JOBS


@contextmanager
def _repeat_concurrently(request, concurrency):
    stop = threading.Event()

    def repeat_request():
        while not stop.is_set():
            assert request().status_code in (200, 201, 202, 429)

    with ThreadPoolExecutor(concurrency) as pool:
        senders = [pool.submit(repeat_request) for _ in range(concurrency)]
        try:
            yield
        finally:
            stop.set()
        for sender in senders:
            sender.result()


def _generate_strings(n_strings, length):
    codes = np.random.default_rng(0).integers(97, 123, (n_strings, length), np.uint8)
    return [bytes(line).decode() for line in codes]


def _occupy_large_consumer(client):
    post_json(
        client,
        "/v1/jobs",
        {"input": {"points": generate_blobs(0, 4000)}, "parameters": NONTERMINATING_PARAMETERS},
    )


def _skip_flood(client, stack):
    pass


def _submit_slow_strings(client, stack):
    job = {"input": {"strings": _generate_strings(1000, 1000)}}
    for _ in range(20):
        post_json(client, "/v1/jobs", job)


def _submit_slow_table(client, stack):
    dataset = client.upload_dataset(
        "\n".join(["text", *_generate_strings(1000, 1000)]).encode(), header=True
    )
    for _ in range(20):
        post_json(client, "/v1/jobs", {"input": {"dataset": dataset["id"], "read_as": "strings"}})


def _fill_queue(client, stack):
    body = msgspec.json.encode({"jobs": [TINY_JOB] * 1000})
    while client.post("/v1/batches", content=body).is_success:
        pass
    stack.enter_context(_repeat_concurrently(partial(client.post, "/v1/batches", content=body), 4))


def _fill_store(client, stack):
    for n_rows in (4_000_000, 60_000, 1000):
        content = encode_npy(np.zeros((n_rows, 2)))
        while client.post("/v1/datasets", content=content).is_success:
            pass


def _repeat_uploads(client, stack):
    lines = (",".join(map(str, line)) for line in np.random.default_rng(0).random((1000, 20)))
    content = ("\n".join(lines) + "\n").encode() * 130
    stack.enter_context(
        _repeat_concurrently(partial(client.post, "/v1/datasets", content=content), 4)
    )


def _repeat_downloads(name, client, stack):
    # The job to export needs the large-job consumer briefly.
    (blocking_job,) = client.get("/v1/jobs").json()["items"]
    client.delete(f"/v1/jobs/{blocking_job['id']}")
    job = run_file_job(
        client, encode_npy(generate_blobs(0, 100_000)), variant="landmark", n_clusters=10
    )
    _occupy_large_consumer(client)
    stack.enter_context(
        _repeat_concurrently(partial(client.get, f"/v1/jobs/{job['id']}/{name}"), 8)
    )


def _open_slow_connections(client, stack):
    head = (
        "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer flooding-key\r\n"
        "Content-Length: 9000000\r\n\r\n"
    )
    for _ in range(32):
        address = client.base_url.host, client.base_url.port
        sender = stack.enter_context(socket.create_connection(address))
        sender.sendall(head.encode() + b" " * 3_000_000)


FLOODS = {
    "only the endless job": _skip_flood,
    "20 jobs of 1,000 strings of 1,000 letters": _submit_slow_strings,
    "the same from an upload, taken for small": _submit_slow_table,
    "batches of 1,000 into a full queue": _fill_queue,
    "a full store": _fill_store,
    "uploads of a 50 MB CSV, 4 at once": _repeat_uploads,
    "exports of 100,000 rows, 8 at once": partial(_repeat_downloads, "result.csv"),
    "plots of 100,000 rows, 8 at once": partial(_repeat_downloads, "plot.png"),
    "32 slow senders": _open_slow_connections,
}


def _measure_latency(flood):
    with serve(**SETTINGS) as service, Client(service.url, "quiet-key") as quiet_client:
        _occupy_large_consumer(service.client)
        with ExitStack() as stack:
            flood(service.client, stack)
            seconds = []
            for _ in range(N_TRIALS):
                time.sleep(PAUSE_SECONDS)
                seconds.append(time_call(partial(_run_small_batch, quiet_client))[0])
        return seconds


def run_suite(_service):
    """Run each flood on a fresh service with two API keys."""
    print_heading(
        "One key's flood, beside an endless job", f"Another's {N_JOBS} jobs: median", "Worst"
    )
    for title, flood in FLOODS.items():
        seconds = _measure_latency(flood)
        print_row(title, format_duration(np.median(seconds)), format_duration(max(seconds)))
