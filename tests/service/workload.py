"""Requests for the service's tests, and views of the store."""

import io
import signal
from contextlib import contextmanager, suppress

import numpy as np
import psutil

from tests.support.client import wait_until

TWO_PAIRS = {"input": {"points": [[0, 0], [0, 1], [9, 9], [9, 8]]}}
# What a store without jobs holds, apart from RQ's register of workers.
IDLE_KEYS = {"exemplar:state", "exemplar:metrics", "exemplar:presence", "rq:queues"}


def generate_points(n_rows, seed=0, n_columns=2):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns)).round(4)


def build_points_job(n_rows, seed=0, **fields):
    return {"input": {"points": generate_points(n_rows, seed).tolist()}, **fields}


def build_endless_job(**fields):
    """A large job that outlasts any test."""
    parameters = {"textbook": True, "max_iter": 1_000_000, "convergence_iter": 1_000_000}
    return build_points_job(4000, parameters=parameters, **fields)


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def wait_for_status(client, job, status, attempts=None):
    def reached():
        latest = client.get_job(job["id"])
        return latest["status"] == status and attempts in (None, latest["attempts"]) and latest

    return wait_until(reached, 60)


@contextmanager
def start_running_job(client):
    """An endless job that occupies a large lane."""
    job = client.submit_job(build_endless_job())
    try:
        yield wait_for_status(client, job, "running")
    finally:
        client.delete(f"/v1/jobs/{job['id']}")


@contextmanager
def suspend_processes(processes):
    """Suspend `processes`, which makes them unresponsive, as during a long kernel call."""
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGCONT)


@contextmanager
def block_small_consumer(service):
    """Occupy the large consumer with an endless job, and block the small one on its next job."""
    with start_running_job(service.client):
        # Only a ready compute process takes a job.
        service.client.compute_result(TWO_PAIRS)
        with suspend_processes(service.get_descendants("small child")):
            yield


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def list_job_keys(redis):
    """The keys that exist because of jobs, datasets or batches."""
    keys = {key.decode() for key in redis.scan_iter(count=1000)}
    return {key for key in keys - IDLE_KEYS if not key.startswith("rq:worker")}


def get_stored_bytes(redis):
    return int(redis.hget("exemplar:state", "stored_bytes") or 0)


def assert_problem(response, status, code):
    """The response's problem, which must be well formed and as expected."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert (body["status"], body["code"]) == (status, code), body
    return body


def extract_result(job):
    """Return the parts of a result that must not depend on when or where the job ran."""
    assert job["status"] == "succeeded", job
    return {name: value for name, value in job["result"].items() if name != "seconds"}
