"""Timing of round trips, and Markdown output of the measurements."""

import io
import threading
import time
from contextlib import contextmanager

import msgspec
import numpy as np

from tests.support.client import FINAL_STATUSES

# Fast actions are repeated for this long, and their median time is reported.
_REPEAT_SECONDS, _MAX_REPEATS = 2.0, 25
_ENCODER = msgspec.json.Encoder(enc_hook=lambda array: array.tolist())


def time_call(action):
    """Return (seconds, value) of one call of `action`."""
    started = time.perf_counter()
    value = action()
    return time.perf_counter() - started, value


def measure_median_time(action):
    runs = [time_call(action)]
    while len(runs) < _MAX_REPEATS and (
        sum(run[0] for run in runs) < _REPEAT_SECONDS or len(runs) == 2
    ):
        runs.append(time_call(action))
    return float(np.median([run[0] for run in runs])), runs[-1][1]


def post_json(client, path, request):
    """Encode `request`, which may contain arrays, send it, and decode the response."""
    body, headers = _ENCODER.encode(request), {"Content-Type": "application/json"}
    return msgspec.json.decode(
        client.post(path, content=body, headers=headers).raise_for_status().content
    )


def run_inline_job(client, items, variant="ap", **parameters):
    """Run a job and return its result, including request encoding and response decoding."""
    job = post_json(
        client, "/v1/jobs?wait=60", {"input": items, "variant": variant, "parameters": parameters}
    )
    while job["status"] not in FINAL_STATUSES:
        job = msgspec.json.decode(client.get(f"/v1/jobs/{job['id']}?wait=60").content)
    assert job["status"] == "succeeded", job["error"]
    return job["result"] | {"id": job["id"]}


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def run_file_job(client, file, items=None, variant="ap", **parameters):
    """Upload `file`, run a job on it, and return the result."""
    dataset = client.upload_dataset(file)["id"]
    result = run_inline_job(client, {"dataset": dataset, **(items or {})}, variant, **parameters)
    return result | {"dataset": dataset}


def delete_job_and_dataset(client, result):
    client.delete(f"/v1/jobs/{result['id']}")
    if "dataset" in result:
        client.delete(f"/v1/datasets/{result['dataset']}")


@contextmanager
def track_peak_memory(service):
    """Yield a one-item list that receives the service's peak resident memory, in GB."""
    peak, done = [0.0], threading.Event()

    def sample_memory():
        while not done.wait(0.2):
            peak[0] = max(peak[0], service.get_resident_bytes() / 1e9)

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()
        peak[0] = max(peak[0], service.get_resident_bytes() / 1e9)


def format_duration(seconds):
    if seconds < 0.1:
        return f"{seconds * 1e3:.{1 if seconds < 0.01 else 0}f} ms"
    return f"{seconds:.{2 if seconds < 10 else 1}f} s"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*names):
    print()
    print_row(*names)
    print("|---" * len(names) + "|")
