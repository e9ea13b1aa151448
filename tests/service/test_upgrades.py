"""Java's HTTP client and `curl --http2` offer HTTP/2 with each request. The offer is ignored."""

import json

import pytest

from tests.service.workload import build_points_job, extract_result
from tests.support.client import assert_status

OFFER = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_request_that_offers_an_upgrade_keeps_its_body(client, is_chunked):
    request = build_points_job(50)
    body, expected = (
        json.dumps(request).encode().ljust(300_000),
        extract_result(client.run_job(request)),
    )
    for _ in range(2):
        content = iter([body]) if is_chunked else body
        job = assert_status(client.post("/v1/jobs?wait=60", content=content, headers=OFFER), 200)
        assert extract_result(job) == expected
        assert assert_status(client.get(f"/v1/jobs/{job['id']}", headers=OFFER), 200) == job
