"""gzip for request bodies, within the size limits, and for large text responses."""

import gzip
import json

import numpy as np
import pytest

from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    build_points_job,
    encode_npy,
    extract_result,
    generate_points,
)
from tests.support.client import assert_status
from tests.support.service import start_api

MIB = 1024**2
LIMIT = 3 * MIB
GZIPPED = {"Content-Encoding": "gzip"}
PLAIN = json.dumps(TWO_PAIRS).encode()
COMPRESSED = gzip.compress(PLAIN, mtime=0)
PATHS = ("/v1/jobs", "/v1/batches", "/v1/datasets")


@pytest.fixture(scope="module")
def strict_api(service):
    with start_api(service.redis_url, max_body_bytes=LIMIT, max_upload_bytes=LIMIT) as api:
        yield api


@pytest.fixture(scope="module")
def large_job(client):
    """Its result takes several steps to compress."""
    rows = {"input": {"dataset": client.upload_dataset(encode_npy(generate_points(60_000)))["id"]}}
    return client.run_job(rows, f"/v1/jobs/{client.run_job(TWO_PAIRS)['id']}/predict")


@pytest.fixture(scope="module")
def make_gzip_bomb():
    return gzip.compress(bytes(16 * MIB)) * 128


def post_gzipped(client, path, plain, **headers):
    return client.post(path, content=gzip.compress(plain, 1), headers=GZIPPED | headers)


def test_gzipped_request_gives_the_same_result(client):
    def run_gzipped(request, path):
        job = assert_status(post_gzipped(client, path, json.dumps(request).encode()), 202)
        return client.wait_for_job(client.get_job(job["job_ids"][0]) if "job_ids" in job else job)

    request = build_points_job(200)
    job = client.run_job(request)
    assert extract_result(run_gzipped(request, "/v1/jobs")) == extract_result(job)
    assert extract_result(run_gzipped({"jobs": [request]}, "/v1/batches")) == extract_result(job)
    rows, path = build_points_job(60_000, seed=1), f"/v1/jobs/{job['id']}/predict"
    assert extract_result(run_gzipped(rows, path)) == extract_result(client.run_job(rows, path))


@pytest.mark.parametrize("file", [encode_npy(np.eye(3)), b"a,b\n1,2\n3,4\n5,6\n"])
def test_upload_accepts_gzip_content_encoding(client, file):
    assert assert_status(post_gzipped(client, "/v1/datasets", file), 201)["n_rows"] == 3


def test_gzip_body_of_several_batches_is_complete(client):
    rows = np.random.default_rng(0).normal(size=(1000, 400))
    compressed = assert_status(post_gzipped(client, "/v1/datasets", encode_npy(rows)), 201)
    jobs = [
        client.run_job({"input": {"dataset": one["id"]}})
        for one in (compressed, client.upload_dataset(encode_npy(rows)))
    ]
    assert extract_result(jobs[0]) == extract_result(jobs[1])


def test_multi_member_gzip_is_accepted_byte_by_byte(client):
    compressed = gzip.compress(PLAIN[:9]) + gzip.compress(b"") + gzip.compress(PLAIN[9:])
    for content in (compressed, (bytes([byte]) for byte in compressed)):
        assert_status(client.post("/v1/jobs", content=content, headers=GZIPPED), 202)


def test_idempotency_fingerprint_ignores_gzip(client):
    key = {"Idempotency-Key": "zipped or not"}
    first = assert_status(client.post("/v1/jobs", content=PLAIN, headers=key), 202)
    assert (
        assert_status(post_gzipped(client, "/v1/jobs", PLAIN, **key), 200, 202)["id"] == first["id"]
    )
    assert_problem(
        post_gzipped(client, "/v1/jobs", PLAIN + b" ", **key), 409, "idempotency_conflict"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short"),
        (COMPRESSED[:20], "cut short"),
        (COMPRESSED[:-1], "cut short"),
        (COMPRESSED + COMPRESSED[:5], "cut short"),
        (PLAIN, "not gzip"),
        (COMPRESSED + PLAIN, "damaged"),
        (COMPRESSED[:-8] + bytes(4) + COMPRESSED[-4:], "damaged"),
        (gzip.compress(b"") * 1001, "tiny gzip files"),
    ],
)
def test_a_broken_stream_is_refused(client, content, cause):
    for path in PATHS:
        response = client.post(path, content=content, headers=GZIPPED)
        assert cause in assert_problem(response, 400, "invalid_gzip")["detail"]


@pytest.mark.parametrize("encoding", ["br", "deflate", "gzip, gzip"])
def test_another_encoding_is_refused(client, encoding):
    for path in PATHS:
        response = client.post(path, content=COMPRESSED, headers={"Content-Encoding": encoding})
        assert encoding in assert_problem(response, 415, "unsupported_encoding")["detail"]
        assert response.headers["accept-encoding"] == "gzip"


def test_the_limit_is_on_the_inflated_size(strict_api):
    assert_status(post_gzipped(strict_api.client, "/v1/jobs", PLAIN.ljust(LIMIT)), 202)
    response = post_gzipped(strict_api.client, "/v1/jobs", PLAIN.ljust(LIMIT + 1))
    assert "max_body_bytes" in assert_problem(response, 413, "limit_exceeded")["detail"]


@pytest.mark.parametrize("path", PATHS)
def test_a_bomb_is_inflated_no_further_than_the_limit(strict_api, make_gzip_bomb, path):
    memory = strict_api.get_resident_bytes()
    response = strict_api.client.post(path, content=make_gzip_bomb, headers=GZIPPED)
    inflated = assert_problem(response, 413, "limit_exceeded")["errors"][0]["message"].split()[0]
    assert LIMIT < int(inflated.replace(",", "")) <= LIMIT + MIB
    assert strict_api.get_resident_bytes() < memory + 50 * MIB


def test_upload_above_the_compression_ratio_is_rejected(client, make_gzip_bomb):
    response = client.post("/v1/datasets", content=make_gzip_bomb, headers=GZIPPED)
    assert "max_unpack_ratio" in assert_problem(response, 413, "limit_exceeded")["detail"]


@pytest.mark.parametrize("path", ["/v1/jobs/{}", "/v1/jobs/{}/result.csv", "/openapi.json"])
def test_a_large_text_is_the_same_gzipped(client, large_job, path):
    plain, compressed = (
        client.get(path.format(large_job["id"]), headers={"Accept-Encoding": accepted})
        for accepted in ("identity", "gzip")
    )
    assert compressed.headers["content-encoding"] == "gzip"
    assert compressed.content == plain.content
    assert compressed.num_bytes_downloaded < 0.6 * plain.num_bytes_downloaded
    assert compressed.headers["vary"] == plain.headers["vary"] == "Accept-Encoding"


@pytest.mark.parametrize(
    ("accepted", "encoding"),
    [
        ("br, GZIP;q=0.5", "gzip"),
        ("*", "gzip"),
        ("", None),
        ("br", None),
        ("gzip;q=0", None),
        ("*, gzip; q=0.0", None),
    ],
)
def test_accept_encoding_is_honoured(client, accepted, encoding):
    response = client.get("/openapi.json", headers={"Accept-Encoding": accepted})
    assert response.headers.get("content-encoding") == encoding


def test_images_and_small_bodies_are_not_compressed(client):
    job = client.run_job(TWO_PAIRS)
    for name in ("", "/result.csv", "/plot.png"):
        response = client.get(f"/v1/jobs/{job['id']}{name}", headers={"Accept-Encoding": "gzip"})
        assert response.status_code == 200
        assert "content-encoding" not in response.headers
