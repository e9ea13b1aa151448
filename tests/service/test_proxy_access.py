"""A proxy must not publish a service that has no API keys."""

import shutil
import socket
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.service.workload import TWO_PAIRS, assert_problem
from tests.support.client import Client, assert_status, wait_until
from tests.support.examples import FENCE
from tests.support.service import EXEMPLAR, Process, start_api
from tests.support.shared import ROOT

# Only what it takes to run from a temporary directory. The timeouts are nginx's defaults.
NGINX_CONFIG = """
user root root; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
  server {{ listen 127.0.0.1:{port}; {location} }}
}}
"""
(DOCUMENTED_LOCATION,) = [
    code
    for _, language, _, code in FENCE.findall((ROOT / "docs/operations.md").read_text())
    if language == "nginx"
]
HEADERLESS_LOCATION = (
    "location /exemplar/ { proxy_pass http://127.0.0.1:8000/; proxy_http_version 1.0; }"
)


@pytest.fixture(scope="module")
def keyless_api(redis_server):
    with start_api(redis_server.url) as api:
        yield api


@contextmanager
def start_nginx(api, directory, location=DOCUMENTED_LOCATION, prefix="/exemplar"):
    """Yield a client without a key, whose requests reach `api` through nginx."""
    if not shutil.which("nginx"):
        pytest.skip("needs nginx")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    location = location.replace("http://127.0.0.1:8000", api.url)
    (directory / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, location=location))
    with (
        Process(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"]),
        Client(f"http://127.0.0.1:{port}{prefix}") as client,
    ):

        def is_listening():
            with suppress(httpx.ConnectError):
                return client.get("/healthz")

        wait_until(is_listening)
        yield client


@pytest.mark.parametrize(
    "location", [DOCUMENTED_LOCATION, HEADERLESS_LOCATION], ids=["documented", "headerless"]
)
def test_nginx_cannot_list_or_delete_jobs_without_keys(keyless_api, tmp_path, location):
    job = keyless_api.client.submit_job(TWO_PAIRS)
    with start_nginx(keyless_api, tmp_path, location) as client:
        for headers in ({}, {"Host": "localhost", "X-Forwarded-For": "", "X-Forwarded-Prefix": ""}):
            for method, path in [("GET", "/v1/jobs"), ("DELETE", f"/v1/jobs/{job['id']}")]:
                assert_problem(
                    client.request(method, path, headers=headers), 403, "proxy_not_allowed"
                )
    assert keyless_api.client.get_job(job["id"])["status"] == "queued"


def test_documented_location_requires_a_key(bare_redis, tmp_path):
    with start_api(bare_redis.url, api_keys="key") as api, start_nginx(api, tmp_path) as client:
        assert_problem(client.get("/v1/jobs"), 401, "unauthorized")
        client.headers["Authorization"] = "Bearer key"
        response = client.post("/v1/jobs", json=TWO_PAIRS)
        assert (
            response.headers["location"]
            == f"/exemplar/v1/jobs/{assert_status(response, 202)['id']}"
        )


def test_allow_unauthenticated_admits_a_proxy(bare_redis, tmp_path):
    with (
        start_api(bare_redis.url, allow_unauthenticated=True, root_path="/exemplar") as api,
        start_nginx(api, tmp_path) as client,
    ):
        assert client.submit_job(TWO_PAIRS)["status"] == "queued"


@pytest.mark.parametrize(
    "header_name",
    [
        *("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"),
        *("X-Forwarded-Prefix", "X-Real-IP", "True-Client-IP", "CF-Connecting-IP"),
    ],
)
def test_any_forwarding_header_is_rejected_without_keys(keyless_api, header_name):
    response = keyless_api.client.get("/v1/jobs", headers={header_name: "127.0.0.1"})
    assert header_name.lower() in assert_problem(response, 403, "proxy_not_allowed")["detail"]


def test_root_path_without_keys_fails_at_startup(bare_redis):
    command = [*EXEMPLAR, "api", "--port", "0"]
    with Process(command, redis_url=bare_redis.url, root_path="/exemplar") as process:
        assert process.popen.wait(30) == 1
        assert "EXEMPLAR_ROOT_PATH=/exemplar could read and delete every job" in process.output
