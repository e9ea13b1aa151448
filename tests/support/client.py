"""An HTTP client with helpers for the operations that most tests repeat."""

import io
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

FINAL_STATUSES = ("succeeded", "failed", "cancelled")


def wait_until(condition, timeout_seconds=30, interval_seconds=0.02):
    """Poll `condition` and return its first truthy value, or raise `TimeoutError`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"not true within {timeout_seconds} s: {condition}")
        time.sleep(interval_seconds)
    return value


def assert_status(response, *statuses):
    """Assert that the status code is one of `statuses`, and return the JSON body."""
    assert response.status_code in statuses, f"{response.status_code}: {response.text[:2000]}"
    return response.json()


class Client(httpx.Client):
    def __init__(self, url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # On loopback, gzip only costs time.
        headers["Accept-Encoding"] = "identity"
        # Plain HTTP needs no certificates, and loading them is slow.
        super().__init__(base_url=url, headers=headers, timeout=300, trust_env=False, verify=False)

    def submit_job(self, request, path="/v1/jobs"):
        """Submit `request` and return the accepted job, without waiting."""
        return assert_status(self.post(path, json=request), 202)

    def get_job(self, job_id, wait=0):
        return assert_status(self.get(f"/v1/jobs/{job_id}", params={"wait": wait}), 200)

    def wait_for_job(self, job, timeout_seconds=600):
        """Wait until `job` has a final status, and return it."""
        deadline = time.monotonic() + timeout_seconds
        while job["status"] not in FINAL_STATUSES:
            assert time.monotonic() < deadline, f"still {job['status']} after {timeout_seconds} s"
            job = self.get_job(job["id"], wait=min(timeout_seconds, 60))
        return job

    def run_job(self, request, path="/v1/jobs"):
        """Submit `request`, and return the job once it has a final status."""
        return self.wait_for_job(
            assert_status(self.post(path, params={"wait": 60}, json=request), 200, 202)
        )

    def compute_result(self, request, path="/v1/jobs"):
        """Run `request`, assert that it succeeded, and return its result."""
        job = self.run_job(request, path)
        assert job["status"] == "succeeded", job["error"]
        return job["result"]

    def upload_dataset(self, content, **options):
        """Upload `content` and return the new dataset."""
        headers = {"Content-Type": "application/octet-stream"}
        # A file object is streamed; with one large bytes object, httpx copies the remainder after
        # every send.
        body = io.BytesIO(content) if isinstance(content, bytes) else content
        return assert_status(
            self.post("/v1/datasets", content=body, params=options, headers=headers), 201
        )

    def get_metrics(self):
        """Return the Prometheus samples, keyed by (name, *label values)."""
        families = text_string_to_metric_families(self.get("/metrics").raise_for_status().text)
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    def is_ready(self):
        try:
            return self.get("/readyz", timeout=5).status_code == 200
        except httpx.TransportError:
            return False
