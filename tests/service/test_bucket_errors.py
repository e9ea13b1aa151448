"""A misconfigured bucket is rejected with a message that names the cause."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from exemplar_jobs.blob_storage.bucket import Bucket
from exemplar_jobs.blob_storage.interface import StorageUnavailableError
from tests.service.workload import assert_problem, encode_npy, generate_points
from tests.support.s3_server import BUCKET, S3Server
from tests.support.service import start_api

CONTENT = encode_npy(generate_points(100, n_columns=100))
PROBE_LISTING = (
    "<ListBucketResult><Contents><Key>store/probe/0</Key><Size>0</Size>"
    "<LastModified>2027-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>"
)


def build_error(status, code):
    return status, f"<Error><Code>{code}</Code><Message>confidential</Message></Error>"


class ScriptedS3(BaseHTTPRequestHandler):
    """Answers with the server's `replies`, by method, for errors that SeaweedFS cannot give."""

    def send_reply(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.server.replies[self.command]
        self.send_response(status)
        self.send_header("ETag", '"0"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = do_POST = send_reply  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted_replies(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedS3) as server:
        server.replies = {"PUT": (200, ""), "GET": (200, PROBE_LISTING)}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        yield server.replies
        server.shutdown()


@pytest.mark.parametrize(
    ("method", "reply", "expected"),
    [
        ("PUT", build_error(301, "PermanentRedirect"), "AWS_REGION"),
        ("PUT", build_error(400, "AuthorizationHeaderMalformed"), "AWS_REGION"),
        ("PUT", build_error(400, "ExpiredToken"), "token has expired"),
        ("PUT", build_error(403, "InvalidAccessKeyId"), "refuses the credentials"),
        ("PUT", build_error(403, "RequestTimeTooSkewed"), "clock"),
        ("PUT", build_error(404, "NoSuchBucket"), "does not exist"),
        ("PUT", build_error(400, "InvalidRequest"), "the error InvalidRequest"),
        ("PUT", build_error(403, "AccessDenied"), "permission to put"),
        ("GET", build_error(403, "AccessDenied"), "permission to list"),
        ("POST", build_error(403, "AccessDenied"), "permission to delete"),
        (
            "POST",
            (
                200,
                "<DeleteResult><Error><Key>store/probe/0</Key><Code>AccessDenied</Code>"
                "<Message>Access Denied</Message></Error></DeleteResult>",
            ),
            "permission to delete",
        ),
    ],
)
def test_an_error_of_s3_is_named(scripted_replies, method, reply, expected):
    scripted_replies[method] = reply
    with pytest.raises(StorageUnavailableError, match=expected) as raised:
        Bucket("s3://bucket/store").write("blob", 0, [b"content"])
    assert "confidential" not in str(raised.value)


@pytest.fixture
def s3_server(monkeypatch):
    with S3Server() as server:
        for name, value in server.environment_variables.items():
            monkeypatch.setenv(name, value)
        yield server


def assert_bucket_rejected(api, expected):
    for response in (api.client.get("/readyz"), api.client.post("/v1/datasets", content=CONTENT)):
        assert expected in assert_problem(response, 503, "storage_unavailable")["detail"]


@pytest.mark.long
def test_read_only_credentials_are_not_ready(bare_redis, s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "read-only-key")
    with start_api(bare_redis.url, storage_url=s3_server.url) as api:
        assert_bucket_rejected(api, "permission to put")


@pytest.mark.long
def test_a_versioned_bucket_takes_no_data_until_versioning_is_suspended(bare_redis, s3_server):
    def set_versioning(status):
        httpx.put(
            f"{s3_server.environment_variables['AWS_ENDPOINT_URL_S3']}/{BUCKET}?versioning",
            content=f"<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>",
            trust_env=False,
        ).raise_for_status()

    set_versioning("Enabled")
    with start_api(bare_redis.url, storage_url=s3_server.url) as api:
        assert_bucket_rejected(api, "versioning")
        assert not [path for path in s3_server.list_paths() if "/probe/" not in path]
        set_versioning("Suspended")
        api.client.upload_dataset(CONTENT)
