"""The memory budget, and hostile input to a service whose processes have a memory limit."""

import gzip
import io
import json

import numpy as np
import pytest

from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    build_points_job,
    encode_npy,
    generate_points,
)
from tests.support.service import EXEMPLAR, serve, start_api

MIB = 1024**2
# Linux counts every private, writable mapping against this, used or not.
LIMITED_COMMAND = ["sh", "-c", f'ulimit -d {3 * MIB} && exec "$@"', "sh", *EXEMPLAR]
TIMEOUT_SECONDS = 20


@pytest.fixture(scope="module")
def limited_service():
    with serve(
        command=LIMITED_COMMAND, max_unpacked_bytes=64 * MIB, job_memory_bytes=200 * MIB
    ) as service:
        service.client.timeout = TIMEOUT_SECONDS
        yield service
        service.client.compute_result(TWO_PAIRS)
        assert service.get_events("process_died") + service.get_events("job_crashed") == []


def build_truncated_npy(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return file.getvalue() + bytes(64)


def encode_job(**fields):
    return json.dumps({**TWO_PAIRS, **fields})


def build_nested_json(depth):
    return "[" * depth + "]" * depth


LARGE_INDEX_EDGE = {"edges": {"source": [0], "target": [10**12], "similarity": [1]}}
OVERSIZED_REQUESTS = {
    "gzip bomb": ("datasets", gzip.compress(b"0\n" * 8 * MIB) * 1000, "max_unpacked_bytes"),
    "false npy header": ("datasets", build_truncated_npy((10**6, 10**6)), "max_columns"),
    "short npy": ("datasets", build_truncated_npy((10**6, 100)), "bytes"),
    "wide table": ("datasets", b"1," * 30_000 + b"1\n", "max_columns"),
    "brackets": ("jobs", build_nested_json(100_000), "object"),
    "brackets as points": (
        "jobs",
        f'{{"input": {{"points": {build_nested_json(10**6)}}}}}',
        "nest",
    ),
    "deep metadata": (
        "jobs",
        encode_job(metadata={"a": json.loads(build_nested_json(50))}),
        "max_nesting",
    ),
    "big metadata": ("jobs", encode_job(metadata={"a": "x" * MIB}), "max_metadata_bytes"),
    "far edge": ("jobs", encode_job(input=LARGE_INDEX_EDGE), "max_rows"),
    "wide points": ("jobs", encode_job(input={"points": [[0] * 30_000]}), "max_columns"),
    "long string": ("jobs", encode_job(input={"strings": ["x" * MIB]}), "max_string_length"),
    "iterations": ("jobs", encode_job(parameters={"max_iter": 10**9}), "max_iterations"),
    "search": (
        "jobs",
        encode_job(variant="genetic", parameters={"generations": 10**6}),
        "max_search",
    ),
    "time-out": ("jobs", encode_job(timeout_seconds=1e300), "max_timeout_seconds"),
    "ttl": ("jobs", encode_job(ttl_seconds=10**15), "max_ttl_seconds"),
    "batch": ("batches", json.dumps({"jobs": [TWO_PAIRS] * 1001}), "max_batch_jobs"),
}


@pytest.mark.parametrize("name", OVERSIZED_REQUESTS)
def test_oversized_request_gets_a_short_error_naming_the_limit(limited_service, name):
    route, content, cause = OVERSIZED_REQUESTS[name]
    response = limited_service.client.post(f"/v1/{route}", content=content)
    assert response.status_code in (400, 413, 422), response.text
    assert cause in response.json()["detail"]
    assert len(response.content) < 1000


def test_table_over_the_budget_is_rejected_before_parsing(limited_service):
    children = limited_service.get_descendants("child")
    response = limited_service.client.post("/v1/datasets", content=iter([b"1,2,3,4\n" * MIB] * 34))
    assert ".npy" in assert_problem(response, 422, "memory_budget_exceeded")["detail"]
    assert all(child.is_running() for child in children)


def test_job_over_the_budget_fails_once_with_a_hint(limited_service):
    dataset = limited_service.client.upload_dataset(
        encode_npy(generate_points(40_000, n_columns=50))
    )
    parameters = {"textbook": True, "preference": -1e6}
    failed = limited_service.client.run_job(
        {"input": {"dataset": dataset["id"]}, "parameters": parameters}
    )
    assert (failed["error"]["code"], failed["attempts"]) == ("memory_budget_exceeded", 1)
    assert "Omit `textbook`" in failed["error"]["detail"]
    limited_service.client.compute_result(build_points_job(2000))


@pytest.mark.long
def test_untracked_allocation_over_the_budget_is_stopped(limited_service):
    rows = gzip.compress((b"1," * 999 + b"1\n") * 5000) * 150
    with start_api(limited_service.redis_url, max_unpack_ratio=2000) as permissive_api:
        assert_problem(
            permissive_api.client.post("/v1/datasets", content=rows), 422, "memory_budget_exceeded"
        )


@pytest.mark.long
def test_error_names_a_text_column_over_2_gb(client):
    rows = b"".join(b"%d,%b%d\n" % (row % 7, b"word" * 240, row) for row in range(2000))
    response = client.post("/v1/datasets", content=iter([b"k,note\n", *[rows] * 1150]))
    assert "'note' holds more than 2 GB" in assert_problem(response, 422, "invalid_file")["detail"]
