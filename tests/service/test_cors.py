"""The pages of listed origins may call the API. tests/clients does so from a real browser."""

import asyncio

import httpx
import pytest

from exemplar_jobs.runtime.settings import Settings
from exemplar_service.api.app import create_app
from tests.service.workload import TWO_PAIRS, assert_problem
from tests.support.client import Client, assert_status
from tests.support.service import start_api

LISTED = "https://app.example"
FROM_PAGE = {"Origin": LISTED, "Sec-Fetch-Site": "cross-site"}
ALLOWED = "access-control-allow-origin"


@pytest.fixture(scope="module")
def open_api(service):
    with start_api(
        service.redis_url, cors_origins="http://other.example, HTTPS://app.example:443/"
    ) as api:
        yield api.client


def send_preflight(client, origin):
    asked = {
        "Access-Control-Request-Method": "DELETE",
        "Access-Control-Request-Headers": "authorization,content-encoding,idempotency-key",
    }
    return client.options("/v1/jobs/1", headers={"Origin": origin, **asked})


def test_no_origin_is_listed_by_default(client):
    for response in (send_preflight(client, LISTED), client.get("/v1/limits", headers=FROM_PAGE)):
        assert_problem(response, 403, "origin_not_allowed")
        assert ALLOWED not in response.headers


def test_listed_origin_can_read_responses_errors_and_headers(open_api):
    for request, status in ((TWO_PAIRS, 202), ({}, 422)):
        response = open_api.post("/v1/jobs", json=request, headers=FROM_PAGE)
        assert_status(response, status)
        assert (response.headers[ALLOWED], response.headers["vary"]) == (LISTED, "Origin")
        exposed = response.headers["access-control-expose-headers"].split(", ")
        assert {"Location", "Retry-After", "Content-Disposition"} <= set(exposed)


@pytest.mark.parametrize("origin", ["http://app.example", f"{LISTED}:8", f"{LISTED}.test", "null"])
def test_other_pages_are_still_refused(open_api, origin):
    sent = open_api.post("/v1/jobs", json=TWO_PAIRS, headers={"Origin": origin})
    for response in (send_preflight(open_api, origin), sent):
        assert_problem(response, 403, "origin_not_allowed")
        assert ALLOWED not in response.headers


def test_a_listed_page_must_still_name_an_allowed_host(open_api):
    response = open_api.get("/v1/limits", headers={**FROM_PAGE, "Host": "app.example"})
    assert_problem(response, 403, "host_not_allowed")


def test_a_preflight_needs_no_key_but_the_request_does(service):
    with (
        start_api(service.redis_url, cors_origins=LISTED, api_keys="key") as api,
        Client(api.url) as keyless,
    ):
        preflight_response, error_response = (
            send_preflight(keyless, LISTED),
            keyless.get("/v1/jobs", headers=FROM_PAGE),
        )
    assert preflight_response.status_code == 200
    assert "DELETE" in preflight_response.headers["access-control-allow-methods"]
    assert "authorization" in preflight_response.headers["access-control-allow-headers"]
    assert_problem(error_response, 401, "unauthorized")
    assert preflight_response.headers[ALLOWED] == error_response.headers[ALLOWED] == LISTED


def test_internal_error_has_cors_headers():
    async def request_without_backend():
        app = create_app(Settings(cors_origins=[LISTED]), backend=None)
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport) as client:
            return await client.get("http://localhost/v1/jobs", headers=FROM_PAGE)

    response = asyncio.run(request_without_backend())
    assert_problem(response, 500, "internal_error")
    assert response.headers[ALLOWED] == LISTED
