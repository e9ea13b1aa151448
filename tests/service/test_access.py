import subprocess

import pytest
from redis import Redis

from tests.service.workload import TWO_PAIRS, assert_problem, encode_npy, generate_points
from tests.support.client import Client, assert_status
from tests.support.service import EXEMPLAR, build_environment, start_api


@pytest.fixture(scope="module")
def keyed_api(service):
    """A second API on the shared workers. Its owners start with no jobs."""
    with start_api(service.redis_url, api_keys="ann-secret, bob-secret,cy-secret") as api:
        yield api


@pytest.fixture
def ann(keyed_api):
    return keyed_api.client


@pytest.fixture
def bob(keyed_api):
    with Client(keyed_api.url, "bob-secret") as client:
        yield client


@pytest.mark.parametrize(
    "authorization", [b"", b"Bearer", b"Bearer ann", b"Basic ann-secret", b"Bearer \xff"]
)
def test_only_health_and_docs_respond_without_a_valid_key(ann, authorization):
    headers = {"Authorization": authorization}
    for path in ("/v1/jobs", "/v1/limits", "/v1/nothing"):
        response = ann.get(path, headers=headers)
        assert_problem(response, 401, "unauthorized")
        assert response.headers["www-authenticate"] == "Bearer"
    for path in ("/healthz", "/readyz", "/metrics", "/docs"):
        assert ann.get(path, headers=headers).status_code == 200


def test_keys_cannot_see_each_others_records(ann, bob, client):
    dataset = ann.upload_dataset(encode_npy(generate_points(10)))["id"]
    batch = ann.submit_job({"jobs": [TWO_PAIRS]}, "/v1/batches")
    job = ann.get_job(batch["job_ids"][0], wait=60)
    job_path = f"/v1/jobs/{job['id']}"
    attempts = [
        ("GET", job_path, None, "job"),
        ("GET", f"{job_path}/result.csv", None, "job"),
        ("GET", f"{job_path}/plot.png", None, "job"),
        ("POST", f"{job_path}/predict", TWO_PAIRS, "job"),
        ("POST", f"{job_path}/cancel", None, "job"),
        ("DELETE", job_path, None, "job"),
        ("GET", f"/v1/batches/{batch['id']}", None, "batch"),
        ("POST", f"/v1/batches/{batch['id']}/cancel", None, "batch"),
        ("GET", f"/v1/datasets/{dataset}", None, "dataset"),
        ("DELETE", f"/v1/datasets/{dataset}", None, "dataset"),
        ("POST", "/v1/jobs", {"input": {"dataset": dataset}}, "dataset"),
        ("POST", "/v1/batches", {"jobs": [{"input": {"dataset": dataset}}]}, "dataset"),
    ]
    for other in (bob, client):
        for method, path, body, noun in attempts:
            assert_problem(other.request(method, path, json=body), 404, f"{noun}_not_found")
        for query in ({}, {"id": job["id"]}, {"batch": batch["id"]}, {"status": "succeeded"}):
            assert job["id"] not in other.get("/v1/jobs", params=query).text
    assert ann.get_job(job["id"]) == job
    ann.compute_result({"input": {"dataset": dataset}})


def test_idempotency_keys_are_scoped_to_the_owner(ann, bob):
    headers = {"Idempotency-Key": "nightly"}
    jobs = [
        assert_status(x.post("/v1/jobs", json=TWO_PAIRS, headers=headers), 202) for x in (ann, bob)
    ]
    assert jobs[0]["id"] != jobs[1]["id"]


@pytest.mark.parametrize("status", ["succeeded", None])
def test_pages_cover_an_owners_jobs_once_and_newest_first(keyed_api, status):
    with Client(keyed_api.url, "cy-secret") as cy:
        ids = [cy.run_job(TWO_PAIRS)["id"] for _ in range(5)]
        query, pages = {"limit": 2, **({"status": status} if status else {})}, []
        while not pages or query["cursor"]:
            page = assert_status(cy.get("/v1/jobs", params=query), 200)
            pages.append([job["id"] for job in page["items"]])
            query["cursor"] = page["next_cursor"]
            # A job that arrives between pages must not shift them.
            ids.append(cy.run_job(TWO_PAIRS)["id"])
        for job_id in ids:
            cy.delete(f"/v1/jobs/{job_id}")
    assert pages == [[ids[4], ids[3]], [ids[2], ids[1]], [ids[0]]]


def test_keys_and_users_data_stay_out_of_logs_and_the_store(service, keyed_api, ann):
    secret = "patient-4711"
    request = {"input": {"strings": [secret, "other"], "ids": [secret, "b"]}}
    job = ann.run_job({**request, "metadata": {secret: secret}})
    ann.post("/v1/jobs", json={secret: secret}, headers={"Idempotency-Key": secret})
    ann.post("/v1/datasets", content=f"a,b\n{secret}\n1,2,3,4".encode())
    ann.get(f"/v1/jobs/{secret}?wait={secret}")
    ann.get(f"/{secret}", headers={"Authorization": f"Bearer {secret}"})

    logs = service.output + keyed_api.output
    assert job["id"] in logs
    for text in (secret, "ann-secret", "Traceback"):
        assert text not in logs
    with Redis.from_url(service.redis_url) as redis:
        assert redis.keys("*secret*") == []
        assert b"secret" not in redis.hget(f"exemplar:job:{job['id']}", "owner")


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "pages.example"}, "host_not_allowed"),
        ({"Host": "localhost.pages.example:8000"}, "host_not_allowed"),
        ({"Host": "[broken"}, "host_not_allowed"),
        ({"Origin": "https://pages.example"}, "origin_not_allowed"),
        ({"Origin": "http://127.0.0.1:1"}, "origin_not_allowed"),
        ({"Origin": "null"}, "origin_not_allowed"),
        ({"Sec-Fetch-Site": "cross-site"}, "origin_not_allowed"),
    ],
)
def test_without_keys_a_web_page_is_refused(client, ann, headers, code):
    assert_problem(client.post("/v1/jobs", json=TWO_PAIRS, headers=headers), 403, code)
    assert ann.get("/v1/limits", headers=headers).status_code == 200


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_the_services_own_docs_page_may_call_it(client, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert client.get("/v1/limits", headers=headers).status_code == 200


def test_allow_unauthenticated_accepts_only_addresses_and_listed_hosts(service):
    with start_api(service.redis_url, allow_unauthenticated=True, allowed_hosts="API") as api:
        hosts = ("api:8000", "192.0.2.7:8000", "pages.example")
        statuses = [api.client.get("/v1/limits", headers={"Host": h}).status_code for h in hosts]
    assert statuses == [200, 200, 403]


@pytest.mark.parametrize(
    ("arguments", "settings", "advice"),
    [
        ("serve --host 0.0.0.0", {}, "EXEMPLAR_API_KEYS"),
        ("api", {"host": "0.0.0.0", "redis_url": "unix:///absent"}, "EXEMPLAR_API_KEYS"),
        ("serve", {"api_keys": " , "}, "EXEMPLAR_API_KEYS: is set, but lists nothing"),
        ("serve", {"max_rows": "many"}, "EXEMPLAR_MAX_ROWS"),
        ("serve", {"cache_dir": "/dev/null/cache"}, "EXEMPLAR_CACHE_DIR"),
        ("worker", {}, "Set EXEMPLAR_REDIS_URL"),
        ("worker", {"redis_url": "redis://:pass/word@localhost"}, "EXEMPLAR_REDIS_URL: must be"),
    ],
)
def test_unsafe_or_broken_settings_are_refused_in_one_line(tmp_path, arguments, settings, advice):
    error_response = subprocess.run(
        [*EXEMPLAR, *arguments.split()],
        env=build_environment(data_dir=tmp_path, port=0, **settings),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert error_response.returncode == 1
    (line,) = error_response.stderr.splitlines()
    assert advice in line
