"""Operation behind a proxy: under a path prefix, and within nginx's default timeouts."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from urllib.parse import urljoin

import httpx
import pytest

from tests.service.record_store import TABLE
from tests.service.test_proxy_access import start_nginx
from tests.service.workload import (
    TWO_PAIRS,
    assert_problem,
    encode_npy,
    generate_points,
    list_job_keys,
    suspend_processes,
)
from tests.support.client import Client, assert_status, wait_until
from tests.support.service import EXEMPLAR, build_environment, serve, start_api

NGINX_LOCATION = """
location /tools/exemplar/ {
  proxy_pass http://127.0.0.1:8000/;
  proxy_set_header X-Forwarded-Prefix /tools/exemplar;
}
"""


def check_links(client, prefix):
    """Every address that the service gives out leads back to it."""

    def follow(link):
        assert link.startswith(f"{prefix}/")
        return client.get(urljoin(str(client.base_url), link)).raise_for_status()

    for response in (
        client.post("/v1/jobs", json=TWO_PAIRS),
        client.post("/v1/batches", json={"jobs": [TWO_PAIRS]}),
        client.post("/v1/datasets", content=encode_npy(generate_points(5))),
    ):
        assert follow(response.headers["location"]).json()["id"] == response.json()["id"]
    page = follow(client.get("/").headers["location"]).text
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    spec = [follow(link) for link in links][-1].json()
    assert spec["servers"] == [{"url": prefix}]


def test_prefix_may_be_forwarded_or_stripped_and_does_not_bypass_auth(bare_redis):
    with start_api(bare_redis.url, root_path="tools/exemplar/", api_keys="key") as api:
        with Client(f"{api.url}/tools/exemplar", "key") as passed_on:
            check_links(passed_on, "/tools/exemplar")
        check_links(api.client, "/tools/exemplar")
        with Client(api.url) as other_client:
            for path in ("/v1/jobs", "/tools/exemplar/v1/jobs"):
                assert_problem(other_client.get(path), 401, "unauthorized")


def test_a_proxy_may_name_the_prefix_in_a_header(bare_redis):
    with start_api(bare_redis.url, api_keys="key") as api, Client(api.url) as other_client:
        for prefix, shown in [("/a/", "/a"), ("//other.example", ""), ('/"><b>', "")]:
            headers = {"X-Forwarded-Prefix": prefix}
            response = api.client.post("/v1/jobs", json=TWO_PAIRS, headers=headers)
            assert response.headers["location"] == f"{shown}/v1/jobs/{response.json()['id']}"
        for prefix in ("/a", "/v", "/v1"):
            for path in ("/v1/jobs", f"{prefix}/v1/jobs"):
                response = other_client.get(path, headers={"X-Forwarded-Prefix": prefix})
                assert response.status_code in (401, 404)


def follow_202_responses(client, response):
    """Follow `Location` until the status is not 202, and return that response."""
    while response.status_code == 202:
        response = client.get(urljoin(str(client.base_url), response.headers["location"]))
    return response


def test_slow_work_returns_202_with_a_location(service, client):
    job = client.run_job(TWO_PAIRS)["id"]
    outputs = [f"/v1/jobs/{job}/result.csv?", f"/v1/jobs/{job}/plot.png?kind=heatmap&"]
    with suspend_processes(service.get_descendants("child")):
        begun = [client.get(f"{path}wait=0.05") for path in outputs]
        begun += [
            client.post("/v1/datasets?wait=0.05", content=f) for f in (TABLE, b"%PDF-", TABLE)
        ]
        assert [response.status_code for response in begun] == [202] * 5
        assert client.delete(f"/v1/datasets/{begun[-1].json()['id']}").status_code == 204
    table, picture, read, refused, deleted = (follow_202_responses(client, one) for one in begun)
    assert assert_status(client.get(f"/v1/datasets/{begun[2].json()['id']}"), 200) == read.json()
    assert [table.content, picture.content] == [client.get(path).content for path in outputs]
    assert read.json()["columns"] == client.upload_dataset(TABLE)["columns"]
    assert_problem(refused, 422, "invalid_file")
    assert_problem(deleted, 404, "dataset_not_found")


def test_pending_work_is_owner_scoped_and_deleted_on_disconnect(bare_redis):
    with start_api(bare_redis.url, api_keys="a,b") as api, Client(api.url, "b") as other:
        address = api.client.post("/v1/datasets?wait=0", content=TABLE).headers["location"]
        for method in ("GET", "DELETE"):
            assert_problem(other.request(method, address), 404, "dataset_not_found")
        assert api.client.get(address).status_code == 202
        assert api.client.delete(address).status_code == 204
        with pytest.raises(httpx.ReadTimeout):
            api.client.post("/v1/datasets", content=TABLE, timeout=0.3)
        wait_until(lambda: not list_job_keys(bare_redis.client))


@contextmanager
def behind_nginx(service, directory):
    with start_nginx(service, directory, NGINX_LOCATION, "/tools/exemplar") as client:
        client.headers["Authorization"] = "Bearer key"
        wait_until(client.is_ready)
        yield client


@pytest.mark.long
def test_the_api_and_the_command_work_behind_nginx(tmp_path):
    with serve(api_keys="key") as service, behind_nginx(service, tmp_path) as client:
        check_links(client, "/tools/exemplar")

        def cluster(content):
            (tmp_path / "rows.csv").write_text(content)
            url = str(client.base_url).rstrip("/")
            command = [*EXEMPLAR, "cluster", tmp_path / "rows.csv", "--url", url, "--json"]
            return subprocess.run(
                command, env=build_environment(api_key="key"), capture_output=True, text=True
            )

        assert json.loads(cluster("x,y\n0,0\n0,1\n9,9\n9,8\n").stdout)["result"]["n_clusters"] == 2
        assert "A proxy" in cluster("1,2\n" * 300_000).stderr


@pytest.mark.long
def test_work_longer_than_the_nginx_timeout_completes(tmp_path):
    (tmp_path / "rows.csv").write_bytes(TABLE)
    with (
        serve(api_keys="key") as service,
        behind_nginx(service, tmp_path) as client,
        ThreadPoolExecutor(5) as pool,
    ):
        job, url = client.run_job(TWO_PAIRS)["id"], str(client.base_url).rstrip("/")
        command = [*EXEMPLAR, "cluster", tmp_path / "rows.csv", "--url", url, "--output", "-"]
        requests = [
            partial(client.post, "/v1/datasets?wait=60", content=TABLE),
            partial(client.get, f"/v1/jobs/{job}/result.csv?wait=60"),
            partial(client.get, f"/v1/jobs/{job}/plot.png?wait=60"),
        ]
        with suspend_processes(service.get_descendants("child")):
            answers = [
                pool.submit(lambda r: follow_202_responses(client, r()), one) for one in requests
            ]
            output = pool.submit(
                subprocess.check_output, command, env=build_environment(api_key="key")
            )
            assert_status(client.post("/v1/jobs?wait=60", json=TWO_PAIRS), 202)
            time.sleep(15)
        kinds = [answer.result().raise_for_status().headers["content-type"] for answer in answers]
        assert kinds == ["application/json", "text/csv; charset=utf-8", "image/png"]
        assert b"cluster,exemplar" in output.result()
